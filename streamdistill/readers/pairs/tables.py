"""Pairs as the rows of a table, with or without a header."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from statistics import median

from streamdistill.readers.pairs.common import Languages, Pair, language_key
from streamdistill.readers.parsing import broken_row, csv_rows, keep_needless_quotes
from streamdistill.readers.tables import find_delimiter, is_number, quotes_all
from streamdistill.utils.errors import UserError

_SAMPLE_ROWS = 50
_HEADERS = [{"source", "target"}, {"src", "tgt"}, {"src", "trg"}, {"word", "translation"}, {"text", "translation"}]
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
            raise broken_row(name, line, f"{len(cells)} cells among rows of {width}")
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
    if is_table and width > 1:
        return width, csv_rows(name, lines, delimiter, tabs=width - 1)
    if all(len(line.split()) == 2 for line in filled):  # MUSE's dictionaries
        return 2, ((line, text.split()) for line, text in enumerate(lines, 1))
    raise UserError(f"{name} has one column; put a tab between the two sides, or give line-aligned files as FILE,FILE")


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
    """Return how many rows are titles and a header, and the column of each side. Numbers are ids or scores."""
    if not rows:
        return 0, [0, 1]
    first_full = next((at for at, cells in enumerate(rows) if sum(bool(cell.strip()) for cell in cells) > 1), 0)
    header, below = rows[first_full], rows[first_full + 1 :] or rows
    keys = [language_key(header, language) for language in languages or ()]
    if keys and all(keys):
        return first_full + 1, [header.index(key or "") for key in keys]

    columns = [0, 1]
    if len(header) > 2:
        columns = [
            at for at in range(len(below[0])) if any(row[at].strip() and not is_number(row[at]) for row in below)
        ]
    if len(columns) != 2:
        names = " and ".join(languages or ("the two languages",))
        raise UserError(f"{name} has {len(columns)} columns of text; keep two, or add a header that names {names}")
    cells = [header[at].strip() for at in columns]
    words = median(len(row[at].split()) for row in below for at in columns)
    is_header = {cell.lower() for cell in cells} in _HEADERS or (
        all(cell.isascii() and cell.isidentifier() for cell in cells) and words >= _SENTENCE_WORDS
    )
    return (first_full + 1) * is_header, columns
