"""The tutorial's own commands, at a tiny size and against a loopback Hub."""

import os
import re
import sys

from tests.support.hub import COMMIT, hub_environment, serve
from tests.support.running import BIN, ROOT, run
from tests.support.task_sets import write_task
from tests.support.world import VOCABULARIES, make_documents, make_teacher, write_lines

TINY = {"seq-len = 128": "seq-len = 64", "steps = 5000": "steps = 6", "eval-every = 500": "eval-every = 2"}


def test_raw_text_becomes_a_published_model(tmp_path):
    hub, home = tmp_path / "hub", tmp_path / "home"
    borrowed = make_teacher(hub / "google-bert/bert-base-multilingual-cased", VOCABULARIES["bb"])
    (borrowed / "README.md").write_text("---\nlicense: apache-2.0\n---\n")
    (home / "texts").mkdir(parents=True)
    write_lines(home / "texts/news.txt", make_documents("aa", 300))
    write_task(home / "pos", "pos")
    tutorial = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    for full, tiny in TINY.items():
        assert full in tutorial
        tutorial = tutorial.replace(full, tiny)

    output = ""
    with serve(hub) as port:
        env = hub_environment(port, home) | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "HF_TOKEN": "made-up"}
        for kind, block in re.findall(r"```(\w+)\n(.*?)```", tutorial, re.DOTALL):
            if kind == "toml":
                (home / "mt.toml").write_text(block)
            else:
                output += run(*{"sh": ["bash", "-e"], "python": [sys.executable]}[kind], "-c", block, env=env, cwd=home)

    assert output.count("'token_str'") == 5 and re.search("^kelb (NOUN|X)$", output, re.MULTILINE)
    assert "Against mBERT" in (home / "table.tex").read_text()
    published = hub / "YOUR_NAME/maltese-bert"
    assert (published / "model.safetensors").read_bytes() == (home / "runs/mt/best-mt/model.safetensors").read_bytes()
    card = (published / "README.md").read_text(encoding="utf-8")
    assert f"| google-bert/bert-base-multilingual-cased | {COMMIT} | apache-2.0 |" in card
    assert all(
        it in card for it in ("texts (local)", "| --extend-vocab | mt=8000 |", "| pos accuracy |", "model-index")
    )
    assert "istillation" not in card.partition("## Citations")[0] and "MergeDistill" not in card
    assert not [file for file in published.iterdir() if str(tmp_path).encode() in file.read_bytes()]
