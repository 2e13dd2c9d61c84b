"""The compiled step, with the real compiler. All runs here have one shape, so that it is compiled only once."""

import json
import math
import sys

import pytest
import torch
from torch._dynamo.utils import counters

import streamdistill
from streamdistill import Progress, RunError, UserError
from streamdistill.data.collate import Collator
from streamdistill.engine.batches import BatchBuilder
from streamdistill.engine.trainer import Trainer
from streamdistill.models import compiler, head
from tests.support.families import make_family_teacher
from tests.support.many_runs import train_on_ranks
from tests.support.running import CONFIGS, column, finish, spec_of, start, steps_of, weights_of
from tests.support.world import make_documents, write_lines

KILLED_AFTER_A_CHECKPOINT = """
import json, os, sys
from pathlib import Path
import streamdistill

values = json.loads(sys.argv[1])

class Kill(streamdistill.Progress):
    def step(self, record, steps):
        if record["step"] > 12 and Path(values["out"], "checkpoints/step-0000010").exists():
            os.kill(os.getpid(), 9)

streamdistill.train(**values, progress=Kill())
"""


class Notes(Progress):
    def __init__(self):
        self.notes, self.graphs = [], []

    def note(self, message):
        self.notes.append(message)

    def step(self, record, steps):
        self.graphs.append(counters["stats"]["unique_graphs"])


@pytest.fixture(scope="module")
def values(world, tmp_path_factory):
    """The rare language has so little text that its short last row comes up now and then."""
    folder = tmp_path_factory.mktemp("compiled")
    teachers = {
        "aa": make_family_teacher(folder / "aa", "cased", make_documents("aa", 50)),
        "bb": world.deep_teacher("bb"),
    }
    corpus = {"aa": write_lines(folder / "aa.txt", make_documents("aa", 4)), "bb": world.corpus("bb")}
    mix = {"share": "aa=0.03", "micro_batch_size": 4, "dropout": 0.1, "steps": 200, "eval_every": 50}
    return world.values(teachers=teachers, corpus=corpus, compile="on", **mix)


@pytest.fixture(scope="module")
def unbroken(values, tmp_path_factory):
    folder, progress = tmp_path_factory.mktemp("unbroken"), Notes()
    streamdistill.train(**values, out=folder, progress=progress)
    return folder, progress


def test_nothing_compiles_once_training_has_begun(unbroken, values):
    folder, progress = unbroken
    assert json.loads((folder / "run.json").read_text())["engine"]["compiled"]
    assert len(progress.graphs) == 200 and progress.graphs[0] == progress.graphs[-1] > 0
    builder = BatchBuilder(spec_of(values), 0, torch.device("cpu"), static=True)
    micro_batches = [micro for batch in builder.build(range(1, 201)) for micro in batch.micro_batches]
    assert 0.9 < sum(micro.is_static for micro in micro_batches) / 400 < 1
    assert {tuple(micro.teacher) for micro in micro_batches if micro.is_static} == {("bb",), ("aa", "bb")}


def test_its_losses_are_the_eager_ones_even_with_dropout(unbroken, values, tmp_path):
    streamdistill.train(**values | {"compile": "off"}, out=tmp_path)
    for name in ("kd_loss", "mlm_loss", "hidden_loss", "grad_norm"):
        assert column(unbroken[0], name) == pytest.approx(column(tmp_path, name), rel=1e-3)
    assert column(unbroken[0], "loss") != column(tmp_path, "loss")


def test_a_killed_run_continues_bit_for_bit_and_stays_compiled(unbroken, values, tmp_path):
    values = values | {"out": tmp_path, "save_every": 10}
    finish(start(sys.executable, "-c", KILLED_AFTER_A_CHECKPOINT, json.dumps(values, default=str)), status=-9)
    progress = Notes()
    streamdistill.train(**{name: value for name, value in values.items() if name != "compile"}, progress=progress)
    assert any(note.startswith("continuing from") for note in progress.notes)
    torch.testing.assert_close(weights_of(tmp_path), weights_of(unbroken[0]), rtol=0, atol=0)
    assert [line | {"seconds": 0} for line in steps_of(tmp_path)] == [
        line | {"seconds": 0} for line in steps_of(unbroken[0])
    ]


