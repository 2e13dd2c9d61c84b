"""CSV, JSON and XML syntax, for corpora, pairs and task data. Each reader has its own rules for fields."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import IO, Any
from xml.parsers import expat

from streamdistill.readers import common
from streamdistill.utils.errors import UserError, first_line

DELIMITERS = ",;\t|"
QUOTING_ADVICE = "quote any cell with a delimiter, quote or line break"

_BLANK = re.compile(r"\s*")
_NEEDLESS_QUOTES = re.compile(r'(?<![^\t])"[^"\t]*"(?![^\t\n])')
# Parsed, a JSON value takes up to 200 bytes, however few characters spell it.
MAX_TINY_VALUES, _TINY_CHARACTERS = 2**22, 16
_JSON_PIECE = 2**16
_LONGEST_TOKEN = 16  # of those that JSON's parser reports at their start when they are cut: literals and escapes


def csv_reader(lines: Iterable[str], delimiter: str, strict: bool = False) -> Any:
    """Return a `csv.reader` that skips spaces after a delimiter and accepts cells as long as a document."""
    csv.field_size_limit(common.MAX_DOCUMENT)
    return csv.reader(lines, delimiter=delimiter, strict=strict, skipinitialspace=True)


def csv_rows(
    name: str, lines: Iterable[str], delimiter: str, tabs: int, start: int = 1
) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells of each row, as a stream.

    `tabs` is the number of tabs in a whole row of a TSV, and `start` is the number of the first line.
    """
    reader = csv_reader(_escape_literal_quotes(lines, tabs) if delimiter == "\t" else lines, delimiter, strict=True)
    line = start
    try:
        for cells in reader:
            yield line, cells
            line = start + reader.line_num
    except csv.Error as error:
        raise broken_row(name, line, str(error)) from None


def broken_row(name: str, line: int, reason: str) -> UserError:
    return UserError(f"{name}, line {line} is broken ({reason}); {QUOTING_ADVICE}")


def _escape_literal_quotes(lines: Iterable[str], tabs: int) -> Iterator[str]:
    """Requote the TSV rows whose quotes are not valid CSV quoting, so that those quotes are read as text.

    Spreadsheets quote a TSV's cells, and most other programs do not.
    """
    for line, following in pairwise(chain(lines, ["\t" * tabs])):
        if '"' in line and line.count("\t") == tabs:
            try:
                next(csv_reader([line], "\t", strict=True))
            except csv.Error as error:
                # An open quote may instead be a cell that goes on in the next line, which is then no whole row.
                if "end of data" not in str(error) or following.count("\t") == tabs:
                    line = _requoted(line)
        yield line


def keep_needless_quotes(lines: Iterable[str], tabs: int) -> Iterator[str]:
    """Requote the TSV rows in which quotes enclose a cell that needs none, so that those quotes are read as text."""
    for line in lines:
        paired = '"' in line and '""' not in line and line.count('"') % 2 == 0
        yield _requoted(line) if paired and line.count("\t") == tabs and _NEEDLESS_QUOTES.search(line) else line


def _requoted(line: str) -> str:
    cells = line.removesuffix("\n").replace('"', '""').split("\t")
    return "\t".join(f'"{cell}"' for cell in cells) + "\n"


