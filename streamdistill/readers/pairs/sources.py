"""Resolving a `--parallel` source to line-aligned files, files of pairs, or a data set."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import IO, Any

from streamdistill.readers import layouts
from streamdistill.readers.changes import read_unchanged
from streamdistill.readers.common import AlignedReading, Reading, as_text, lines, matching_fields
from streamdistill.readers.formats import content_suffix, file_format, head_of, opened, read_file, read_stream, text_of
from streamdistill.readers.pairs.common import Languages, Pair, Pairs, by_language
from streamdistill.readers.pairs.tables import read_table
from streamdistill.readers.pairs.tmx import read_units
from streamdistill.readers.parquet import parquet_rows
from streamdistill.readers.parsing import json_lines, record_arrays, stream_json
from streamdistill.readers.sources import HUB_PREFIX, Part, dataset_part, expand, is_on_disk, snapshot_of
from streamdistill.utils.errors import UserError

_TRANSLATION = "translation"


def split_source(source: str) -> list[str]:
    """Return the two files of `FILE,FILE`, or else the source alone. A file's name may have commas too."""
    commas = [at for at, character in enumerate(source) if character == ","]
    if source.startswith(HUB_PREFIX) or not commas or is_on_disk(source):
        return [source]
    splits = ([source[:at].strip(), source[at + 1 :].strip()] for at in commas)
    return max(splits, key=lambda files: sum(map(is_on_disk, filter(None, files))))


def find_pair_parts(source: str, languages: Languages, reading: Reading) -> list[Part[Pair]]:
    """Return a source's files or its data set. `reading` names the text's field in line-aligned tables or records."""
    if len(files := split_source(source)) == 2:
        paths = [*map(one_file, files)]
        if paths[0].samefile(paths[1]):
            raise UserError(f"{files[0]} is given for both sides; name each language's file")
        return [_part(paths, partial(_read_aligned, paths, reading))]
    read_dataset = partial(_read_dataset, languages=languages)
    if source.startswith(HUB_PREFIX):
        return [dataset_part(source, read_dataset)]
    return [
        dataset_part(path, read_dataset) if path.is_dir() else _part([path], partial(_read, path, languages, reading))
        for path in expand(source)
    ]


def one_file(name: str) -> Path:
    if not (path := Path(name).expanduser()).is_file():
        problem = "is not a regular file" if name and path.exists() else "does not exist"
        raise UserError(f"'{name}' {problem}; give two line-aligned files as FILE,FILE")
    return path


def _part(paths: list[Path], read: Any) -> Part[Pair]:
    files = [*map(snapshot_of, paths)]
    fingerprint = str([(file_format(file.path), file.digest) for file in files])
    return Part(sum(file.size for file in files), fingerprint, partial(read_unchanged, files, read))


def _read_aligned(paths: list[Path], reading: Reading) -> Pairs:
    """Pair the lines of two files. Blank lines at a file's end do not count."""
    as_lines = AlignedReading(reading.text_field, reading.encoding, "lines")
    counts, is_uneven = [0, 0], False  # up to the last line with text
    for number, both in enumerate(zip_longest(*(read_file(path, as_lines) for path in paths)), 1):
        first, second = texts = [side[0].strip() if side else "" for side in both]
        last, counts = max(counts), [number if text else count for text, count in zip(texts, counts, strict=True)]
        if None in both:
            is_uneven |= any(texts)
        elif first or second:
            yield from [(("", ""), both[0][1])] * (number - last - 1)
            yield (first, second), both[0][1]
    if is_uneven:
        raise UserError(
            f"{paths[0]} has {counts[0]:,} lines and {paths[1]} has {counts[1]:,}; line-aligned files need one each "
            "for every pair"
        )


def _read(path: Path, languages: Languages, reading: Reading) -> Pairs:
    name, kind = str(path), _format(path, reading)

    def read(stream: IO[bytes], _end_document: object) -> Iterator[Pair]:
        if kind == "tmx":
            return by_language(name, read_units(name, stream), languages)
        text = text_of(stream, reading.encoding)
        if kind == "jsonl":
            return _translations(name, "line", json_lines(name, lines(name, text, reading.encoding)), languages)
        if kind == "json":
            return _translations(name, "line", stream_json(name, lines(name, text, reading.encoding, 2**16)), languages)
        return read_table(name, lines(name, text, reading.encoding), languages, is_table=kind == "table")

    with opened(path) as file:
        if kind == "parquet":
            count, rows = parquet_rows(name, file)
            yield from _with_shares(_translations(name, "row", enumerate(rows, 1), languages), count)
        else:
            yield from read_stream(path, file, read)


def _format(path: Path, reading: Reading) -> str:
    named = file_format(path)
    if named == "dump" or content_suffix(path) == ".tmx":
        return "tmx"
    if named in ("parquet", "json"):
        return named
    found = layouts.recognise(head_of(path, reading), reading.text_field)
    return found if found in ("tmx", "json", "jsonl") else named


def _read_dataset(name: str, dataset: Any, languages: Languages) -> Pairs:
    rows = (row for batch in dataset.with_format("arrow").iter(batch_size=256) for row in batch.to_pylist())
    return _with_shares(_translations(name, "row", enumerate(rows, 1), languages), len(dataset))


def _with_shares(pairs: Iterable[Pair], count: int) -> Pairs:
    return ((pair, done / count) for done, pair in enumerate(pairs, 1))


def _translations(name: str, unit: str, values: Iterable[tuple[int, Any]], languages: Languages) -> Iterator[Pair]:
    """Read records with a `translation` field that has each language's text, or with a field for each language."""

    def texts(location: str, record: Any) -> dict[str, str]:
        if isinstance(record, dict) and (found := matching_fields(record, _TRANSLATION)):
            record = record if isinstance(record[found[0]], str) else record[found[0]] or {}
        if not isinstance(record, dict):
            raise UserError(f'{location} holds no object such as {{"{_TRANSLATION}": {{"mt": "…", "en": "…"}}}}')
        for key in (key for key, text in record.items() if isinstance(text, list) and key in (languages or ())):
            raise UserError(f'{location}: "{key}" holds a list; give each translation a record of its own')
        return {key: as_text(location, key, text) for key, text in record.items() if isinstance(text, str | None)}

    def records(value: Any) -> list[Any]:
        wrapped = record_arrays(value) if isinstance(value, dict) and _TRANSLATION not in value else []
        return wrapped[0] if len(wrapped) == 1 else [value]

    found = (texts(f"{name}, {unit} {number}", record) for number, value in values for record in records(value))
    return by_language(name, found, languages)
