import gzip
import json
import sys

from tests.support.running import ROOT, run, snapshot
from tests.support.task_sets import write_task
from tests.support.world import make_documents


def test_the_small_mode_goes_from_text_to_report_and_continues(world, tmp_path):
    for language, made_up in {"mt": "aa", "it": "bb", "ar": "bb", "en": "bb"}.items():
        lines = [json.dumps({"text": text}) for text in make_documents(made_up, 2000 if language == "mt" else 200)]
        (tmp_path / f"{language}.jsonl.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    for name, task in {"pos-mt": "pos", "ner-mt": "ner", "sentiment-mt": "classify"}.items():
        write_task(tmp_path / name, task)
    config, out = tmp_path / "short.toml", tmp_path / "out"
    command = [sys.executable, ROOT / "tools/thesis.py", "--small", "--tasks", tmp_path, "--corpora", tmp_path]
    command += [
        "--out",
        out,
        "--config",
        config,
        *(f"--teacher={it}={world.teacher('bb')}" for it in ("it", "ar", "en")),
    ]
    short = f"steps = 2\nseq-len = 16\nstudent = '{world.folder / 'student.json'}'\n"

    config.write_text(short + "time-limit = 0.001")
    assert "stopped by --time-limit after step 1" in run(*command, status=1, env={"HF_HUB_OFFLINE": "1"})
    first_save = snapshot(out / "mt-teacher/checkpoints/step-0000001")
    config.write_text(short)
    run(*command, env={"HF_HUB_OFFLINE": "1"})

    assert first_save and snapshot(out / "mt-teacher/checkpoints/step-0000001") == first_save
    runs = {path.parent.name: json.loads(path.read_text()) for path in out.glob("*/run.json")}
    assert len(runs) == 12 and list(runs["mt+it+ar+en"]["languages"]) == ["mt", "it", "ar", "en"]
    assert runs["mt+it"]["languages"]["mt"]["teacher"] == str(out / "mt-teacher/model")
    assert (runs["no-distillation"]["settings"]["kd_weight"], runs["mt"]["settings"]["init"]) == (0, "random")
    assert runs["mt-50kB"]["languages"]["mt"]["rows"] < runs["mt"]["languages"]["mt"]["rows"]
    scored = {(it["model"], it["data"]) for it in json.loads((out / "evaluation.json").read_text())["results"]}
    assert scored == {(name, task) for name in runs for task in ("pos-mt", "ner-mt", "sentiment-mt")}
    assert all(name in (out / "report.html").read_text() for name in runs)
    assert "<svg" in (out / "corpus-size.svg").read_text()
