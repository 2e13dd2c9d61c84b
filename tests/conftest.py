import gc
import os
from pathlib import Path

os.environ["CUDA_VISIBLE_DEVICES"] = ""  # the suite starts more ranks than most machines have GPUs
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import hypothesis
import pytest
import torch

from streamdistill import Progress, Settings
from streamdistill.data.text import CorpusText
from streamdistill.models.load import inspect, locate
from streamdistill.utils.startup import spare_garbage_collection
from tests.support.world import World

hypothesis.settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    return World(tmp_path_factory.mktemp("world")).build()


@pytest.fixture(scope="session", autouse=True)
def _private_work_dir(tmp_path_factory):
    os.environ["STREAMDISTILL_WORK_DIR"] = str(tmp_path_factory.mktemp("work"))


@pytest.fixture(autouse=True)
def _quick_garbage_collection():
    """DeepSpeed collects garbage many times as it starts. What is frozen, such as all modules, is not gone through."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def vocabulary(world):
    return inspect(locate(str(world.teacher("aa")))).vocabulary


@pytest.fixture
def tokenize(vocabulary, tmp_path_factory):
    work = tmp_path_factory.mktemp("stores")

    def call(*sources, vocabulary=vocabulary, **values):
        settings = Settings(teachers="aa=unused", corpus={"aa": sources}, work_dir=work, **values)
        return CorpusText("aa", settings, Progress()).tokens(vocabulary)

    return call


def pytest_configure(config):
    os.environ["OMP_NUM_THREADS"] = "1"  # the workers fill the cores, and more threads only wait for each other
    torch.set_num_threads(1)
    paths = [str(Path(__file__).parent / "support/site"), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    spare_garbage_collection()


def pytest_collection_modifyitems(items):
    """Start with the longest files, so that the workers end together."""
    items.sort(key=lambda item: item.path.parent.name not in ("tools", "engine", "distributed"))
