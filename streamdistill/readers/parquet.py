"""Parquet files, whose metadata does not tell how large their values are once decoded."""

from collections.abc import Iterator
from os import SEEK_END
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from streamdistill.readers.common import MAX_EXPANSION, Documents, Reading, as_document, check_size, find_column
from streamdistill.utils.errors import UserError

HARMLESS_BYTES = 2**27  # a file may decode to this much however small it is
_VALUE_BYTES = 64  # what even an empty value takes as a Python object
_BATCH_BYTES = 2**24


def read_parquet(name: str, file: IO[bytes], reading: Reading) -> Documents:
    field = find_column(name, _open(file).schema_arrow.names, reading.text_field)
    count, rows = parquet_rows(name, file, field)
    for done, row in enumerate(rows, 1):
        yield as_document(f"{name}, row {done}", field, row[field]), done / count


def parquet_rows(name: str, file: IO[bytes], field: str | None = None) -> tuple[int, Iterator[dict[str, Any]]]:
    """Return the number of rows, and the rows with all their fields or only with `field`."""
    table = _open(file)

    def rows() -> Iterator[dict[str, Any]]:
        done = 0
        for number, group_bytes in enumerate(check_parquet_size(name, file, field)):
            count = table.metadata.row_group(number).num_rows
            check_size(
                f"{name}, a row after the first {done}", group_bytes // max(count, 1) // 4
            )  # 4 bytes a character
            size, done = min(_batch_rows(count, group_bytes), 1024), done + count
            for batch in table.iter_batches(batch_size=size, row_groups=[number], columns=field and [field]):
                yield from batch.to_pylist()

    return table.metadata.num_rows, rows()


def check_parquet_size(name: str, file: IO[bytes], field: str | None = None) -> list[int]:
    """Return the decoded size in bytes of each row group, or of its column `field`, without decoding it whole.

    Raise a `UserError` as soon as their sum is out of all proportion to the file's size.
    """
    limit, metadata = max(HARMLESS_BYTES, MAX_EXPANSION * file.seek(0, SEEK_END)), _open(file).metadata
    paths = [metadata.schema.column(column).path for column in range(metadata.num_columns)]
    columns = [column for column, path in enumerate(paths) if field is None or f"{path}.".startswith(f"{field}.")]
    plain = _open(file, metadata=metadata)
    indexed = _open(file, metadata=metadata, read_dictionary=[paths[column] for column in columns])
    sizes, total = [0] * metadata.num_row_groups, 0
    for group in range(len(sizes)):
        for size in (size for column in columns for size in _chunk_sizes(plain, indexed, group, column)):
            sizes[group] += size
            if (total := total + size) > limit:
                raise UserError(
                    f"{name} unpacks to over {limit:,} bytes and over {MAX_EXPANSION} times its size, which text "
                    "does not; check the file, or remove its repeated rows"
                )
    return sizes


def _chunk_sizes(plain: Any, indexed: Any, group: int, column: int) -> Iterator[int]:
    """Yield sizes that add up to about a column chunk's decoded size, beginning with what needs no reading."""
    rows, chunk = plain.metadata.row_group(group).num_rows, plain.metadata.row_group(group).column(column)
    stored = chunk.total_uncompressed_size
    yield (declared := stored + chunk.num_values * (_VALUE_BYTES + plain.metadata.schema.column(column).length))
    if chunk.physical_type != "BYTE_ARRAY":
        return
    where = {"row_groups": [group], "columns": [chunk.path_in_schema], "use_threads": False}
    if "DELTA_BYTE_ARRAY" in chunk.encodings:  # each value may repeat the one before, and be as long as the chunk
        yield from (batch.nbytes for batch in plain.iter_batches(max(HARMLESS_BYTES // max(stored, 1), 1), **where))
    elif any("DICTIONARY" in encoding for encoding in chunk.encodings):
        entries = 0
        for batch in indexed.iter_batches(min(_batch_rows(rows, declared), 4096), **where):
            values = batch.column(0)
            while values.type.num_fields:
                values = values.field(0) if pa.types.is_struct(values.type) else values.values
            if not pa.types.is_dictionary(values.type):
                return
            yield pc.sum(pc.binary_length(values.dictionary).take(values.indices)).as_py() or 0
            if 0 < entries < len(values.dictionary):
                return  # the writer gave the dictionary up here, and stored the remaining values in full
            entries = len(values.dictionary)


def _batch_rows(rows: int, size: int) -> int:
    return max(rows * _BATCH_BYTES // max(size, _BATCH_BYTES), 1)


def _open(file: IO[bytes], **options: Any) -> Any:
    return pq.ParquetFile(file, pre_buffer=False, buffer_size=2**20, **options)
