"""The defaults that depend on how much text each language has, and on what the student starts as."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from streamdistill.config.settings import Settings
from streamdistill.student.config import dropout_is_given
from streamdistill.student.init.source import Start

_LR_BY_SIZE = {"small": 4e-4, "mini": 1e-3, "tiny": 1e-3}
_BERT_LR, _NEW_LANGUAGE_LR = 1e-4, 2e-4
_EMBEDDING_LR_SCALE, _MAX_EMBEDDING_LR, _EMBEDDING_EPS = 10, 3e-3, 3e-4
_LEAST_SHARE, _MAX_LOSS_WEIGHT = 0.5, 30  # a distilled language has at least half an equal share of the loss
_LEAST_KD_WEIGHT, _TRUE_TOKEN_REPEATS = 0.6, 3  # λ rises so that the true tokens count as no more repeats than these
_HIDDEN_WEIGHT = 10.0
_MANY_REPEATS, _INIT_DECAY = 10, 12.0


@dataclass(frozen=True)
class LanguageWeights:
    passes: float  # over its corpus, in the whole run
    loss_weight: float  # the mean over all rows is 1
    kd_weight: Literal["anneal"] | float

    @property
    def repeats(self) -> float:
        return self.passes * self.loss_weight

    @property
    def true_token_repeats(self) -> float:
        """The passes, counted by the weight that the true tokens have in them."""
        return self.repeats * (0.5 if self.kd_weight == "anneal" else 1 - self.kd_weight)


@dataclass(frozen=True)
class Method:
    """The values that a run uses, whether a flag gave them or not."""

    languages: dict[str, LanguageWeights]
    lr: float
    embedding_lr: float  # also that of biases, norms and projections
    embedding_eps: float | None  # None for that of all other weights
    init_decay: float
    hidden_weight: float
    has_dropout: bool  # as the student's config gives it


def choose_method(
    settings: Settings, rows: Mapping[str, int], shares: Mapping[str, float], start: Start, pair_rows: int = 0
) -> Method:
    """Fill in what the flags leave open. `rows` are each corpus's, and `shares` each language's part of a batch
    beside its `pair_rows`.
    """
    languages = {}
    for language, loss_weight in _loss_weights(settings, shares).items():
        passes = settings.steps * (settings.batch_size - pair_rows) * shares[language] / rows[language]
        if (kd_weight := settings.kd_weight_of(language)) == "auto":
            kd_weight = round(max(_LEAST_KD_WEIGHT, 1 - _TRUE_TOKEN_REPEATS / (passes * loss_weight)), 4)
        languages[language] = LanguageWeights(passes, loss_weight, kd_weight)

    is_pretrained = start.is_pretrained and not settings.is_plain
    lr = _given_or(settings.lr, _default_lr(settings, start))
    raised_lr = max(lr, min(round(_EMBEDDING_LR_SCALE * lr, 12), _MAX_EMBEDDING_LR))
    # A few rows, often repeated, cannot keep the student from drifting away from their teacher on all other text.
    drifts = any(languages[name].repeats > _MANY_REPEATS for name in start.copied)
    memorises = any(weights.true_token_repeats > _MANY_REPEATS for weights in languages.values())
    is_continued = start.is_whole and settings.init != "teachers"
    return Method(
        languages=languages,
        lr=lr,
        embedding_lr=_given_or(settings.embedding_lr, raised_lr if is_pretrained else lr),
        embedding_eps=settings.embedding_eps or (_EMBEDDING_EPS if is_pretrained else None),
        init_decay=_given_or(settings.init_decay, _INIT_DECAY * drifts),
        hidden_weight=_given_or(settings.hidden_weight, 0.0 if is_continued else _HIDDEN_WEIGHT),
        has_dropout=settings.is_plain or memorises or dropout_is_given(settings),
    )


def _loss_weights(settings: Settings, shares: Mapping[str, float]) -> dict[str, float]:
    """Raise the rare languages that have a teacher to keep, and scale all weights to a mean of 1."""
    least = 0 if settings.is_plain else _LEAST_SHARE / len(shares)
    raised = {name: min(least / shares[name], _MAX_LOSS_WEIGHT) for name in settings.distilled if shares[name] < least}
    left = 1 - sum(shares[name] * weight for name, weight in raised.items())
    others = left / (1 - sum(shares[name] for name in raised))
    weights = {name: settings.loss_weight_of(name) or raised.get(name, others) / others for name in shares}
    mean = sum(shares[name] * weight for name, weight in weights.items())
    return {name: round(weight / mean, 6) for name, weight in weights.items()}


def _default_lr(settings: Settings, start: Start) -> float:
    if settings.recipe:
        return _BERT_LR
    if not start.is_whole:
        return _LR_BY_SIZE.get(settings.student, _BERT_LR)
    return _NEW_LANGUAGE_LR if 0 < len(start.copied) < len(settings.teachers) else _BERT_LR


def _given_or(given: float | None, default: float) -> float:
    return default if given is None else given
