"""What all readers share: their options, the limit on a document, and the rules for fields and for text."""

import io
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any, ClassVar, Literal, NamedTuple

from streamdistill.utils.errors import UserError

# Characters in one line, record or document, after decompression.
MAX_DOCUMENT = 2**28
# Unpacked bytes for each packed one. Text stays under 10, and what was made to fill memory reaches thousands.
MAX_EXPANSION = 100
_SURROGATE = re.compile("[\ud800-\udfff]")

# A document, and the share of its source that has been read.
Documents = Iterator[tuple[str, float]]


class Unparsed(NamedTuple):
    """Documents whose parsing is left to whoever takes them, which may be another process."""

    documents: Callable[[], Iterable[str]]
    characters: int
    records: int = 1


def parsed(item: str | Unparsed) -> Iterable[str]:
    return [item] if isinstance(item, str) else item.documents()


@dataclass(frozen=True)
class Reading:
    text_field: str = "text"
    encoding: str = "utf-8"
    documents: Literal["auto", "lines", "paragraphs"] = "auto"
    keeps_blank_rows: ClassVar[bool] = False


class AlignedReading(Reading):
    """Of one of two line-aligned files, in which a table's blank row keeps the others in their places."""

    keeps_blank_rows = True


def check_size(location: str, characters: int) -> None:
    """Raise a `UserError` if the text at `location` is longer than `MAX_DOCUMENT`."""
    if characters > MAX_DOCUMENT:
        raise UserError(f"{location} is longer than the limit of {MAX_DOCUMENT:,} characters; split it into documents")


def lines(name: str, text: IO[str], encoding: str, size: int | None = None, number: int = 1) -> Iterator[str]:
    """Yield a text stream's lines, or chunks of up to `size` characters. Reject NULs and undecodable bytes.

    The stream must be opened with `errors="surrogateescape"`. `number` is that of its first line.
    """
    while line := text.readline(size or MAX_DOCUMENT + 1):
        if len(line) > MAX_DOCUMENT:
            check_size(f"{name}, line {number}", len(line))
        if not line.isascii() and _SURROGATE.search(line):
            raise UserError(f"{name}, line {number} is not {encoding} text; name its encoding with --encoding")
        if "\0" in line:
            raise UserError(f"{name}, line {number} has a NUL character; remove it, or name the file's --encoding")
        number += line.endswith("\n")
        yield line.removeprefix("\ufeff")


def grouped(
    name: str, unit: str, source: Iterable[str], is_border: Callable[[str], object]
) -> Iterator[tuple[str, str]]:
    """Yield the text of each run of lines between borders, after the border that it follows."""
    border, group, characters, start = "", io.StringIO(), 0, 1  # a list of very short lines would take far more memory
    for number, line in enumerate(source, 1):
        if is_border(line):
            if characters:
                yield border, group.getvalue()
                group, characters = io.StringIO(), 0
            border, start = line, number + 1
        elif (characters := characters + group.write(line)) > MAX_DOCUMENT:
            check_size(f"{name}, the {unit} at line {start}", characters)
    yield border, group.getvalue()


def matching_fields(fields: Iterable[str], wanted: str) -> list[str]:
    """Return the fields named `wanted`: the exact matches, or else those that differ only in case or padding."""
    fields = list(fields)
    return [field for field in fields if field == wanted] or [f for f in fields if f.strip().lower() == wanted.lower()]


def find_field(location: str, fields: Iterable[str], wanted: str) -> str:
    """Return the one field that matches `wanted`, or raise a `UserError` that lists the fields."""
    fields = list(fields)
    matches = matching_fields(fields, wanted)
    if len(matches) != 1:
        found = ", ".join(field[:40] for field in fields[:20])
        problem = f'"{wanted}" twice' if matches else f'no "{wanted}" field'
        raise UserError(f"{location} has {problem} (found: {found}); pass --text-field NAME")
    return matches[0]


def column_number(wanted: str) -> int:
    """Return the number from 1 that `wanted` spells, or else 0."""
    return int(wanted) if re.fullmatch("[1-9][0-9]{0,3}", wanted) else 0


def find_column(location: str, columns: list[str], wanted: str) -> str:
    """Return the column that has the name `wanted`, or else that number."""
    if 1 <= (number := column_number(wanted)) <= len(columns) and not matching_fields(columns, wanted):
        return columns[number - 1]
    return find_field(location, columns, wanted)


def as_document(location: str, field: str, value: Any) -> str:
    """Return a field's text. A list of sentences, or of paragraphs that are such lists, is joined by newlines."""
    if isinstance(value, list):
        sentences = [sentence for item in value for sentence in (item if isinstance(item, list) else [item])]
        value = "\n".join(as_text(location, field, sentence) for sentence in sentences if sentence is not None)
    return as_text(location, field, value)


def as_text(location: str, field: str, value: Any) -> str:
    """Return a field's value as a string, with None as empty. Reject any other type."""
    if value is None:
        return ""
    if not isinstance(value, str):
        raise UserError(f'{location}: "{field}" holds {type(value).__name__}, not text; pass --text-field NAME')
    check_size(location, len(value))
    # JSON can spell half of an emoji, as scrapers leave where they cut a text short.
    return value if value.isascii() else _SURROGATE.sub("", value)
