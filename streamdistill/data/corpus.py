"""One language's corpus as masked rows, for training and for validation."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from streamdistill.data.holdout import excluded_spans, held_out_spans, remaining_spans
from streamdistill.data.masking import MaskedRows, mask_keys, mask_rows
from streamdistill.data.packing import PackedRows
from streamdistill.data.store import TokenStore
from streamdistill.errors import UserError
from streamdistill.settings import Settings
from streamdistill.vocabulary.teacher import TeacherVocabulary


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

    def masked(self, rows: NDArray[np.int64], passes: NDArray[np.int64]) -> MaskedRows: ...

    def validation(self) -> MaskedRows: ...


class Corpus:
    def __init__(
        self,
        language: str,
        store: TokenStore,
        vocabulary: TeacherVocabulary,
        settings: Settings,
        holdout_seq_len: int | None = None,
    ) -> None:
        """`holdout_seq_len` holds out the text that a run of that row length would."""
        self._language, self._vocabulary, self._settings = language, vocabulary, settings
        held_out = held_out_spans(store, row_tokens=(holdout_seq_len or settings.seq_len) - 2)
        excluded = excluded_spans(store, held_out)
        remaining = remaining_spans(excluded, len(store.tokens))
        self._training = PackedRows(store.tokens, remaining, vocabulary.special, settings.seq_len)
        self._validation = PackedRows(store.tokens, held_out, vocabulary.special, settings.seq_len)

        if not len(self):
            raise UserError(f"corpus for '{language}': --max-text leaves no text to train on; raise it")

        counts = store.counts
        for start, end in excluded:
            np.subtract.at(counts, store.tokens[start:end], 1)
        frequency = _frequency_scores(counts, vocabulary.possible, self.validation().labels)
        sources, options = settings.sources(language), settings.reading_options(language)
        self.facts = CorpusFacts(
            sources, options, store.fingerprint, store.documents, unknown_share(store, vocabulary), frequency
        )

    def __len__(self) -> int:
        return len(self._training)

    def masked(self, rows: NDArray[np.int64], passes: NDArray[np.int64]) -> MaskedRows:
        """These training rows as they are masked in these passes."""
        if self._settings.mask_passes:
            passes = passes % self._settings.mask_passes
        return self._mask(self._training, self._settings.seed, rows, passes)

    def validation(self) -> MaskedRows:
        """The held-out rows. Their masks ignore the seed, so that runs can be compared."""
        rows = np.arange(len(self._validation))
        return self._mask(self._validation, "validation", rows, np.zeros_like(rows))

    def _mask(
        self, text: PackedRows, seed: int | str, rows: NDArray[np.int64], passes: NDArray[np.int64]
    ) -> MaskedRows:
        keys = mask_keys(seed, self._language, rows, passes)
        return mask_rows(*text.read(rows), keys, self._vocabulary, self._settings.mask_rate)


def unknown_share(store: TokenStore, vocabulary: TeacherVocabulary) -> float:
    counts, special = store.counts, vocabulary.special
    return float(counts[special.unk] / (counts.sum() - counts[special.sep]))


def _frequency_scores(
    counts: NDArray[np.int64], possible: NDArray[np.bool_], labels: NDArray[np.int64]
) -> dict[str, float]:
    """What a model that ignores context can reach: the training text's token frequencies, with one added to each."""
    if not len(labels):
        return {}
    smoothed = np.where(possible, counts, 0) + 1.0
    loss = -np.log(smoothed[labels] / smoothed[possible].sum()).mean()
    return {"loss": float(loss), "accuracy": float((labels == smoothed.argmax()).mean())}
