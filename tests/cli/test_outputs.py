"""No command changes or removes a file that it did not write, and no output becomes an input."""

import json
import os
import shutil
import stat
import threading
from pathlib import Path

import pytest

import streamdistill
from streamdistill import UserError, api
from streamdistill.analysis.bench.figures import Bench, Measured, MeasuredLanguage, MeasuredStep, Prices, SweepPoint
from streamdistill.analysis.bench.projection import project
from streamdistill.outputs.listing import Listing
from streamdistill.readers.sources import expand
from streamdistill.utils.files import write_output
from tests.release.runs import STOPPED
from tests.release.test_release import STORED
from tests.support.running import snapshot
from tests.support.task_sets import write_task
from tests.support.world import as_flags

VALUES = {"teachers": "aa=cased", "corpus": "aa=text", "student": "student.json", "work_dir": "work", "seq_len": 16}
VALUES |= {"recipe": "thesis", "batch_size": 4, "steps": 2, "eval_every": 1}
SETTINGS = [*as_flags(VALUES), "--config=config.toml", "--deepspeed=zero.json"]
EVALUATE = ["evaluate", "--suite=suite.toml", "--model=cased", "--task=classify", "--data=task", "--work-dir=work"]
EVALUATE += ["--seeds=1", "--epochs=1"]
WITH_SETTINGS = ("train", "cache", "plan", "prepare", "bench")
PREDICTED = "predictions/cased/task/task.seed-1.jsonl"

# Each output flag: a command, and the file that it then writes.
FILE_OUTPUTS = {
    "plan --json": (["plan", *SETTINGS, "--json=out"], "out"),
    "bench --json": (["bench", *SETTINGS, "--json=out"], "out"),
    "bench --out, figures": (["bench", *SETTINGS, "--out=bench"], "bench/bench.json"),
    "bench --out, chart": (["bench", *SETTINGS, "--out=bench"], "bench/bench.png"),
    "report --out": (["report", "stopped", "--out=out.html"], "out.html"),
    "evaluate --predictions": ([*EVALUATE, "--predictions=predictions"], PREDICTED),
} | {f"evaluate --{kind}": ([*EVALUATE, f"--{kind}=out"], "out") for kind in ("json", "csv", "markdown", "latex")}
FOLDER_OUTPUTS = {"train": ["train", *SETTINGS], "cache": ["cache", *SETTINGS], "export": ["export", "stopped"]}
FOLDER_OUTPUTS |= {"demo": ["demo"]}
INPUTS = ["text/aa.txt", "task/test.jsonl", "suite.toml", "config.toml", "zero.json", "student.json", "notes.md"]
INPUTS += ["cased/config.json", "cased/model.safetensors", "stopped/run.json", "stopped/metrics.jsonl"]
INPUTS += ["stopped/best-aa/README.md", "cache/aa/manifest.json", "cache/aa/pass000-00000.parquet"]


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    """Work in a copy of what the release stored, beside a corpus folder, a data set and a user's other files."""
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "project"))
    write_task(Path("task"), "classify")
    put("text/aa.txt", Path("aa.txt").read_text())
    for name, text in {"suite.toml": "patience = 3", "config.toml": "seed = 1", "zero.json": "{}"}.items():
        put(name, text)
    put("notes.md")


@pytest.fixture
def refused(cli):
    """Run a command that must end with one line and status 2, having written nothing at all. Return the line."""

    def call(*arguments):
        before = snapshot(Path())
        error = cli(*arguments, status=2)
        assert error.count("\n") == 1 and snapshot(Path()) == before, error
        return error

    return call


@pytest.fixture
def umask():
    earlier = os.umask(0o027)
    yield
    os.umask(earlier)


