"""Pairs as the rows of a table, with or without a header."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from statistics import median

from streamdistill.readers.pairs.common import Languages, Pair, lacks_languages, language_key, source_and_target
from streamdistill.readers.parsing import broken_row, csv_reader, csv_rows, keep_needless_quotes
from streamdistill.readers.tables import find_delimiter, is_number, quotes_all
from streamdistill.utils.errors import UserError

_SAMPLE_ROWS = 50
_CREDIT = re.compile(r"\s*(CC[- ]BY|https?://)")  # as in Tatoeba's exports for flash cards
_NAME = re.compile("[A-Za-z_][A-Za-z0-9_-]*")
_SENTENCE_WORDS = 4

Rows = Iterator[tuple[int, list[str]]]  # each row's line number and cells


def read_table(name: str, lines: Iterator[str], languages: Languages, is_table: bool) -> Iterator[Pair]:
    """Yield each row's two texts. `is_table` says that the file's name is that of a CSV or TSV file."""
    top = list(islice(lines, _SAMPLE_ROWS))
    if not "".join(top).strip():
        return
    width, all_rows = _rows(name, top, chain(top, lines), is_table)
    rows = ((line, cells) for line, cells in all_rows if "".join(cells).strip() and not _is_hint(line, cells))
    sample = list(islice(rows, _SAMPLE_ROWS))
    top_rows, columns = _choose_columns(name, [_padded(cells, width) for _, cells in sample], languages)
    header = sample[top_rows - 1][1] if top_rows else None
    for line, cells in chain(sample[top_rows:], rows):
        if "".join(cells[width:]).strip():
            raise UserError(f"{name}, line {line} has {len(cells)} cells among rows of {width}; mend or remove it")
        if any("\t" in cell and "\n" in cell for cell in cells):
            raise broken_row(name, line, "a quote that opens there takes in the rows below")
        if cells != header:
            cells = _padded(cells, width)
            yield cells[columns[0]], cells[columns[1]]


def _rows(name: str, top: list[str], lines: Iterable[str], is_table: bool) -> tuple[int, Rows]:
    """Return the table's width and its rows. Commas separate only in a CSV file, as any sentence may have one."""
    filled = [line for line in top if line.strip()]
    delimiter, width = find_delimiter(top)
    if delimiter == "\t" and width > 1:
        lines = lines if quotes_all(filled) else keep_needless_quotes(lines, width - 1)
        rows = csv_rows(name, lines, "\t", tabs=width - 1)
        return width, ((line, _split_quotation(cells, width)) for line, cells in rows)
    for separator in (" ||| ", "\t"):  # fast_align's; and tabs, in a file with many empty sides
        if 2 * sum(separator in line for line in filled) >= len(filled):
            return 2, ((line, text.split(separator)) for line, text in enumerate(lines, 1))
    delimiter = max((delimiter, *",;|"), key=lambda candidate: _commonest_width(filled, candidate)[1])
    if is_table and (width := _commonest_width(filled, delimiter)[0]) > 1:
        return width, csv_rows(name, lines, delimiter, tabs=width - 1)
    if all(len(line.split()) == 2 for line in filled):  # MUSE's dictionaries
        return 2, ((line, text.split()) for line, text in enumerate(lines, 1))
    raise UserError(f"{name} has one column; put a tab between the two sides, or give line-aligned files as FILE,FILE")


def _commonest_width(lines: list[str], delimiter: str) -> tuple[int, int]:
    """Return into how many cells a delimiter splits the most rows, and how many rows those are."""
    widths = Counter({1: 0})
    with suppress(csv.Error):
        widths.update(len(cells) for cells in csv_reader(lines, delimiter, strict=True) if len(cells) > 1)
    width, count = widths.most_common(1)[0]
    return (width, count) if 2 * count >= len(lines) or (count and '"' in "".join(lines)) else (1, 0)


def _split_quotation(cells: list[str], width: int) -> list[str]:
    """Split the cell that CSV's rules make of a row in which one side opens a quote and the other closes one."""
    if len(cells) >= width:
        return cells
    return [part for cell in cells for part in (f'"{cell}"'.split("\t") if "\t" in cell else [cell])]


def _is_hint(line: int, cells: list[str]) -> bool:
    return line == 1 and cells[0].lower().startswith("sep=")


def _padded(cells: list[str], width: int) -> list[str]:
    return cells + [""] * (width - len(cells))


def _choose_columns(name: str, rows: list[list[str]], languages: Languages) -> tuple[int, list[int]]:
    """Return how many rows are titles and a header, and the column of each side."""
    if not rows:
        return 0, [0, 1]
    first_full = next((at for at, cells in enumerate(rows) if sum(bool(cell.strip()) for cell in cells) > 1), 0)
    below, columns = rows[first_full + 1 :] or rows, [0, 1]
    if len(top := [cell.strip() for cell in rows[first_full]]) > 2:
        columns = [at for at in range(min(len(top), len(below[0]))) if any(_is_text(row[at]) for row in below)]
    header = [top[at] for at in columns]
    keys = [language_key(filter(_NAME.fullmatch, header), language) for language in languages or ()]
    if names := keys if keys and all(keys) and keys[0] != keys[1] else source_and_target(header):
        return first_full + 1, [columns[header.index(key or "")] for key in names]
    if len(columns) != 2:
        wanted = " and ".join(languages or ("the two languages",))
        raise UserError(f"{name} has {len(columns)} columns of text; keep two, or add a header that names {wanted}")

    are_codes = all(re.fullmatch("[a-z]{2}", cell) for cell in header)
    if are_codes and any(keys):
        raise lacks_languages(name, languages, header)
    words = median(len(row[at].split()) for row in below for at in columns)
    stands_out = words >= _SENTENCE_WORDS or any(keys) or "English" in header or (are_codes and not languages)
    if not (stands_out and all(map(_NAME.fullmatch, header))):
        return 0, columns
    # One name, such as English or eng for `en`, tells the order.
    matches = [[cell.lower().startswith(language.lower()) for cell in header] for language in languages or ("", "")]
    is_reversed = matches[0][1] + matches[1][0] > matches[0][0] + matches[1][1]
    return first_full + 1, columns[::-1] if is_reversed else columns


def _is_text(cell: str) -> bool:
    """Tell a side from an id, a score or a credit."""
    return bool(cell.strip()) and not is_number(cell) and not _CREDIT.match(cell)
