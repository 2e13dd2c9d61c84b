"""One language's corpus as masked rows, for training and for validation."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from streamdistill.config.languages import NO_TEACHER
from streamdistill.config.settings import BERT_MASK_RATE, Settings
from streamdistill.data import holdout_v1
from streamdistill.data.batch import Batch, Rows
from streamdistill.data.holdout import MAX_ROWS, held_out_spans, remaining_spans
from streamdistill.data.masking import mask_keys
from streamdistill.data.packing import StudentTokenizedRows, TeacherTokenizedRows
from streamdistill.data.store import TokenStore
from streamdistill.utils.errors import UserError
from streamdistill.vocabulary.teacher import TeacherVocabulary
from streamdistill.vocabulary.union import UnionVocabulary

_SAMPLE_RUNS = 64


@dataclass(frozen=True)
class CorpusFacts:
    sources: tuple[str, ...]
    reading_options: dict[str, Any]
    fingerprint: str
    documents: int
    unknown_share: float
    frequency_scores: dict[str, float]  # on the validation rows; empty if there are none


class RowSource(Protocol):
    """A language's masked rows: from its token store, or from a cache."""

    facts: CorpusFacts

    def __len__(self) -> int: ...

    def masked(self, rows: NDArray[np.int64], passes: NDArray[np.int64]) -> Batch: ...

    def validation(self) -> Batch: ...


class Corpus:
    """A language's rows, read from its token store and masked as they are asked for."""

    def __init__(
        self,
        language: str,
        store: TokenStore,
        union: UnionVocabulary,
        settings: Settings,
        holdout_seq_len: int | None = None,
        teacher_max_length: int | None = None,
        validation: TokenStore | None = None,
    ) -> None:
        """`holdout_seq_len` is the first phase's row length, by which format version 1 holds out text.

        `validation` is scored in place of the held-out text, and leaves the training rows as they are.
        """
        self._language, self._settings, vocabulary = language, settings, union.teachers[language]
        if settings.format_version > 1:
            held_out, excluded = held_out_spans(store)
        else:
            has_no_teacher = settings.teachers.get(language) == NO_TEACHER
            held_out = holdout_v1.held_out_spans(store, (holdout_seq_len or settings.seq_len) - 2, has_no_teacher)
            excluded = holdout_v1.excluded_spans(store, held_out)
        in_student_tokens = settings.tokenization == "student"
        training = store, remaining_spans(excluded, len(store.tokens))
        scored = (validation, np.array([[0, len(validation.tokens)]])) if validation else (store, held_out)
        self._training, self._validation = (
            StudentTokenizedRows(language, tokens, spans, union, settings.seq_len, teacher_max_length)
            if in_student_tokens
            else TeacherTokenizedRows(language, tokens, spans, union, settings.seq_len)
            for tokens, spans in (training, scored)
        )
        if not len(self):
            raise UserError(f"corpus for '{language}': --max-text leaves no text to train on; raise it")

        if in_student_tokens:
            counts, possible = _student_counts(language, store, excluded, union)
            frequency = _frequency_scores(counts, possible, self.validation().student)
        else:
            counts = _counts_without(store.counts, store.tokens, excluded)
            frequency = _frequency_scores(counts, union.valid(language), self.validation().teacher)
        sources, options = settings.sources(language), settings.reading_options(language)
        self.facts = CorpusFacts(
            sources, options, store.fingerprint, store.documents, unknown_share(store, vocabulary, union), frequency
        )

    def __len__(self) -> int:
        return len(self._training)

    def masked(self, rows: NDArray[np.int64], passes: NDArray[np.int64]) -> Batch:
        """Return these training rows, each with the mask of its pass over the corpus."""
        if self._settings.mask_passes:
            passes = passes % self._settings.mask_passes
        keys = mask_keys(self._settings.seed, self._language, rows, passes)
        return self._training.masked(rows, keys, self._settings.mask_rate)

    def validation(self) -> Batch:
        """Return held-out rows from all over the corpus. Their masks ignore the seed and the rate, so runs compare."""
        count, rate = min(len(self._validation), MAX_ROWS), BERT_MASK_RATE
        if self._settings.format_version == 1:
            count, rate = len(self._validation), self._settings.mask_rate
        rows = np.arange(count) * len(self._validation) // max(count, 1)
        return self._validation.masked(rows, mask_keys("validation", self._language, rows, np.zeros_like(rows)), rate)


def sample_rows(corpus: RowSource, count: int) -> Batch:
    """Return rows from all over the corpus, in runs of neighbours that a cache can read together."""
    count = min(count, len(corpus))
    runs = np.array_split(np.arange(count), min(count, _SAMPLE_RUNS))
    rows = np.concatenate([run + (len(corpus) - count) * number // len(runs) for number, run in enumerate(runs)])
    return corpus.masked(rows, np.zeros_like(rows))


def unknown_share(store: TokenStore, vocabulary: TeacherVocabulary | None, union: UnionVocabulary | None) -> float:
    """Return the share of [UNK] in the teacher's tokens or in the student's, whichever is higher."""
    sides = [(store.counts, vocabulary.special)] if vocabulary else []
    sides += [(store.student_counts, union.stored_special)] if union and store.student_dtype else []
    shares = (float(counts[ids.unk] / max(counts.sum() - counts[ids.sep], 1)) for counts, ids in sides)
    return max(shares, default=0.0)


def _student_counts(
    language: str, store: TokenStore, excluded: NDArray[np.int64], union: UnionVocabulary
) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Return how often the training text has each of the student's tokens, and which ones the language can have."""
    spans = store.student_segments.place_of(store.teacher_segments.before(excluded))
    stored = _counts_without(store.student_counts, store.student_tokens, spans)
    counts = np.bincount(union.renumbered, stored, minlength=len(union)).astype(np.int64)
    possible = counts > 0
    possible[union.lookups[language][union.ordinary_ids[language]]] = True
    possible[list(union.special)] = False
    return counts, possible


def _counts_without(counts: NDArray[np.int64], tokens: NDArray[Any], excluded: NDArray[np.int64]) -> NDArray[np.int64]:
    """Subtract the tokens of the excluded spans from `counts`, in place, and return it."""
    for start, end in excluded:
        np.subtract.at(counts, tokens[start:end], 1)
    return counts


def _frequency_scores(counts: NDArray[np.int64], possible: NDArray[np.bool_], rows: Rows) -> dict[str, float]:
    """Return the loss and accuracy of a unigram model of the training text, with add-one smoothing."""
    if not len(rows.labels):
        return {}
    smoothed = np.where(possible, counts, 0) + 1.0
    loss = -np.log(smoothed[rows.labels] / smoothed[possible].sum()).mean()
    return {"loss": float(loss), "accuracy": rows.accuracy(smoothed.argmax())}