def put(name, text="Mine.\n"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    return Path(name)


@pytest.mark.parametrize("output", FILE_OUTPUTS)
def test_no_output_file_replaces_an_input(output, refused):
    command, written = FILE_OUTPUTS[output]
    Path(written).parent.mkdir(parents=True, exist_ok=True)
    for name in INPUTS:
        for link in (os.symlink, os.link, shutil.copy):
            link(Path(name).absolute(), written)
            assert written in refused(*command)
            Path(written).unlink()
        if written == "out":
            assert name in refused(*command[:-1], command[-1].replace("=out", f"={name}"))


@pytest.mark.parametrize("output", FOLDER_OUTPUTS)
def test_no_output_folder_replaces_an_input(output, refused):
    folders = {"train": ["text", "cased"], "cache": ["text", "cased"], "export": ["text", "cased", "task", "cache"]}
    for name in INPUTS + folders.get(output, []):
        assert name in refused(*FOLDER_OUTPUTS[output], f"--out={name}")


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (["plan", *SETTINGS], "config.toml"),
        (["plan", *SETTINGS], "cased/__init__.py"),
        (["plan", *SETTINGS], "stopped/metrics.jsonl"),
        (EVALUATE, "suite.toml"),
        (EVALUATE, "task/dev.jsonl"),
    ],
)
def test_an_input_is_no_output_even_while_it_is_empty(command, name, refused):
    put(name, "")
    assert name in refused(*command, f"--json={name}")
    os.link(name, "other")
    assert "hard link" in refused(*command, "--json=other")


@pytest.mark.parametrize(
    "flags",
    [
        ["--json=out", "--csv=./task/../out"],
        ["--markdown=out", "--latex=../link"],
        ["--json=out", "--csv=out/table.csv"],
        ["--json=out", "--predictions=out"],
        [f"--csv={PREDICTED}", "--predictions=predictions"],
        ["--json=out", "--work-dir=out"],
    ],
    ids=" ".join,
)
def test_two_flags_cannot_share_a_file(flags, refused):
    Path("../link").symlink_to("project/out")
    assert "writes there too" in refused(*EVALUATE, *flags)


def test_a_name_that_cannot_be_written_is_refused_before_the_work(refused):
    Path("../loop").symlink_to("loop")
    for name in (
        "../loop",
        "../loop/out",
        "task",
        "notes.md/out",
        "x" * 300,
        "stopped/model/out",
        "stopped/tensorboard",
    ):
        assert name in refused(*EVALUATE, f"--csv={name}")


def test_the_same_evaluation_runs_again_and_another_adds_to_its_file(cli, refused):
    outputs = [f"--{kind}=task/scores.{kind}" for kind in ("json", "csv", "markdown", "latex")]  # these name no split
    put("task/scores.json", "")
    cli(*EVALUATE, *outputs, "--predictions=predictions")
    first = {path: path.read_bytes() for path in (*Path("task").iterdir(), Path(PREDICTED))}
    cli(*EVALUATE, *outputs, "--predictions=predictions")
    assert {path: path.read_bytes() for path in first} == first

    assert "exists" in refused(*EVALUATE, "--csv=task/scores.json")
    for kind in ("markdown", "latex"):
        put("paper", Path(f"task/scores.{kind}").read_text() + "\nAs the table shows, it works.\n")
        assert "exists" in refused(*EVALUATE, f"--{kind}=paper")

    released = json.loads(Path("stopped/evaluation.json").read_text())["results"]
    printed = cli(*EVALUATE, "--json=stopped/evaluation.json")
    results = json.loads(Path("stopped/evaluation.json").read_text())["results"]
    assert "saved as 'task (2)'" in printed
    assert [{key: result[key] for key in released[0]} for result in results[:2]] == released
    assert [(result["model"], result["data"]) for result in results[2:]] == [("cased", "task (2)")] * 2
    page = streamdistill.report("stopped").read_text()
    card = (streamdistill.export("stopped", "exported", best="aa") / "README.md").read_text()
    assert f"<td>{released[0]['mean']:.2f} ±" in page and f"<td></td><td>{results[2]['mean']:.2f} [" in page
    assert f"{released[0]['mean']:.2f} ±" in card and "task (2)" not in card


def test_plan_bench_and_report_replace_their_own_files(cli, refused, monkeypatch):
    step, language = (
        MeasuredStep(3, 1, 0.1, 1, 1, "teacher", False, False, 0.1, 0.1),
        MeasuredLanguage(1, 9, 9, 9, 2, [SweepPoint(8, 2, 1)], {}),
    )
    measured = Measured("CPU", "fp32", 4, 16, step, step, {"aa": language})
    figures = Bench(measured, project(measured, streamdistill.Settings(**VALUES), 1, {"aa": 100}, Prices()), [])
    monkeypatch.setattr(api, "bench", lambda *_, **__: figures)
    Path("plan.json").symlink_to("elsewhere/plan.json")
    for _ in range(2):
        cli("plan", *SETTINGS, "--json=plan.json")
        cli("bench", *SETTINGS, "--out=.", "--json=bench.json")
        cli("report", "stopped")
        assert Path("plan.json").is_symlink() and json.loads(Path("plan.json").read_text())["steps"] == 2
        Path("report.html").chmod(0o604)
    assert stat.S_IMODE(streamdistill.report("stopped").stat().st_mode) == 0o604
    assert "exists" in refused("plan", *SETTINGS, "--json=bench.json")
    assert "corpus plan.json" in refused("plan", *SETTINGS, "--corpus=aa=plan.json", "--json=plan.json")


