"""Corpora in CSV and TSV. Cells are read as text, with no type inference."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import IO

from streamdistill.readers.common import Reading, column_number, find_field, lines, matching_fields
from streamdistill.readers.parsing import DELIMITERS, broken_row, csv_reader, csv_rows, keep_needless_quotes
from streamdistill.utils.errors import UserError

_NO_DELIMITER = "\0"
_SHORT_LABEL = re.compile(r"\s*\w+([ .-]\w+)?\s*")
_HEADER_LINES = 20  # a title, or Excel's "sep=;", may come first


def read_delimited(name: str, text: IO[str], reading: Reading) -> Iterator[str]:
    """Yield the text column of a CSV or TSV file, which `--text-field` gives by its header or by its number."""
    source = lines(name, text, reading.encoding)
    top = list(islice(source, _HEADER_LINES))
    if not "".join(top).strip():
        return
    found, number = _find_header(top, reading.text_field), column_number(reading.text_field)
    if number and not (found and (reading.documents != "auto" or _heads_text(top, *found, reading.text_field))):
        yield from _read_by_number(name, top, source, number, reading)
        return
    if not found:
        first = max(_splits(next(filter(str.strip, top))).values(), key=len)
        raise UserError(
            f'{name} has no header with a "{reading.text_field}" column (found: {_describe(first)}); '
            "pass --text-field with the name of the text's column, or its number from 1"
        )
    above, delimiter = found
    rows = csv_rows(name, chain(top[above:], source), delimiter, tabs=top[above].count("\t"), start=above + 1)
    _, header = next(rows)
    yield from _cells(
        name, rows, header.index(find_field(name, header, reading.text_field)), len(header), header, reading
    )


def _cells(
    name: str,
    rows: Iterable[tuple[int, list[str]]],
    column: int,
    width: int,
    header: list[str] | None,
    reading: Reading,
) -> Iterator[str]:
    for line, row in rows:
        if not any(map(str.strip, row)):
            yield from [""] * reading.keeps_blank_rows
        elif row != header:
            if len(row) <= column or any(map(str.strip, row[width:])):
                table = "under a header" if header else "among rows"
                raise broken_row(name, line, f"{len(row)} cells {table} of {width}")
            yield row[column]


def _read_by_number(name: str, top: list[str], source: Iterator[str], number: int, reading: Reading) -> Iterator[str]:
    delimiter, width = find_delimiter(top)
    above = next(
        (index for index, line in enumerate(top) if _is_row(_split(line, delimiter), width)),
        0,  # every row spans lines
    )
    if number > width:
        first = _describe(_split(top[above], delimiter))
        raise UserError(f"{name} has no column {number} (found {width}: {first}); pass another --text-field")
    body: Iterable[str] = chain(top[above:], source)
    if delimiter == "\t" and not quotes_all(top[above:]):
        body = keep_needless_quotes(body, width - 1)
    rows = csv_rows(name, body, delimiter, tabs=width - 1, start=above + 1)
    sample = list(islice(rows, _HEADER_LINES))
    first_row, *below = (row for _, row in sample)
    header = first_row if _is_header(first_row, [row for row in below if len(row) == width], number - 1) else None
    yield from _cells(name, chain(sample, rows), number - 1, width, header, reading)


def find_delimiter(top: list[str]) -> tuple[str, int]:
    """Return the first delimiter, of those that are rarest in text, that splits most rows alike, and their width."""
    top = [line for line in top if line.strip() and not line.lower().startswith("sep=")] or top
    # A first row that opens with a name or an id shows the delimiter, whichever punctuation the text below has.
    shown = re.match(r'"?(?:[0-9]+|[A-Za-z_]+)"?([|;,])(?! )', top[0])
    for delimiter in "\t" + (shown[1] if shown else "") + "|;,":
        # A cell may span lines, or else open a quote that it never closes.
        for rows in (list(csv_reader(top, delimiter)), [line.split(delimiter) for line in top]):
            width, count = Counter(map(len, rows)).most_common(1)[0]
            if width > 1 and count > len(rows) / 2 and len(rows) >= min(len(top), 2):
                return delimiter, width
    return _NO_DELIMITER, 1


def _is_row(cells: list[str], width: int) -> bool:
    """Tell a table's row from a blank line or a title above it."""
    filled = sum(bool(cell.strip()) for cell in cells)
    spans_lines = bool(cells) and cells[-1].endswith("\n")
    return spans_lines or (filled >= min(width, 2) and not cells[0].lower().startswith("sep="))


def quotes_all(top: list[str]) -> bool:
    """Tell whether a TSV's writer quoted every cell that is no number."""
    return all(cell.startswith('"') or is_number(cell) for cell in top[0].strip().split("\t"))


def _is_header(first: list[str], below: list[list[str]], column: int) -> bool:
    """Tell whether a row has no numbers where a column below has only those, or has only names above running text."""
    if not below or any(map(is_number, first)) or not _SHORT_LABEL.fullmatch("".join(first[column : column + 1])):
        return False
    if any(all(map(is_number, cells)) for cells in zip(*below, strict=True)):
        return True
    return all(map(_is_name, first)) and not any(_is_name(row[column]) for row in below)


def _heads_text(top: list[str], above: int, delimiter: str, number: str) -> bool:
    """Tell whether a number in a table's first lines names a column of text, and is not the id of a row."""
    header, *below = (_split(line, delimiter) for line in top[above:] if line.strip())
    if delimiter != find_delimiter(top)[0] or len(matches := matching_fields(header, number)) != 1:
        return False
    cells = [row[header.index(matches[0])] for row in below if len(row) == len(header)]
    return not all(map(is_number, cells))


def is_number(cell: str) -> bool:
    return cell.strip().lstrip("-").replace(".", "", 1).isdecimal()


def _is_name(cell: str) -> bool:
    return cell.isascii() and cell.strip().isidentifier()


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv_reader([line], delimiter), [])


def _splits(line: str) -> dict[str, list[str]]:
    return {delimiter: _split(line, delimiter) for delimiter in DELIMITERS}


def _describe(cells: list[str]) -> str:
    return ", ".join(cell[:40] for cell in cells[:20])


def _find_header(top: list[str], text_field: str) -> tuple[int, str] | None:
    """Return the index of the header line, which names `text_field`, and the delimiter that splits it."""

    def width(cells: list[str]) -> int:
        return sum(bool(cell.strip()) for cell in cells)

    tops = [{} if line.lower().startswith("sep=") else _splits(line) for line in top]
    # Under a line as wide as itself, a line that holds the field's name is a row of some other header's table.
    headers = [
        (width(cells), -number, delimiter)
        for number, line in enumerate(tops)
        for delimiter, cells in line.items()
        if matching_fields(cells, text_field)
        and all(width(earlier.get(delimiter, [])) < width(cells) for earlier in tops[:number])
    ]
    if not headers:
        return None
    _, minus_number, delimiter = max(headers)
    # A lone column shows no delimiter, and whichever it has leaves the others unquoted in the text.
    return -minus_number, delimiter if len(tops[-minus_number][delimiter]) > 1 else _NO_DELIMITER
