import os

import pytest
from transformers import AutoTokenizer

from streamdistill.data import passages
from streamdistill.models.load import inspect, locate
from tests.support.running import spec_of
from tests.support.world import ROLES, make_documents, make_teacher, write_lines


def test_a_store_is_reused_until_its_text_changes(tokenize, tmp_path, monkeypatch):
    path = write_lines(tmp_path / "a.txt", ["dar 1"])
    first, before = tokenize(path), path.stat()
    with monkeypatch.context() as patch:
        patch.delattr("streamdistill.data.text.write_tokens")
        assert tokenize(path) == first
    write_lines(path, ["dar 2"])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert tokenize(path).tokens.tolist() != first.tokens.tolist()


def test_an_interrupted_build_leaves_nothing_to_trust(tokenize, tmp_path, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    path = write_lines(tmp_path / "a.txt", ["dar"])
    with monkeypatch.context() as patch:
        patch.setattr("streamdistill.data.work_folder.write_json", interrupt)
        with pytest.raises(KeyboardInterrupt):
            tokenize(path)
    assert tokenize(path).documents == 1


def test_a_long_document_stays_one_and_loses_nothing(tokenize, world, tmp_path, monkeypatch):
    monkeypatch.setattr(passages, "PASSAGE_CHARACTERS", 100)
    monkeypatch.setattr(passages, "_BATCH_CHARACTERS", 300)
    text = " ".join(make_documents("aa", 50))
    store = tokenize(write_lines(tmp_path / "a.txt", [text]))
    assert len(store.passages) > 20
    assert store.tokens.tolist() == AutoTokenizer.from_pretrained(world.teacher("aa"))(text).input_ids[1:]


def test_special_tokens_in_a_document_stay_text(tokenize, vocabulary, tmp_path):
    tokens = tokenize(write_lines(tmp_path / "a.txt", ["[MASK] dar [SEP]"])).tokens
    assert [vocabulary.tokens[number] for number in tokens] == ["[", "[UNK]", "]", "dar", "[", "[UNK]", "]", "[SEP]"]


def test_ids_take_two_bytes_unless_they_need_four(tokenize, tmp_path):
    path = write_lines(tmp_path / "a.txt", ["w69000 w1"])
    large = make_teacher(tmp_path / "large", [*ROLES, *(f"w{number}" for number in range(5, 70_000))])
    assert tokenize(path).tokens.itemsize == 2
    assert tokenize(path, vocabulary=inspect(locate(str(large))).vocabulary).tokens.tolist() == [69_000, 1, 3]


@pytest.mark.parametrize("content", [None, "", "ab", "[]", "{}", '{"files": 1}'])
@pytest.mark.parametrize("name", ["tokens.bin", "store.json"])
def test_a_store_that_a_purge_has_damaged_is_built_again(name, content, tokenize, tmp_path):
    path = write_lines(tmp_path / "a.txt", ["dar kelb"])
    store = tokenize(path)
    tokens = store.tokens.tolist()
    (store.folder / name).unlink() if content is None else (store.folder / name).write_text(content)
    assert tokenize(path).tokens.tolist() == tokens


def test_one_line_of_100_megabytes_is_a_corpus(world, tmp_path):
    """Most of it is spaces, which are quick to tokenize."""
    corpus = write_lines(tmp_path / "a.txt", [("dar" + " " * 997) * 100_000])
    rows = spec_of(world.plain(["aa"], corpus=f"aa={corpus}", seq_len=52, work_dir=tmp_path)).corpora["aa"]
    assert rows.facts.documents == 1
    assert len(rows) + len(rows.validation()) == pytest.approx(100_000 / 50, abs=1)