def test_a_pipe_and_a_redirected_stream_are_written_to(cli):
    os.mkfifo("pipe")
    received = []
    reader = threading.Thread(target=lambda: received.append(Path("pipe").read_text()), daemon=True)
    reader.start()
    cli("plan", *SETTINGS, "--json=pipe")
    reader.join()
    with put("log").open("a") as log:
        cli("plan", *SETTINGS, f"--json=/dev/fd/{log.fileno()}")
    before, _, after = Path("log").read_text().partition("\n")
    assert before == "Mine." and json.loads(after)["steps"] == json.loads(received[0])["steps"] == 2


def test_standard_output_keeps_what_it_holds(capfd):
    for line in ("one\n", "two\n"):
        write_output(Path("/dev/stdout"), line)
    assert capfd.readouterr().out == "one\ntwo\n"


@pytest.mark.parametrize(
    "name",
    ["model/a", "metrics.jsonl", "run.json", "checkpoints/step-0000001/a", "tensorboard/a", "best-aa/a", ".lock"],
)
def test_a_run_does_not_start_on_files_that_it_would_write(name, refused):
    put(f"mine/{name}", '{"format_version": 1}' if name == "run.json" else "Mine.")
    assert name.partition("/")[0] in refused("train", *SETTINGS, "--keep-best=aa", "--out=mine")


@pytest.mark.parametrize("name", ["aa/a.txt", "aa/manifest.json", "aa/.lock", "aa"])
def test_a_cache_does_not_start_in_a_folder_of_the_users(name, refused):
    put(f"mine/{name}")
    assert "mine/aa" in refused("cache", *SETTINGS, "--out=mine")


def test_what_the_user_keeps_in_and_beside_a_run_stays():
    names = ["README.md", ".run.json.partial", ".model.partial/a", ".best-aa.discarded/a", "best-aa/notes/a.txt"]
    names += ["checkpoints/.step-notes/a", "checkpoints/step-0000001/a", "checkpoints/step-0000005/scores.csv"]
    mine = [put(f"stopped/{name}") for name in names] + [put(".exported.partial/a")]
    earlier_best = Path("stopped/best-aa/best.json").read_text()
    streamdistill.train(**STOPPED, save_every=2, keep_checkpoints=1)
    streamdistill.export("stopped", "exported")
    assert [path.read_text() for path in mine] == ["Mine.\n"] * len(mine)
    assert Path("stopped/best-aa/best.json").read_text() != earlier_best
    assert sorted(int(path.name[5:]) for path in Path("stopped/checkpoints").glob("step-*")) == [1, 5, 12]


def test_export_fills_an_empty_folder_and_does_not_replace_it(cli, refused, monkeypatch):
    expected = {path.name for path in streamdistill.export("stopped", "new").iterdir()}
    assert "lies in" in refused("export", "stopped", "--best=aa", "--out=stopped/best-aa/copy")
    assert "kept for" in refused("export", "stopped", "--out=stopped/model/copy")
    Path("empty").mkdir(mode=0o710)
    monkeypatch.chdir("empty")
    before = Path().stat()
    cli("export", "../stopped", "--out=.")
    assert {path.name for path in Path().iterdir()} == expected
    assert (Path("../empty").stat().st_ino, Path("../empty").stat().st_mode) == (before.st_ino, before.st_mode)