def test_every_zero_stage_on_two_ranks_gives_the_eager_gradients(unbroken, values, tmp_path):
    runs = {}
    for stage, mode in ((0, "off"), (0, "on"), (1, "on"), (2, "on"), (3, "on")):
        config = json.loads((CONFIGS / f"zero{stage}.json").read_text()) | {"zero_allow_untested_optimizer": True}
        config["zero_optimization"]["stage3_param_persistence_threshold"] = 0
        (file := tmp_path / f"zero{stage}.json").write_text(json.dumps(config))
        changes = {"steps": 8, "batch_size": 8, "compile": mode, "deepspeed": file, "out": tmp_path / f"{stage}-{mode}"}
        runs[stage, mode] = values | changes | {"sgd": True}
    train_on_ranks(2, list(runs.values()), tmp_path)
    eager, *compiled = (run["out"] for run in runs.values())
    for folder in compiled:
        assert column(folder, "grad_norm") == pytest.approx(column(eager, "grad_norm"), rel=1e-4)
        torch.testing.assert_close(weights_of(folder), weights_of(eager), rtol=0, atol=1e-6)


@pytest.mark.parametrize("architecture", ["modernbert", "albert"])
def test_other_architectures_compile_as_student_and_teacher(architecture, world, tmp_path):
    values = world.continued(architecture, teachers={"aa": world.start(architecture)}, hidden_weight=1, kd_weight=0.5)
    for mode in ("on", "off"):
        streamdistill.train(**values, compile=mode, out=tmp_path / mode)
    for name in ("mlm_loss", "grad_norm"):
        assert column(tmp_path / "on", name) == pytest.approx(column(tmp_path / "off", name), rel=1e-3)


@pytest.fixture
def on_a_gpu(monkeypatch):
    """Makes `auto` try to compile, as it does on a GPU."""
    create = Trainer.__init__

    def trying(self, spec, *rest):
        object.__setattr__(spec.parallel, "compile", spec.settings.compile != "off")
        create(self, spec, *rest)

    monkeypatch.setattr(Trainer, "__init__", trying)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("error", "compiling failed .no toolchain"),
        ("losses", "losses differ"),
        ("gradients", "gradients differ"),
        ("nan", "by nan"),
    ],
)
def test_a_compiler_that_fails_or_disagrees_ends_on_and_leaves_auto_eager(
    fault, message, on_a_gpu, values, tmp_path, monkeypatch
):
    def faulty(function, **_options):
        def run(*arguments):
            if fault == "error":
                raise RuntimeError("no toolchain\nand a long story")
            result = function(*arguments)
            faults = {"losses": result * 1.1, "gradients": 2 * result - result.detach(), "nan": result * math.nan}
            return faults[fault]

        return run if function is head._logprobs else function

    monkeypatch.setattr(compiler.torch, "compile", faulty)
    values, progress = values | {"steps": 3}, Notes()
    with pytest.raises(RunError, match=f"--compile on: .*{message}"):
        streamdistill.train(**values, out=tmp_path / "on")
    streamdistill.train(**values | {"compile": "auto"}, out=tmp_path / "auto", progress=progress)
    streamdistill.train(**values | {"compile": "off"}, out=tmp_path / "off")
    (note,) = (note for note in progress.notes if "eager mode" in note)
    assert "\n" not in note
    assert column(tmp_path / "auto", "loss") == column(tmp_path / "off", "loss")


def test_padding_has_no_weight(world, tmp_path, monkeypatch):
    """Functions run as they are here, so that many shapes cost no compiling."""
    monkeypatch.setattr(compiler.torch, "compile", lambda function, **_options: function)
    padded, collate = [], Collator.__call__
    monkeypatch.setattr(
        Collator,
        "__call__",
        lambda self, batches, *pairs: padded.append((batches, collate(self, batches, *pairs))) or padded[-1][1],
    )
    for name, changes in {
        "tail": {"targets": "tail", "micro_batch_size": 4},
        "one": {"kd_weight": ["aa=0"]},
        "none": {"kd_weight": 0},
    }.items():
        for mode in ("on", "off"):
            values = world.values(steps=12, share="aa=0.3", **changes)  # so that both languages' row counts vary
            streamdistill.train(**values, compile=mode, out=tmp_path / name / mode)
        for figure in ("kd_loss", "mlm_loss", "hidden_loss", "grad_norm"):
            assert column(tmp_path / name / "on", figure) == pytest.approx(
                column(tmp_path / name / "off", figure), rel=1e-4
            )
    assert any((micro.language_index < 0).any() for _, micro in padded)
    for language in ("aa", "bb"):
        assert any(len(micro.teacher.get(language, ())) > len(batches.get(language, ())) for batches, micro in padded)


def test_auto_is_eager_on_a_cpu_and_cuda_graphs_need_a_gpu(world):
    assert not spec_of(world.values()).parallel.compile
    with pytest.raises(UserError, match="--cuda-graphs on needs a GPU"):
        spec_of(world.values(compile="on", cuda_graphs="on"))
