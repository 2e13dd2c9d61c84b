"""One source of parallel text: what a first reading finds, and its token store."""

import hashlib
import json
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from streamdistill.config.settings import Settings
from streamdistill.data.pairs.misalignment import describe_misalignment
from streamdistill.data.pairs.store import PairStore, Tokenized, write_pairs
from streamdistill.data.passages import in_batches
from streamdistill.data.prefetch import prefetch
from streamdistill.data.repeats import RepeatFinder
from streamdistill.data.store import STUDENT_COUNTS
from streamdistill.data.work_folder import TextCache
from streamdistill.readers.common import Reading
from streamdistill.readers.pairs.common import Pair
from streamdistill.readers.pairs.sources import find_pair_parts
from streamdistill.utils.errors import UserError
from streamdistill.utils.progress import Progress
from streamdistill.vocabulary.rules import composed
from streamdistill.vocabulary.union import UnionVocabulary

_LONGEST_SIDE = 50_000  # characters, which is more than any row holds


@dataclass(frozen=True)
class PairSurvey:
    characters: str
    count: int
    empty: int  # pairs that are left out, as a side is empty
    misalignment: str | None


class TeacherTokenizer(NamedTuple):
    """How a sentence teacher reads text."""

    identity: str
    encode: Callable[[list[str]], list[list[int]]]


class ParallelText:
    """Its sides are in the order of the languages' names, whichever way round the user gave them."""

    def __init__(self, languages: tuple[str, str], source: str, settings: Settings, progress: Progress) -> None:
        self.source, self.languages, self._progress = source, (min(languages), max(languages)), progress
        self._is_reversed, reading = self.languages != languages, Reading(encoding=settings.pair_encoding(languages))
        self._parts = find_pair_parts(source, languages, reading)
        identity = ["pairs", languages, reading.encoding, *(part.fingerprint for part in self._parts)]
        self._cache = TextCache(settings.work_folder, settings.format_version, [source], identity)

    def survey(self) -> PairSurvey:
        def read() -> dict[str, Any]:
            characters, lengths, empty, copies = set[str](), [], 0, 0
            with self._reading("reading") as batches:
                for batch in batches:
                    whole = [*filter(all, batch)]
                    characters.update(*(first + second for first, second in whole))
                    lengths.append(np.array([[*map(len, pair)] for pair in whole], dtype=np.int64).reshape(-1, 2))
                    empty, copies = empty + len(batch) - len(whole), copies + sum(a == b for a, b in whole)
            if not len(all_lengths := np.concatenate(lengths)):
                raise UserError(f"{self.source} holds no pair with text on both sides")
            misalignment = describe_misalignment(all_lengths, copies)
            return asdict(PairSurvey("".join(sorted(characters)), len(all_lengths), empty, misalignment))

        return PairSurvey(**self._cache.value("survey", [], read))

    def tokens(
        self, union: UnionVocabulary, teachers: Mapping[str, TeacherTokenizer], validation: Mapping[str, list[str]]
    ) -> PairStore:
        """Return the store of the pairs that repeat no language's `validation` text."""
        taught = taught_side(self.languages, teachers)
        teacher = None if taught is None else teachers[self.languages[taught]]
        held_out, special = [validation[language] for language in self.languages], union.stored_special
        left_out, counts = {"without_tokens": 0, "in_validation": 0}, np.zeros(len(union), dtype=np.int64)

        def tokenize(batch: list[Pair]) -> list[Tokenized]:
            pairs = _unseen(whole := [*filter(all, batch)], held_out)
            texts = [text for pair in pairs for text in pair]
            encodings = union.text_tokenizer.encode_batch_fast(texts, add_special_tokens=False)
            sides = [[special.cls, *encoding.ids, special.sep] for encoding in encodings]
            of_teacher = teacher.encode(texts[taught::2]) if teacher and pairs else [[] for _ in pairs]
            sequences = map(list, zip(sides[::2], sides[1::2], of_teacher, strict=True))
            kept = [(pair, ids) for pair, ids in zip(pairs, sequences, strict=True) if min(map(len, ids[:2])) > 2]
            np.add.at(counts, np.array([token for side in sides for token in side[1:-1]], dtype=np.int64), 1)
            left_out["in_validation"] += len(whole) - len(pairs)
            left_out["without_tokens"] += len(pairs) - len(kept)
            return kept

        def build(folder: Path) -> dict[str, Any]:
            with self._reading("tokenizing") as batches:
                summary = write_pairs(folder, map(tokenize, prefetch(batches, depth=2)))
            if not summary["count"]:
                raise UserError(f"{self.source} holds no pair to train on, as all are blank or validation text")
            np.save(folder / STUDENT_COUNTS, counts)
            return summary | left_out

        seen = hashlib.sha256(json.dumps(held_out).encode()).hexdigest()
        identity = [union.fingerprint, taught, teacher and teacher.identity, seen]
        return PairStore.open(self._cache.folder("tokens", identity, build))

    @contextmanager
    def _reading(self, task: str) -> Iterator[Iterator[list[Pair]]]:
        total = sum(part.size for part in self._parts)
        with self._progress.task(f"{task} pairs of {' and '.join(self.languages)}", total) as advance:
            yield in_batches(self._parts, self._cleaned, lambda pair: sum(map(len, pair)), advance)

    def _cleaned(self, pair: Pair) -> Iterator[Pair]:
        first, second = (" ".join(composed(text[:_LONGEST_SIDE]).split()) for text in pair)
        yield (second, first) if self._is_reversed else (first, second)


def taught_side(languages: tuple[str, str], read: Container[str]) -> int | None:
    """Return the side that a sentence teacher of the languages `read` embeds."""
    return next((side for side, language in enumerate(languages) if language in read), None)


def _unseen(pairs: list[Pair], held_out: list[list[str]]) -> list[Pair]:
    """Drop the pairs with a side that its language's validation text has, whole or in part."""
    for side, texts in enumerate(held_out):
        if pairs and texts:
            repeats = RepeatFinder([pair[side] for pair in pairs])
            repeats.see(texts)
            pairs = list(compress(pairs, ~repeats.seen()))
    return pairs
