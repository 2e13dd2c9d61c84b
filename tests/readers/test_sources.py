"""Which files a folder or a glob stands for, and what happens when one changes."""

import json
import os
import shutil
from pathlib import Path

import datasets
import pytest

from streamdistill import UserError
from streamdistill.config.settings import Settings
from streamdistill.data.text import CorpusText
from streamdistill.readers import changes
from streamdistill.readers.common import Reading
from streamdistill.readers.sources import find_files, find_parts
from streamdistill.utils.progress import Progress
from tests.readers.files import documents, write

RELEASED = Path(__file__).parents[1] / "release/stored"


@pytest.mark.parametrize("pattern", ["", "**/*.txt"])
@pytest.mark.parametrize("links", [{"a/up": "..", "a/here": "."}, {"a/b": "../b", "b/a": "../a"}, {"a/out": "../.."}])
def test_a_loop_of_links_is_refused(links, pattern, tmp_path):
    for name in ("a/1.txt", "b/2.txt"):
        write(tmp_path / "corpus" / name, "Dar.")
    for name, target in links.items():
        (tmp_path / "corpus" / name).symlink_to(target)
    with pytest.raises(UserError, match=r"is a link to .*, which holds it"):
        documents(tmp_path / "corpus" / pattern)


def test_links_that_end_are_followed_and_one_to_itself_is_refused(tmp_path):
    write(tmp_path / "elsewhere/a.txt", "Dar.")
    (tmp_path / "corpus").mkdir()
    for name in ("one", "two"):
        (tmp_path / "corpus" / name).symlink_to(tmp_path / "elsewhere")
    assert documents(tmp_path / "corpus") == documents(tmp_path / "corpus/**/*.txt") == ["Dar."]
    (tmp_path / "corpus/self").symlink_to("self")
    with pytest.raises(UserError, match="self is a pipe or a broken link"):
        documents(tmp_path / "corpus")


@pytest.mark.parametrize("pattern", ["", "*", "**", "**/*.*"])
def test_outputs_inside_a_corpus_are_left_out(pattern, tmp_path):
    text = write(tmp_path / "a.txt", "Dar.")
    for source, name in {"stopped": "runs/a", "cache": "cache", "work": "work", "stopped/best-aa": "student"}.items():
        shutil.copytree(RELEASED / source, tmp_path / name)
    write(tmp_path / "runs/a/train.log", "step 1")
    write(tmp_path / f"work/tokens/{'0' * 24}.lock", "")
    write(tmp_path / f"work/tokens/{'0' * 24}/store.json", "")
    write(tmp_path / f"work/evaluations/{'0' * 32}.json", "{}")
    write(tmp_path / "bench/bench.json", json.dumps({"measured": {}, "projected": {}}))
    assert find_files([str(tmp_path / pattern)]) == [text]


@pytest.mark.parametrize("pattern", ["", "**/*.*"])
@pytest.mark.parametrize("output", ["stopped", "cache/aa", "work", "stopped/best-aa"])
def test_text_beside_an_output_in_the_corpus_folder_itself_is_read(output, pattern, tmp_path):
    shutil.copytree(RELEASED / output, tmp_path, dirs_exist_ok=True)
    texts = [write(tmp_path / "a.txt", "Dar."), write(tmp_path / "more/b.txt", "Kelb.")]
    assert find_files([str(tmp_path / pattern)]) == texts
    assert find_files([str(tmp_path / "more" / pattern)]) == texts[1:]


def test_another_programs_manifest_hides_nothing(tmp_path):
    write(tmp_path / "a/manifest.json", json.dumps({"format_version": 1, "text": "Dar."}))
    write(tmp_path / "a/z.txt", "Kelb.")
    assert documents(tmp_path) == ["Dar.", "Kelb."]


def rewrite_unseen(path):
    status = path.stat()
    path.write_text("Dar.\nBieb.\n")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


CHANGES = {
    "grown": lambda path: path.write_text("Dar.\nKelb.\nIva.\n"),
    "broken": lambda path: path.write_bytes(b"\xff"),
    "deleted": Path.unlink,
    "same size and time": rewrite_unseen,
}


@pytest.mark.parametrize("midway", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_a_file_that_changes_fails_its_read(change, midway, tmp_path):
    path = write(tmp_path / "a.txt", "Dar.\nKelb.\n")
    read = find_parts((str(path),), Reading())[0].read()
    if midway:
        next(read)
    CHANGES[change](path)
    with pytest.raises(UserError, match=r"a\.txt changed while it was being read"):
        list(read)


def test_an_old_file_is_hashed_again_only_if_its_change_time_moves(tmp_path, monkeypatch):
    def until_seen(change):
        before = path.stat().st_ctime_ns
        while path.stat().st_ctime_ns == before:
            change(path)

    monkeypatch.setattr(changes, "_CLOCK_STEP", -(10**12))
    path = write(tmp_path / "a.txt", "Dar.\nKelb.\n")
    (part,) = find_parts((str(path),), Reading())
    with monkeypatch.context() as patch:
        patch.delattr(changes, "file_digest")
        assert [text for block, _ in part.read() for text in block.documents()] == ["Dar.\n", "Kelb.\n"]
    until_seen(lambda path: path.chmod(0o600))
    assert [text for block, _ in part.read() for text in block.documents()] == ["Dar.\n", "Kelb.\n"]
    until_seen(rewrite_unseen)
    with pytest.raises(UserError, match="changed while"):
        list(part.read())


def test_a_data_set_that_is_saved_over_fails_its_read(tmp_path):
    datasets.Dataset.from_dict({"text": ["Dar kbira. " * 10] * 5000}).save_to_disk(tmp_path)
    read = find_parts((str(tmp_path),), Reading())[0].read()
    next(read)
    datasets.Dataset.from_dict({"text": ["Kelb."]}).save_to_disk(tmp_path)
    with pytest.raises(UserError, match="changed while it was being read"):
        list(read)


def test_a_changed_corpus_leaves_no_store(vocabulary, tmp_path):
    path = write(tmp_path / "a.txt", "Dar.\nKelb.\n")
    settings = Settings(teachers="aa=unused", corpus={"aa": [path]}, work_dir=tmp_path / "work")
    text = CorpusText("aa", settings, Progress())
    rewrite_unseen(path)
    with pytest.raises(UserError, match="changed while"):
        text.tokens(vocabulary)
    assert not list(tmp_path.rglob("store.json"))
