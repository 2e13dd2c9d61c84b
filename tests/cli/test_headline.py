"""The README's command, against stand-ins for the presets and their Wikipedias on a loopback Hub."""

import json

import pytest

from tests.support.hub import COMMIT, hub_environment, make_wikipedia, serve
from tests.support.running import PROGRAM, finish, free_port, run, start, steps_of, validations_of
from tests.support.world import VOCABULARIES, make_documents, make_teacher

HEADLINE = ["train", "--teachers", "mt,it", "--alpha", "0.7"]
SIZE = ["--student", "tiny", "--steps", "20", "--batch-size", "8", "--seq-len", "32"]


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    root = tmp_path_factory.mktemp("hub")
    make_teacher(root / "MLRS/BERTu", VOCABULARIES["aa"])
    make_teacher(root / "dbmdz/bert-base-italian-cased", VOCABULARIES["bb"], surplus_rows=1000)
    make_wikipedia(root, {"mt": make_documents("aa", 100), "it": make_documents("bb", 900)})
    with serve(root) as port:
        yield hub_environment(port, tmp_path_factory.mktemp("home"))


def test_the_headline_command(hub, tmp_path):
    output = run(*PROGRAM, *HEADLINE, *SIZE, env=hub, cwd=tmp_path)

    folder = tmp_path / "runs" / "mt-it"
    assert sorted(path.name for path in folder.glob("[!.]*")) == [
        "checkpoints",
        "metrics.jsonl",
        "model",
        "run.json",
        "tensorboard",
    ]
    described = json.loads((folder / "run.json").read_text())
    mt, it = described["languages"].values()
    assert (mt["teacher"], mt["revision"]) == ("MLRS/BERTu", COMMIT)
    assert described["settings"]["corpus"]["it"] == ["hf:wikimedia/wikipedia:20231101.it"]
    assert mt["share"] == pytest.approx(mt["rows"] ** 0.7 / (mt["rows"] ** 0.7 + it["rows"] ** 0.7))
    entries = json.loads((folder / "model/tokenizer.json").read_text())["model"]["vocab"].keys()
    union = {*VOCABULARIES["aa"], *VOCABULARIES["bb"]}
    assert described["student"]["vocabulary"] == len(entries) and union <= entries
    assert {len(entry.removeprefix("##")) for entry in entries - union} == {1}  # the corpora's characters
    assert [record["step"] for record in steps_of(folder)] == [1, 10, 20]
    assert set(validations_of(folder)[20]) == {"mt", "it"}
    assert all(
        part in output for part in ("tokenizing mt", "step 20/20", "with λ 0.6", "tokens/s", "left", "(teacher ")
    )
    assert "\x1b" not in output


def test_after_prepare_training_resuming_and_tracking_need_no_network(hub, tmp_path):
    home = tmp_path / "home"
    online = hub_environment(hub["HF_ENDPOINT"].rpartition(":")[2], home)
    assert "ready" in run(*PROGRAM, "prepare", "--teachers", "mt,it", env=online)
    offline = hub_environment(free_port(), home) | {"HF_HUB_OFFLINE": "1", "WANDB_ERROR_REPORTING": "false"}
    offline |= {f"WANDB_{kind}_DIR": str(home / "wandb") for kind in ("CACHE", "CONFIG", "DATA")}
    command = [*PROGRAM, *HEADLINE, *SIZE, "--track", "wandb"]

    first = run(*command, "--time-limit", "1s", env=offline, cwd=tmp_path)
    second = run(*command, env=offline, cwd=tmp_path)

    assert "stopped by --time-limit after step 1," in first
    assert "continuing from" in second
    assert "tokenizing" not in first + second
    folder = tmp_path / "runs" / "mt-it"
    assert [record["step"] for record in steps_of(folder)] == [1, 10, 20]
    logs = list(folder.glob("wandb/offline-run-*/*.wandb"))
    run_id = json.loads((folder / "run.json").read_text())["id"]
    assert [log.stem.rpartition("-")[0] for log in logs] == [f"run-{run_id}"] * 2
    assert logs[0].stem != logs[1].stem
    assert all(b"mlm_loss" in log.read_bytes() for log in logs)


def test_what_the_hub_lacks_or_cannot_serve_gets_one_message(hub, world, tmp_path):
    unreachable = hub_environment(free_port(), tmp_path / "empty")
    local_teacher = ["--teachers", f"mt={world.teacher('aa')}"]
    cases = [
        (unreachable, HEADLINE[1:], "teacher for 'mt': MLRS/BERTu is not a folder or in the local cache"),
        (unreachable, local_teacher, "corpus for 'mt': cannot load hf:wikimedia/wikipedia:20231101.mt"),
        (hub, ["--teachers", "ar"], "teacher for 'ar': aubmindlab/bert-base-arabertv02 is neither a folder nor"),
        (hub, ["--teachers", "mt=MLRS/BERTu@v9"], "teacher for 'mt': MLRS/BERTu has no revision 'v9'"),
        (hub, ["--teachers", "xx=MLRS/BERTu"], "corpus for 'xx': cannot load hf:wikimedia/wikipedia:20231101.xx"),
    ]
    # Together, since the libraries spend 23 seconds on retries before they give up on a Hub.
    processes = [
        start(*PROGRAM, "train", *flags, *SIZE, "--out", tmp_path / str(number), env=env)
        for number, (env, flags, _) in enumerate(cases)
    ]
    outputs = [finish(process, status=2) for process in processes]
    for output, (*_, message) in zip(outputs, cases, strict=True):
        assert output.startswith(f"error: {message}")
        assert output.count("\n") == 1
