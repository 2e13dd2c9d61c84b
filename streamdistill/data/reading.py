"""Reading a corpus on all cores. This process only cuts it into chunks, which others parse and work on."""

import pickle
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, Generic, TypeVar

from streamdistill.data.passages import Passage, batched, in_batches, passages_of
from streamdistill.distributed.pool import map_in_processes
from streamdistill.readers.common import Unparsed, parsed
from streamdistill.readers.sources import Part

T = TypeVar("T")
Chunk = list[str | Unparsed]
# It gets whole documents, as batches of passages, and must be picklable.
Work = Callable[[Iterator[list[Passage]]], Iterable[T]]


class CorpusReader:
    """Wikitext is slow to parse, so its prose is kept in a temporary file in `scratch` for the later readings."""

    def __init__(self, parts: list[Part[str | Unparsed]], version: int, processes: int, scratch: Path) -> None:
        self._parts, self._version, self._processes, self._scratch = parts, version, processes, scratch
        self.size = sum(part.size for part in parts)
        self._prose: IO[bytes] | None = None

    def map(self, work: Work[T], advance: Callable[[float], None]) -> Iterator[T]:
        """Yield all that `work` yields, in the corpus's order. Call `advance` with the bytes read so far."""
        keeps = self._prose is None and any(part.is_wikitext for part in self._parts)
        prose = tempfile.TemporaryFile(dir=self._scratch) if keeps else None  # noqa: SIM115
        if self._prose:
            chunks = _kept_chunks(self._prose, lambda share: advance(share * self.size))
        else:
            chunks = in_batches(self._parts, lambda item: [item], _characters, advance)
        with closing(map_in_processes(_Job(work, self._version, keeps), chunks, self._processes)) as finished:
            for results, packed in finished:
                if prose:
                    pickle.dump(packed, prose)
                yield from results
        self._prose = self._prose or prose


@dataclass(frozen=True)
class _Job(Generic[T]):
    work: Work[T]
    version: int
    returns_documents: bool

    def __call__(self, chunk: Chunk) -> tuple[list[T], bytes]:
        documents = [document for item in chunk for document in parsed(item)]
        passages = (passage for document in documents for passage in passages_of(document, self.version))
        results = [*self.work(batched(passages, lambda passage: len(passage.text)))]
        return results, zlib.compress(pickle.dumps(documents), level=1) if self.returns_documents else b""


def _characters(item: str | Unparsed) -> int:
    return len(item) if isinstance(item, str) else item.characters


def _kept_chunks(file: IO[bytes], advance: Callable[[float], None]) -> Iterator[Chunk]:
    size = file.seek(0, 2)
    file.seek(0)
    while file.tell() < size:
        packed = pickle.load(file)
        yield [Unparsed(partial(_unpacked, packed), len(packed))]
        advance(file.tell() / size)


def _unpacked(packed: bytes) -> Any:
    return pickle.loads(zlib.decompress(packed))
