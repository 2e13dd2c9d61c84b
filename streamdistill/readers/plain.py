"""Plain text."""

import io
from collections.abc import Iterator
from functools import partial
from typing import IO

from streamdistill.readers.common import MAX_DOCUMENT, Reading, Unparsed, check_size, grouped, lines

_BLOCK_CHARACTERS = 2**16


def read_text(name: str, text: IO[str], reading: Reading) -> Iterator[str | Unparsed]:
    if reading.documents != "paragraphs":
        return _blocks(name, text, reading.encoding)
    source = lines(name, text, reading.encoding)
    return (paragraph for _, paragraph in grouped(name, "paragraph", source, lambda line: not line.strip()))


def _blocks(name: str, text: IO[str], encoding: str) -> Iterator[str | Unparsed]:
    """Yield blocks of whole lines. Going through the lines here would take longer than many cores take to tokenize."""
    number = 1
    while block := text.read(_BLOCK_CHARACTERS):
        count, rest = block.count("\n"), text.readline(MAX_DOCUMENT + 1)
        check_size(f"{name}, line {number + count}", len(block.rpartition("\n")[2]) + len(rest))
        documents = partial(_lines_of, name, block + rest, encoding, number)
        # A very long line may not fit in memory, which only the file's reader can put down to the file.
        yield from documents() if len(rest) > _BLOCK_CHARACTERS else [Unparsed(documents, len(block + rest), count + 1)]
        number += count + 1


def _lines_of(name: str, block: str, encoding: str, number: int) -> Iterator[str]:
    return lines(name, io.StringIO(block), encoding, number=number)