def check_json_size(location: str, text: str) -> None:
    """Raise a `UserError` if JSON text has so many tiny values that it would fill memory once parsed."""
    if sum(map(text.count, ",[{")) > max(MAX_TINY_VALUES, len(text) // _TINY_CHARACTERS):
        raise UserError(
            f"{location} is past the limit of {MAX_TINY_VALUES:,} tiny values; "
            "save it as JSON Lines, with a document a line and only its text"
        )


def json_lines(name: str, lines: Iterable[str]) -> Iterator[tuple[int, Any]]:
    """Yield the line number and the value of each line of JSON Lines, as a stream."""
    for number, line in enumerate(lines, 1):
        if line and not line.isspace():
            if len(line) > MAX_TINY_VALUES:
                check_json_size(f"{name}, line {number}", line)
            try:
                value = json.loads(line)
            except (ValueError, RecursionError) as error:
                raise UserError(f"{_not_json(name, number, error)}; expected an object a line") from None
            yield number, value


def json_values(name: str, text: str) -> Iterator[tuple[int, Any]]:
    """Yield the line number and the value of each top-level JSON value in `text`.

    Unlike `stream_json`, this needs the whole text, and leaves a top-level array whole.
    """
    decoder, end, line = json.JSONDecoder(), 0, 1
    while (start := _BLANK.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", end, start)
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise UserError(_not_json(name, getattr(error, "lineno", line), error)) from None
        yield line, value
        line += text.count("\n", start, end)


def stream_json(name: str, chunks: Iterator[str]) -> Iterator[tuple[int, Any]]:
    """Yield the line number and the value of each top-level JSON value, or of each item if that is an array."""
    window = _Window(name, chunks)
    while window.peek():
        if not window.skip("["):
            yield window.value()
        elif not window.skip("]"):
            yield window.value()
            while window.skip(","):
                yield window.value()
            if not window.skip("]"):
                raise UserError(f"{name}, line {window.line} is not JSON (Expecting ',' or ']')")


class _Window:
    """The part of a stream of JSON that is being parsed. It doubles until a value fits, which keeps the time linear."""

    def __init__(self, name: str, chunks: Iterator[str]) -> None:
        self.line = 1
        self._name, self._chunks, self._decoder, self._text, self._at = name, chunks, json.JSONDecoder(), "", 0

    def peek(self) -> str:
        """Pass over blanks, and return the next character, or nothing at the end."""
        while True:
            self._move(_BLANK.match(self._text, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._grow():
                return self._text[self._at : self._at + 1]

    def skip(self, mark: str) -> bool:
        """Pass over `mark` if it comes next, and tell whether it did."""
        found = self.peek() == mark
        self._at += found
        return found

    def value(self) -> tuple[int, Any]:
        self.peek()
        while True:
            try:
                line, (value, end) = self.line, self._decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated string") or len(self._text) - error.pos < _LONGEST_TOKEN
                if not (cut and self._grow()):
                    self._move(error.pos)
                    raise UserError(f"{self._name}, line {self.line} is not JSON ({error.msg})") from None
            except (ValueError, RecursionError) as error:
                raise UserError(_not_json(self._name, self.line, error)) from None
            else:
                self._move(end)
                return line, value

    def _move(self, to: int) -> None:
        self.line += self._text.count("\n", self._at, to)
        self._at = to

    def _grow(self) -> bool:
        """Read on, and tell whether there was more."""
        location, rest = f"{self._name}, the record at line {self.line}", len(self._text) - self._at
        common.check_size(location, rest)
        more, wanted = io.StringIO(), min(max(rest, _JSON_PIECE), common.MAX_DOCUMENT + 1 - rest)
        for chunk in self._chunks:
            if (wanted := wanted - more.write(chunk)) <= 0:
                break
        if not more.tell():
            return False
        self._text, self._at = self._text[self._at :] + more.getvalue(), 0
        if len(self._text) > MAX_TINY_VALUES:
            check_json_size(location, self._text)
        return True


def record_arrays(wrapper: dict[str, Any]) -> list[list[Any]]:
    """Return the object's values that are arrays of objects, as in `{"data": [{…}, …]}`."""
    return [value for value in wrapper.values() if isinstance(value, list) and value and isinstance(value[0], dict)]


def feed_xml(name: str, parser: Any, stream: IO[bytes], chunk_size: int) -> Iterator[int]:
    """Pass a stream to an expat parser. Yield each chunk's size once the handlers have seen it, and last 0."""
    parser.buffer_text = True
    try:
        while chunk := stream.read(chunk_size):
            parser.Parse(chunk)
            yield len(chunk)
        parser.Parse(b"", True)
        yield 0
    except expat.ExpatError as error:
        raise UserError(f"{name}, line {error.lineno} is broken XML ({expat.ErrorString(error.code)})") from None


def _not_json(name: str, line: int, error: Exception) -> str:
    if isinstance(error, RecursionError):
        return f"{name}, line {line} nests its JSON values too deeply to be read"
    reason = f"{error.msg}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else first_line(error)
    return f"{name}, line {line} is not JSON ({reason[:100]})"
