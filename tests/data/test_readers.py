"""Every form of a corpus gives the tokens that the stock tokenizer gives for its documents."""

import bz2
import gzip
import json
import lzma
import unicodedata

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from transformers import AutoTokenizer

from streamdistill import UserError
from tests.support.world import write_lines

DOCUMENTS = ["ġobon Żejt, ħobż.", "007", "dar kelbs baħar", "NA", "2024"]
TEXT = "".join(document + "\n" for document in DOCUMENTS)
JSONL = "".join(json.dumps({"id": 1, "text": document}) + "\n" for document in DOCUMENTS)


def parquet(**columns):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink)
    return sink.getvalue().to_pybytes()


def zstd(content):
    return pa.compress(content, "zstd", asbytes=True)


@pytest.fixture(scope="module")
def expected(world):
    stock = AutoTokenizer.from_pretrained(world.teacher("aa"))
    return [number for document in DOCUMENTS for number in stock(document).input_ids[1:]]


FORMS = {
    "plain.txt": TEXT.encode(),
    "corpus.mt": TEXT.strip().encode(),
    "windows.TXT": TEXT.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "old-mac.txt": TEXT.replace("\n", "\r").encode(),
    "decomposed.txt": unicodedata.normalize("NFD", TEXT).encode(),
    "plain[1].jsonl": JSONL.encode(),
    "bom.ndjson": JSONL.replace("\n", "\r\n \r\n").encode("utf-8-sig"),
    "capital.jsonl": JSONL.replace('"text"', '"Text"').encode(),
    "gaps.jsonl": (JSONL + '{"text": null}\n{"text": " \\u200b"}\n{"text": "\\ud83d"}\n').encode(),
    "a.txt.gz": gzip.compress(TEXT.encode()),
    "a.json.gz": gzip.compress(JSONL.encode()),
    "a.jsonl.bz2": bz2.compress(JSONL.encode()),
    "a.jsonl.xz": lzma.compress(JSONL.encode()),
    "two-frames.jsonl.zst": zstd(JSONL[:50].encode()) + zstd(JSONL[50:].encode()),
    "a.parquet": parquet(id=range(6), text=[*DOCUMENTS, None]),
    "compressed-inside.parquet.gz": parquet(text=DOCUMENTS),
}


@pytest.mark.parametrize("name", FORMS)
def test_form(name, tokenize, expected, tmp_path):
    (tmp_path / name).write_bytes(FORMS[name])
    store = tokenize(tmp_path / name)
    assert store.tokens.tolist() == expected
    assert store.fingerprint == tokenize(write_lines(tmp_path / "clean.txt", DOCUMENTS)).fingerprint


def test_another_field_and_encoding(tokenize, expected, tmp_path):
    lines = "".join(json.dumps({"body": document}, ensure_ascii=False) + "\n" for document in DOCUMENTS)
    (tmp_path / "a.jsonl").write_text(lines, encoding="utf-16")
    assert tokenize(tmp_path / "a.jsonl", text_field="body", encoding="utf-16").tokens.tolist() == expected


def test_folders_globs_and_repeated_sources_add_up(tokenize, expected, tmp_path):
    (tmp_path / "sub").mkdir()
    first, second = write_lines(tmp_path / "a.txt", DOCUMENTS[:2]), write_lines(tmp_path / "sub/b.txt", DOCUMENTS[2:])
    write_lines(tmp_path / "README.md", ["dar"])
    (tmp_path / ".DS_Store").write_bytes(b"\0\xff")
    for sources in ([tmp_path], [tmp_path / "**/*.txt"], [first, second], [first, tmp_path]):
        assert tokenize(*sources).tokens.tolist() == expected


FAULTS = {
    "latin.txt": ("dar\ncittà\n".encode("latin-1"), "latin.txt, line 2 is not utf-8 text; name its encoding"),
    "wide.txt": (TEXT.encode("utf-16-le"), "wide.txt, line 1 is not utf-8"),
    "broken.jsonl": (JSONL.encode()[:-5], "broken.jsonl, line 5 is not JSON"),
    "field.jsonl": (b'{"id": 1, "body": "dar"}', r'line 1 has no "text" field \(found: id, body\); pass --text-field'),
    "list.jsonl": (b'{"text": ["dar"]}', '"text" holds list, not text'),
    "field.parquet": (parquet(body=["dar"]), r'has no "text" field \(found: body\)'),
    "cut.parquet": (parquet(text=DOCUMENTS)[:-9], "cut.parquet cannot be read"),
    "cut.txt.gz": (gzip.compress(TEXT.encode())[:-9], "cut.txt.gz cannot be read"),
    "cut.txt.zst": (zstd(TEXT.encode())[:-9], "cut.txt.zst cannot be read"),
    "letter.docx": (b"PK", ".docx files are not read"),
    "nothing.txt": (b"", "nothing.txt is empty"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_fault(name, tokenize, tmp_path):
    content, message = FAULTS[name]
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        tokenize(tmp_path / name)
