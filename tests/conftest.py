import os

os.environ["CUDA_VISIBLE_DEVICES"] = ""  # the suite starts more ranks than most machines have GPUs
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import hypothesis
import pytest
import torch

from tests.support.world import World

hypothesis.settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    return World(tmp_path_factory.mktemp("world")).build()


@pytest.fixture(scope="session", autouse=True)
def _private_work_dir(tmp_path_factory):
    os.environ["STREAMDISTILL_WORK_DIR"] = str(tmp_path_factory.mktemp("work"))


def pytest_configure(config):
    if config.option.markexpr == "not real":  # on models this small, more threads only wait for each other
        os.environ["OMP_NUM_THREADS"] = "1"
        torch.set_num_threads(1)
