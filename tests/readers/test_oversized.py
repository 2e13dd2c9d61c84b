"""Small files that would fill memory or take hours are refused, and large honest ones are read."""

import io
import json
import random

import pyarrow as pa
import pytest

from streamdistill import UserError
from streamdistill.readers import parsing, plain, unpacking
from streamdistill.readers.parquet import check_parquet_size
from tests.readers.files import PACKERS, documents, parquet, write

NOISE = random.Random(0).randbytes(2**17).hex()


@pytest.fixture
def low_limits(monkeypatch):
    monkeypatch.setattr(unpacking, "HARMLESS_BYTES", 2**17)
    monkeypatch.setattr(unpacking, "HARMLESS_DOCUMENTS", 1000)


@pytest.mark.parametrize("suffix", PACKERS)
def test_a_line_is_refused_for_its_packing_and_not_for_its_length(suffix, low_limits, tmp_path):
    with pytest.raises(UserError, match="unpacks to over 131,072 bytes"):
        documents(write(tmp_path / f"a.txt{suffix}", "a" * 2**22))
    assert documents(write(tmp_path / f"b.txt{suffix}", NOISE)) == [NOISE]
    assert len(documents(write(tmp_path / f"c.txt{suffix}", ("a" * 2**12 + "\n") * 500))) == 500


ENDLESS = {
    "paragraph.txt.gz": ("a\n" * 2**20, "a line or record that unpacks"),
    "row.csv.gz": ("id,text\n" + '"\n",' * 2**20, "a line or record that unpacks"),
    "string.json.gz": (json.dumps(["u" * 2**22]), "a line or record that unpacks"),
    "page.xml.gz": ("<mediawiki><page><text>" + "a" * 2**22, "a line or record that unpacks"),
    "items.json.gz": (json.dumps([""] * 2**20), "documents from"),
}


@pytest.mark.parametrize("name", ENDLESS)
def test_any_endless_unit_is_refused(name, low_limits, tmp_path):
    content, message = ENDLESS[name]
    with pytest.raises(UserError, match=message):
        documents(write(tmp_path / name, content), documents="paragraphs")


def test_a_long_history_of_like_revisions_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(unpacking, "HARMLESS_BYTES", 2**21)
    revisions = f"<revision><text>{'a' * 2**12}</text></revision>" * 2000
    assert documents(write(tmp_path / "a.xml.bz2", f"<mediawiki><page>{revisions}</page></mediawiki>")) == ["a" * 2**12]


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
def test_json_that_grows_when_parsed_is_refused(name, tmp_path, monkeypatch):
    monkeypatch.setattr(parsing, "MAX_TINY_VALUES", 1000)
    with pytest.raises(UserError, match="line 1 is past the limit of 1,000 tiny values"):
        documents(write(tmp_path / name, json.dumps({"text": "a", "x": [[]] * 1000})))
    with pytest.raises(UserError, match="line 1 nests its JSON values too deeply"):
        documents(write(tmp_path / name, '{"x":' + f'["{"a" * 40}",' * 100_000))
    wrapped = {"data": [{"text": "Dar kbira ħafna, b'ġnien u b'bir fil-fond."}] * 2000}
    assert len(documents(write(tmp_path / name, json.dumps(wrapped)))) == 2000


def test_a_long_json_string_is_parsed_a_bounded_number_of_times(monkeypatch):
    parsed, real = [], json.JSONDecoder.raw_decode
    monkeypatch.setattr(
        json.JSONDecoder, "raw_decode", lambda self, text, at: parsed.append(len(text)) or real(self, text, at)
    )
    pieces = iter(['["', *["a" * 2**16] * 100, '"]'])
    assert [len(value) for _, value in parsing.stream_json("a.json", pieces)] == [100 * 2**16]
    assert sum(parsed) < 3 * 100 * 2**16


def test_running_out_of_memory_names_the_file(tmp_path, monkeypatch):
    def lines(*_, **__):
        raise MemoryError

    monkeypatch.setattr(plain, "lines", lines)
    with pytest.raises(UserError, match=r"a\.txt has a line or record that does not fit in memory"):
        documents(write(tmp_path / "a.txt", "dar" * 10**5))


def repeated(times, entry="dar " * 2**18):
    return pa.DictionaryArray.from_arrays(pa.array([0] * times, pa.int32()), [entry])


PARQUET_BOMBS = {
    "dictionary": lambda: parquet({"text": repeated(4000)}, store_schema=False),
    "typed as a dictionary": lambda: parquet({"text": repeated(4000)}),
    "row groups": lambda: parquet({"text": repeated(4000)}, row_group_size=100, compression="zstd"),
    "one list after empty ones": lambda: parquet(
        {"text": pa.ListArray.from_arrays([0] * 100 + [4000], repeated(4000))}, store_schema=False
    ),
    "run lengths": lambda: parquet({"text": repeated(3_000_000, "")}, store_schema=False),
    "prefixes": lambda: parquet(
        {"text": pa.chunked_array([["dar " * 2**16]] * 1000)},
        use_dictionary=False,
        column_encoding="DELTA_BYTE_ARRAY",
    ),
}


@pytest.mark.parametrize("name", PARQUET_BOMBS)
def test_parquet_that_grows_when_decoded_is_refused(name, tmp_path):
    with pytest.raises(UserError, match=r"a\.parquet unpacks to over 134,217,728 bytes"):
        documents(write(tmp_path / "a.parquet", PARQUET_BOMBS[name]()))


def test_the_parquet_check_covers_one_column_or_all():
    answers = pa.StructArray.from_arrays([repeated(4000)], ["text"])
    file = io.BytesIO(parquet({"text": ["dar"] * 4000, "label": range(4000), "answers": answers}, store_schema=False))
    assert check_parquet_size("a", file, "text")[0] < 10**6
    with pytest.raises(UserError, match="unpacks to over"):
        check_parquet_size("a", file)


@pytest.mark.parametrize("options", [{}, {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}])
@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view()])
def test_honest_parquet_is_read(kind, options, tmp_path):
    texts = [NOISE[start : start + 500] for start in range(5000)] * 2
    assert documents(write(tmp_path / "a.parquet", parquet({"text": pa.array(texts, kind)}, **options))) == texts
