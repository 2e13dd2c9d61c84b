"""Writing corpus files, and reading them as a run does."""

import bz2
import gzip
import json
import lzma

import pyarrow as pa
import pyarrow.parquet as pq

from streamdistill.readers.common import Reading
from streamdistill.readers.sources import read_documents

PACKERS = {
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": lambda content: pa.compress(content, "zstd", asbytes=True),
}


def write(path, content):
    """Write text or bytes, compressed as the name says."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(PACKERS.get(path.suffix, bytes)(content.encode() if isinstance(content, str) else content))
    return path


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def parquet(columns, **options):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink, **options)
    return sink.getvalue().to_pybytes()


def documents(source, **options):
    """Return a source's documents that are not blank, stripped."""
    return [text.strip() for text in read_documents(str(source), Reading(**options)) if text.strip()]
