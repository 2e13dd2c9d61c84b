"""Reading a corpus in several processes."""

import bz2
from functools import partial
from xml.sax.saxutils import escape

import pytest

from streamdistill import Progress, Settings, UserError
from streamdistill.data import passages
from streamdistill.distributed import hardware, pool
from streamdistill.engine.prepare import prepare
from streamdistill.readers import plain
from tests.support.world import make_documents, write_lines

DOCUMENTS = [*make_documents("aa", 3000), "dar [MASK] kelb"]


@pytest.fixture
def stored(world, tmp_path, monkeypatch):
    """Return a function that prepares a corpus in so many processes, and returns its store's files."""
    monkeypatch.setattr(passages, "_BATCH_CHARACTERS", 2000)
    monkeypatch.setattr(plain, "_BLOCK_CHARACTERS", 500)
    started = []
    monkeypatch.setattr(pool, "_start", lambda stack, start=pool._start: started.append(1) or start(stack))

    def call(corpus, processes, **changes):
        started.clear()
        monkeypatch.setattr(hardware, "text_processes", lambda: processes)
        values = world.values(["aa"], corpus={"aa": corpus}, work_dir=tmp_path / f"{corpus.name}{processes}", **changes)
        folder = prepare(Settings(**values), Progress()).languages["aa"].folder
        assert bool(started) == (processes > 1)
        return {file.name: file.read_bytes() for file in folder.iterdir() if file.suffix != ".json"}

    return call


def test_any_number_of_processes_gives_the_same_store(stored, tmp_path):
    corpus = write_lines(tmp_path / "a.txt", DOCUMENTS + [f"{text} dar" for text in DOCUMENTS[::2]])
    call = partial(stored, corpus, max_text="200kB")
    assert call(2) == call(1)


def test_a_dump_gives_the_store_of_its_prose(stored, tmp_path):
    prose = [text for text in (" ".join(text.split()) for text in DOCUMENTS) if any(map(str.isalnum, text))]
    pages = (
        f"<page><ns>0</ns><revision><text>{{{{x}}}}'''{escape(text)}'''</text></revision></page>" for text in prose
    )
    (dump := tmp_path / "a.xml.bz2").write_bytes(bz2.compress(f"<mediawiki>{''.join(pages)}</mediawiki>".encode()))
    assert stored(dump, 2) == stored(write_lines(tmp_path / "a.txt", prose), 1)


def test_a_bad_line_is_named_whichever_process_meets_it(stored, tmp_path):
    (corpus := tmp_path / "a.txt").write_bytes(b"dar kelb ilma\n" * 9000 + b"\xff\n" + b"dar\n" * 100)
    with pytest.raises(UserError, match="line 9001 is not utf-8"):
        stored(corpus, 2)