@pytest.mark.parametrize(
    "command",
    [
        ["train", *SETTINGS, "--out=text/run"],
        ["train", *SETTINGS, "--out=link/run"],
        ["train", *SETTINGS, "--out=far/run"],
        ["train", *SETTINGS, "--corpus=aa=."],
        ["train", *SETTINGS, "--corpus=aa=**/*.jsonl"],
        ["train", *SETTINGS, "--corpus=aa=te*", "--out=tenth"],
        ["cache", *SETTINGS, "--out=text/cache"],
        ["cache", *SETTINGS, "--corpus=aa=**/*.parquet", "--out=new"],
        *([name, *SETTINGS, "--out=new", "--work-dir=text/work"] for name in WITH_SETTINGS),
        ["plan", *SETTINGS, "--json=text/plan.json"],
        ["plan", *SETTINGS, "--corpus=aa=*.txt", "--json=plan.txt"],
        ["bench", *SETTINGS, "--out=text"],
        [*EVALUATE, "--csv=task/test-scores.csv"],
        [*EVALUATE, "--json=task/dev/scores.json"],
        [*EVALUATE, "--name=test", "--predictions=task"],
        [*EVALUATE, "--test-data=far", "--csv=far/test.csv"],
        [*EVALUATE, "--task=mlm", "--data=text", "--json=text/scores.json"],
        [*EVALUATE, "--task=mlm", "--data=text", "--work-dir=text/work"],
    ],
    ids=lambda command: " ".join(word for word in command if word not in SETTINGS + EVALUATE[1:]),
)
def test_no_output_lands_where_an_input_is_read(command, refused):
    put("own.parquet")
    Path("link").symlink_to("text")
    Path("text/more").symlink_to(put("far/more.txt").parent.absolute())
    assert "would be read as part of" in refused(*command)


def test_nothing_made_from_a_run_lands_in_its_corpus(refused):
    run = json.loads(Path("stopped/run.json").read_text())
    run["settings"]["corpus"]["aa"] = ["text"]
    put("stopped/run.json", json.dumps(run))
    assert "corpus text" in refused("export", "stopped", "--out=text/model")
    assert "corpus text" in refused("report", "stopped", "--out=text/report.html")
    assert "corpus text" in refused(*EVALUATE, "--model=stopped", "--csv=text/scores.csv")


def test_the_python_functions_refuse_too():
    before, task = snapshot(Path()), {"model": "cased", "task": "mlm", "data": "text"}
    for name in WITH_SETTINGS:
        with pytest.raises(UserError, match="--work-dir text: its files would be read"):
            getattr(streamdistill, name)(**VALUES | {"out": "new", "work_dir": "text"})
    with pytest.raises(UserError, match="--predictions text"):
        streamdistill.evaluate(**task, predictions="text")
    assert snapshot(Path()) == before


@pytest.mark.parametrize("source", ["text", "text/*", "text/*.txt", "*/aa.txt", "**/*.txt", "t?xt/**", "text/aa.txt"])
def test_a_listing_foresees_what_the_corpus_reader_finds(source):
    names = ["text/b.txt", "text/b.json", "text/new/aa.txt", "text/.work/b.txt", "text/.b.txt", "new/aa.txt", "b.txt"]
    foreseen = {name for name in names if Listing(source).would_list(Path(name))}
    assert foreseen == {*map(str, map(put, names))} & {*map(str, expand(source))}


def test_a_run_and_a_cache_that_lie_in_a_corpus_are_not_refused(monkeypatch):
    for name in ("loop.train", "cache.write_cache"):
        monkeypatch.setattr(f"streamdistill.engine.{name}", lambda *_: "continued")
    for call, name in ((streamdistill.train, "stopped"), (streamdistill.cache, "cache")):
        assert call(**VALUES | {"out": shutil.move(name, "text"), "work_dir": "text/work"}) == "continued"


@pytest.mark.usefixtures("umask")
def test_everything_written_follows_the_umask():
    for path in Path("stopped").rglob("*"):
        path.chmod(0o700 if path.is_dir() else 0o600)
    Path("new/filled").mkdir(parents=True)
    values = VALUES | {"work_dir": "new/work"}
    streamdistill.train(**values, keep_best="aa", save_every=1, out="new/run")
    streamdistill.cache(**values, out="new/cache")
    for name in ("exported", "filled"):
        streamdistill.export("stopped", f"new/{name}")
    modes = {path: stat.S_IMODE(path.stat().st_mode) for path in Path("new").rglob("*") if path.name[-5:] != ".lock"}
    assert sum(path.suffix == ".safetensors" for path in modes) == 8
    assert {path: oct(mode) for path, mode in modes.items() if mode != (0o750 if path.is_dir() else 0o640)} == {}
