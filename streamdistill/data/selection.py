"""The passages of a corpus that a run uses, and what is done with them in the processes that read it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from streamdistill.data import holdout_v1
from streamdistill.data.holdout import Holdout
from streamdistill.data.passages import Passage, Sample
from streamdistill.data.repeats import RepeatFinder, Sightings
from streamdistill.data.survey import code_points
from streamdistill.data.tokenizing import PassageTokenizer, Tokenized

Batches = Iterator[list[Passage]]


@dataclass(frozen=True)
class Selection:
    """The passages within a cap, and those that may be held out."""

    sample: Sample | None
    held_out: frozenset[int] | None  # their hashes; format version 1 knows only a limit

    def __call__(self, batch: list[Passage]) -> list[Passage]:
        if self.sample is None:
            return batch
        if self.held_out is not None:
            return self.sample.select(batch, self.held_out.__contains__)
        limit = holdout_v1.candidate_limit(self.sample.text_bytes, self.sample.text_passages)
        return self.sample.select(batch, lambda digest: digest <= limit)

    def characters(self, batches: Batches) -> Iterator[list[int]]:
        return (code_points(self(batch)) for batch in batches)

    def texts(self, batches: Batches) -> Iterator[list[str]]:
        return ([passage.text for passage in self(batch) if not passage.spare] for batch in batches)

    def tokens(
        self, tokenizer: PassageTokenizer, holdout: Holdout | None, batches: Batches
    ) -> Iterator[tuple[Tokenized, Sightings | None]]:
        """Tokenize these passages, and look in all of the corpus for the held-out paragraphs."""
        document_open = False
        for batch in batches:
            passages = holdout.split(self(batch)) if holdout else self(batch)
            tokenized, document_open = tokenizer(passages, document_open)
            yield tokenized, holdout.find_repeats(batch) if holdout else None


def find_repeats(repeats: RepeatFinder, batches: Batches) -> Iterator[Sightings]:
    return (repeats.find([passage.text for passage in batch]) for batch in batches)


def learning_texts(
    sample: Sample | None, rests: Mapping[int, str], batches: Batches
) -> Iterator[list[tuple[int, str]]]:
    """Yield the sample's hashes and texts. `rests` has what is left for training of each held-out passage."""
    lowest = sample.lowest_hash if sample else 0
    for batch in batches:
        yield [(passage.hash, rests.get(passage.hash, passage.text)) for passage in batch if passage.hash >= lowest]
