"""A run that is killed and continued is the run that was never killed."""

import json
import sys
import time

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import streamdistill
from tests.support.families import TUNED
from tests.support.many_runs import train_all, train_on_ranks
from tests.support.running import CONFIGS, column, deepspeed, finish, start, steps_of, validations_of, weights_of

STAGES = ["zero0", "zero1", "zero2", "zero3"]
VARIANTS = [(file, source, "fp32") for file in STAGES for source in ("live", "cached")]
VARIANTS += [(file, "live", "fp16") for file in STAGES]
VARIANTS += [(file, "default", "bf16") for file in STAGES]
VARIANTS += [("zero2-offload", "live", "bf16"), ("zero3-offload", "live", "fp32")]
VARIANTS += [(file, start, "bf16") for file in ("zero0", "zero3") for start in (*TUNED, "big_bird")]
TEN_STEPS = {"steps": 10, "save_every": 4, "eval_every": 3, "micro_batch_size": 2, "lr": 1e-2}

# Each run is held at its seventh step while the next one starts inside it, so that one kill -9 ends them all.
KILLED_AT_STEP_SEVEN = """
import gc, json, os, sys
from pathlib import Path
import streamdistill
from streamdistill.distributed import ranks
from streamdistill.engine import recorder, trainer

runs = json.loads(Path(sys.argv[-1]).read_text())

def save_and_wait(self, save=recorder.Recorder.save_checkpoint):
    save(self)
    self.finish_writing()

def hold(self, batch, take=trainer.Trainer.train_step):
    if batch.step < 7:
        return take(self, batch)
    if runs:
        gc.freeze()
        streamdistill.train(**runs.pop())
    ranks.join().gather(None)
    os.kill(os.getpid(), 9)

trainer.Trainer.train_step, recorder.Recorder.save_checkpoint = hold, save_and_wait
streamdistill.train(**runs.pop())
"""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("configs")
    for path in CONFIGS.glob("*.json"):
        config = json.loads(path.read_text())
        config["zero_optimization"]["stage3_param_persistence_threshold"] = 0
        config["fp16"] |= {"initial_scale_power": 19, "hysteresis": 1, "loss_scale_window": 3}  # it overflows at first
        (folder / path.name).write_text(json.dumps(config))
    return lambda name: folder / f"{name}.json"


@pytest.fixture(scope="module", params=[1, 2], ids=["1 rank", "2 ranks"])
def runs(request, world, files, tmp_path_factory):
    ranks, folder = request.param, tmp_path_factory.mktemp("resume")
    cache = streamdistill.cache(**world.plain(out=folder / "cache"))

    def method(source):
        if source in ("live", "cached"):
            return world.plain()
        return world.values(init_decay=2) if source == "default" else world.continued(source, vocabulary="used")

    def settings(kind):
        return [
            method(source)
            | TEN_STEPS
            | {"dropout": 0.2, "deepspeed": files(file), "precision": precision}
            | {"cache": cache if source == "cached" else None, "out": folder / f"{kind}-{file}-{source}-{precision}"}
            for file, source, precision in VARIANTS
        ]

    (folder / "killed.py").write_text(KILLED_AT_STEP_SEVEN)
    (folder / "killed.json").write_text(json.dumps(settings("killed"), default=str))
    launcher = [sys.executable] if ranks == 1 else deepspeed(ranks)
    finish(start(*launcher, folder / "killed.py", folder / "killed.json"), status=-9 if ranks == 1 else 256 - 9)
    for values in settings("killed"):
        assert column(values["out"], "step") == [1, 2, 3, 4, 5, 6]
        assert [path.name for path in (values["out"] / "checkpoints").iterdir()] == ["step-0000004"]
        (values["out"] / "first.jsonl").write_text((values["out"] / "metrics.jsonl").read_text())
    time.sleep(1)  # as any real restart does: TensorBoard orders its files by the second in their names
    train_on_ranks(ranks, settings("killed") + settings("whole"), folder)
    return lambda kind, variant: folder / "-".join((kind, *variant))


@pytest.mark.parametrize("variant", VARIANTS, ids="-".join)
def test_four_steps_a_kill_and_six_more_equal_ten_bit_for_bit(variant, runs):
    killed, whole = runs("killed", variant), runs("whole", variant)
    assert (killed / "model/model.safetensors").read_bytes() == (whole / "model/model.safetensors").read_bytes()
    assert [it | {"seconds": 0} for it in steps_of(killed)] == [it | {"seconds": 0} for it in steps_of(whole)]
    assert validations_of(killed) == validations_of(whole)
    lines, first = ((killed / name).read_text().splitlines() for name in ("metrics.jsonl", "first.jsonl"))
    assert len(lines) == 14
    assert lines[:5] == first[:5]  # with their times, so those steps were not taken again
    events = EventAccumulator(str(killed / "tensorboard")).Reload().Scalars("loss")
    assert [event.step for event in events] == list(range(1, 11))


@pytest.mark.parametrize("file", STAGES)
def test_fp16_overflows_are_counted(file, runs):
    records = steps_of(runs("killed", (file, "live", "fp16")))
    assert 0 < records[-1]["skipped_steps"] == sum(record["grad_norm"] is None for record in records) < 10


def test_from_two_ranks_to_one_and_back(world, files, tmp_path):
    # The key biases' gradient is 0 but for rounding, which Adam's usual epsilon would blow up into updates.
    adam = {"optimizer": {"type": "AdamW", "params": {"eps": 1e-5}}}
    for file in STAGES:
        (tmp_path / file).write_text(json.dumps(json.loads(files(file).read_text()) | adam))

    def settings(kind, **changes):
        base = world.values(**TEN_STEPS | {"micro_batch_size": None, "lr": 1e-3})
        return [base | {"deepspeed": tmp_path / file, "out": tmp_path / f"{kind}-{file}"} | changes for file in STAGES]

    train_on_ranks(2, settings("moved", stop_after=4), tmp_path)
    train_all(settings("moved", stop_after=7, micro_batch_size=2))
    train_on_ranks(2, settings("moved") + settings("whole"), tmp_path)
    for moved, whole in zip(settings("moved"), settings("whole"), strict=True):
        assert column(moved["out"], "loss") == pytest.approx(column(whole["out"], "loss"), abs=1e-5)
        torch.testing.assert_close(weights_of(moved["out"]), weights_of(whole["out"]), rtol=0, atol=1e-5)
