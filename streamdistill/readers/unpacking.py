"""Decompressing a file as a stream, and stopping at one that unpacks out of all proportion."""

import bz2
import gzip
import io
import lzma
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from streamdistill.readers.common import MAX_EXPANSION
from streamdistill.utils.errors import UserError, first_line

DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda file: pa.input_stream(file, compression="zstd"),
}
HARMLESS_BYTES = 2**24  # a document of up to this size may be packed however tightly
HARMLESS_DOCUMENTS, _DOCUMENTS_A_BYTE = 2**20, 10
_BZIP2_THREADS = 4


def decompressed(path: Path, file: IO[bytes]) -> IO[bytes]:
    return DECOMPRESSORS.get(path.suffix.lower(), lambda file: file)(file)


class Unpacking(io.RawIOBase):
    """The content of a compressed file, whose reader reports the end of each document."""

    def __init__(self, path: Path, file: IO[bytes]) -> None:
        self._path = path
        if path.suffix.lower() == ".bz2":
            import indexed_bzip2  # Python's own takes a tenth of the time of a whole dump's parsing, on one core

            self._stream = self._explained(lambda: indexed_bzip2.open(str(path), parallelization=_BZIP2_THREADS))
            self._tell = lambda: self._stream.tell_compressed() // 8
        else:
            self._stream, self._tell = decompressed(path, file), file.tell
        self._documents = self._packed = 0
        self._start = self._unpacked = 0  # of the document that is being read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        content = self._explained(lambda: self._stream.read(len(buffer)))
        buffer[: len(content)] = content
        self._packed, self._unpacked = self._tell(), self._unpacked + len(content)
        if self._unpacked > max(HARMLESS_BYTES, MAX_EXPANSION * (self._packed - self._start)):
            raise UserError(
                f"{self._path} has a line or record that unpacks to over {HARMLESS_BYTES:,} bytes and over "
                f"{MAX_EXPANSION} times its size, which text does not; check the file, or split it into documents"
            )
        if self._documents > max(HARMLESS_DOCUMENTS, _DOCUMENTS_A_BYTE * self._packed):
            raise UserError(
                f"{self._path} unpacks to {self._documents:,} documents from {self._packed:,} bytes, "
                "which text does not; check the file, or remove its blank and repeated lines"
            )
        return len(content)

    def end_document(self, count: int = 1) -> int:
        """Count so many documents, and return how many of the file's bytes have been read."""
        self._documents, self._start, self._unpacked = self._documents + count, self._packed, 0
        return self._packed

    def close(self) -> None:
        if hasattr(self, "_stream"):
            self._stream.close()
        super().close()

    def _explained(self, work: Callable[[], Any]) -> Any:
        try:
            return work()
        except (RuntimeError, ValueError) as error:
            raise UserError(f"{self._path} cannot be read: {first_line(error)}") from None
