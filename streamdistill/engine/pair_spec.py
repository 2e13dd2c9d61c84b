"""What is decided about a run's pairs before any model is loaded."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from streamdistill.config.settings import Settings
from streamdistill.data.corpus import RowSource, sample_rows
from streamdistill.data.pairs.batch import PairBatcher
from streamdistill.data.pairs.corpus import PairCorpus, pair_corpora
from streamdistill.data.pairs.sampler import PairSampler
from streamdistill.data.pairs.sequences import Packer
from streamdistill.data.pairs.store import TEACHER
from streamdistill.engine.pair_inputs import PairInputs, SentenceTeacher
from streamdistill.utils.errors import UserError
from streamdistill.utils.progress import Progress
from streamdistill.vocabulary.union import UnionVocabulary

_SHARE, _MOST_PASSES, _FEWEST_TOKENS = 0.25, 20, 1024  # by default; fewer tokens a step would leave few negatives
_FEWEST_SENTENCE_ROWS = 2  # a long pair takes one for each side
_SAMPLE_TOKENS, _SAMPLE_PAIRS, _SURVEYED_STEPS = 2**16, 500, 50


@dataclass(frozen=True)
class PairSpec:
    corpora: list[PairCorpus]
    batcher: PairBatcher
    teacher: SentenceTeacher | None  # None also where its loss has no weight
    share: float  # of a batch's rows, as it was asked for
    term_weights: tuple[float, ...]  # of the contrastive, TLM and sentence losses, beside 1 for the languages' rows

    @property
    def tlm_rows(self) -> int:
        return self.batcher.tlm.rows

    @property
    def sentence_rows(self) -> int:
        return self.batcher.sentences.rows

    @property
    def rows(self) -> int:
        return self.tlm_rows + self.sentence_rows

    def passes(self, steps: int) -> list[float]:
        """Estimate how often a run reads each source's pairs, from its first steps."""
        first_steps, samplers = range(1, min(steps, _SURVEYED_STEPS) + 1), (self.batcher.tlm, self.batcher.sentences)
        sources = np.concatenate([sampler.draw(step).sources for sampler in samplers for step in first_steps])
        rates = np.bincount(sources, minlength=len(self.corpora)) / len(first_steps)
        return (steps * rates / [*map(len, self.corpora)]).tolist()


def build_pair_spec(
    settings: Settings, inputs: PairInputs, union: UnionVocabulary, shares_rows: bool
) -> PairSpec | None:
    """`shares_rows` says whether the student can keep the sequences of a row apart."""
    if not inputs.sources:
        return None
    corpora = pair_corpora(inputs.sources, union.renumbered)
    packer = Packer(settings.seq_len, union.special.pad, shares_rows)
    share = settings.parallel_share or _default_share(settings, corpora)
    tlm_rows, sentence_rows = _row_counts(settings, share)
    teacher, teacher_packer = inputs.teacher if settings.sentence_weight and sentence_rows else None, None
    if teacher:
        longest = max(int(source.store.index["lengths"][:, TEACHER].max()) for source in inputs.sources)
        teacher_packer = Packer(longest, 0, teacher.model.packs)
    ordinary_ids = np.unique(np.concatenate([union.lookups[name][ids] for name, ids in union.ordinary_ids.items()]))
    batcher = PairBatcher(
        PairSampler(corpora, sentence_rows, packer, settings.alpha, settings.seed, joined=False),
        PairSampler(corpora, tlm_rows, packer, settings.alpha, settings.seed, joined=True),
        packer,
        teacher_packer,
        union.special,
        ordinary_ids,
        settings.seed,
        settings.mask_rate,
    )
    if sentence_rows and settings.contrastive_weight and round(sum(batcher.sentences.pairs_per_step)) < 2:
        raise UserError(
            f"{sentence_rows} rows of {settings.seq_len} tokens hold one pair, which leaves the contrastive loss no "
            "negatives; raise --parallel-share, --batch-size or --seq-len"
        )
    # A row of pairs counts as much as one of text.
    weights = sentence_rows * settings.contrastive_weight, tlm_rows, sentence_rows * settings.sentence_weight
    text_rows = settings.batch_size - tlm_rows - sentence_rows
    return PairSpec(corpora, batcher, teacher, share, tuple(weight / text_rows for weight in weights))


def _default_share(settings: Settings, corpora: list[PairCorpus]) -> float:
    tokens = sum(int(corpus.lengths[:, :TEACHER].sum()) for corpus in corpora)
    rows = math.ceil(max(_MOST_PASSES * tokens / settings.steps, _FEWEST_TOKENS) / settings.seq_len)
    fewest = max(min(2 * _FEWEST_SENTENCE_ROWS, settings.batch_size // 2), _FEWEST_SENTENCE_ROWS)
    return max(min(_SHARE * settings.batch_size, rows), fewest) / settings.batch_size


def _row_counts(settings: Settings, share: float) -> tuple[int, int]:
    """Return a batch's rows for TLM, and those for sentences."""
    rows, batch = round(share * settings.batch_size), settings.batch_size
    tlm = max(round(settings.tlm_share * rows), settings.tlm_share > 0)
    has_sentences = settings.tlm_share < 1
    if has_sentences and not (settings.contrastive_weight or (settings.sentence_teacher and settings.sentence_weight)):
        raise UserError("with --contrastive-weight 0 and no sentence teacher, only TLM is left; pass --tlm-share 1")
    if rows >= batch:
        raise UserError(f"pairs would take all {batch} rows of a batch; lower --parallel-share, or raise --batch-size")
    if rows < (needed := tlm + _FEWEST_SENTENCE_ROWS * has_sentences):
        raise UserError(
            f"the pairs' share of a batch is {rows} row(s), and they need {needed}; "
            "raise --parallel-share or --batch-size"
        )
    return tlm, rows - tlm


def check_sides(
    pairs: PairSpec, corpora: Mapping[str, RowSource], settings: Settings, vocab_size: int, progress: Progress
) -> None:
    """Say if each side of a source reads like the other's corpus. Refuse that if it misleads a sentence teacher."""
    logprobs = {}
    for language in {language for corpus in pairs.corpora for language in corpus.source.languages}:
        rows = sample_rows(corpora[language], max(_SAMPLE_TOKENS // settings.seq_len, 1)).student
        counts = np.bincount(rows.true_ids().ravel(), minlength=vocab_size)
        logprobs[language] = np.log(counts / counts.sum() + 1 / _SAMPLE_TOKENS)
        logprobs[language][[*pairs.batcher.special]] = 0
    for corpus in pairs.corpora:
        (first, second), sides = corpus.source.languages, corpus.sample(_SAMPLE_PAIRS).sides
        evidence = np.add.reduceat((logprobs[first] - logprobs[second])[sides.tokens], sides.starts).reshape(-1, 2)
        right, swapped = (int((np.sign(evidence) == signs).all(axis=1).sum()) for signs in ([1, -1], [-1, 1]))
        if swapped >= max(len(evidence) / 4, 5 * right, 10):
            problem = (
                f"{corpus.source.given} seems to have '{first}' and '{second}' the other way round, as each side "
                "reads like the other's corpus; swap the two names in its --parallel"
            )
            if len(settings.sentence_teacher.keys() & {first, second}) == 1:
                raise UserError(problem)
            progress.note(problem)
