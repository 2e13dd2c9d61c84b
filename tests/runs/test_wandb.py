"""The ids that attempts at one run get in Weights & Biases. No server is contacted."""

import os
from unittest.mock import Mock

import pytest
import wandb

from streamdistill.runs.tracking import MetricsLog
from tests.support.running import free_port

RUN = {"id": "abc123", "settings": {"track": "wandb"}}


@pytest.fixture(autouse=True)
def _private_wandb(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    for kind in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{kind}_DIR", str(tmp_path))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.chdir(tmp_path)
    yield
    wandb.teardown()


@pytest.mark.parametrize("declared_by", ["HF_HUB_OFFLINE", "WANDB_MODE", "settings file"])
def test_each_offline_attempt_has_a_new_id_in_the_group_of_the_run(declared_by, tmp_path, monkeypatch):
    if declared_by == "HF_HUB_OFFLINE":
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    elif declared_by == "WANDB_MODE":
        monkeypatch.setenv("WANDB_MODE", "offline")
    else:
        (tmp_path / "settings").write_text("[default]\nmode = offline\n")
    ids = set()
    for _ in range(2):  # both from step 0, as after a kill before the first checkpoint
        log = MetricsLog(tmp_path, RUN, 0)
        assert wandb.run.offline and wandb.run.group == "abc123"
        ids.add(wandb.run.id)
        log.close()
    assert len(ids - {"abc123"}) == 2


def test_online_attempts_resume_one_id_in_the_group_that_the_user_chose(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_RUN_GROUP", "sweep")
    monkeypatch.setattr(wandb, "init", init := Mock())
    MetricsLog(tmp_path, RUN, 0).close()
    assert [init.call_args.kwargs[name] for name in ("id", "resume", "group")] == ["abc123", "allow", "sweep"]
