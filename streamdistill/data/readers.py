"""Reading documents from corpus files."""

import bz2
import gzip
import io
import json
import lzma
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from streamdistill.errors import UserError, first_line

# A document, and the share of its source that has been read.
Documents = Iterator[tuple[str, float]]

_DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda file: pa.input_stream(file, compression="zstd"),
}
_FORMATS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".parquet": "parquet"}
# Read a line at a time, these would pass for text and train the student on markup.
_UNSUPPORTED = {".csv", ".tsv", ".xml", ".html", ".rtf", ".pdf", ".docx", ".xlsx", ".arrow", ".zip", ".tar", ".tgz"}
_NOT_TEXT = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Reading:
    text_field: str
    encoding: str


def file_format(path: Path) -> str:
    name = path.with_suffix("") if path.suffix.lower() in _DECOMPRESSORS else path
    suffix = name.suffix.lower()
    if suffix in _UNSUPPORTED:
        raise UserError(f"{path}: {suffix} files are not read; save it as text, JSON Lines or parquet")
    return _FORMATS.get(suffix, "text")


def read_file(path: Path, reading: Reading) -> Documents:
    kind = file_format(path)
    try:
        with path.open("rb") as file:
            if kind == "parquet":
                yield from _read_parquet(path, file, reading.text_field)
                return
            size = path.stat().st_size
            for number, line in _lines(path, file, reading.encoding):
                text = _json_text(f"{path}, line {number}", line, reading.text_field) if kind == "jsonl" else line
                yield text, file.tell() / size
    except (OSError, EOFError, UnicodeError, lzma.LZMAError, zlib.error, pa.ArrowException) as error:
        raise UserError(f"{path} cannot be read: {first_line(error)}") from None


def find_field(place: str, fields: Iterable[str], wanted: str) -> str:
    """The field that holds the text, in whichever letter case it was saved."""
    fields = list(fields)
    matches = [wanted] if wanted in fields else [field for field in fields if field.strip().lower() == wanted.lower()]
    if len(matches) != 1:
        raise UserError(f'{place} has no "{wanted}" field (found: {", ".join(fields)}); pass --text-field NAME')
    return matches[0]


def as_text(place: str, field: str, value: Any) -> str:
    if value is not None and not isinstance(value, str):
        raise UserError(f'{place}: "{field}" holds {type(value).__name__}, not text; pass --text-field NAME')
    return value or ""


def _lines(path: Path, file: IO[bytes], encoding: str) -> Iterator[tuple[int, str]]:
    stream = _DECOMPRESSORS.get(path.suffix.lower(), lambda file: file)(file)
    # Bad bytes come through as surrogates, so that the message can give their line.
    for number, line in enumerate(io.TextIOWrapper(stream, encoding=encoding, errors="surrogateescape"), 1):
        if "\0" in line or (not line.isascii() and _NOT_TEXT.search(line)):
            raise UserError(f"{path}, line {number} is not {encoding} text; name its encoding with --encoding")
        if line := line.removeprefix("\ufeff").strip():
            yield number, line


def _json_text(place: str, line: str, text_field: str) -> str:
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        raise UserError(f"{place} is not JSON ({error.msg}, column {error.colno}); expected an object a line") from None
    if not isinstance(record, dict):
        raise UserError(f'{place} is not a JSON object; expected one a line, such as {{"{text_field}": "…"}}')
    field = find_field(place, record, text_field)
    text = as_text(place, field, record[field])
    return _NOT_TEXT.sub("", text)  # half of an emoji, as scrapers leave where they cut a text short


def _read_parquet(path: Path, file: IO[bytes], text_field: str) -> Documents:
    table = pq.ParquetFile(file)
    field = find_field(str(path), table.schema_arrow.names, text_field)
    done = 0
    for batch in table.iter_batches(batch_size=1024, columns=[field]):
        done += len(batch)
        for value in batch.column(0).to_pylist():
            yield as_text(str(path), field, value), done / table.metadata.num_rows
