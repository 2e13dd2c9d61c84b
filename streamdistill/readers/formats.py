"""Choosing a file's reader, by its name and its first lines."""

import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TypeVar

import pyarrow as pa

from streamdistill.readers import layouts
from streamdistill.readers.common import Documents, Reading, Unparsed, parsed
from streamdistill.readers.leipzig import read_numbered
from streamdistill.readers.mediawiki import read_dump
from streamdistill.readers.parquet import read_parquet
from streamdistill.readers.plain import read_text
from streamdistill.readers.records import read_json, read_json_lines
from streamdistill.readers.tables import read_delimited
from streamdistill.readers.unpacking import DECOMPRESSORS, Unpacking, decompressed
from streamdistill.readers.wikiextractor import read_articles
from streamdistill.utils.errors import UserError, first_line

T = TypeVar("T")

_FORMATS = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".csv": "table",
    ".tsv": "table",
    ".parquet": "parquet",
}
_TEXT_READERS: dict[str, Callable[[str, IO[str], Reading], Iterator[str | Unparsed]]] = {
    "text": read_text,
    "jsonl": read_json_lines,
    "json": read_json,
    "table": read_delimited,
    "leipzig": read_numbered,
    "wikiextractor": read_articles,
}
_MARKUP_SUFFIXES = {".tmx": "tmx", ".vrt": "vertical", ".vert": "vertical", ".conll": "vertical"}
_AS_PLAIN_TEXT = "if it is plain text, pass --documents lines"
# Read a line at a time, these would pass for text and train the student on markup.
_UNSUPPORTED = {".html", ".htm", ".rtf", ".pdf", ".doc", ".docx", ".xlsx", ".arrow", ".zip", ".tar", ".tgz", ".conllu"}


def content_suffix(path: Path) -> str:
    """Return the lower-case suffix, ignoring a compression suffix: `.csv` for `a.csv.gz`."""
    return (path.with_suffix("") if path.suffix.lower() in DECOMPRESSORS else path).suffix.lower()


def file_format(path: Path) -> str:
    """Return the format that a file's name tells."""
    suffix = content_suffix(path)
    if suffix in _UNSUPPORTED:
        raise UserError(f"{path}: {suffix} files are not read; save it as text, JSON Lines, CSV or parquet")
    # The parts of a large wiki's dump are named like pages-articles1.xml-p1p41242.bz2.
    return "dump" if suffix == ".xml" or suffix.startswith(".xml-") else _FORMATS.get(suffix, "text")


def content_format(path: Path, reading: Reading) -> str:
    """Return the format in which to read a file, which its first lines may tell better than its name."""
    named = file_format(path)
    if named == "jsonl":
        return "json" if re.match(r"\s*(\[|\{[ \t]*\n)", head_of(path, reading)) else named
    if named in ("json", "parquet") or reading.documents != "auto":
        return named
    found = layouts.recognise(head := head_of(path, reading), reading.text_field)
    if named == "table":  # under a header, JSON is a cell's content
        return found if found in ("json", "jsonl") and head.lstrip()[0] in "{[" else named
    if named == "dump" and found not in ("json", "jsonl", "wikiextractor", "tmx"):
        return named
    if found in ("text", "markup"):
        found = _MARKUP_SUFFIXES.get(content_suffix(path), found)
    if found in layouts.MARKUP:
        way_out = "save its sentences as text or JSON Lines" + (f", or, {_AS_PLAIN_TEXT}" if named == "text" else "")
        raise UserError(f"{path} is {layouts.MARKUP[found]}, which is not read; {way_out}")
    return found


def head_of(path: Path, reading: Reading) -> str:
    with opened(path) as file:
        return decoded(path, file, reading.encoding).read(layouts.HEAD).removeprefix("\ufeff")


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """Open a binary file, and turn any error in reading or decompressing it into a `UserError`."""
    try:
        with path.open("rb") as file:
            yield file
    except MemoryError:
        raise UserError(f"{path} has a line or record that does not fit in memory; split it into documents") from None
    except (OSError, EOFError, UnicodeError, lzma.LZMAError, zlib.error, pa.ArrowException) as error:
        raise UserError(f"{path} cannot be read: {first_line(error)}") from None


def decoded(path: Path, file: IO[bytes], encoding: str) -> IO[str]:
    return text_of(decompressed(path, file), encoding)


def text_of(stream: IO[bytes], encoding: str) -> IO[str]:
    return io.TextIOWrapper(stream, encoding=encoding, errors="surrogateescape")


def read_file(path: Path, reading: Reading) -> Documents:
    """Yield each document of a file, with the fraction of the file that has been read."""
    return ((document, share) for item, share in scan_file(path, reading) for document in parsed(item))


def scan_file(path: Path, reading: Reading) -> Iterator[tuple[str | Unparsed, float]]:
    """Do the same, but leave undone what is slow and can be done elsewhere."""
    kind = content_format(path, reading)
    try:
        with opened(path) as file:
            yield from _read_as(kind, path, file, reading)
    except UserError as error:
        if kind != "text" and file_format(path) == "text":
            raise UserError(f"{error}; or, {_AS_PLAIN_TEXT}") from None
        raise


def _read_as(kind: str, path: Path, file: IO[bytes], reading: Reading) -> Iterator[tuple[str | Unparsed, float]]:
    def read(stream: IO[bytes], end_document: Callable[[], object]) -> Iterator[str | Unparsed]:
        if kind == "dump":
            return read_dump(str(path), stream, end_document)
        return _TEXT_READERS[kind](str(path), text_of(stream, reading.encoding), reading)

    # Parquet is compressed inside, whatever its name.
    return read_parquet(str(path), file, reading) if kind == "parquet" else read_stream(path, file, read)


def read_stream(
    path: Path, file: IO[bytes], read: Callable[[IO[bytes], Callable[[], object]], Iterator[T]]
) -> Iterator[tuple[T, float]]:
    """Yield what `read` finds in a file's unpacked bytes, each with the share of the file that has been read.

    `read` also gets a function to call at the end of any record that it does not yield.
    """
    size = max(path.stat().st_size, 1)
    if path.suffix.lower() not in DECOMPRESSORS:
        yield from ((item, 1 if file.closed else file.tell() / size) for item in read(file, lambda: None))
        return
    with Unpacking(path, file) as unpacking:
        for item in read(io.BufferedReader(unpacking, 2**16), unpacking.end_document):
            yield item, unpacking.end_document(item.records if isinstance(item, Unparsed) else 1) / size
