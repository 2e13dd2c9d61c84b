"""The measurements. Each runs the code that `train` and `cache` run, in a process of its own."""

import itertools
import statistics
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import torch

from streamdistill.analysis.bench.figures import MeasuredLanguage, MeasuredStep, SweepPoint
from streamdistill.analysis.health import top_k_mass
from streamdistill.analysis.timing import peak_memory, timed
from streamdistill.config.deepspeed import DeepSpeedFile
from streamdistill.config.settings import Settings
from streamdistill.data.batch import Rows
from streamdistill.data.corpus import Corpus
from streamdistill.distributed import hardware
from streamdistill.distributed.ranks import join
from streamdistill.engine.languages import LanguageSpec
from streamdistill.engine.prepare import Prepared
from streamdistill.engine.spec import RunSpec, build_spec
from streamdistill.engine.trainer import Trainer
from streamdistill.teachers.cache import shards
from streamdistill.teachers.cache.reading import CachedCorpus
from streamdistill.teachers.cache.writing import new_manifest, size_sample
from streamdistill.teachers.live import Scorer
from streamdistill.utils.progress import Progress

SWEEP = (1, 8, 32, 128)
WARM_UP_STEPS = 3
_MIN_TIMINGS, _MAX_STEPS, _TIMING_SECONDS = 5, 50, 10


@dataclass(frozen=True)
class Workload:
    """One micro-batch of a run, on one device. It is small enough to send to another process."""

    settings: Settings
    file: DeepSpeedFile
    languages: Mapping[str, LanguageSpec]

    def start(self) -> tuple[RunSpec, torch.device]:
        device = join().device
        if device.type == "cpu":
            hardware.keep_freed_memory()
        memory = hardware.memory_per_rank(device, 1)
        return build_spec(self.settings, self.file, Prepared(self.languages), 1, device, memory), device


def measure_caching(workload: Workload, folder: Path) -> tuple[dict[str, MeasuredLanguage], dict[str, LanguageSpec]]:
    """Score a sample of each corpus, and leave it in `folder` as a small cache."""
    spec, device = workload.start()
    settings, teachers = spec.settings, spec.load_teachers(device)
    measured, cached = {}, {}
    for language, teacher in spec.teachers.items():
        corpus, head_rows = spec.corpora[language], teacher.vocabulary.size
        assert isinstance(corpus, Corpus)
        sample = size_sample(corpus, settings.seq_len)
        tokens = sample.input_ids.size
        scorer = Scorer(teachers[language], min(max(*SWEEP, settings.top_k), head_rows), device)
        part = sample.cut(0, -(-len(sample) // 4))
        _warm_up, *of_parts = (timed(partial(scorer.score, part))[1] * len(sample) / len(part) for _ in range(3))
        deep, of_whole = timed(partial(scorer.score, sample))
        timings = {"scoring": [of_whole, *of_parts]}

        whole = new_manifest(language, teacher, corpus, settings, spec.parallel.precision)
        one_pass = whole.settings.model_copy(update={"mask_passes": 1})
        manifest = whole.model_copy(update={"rows": len(sample), "settings": one_pass})
        (folder / language).mkdir()
        block = shards.ScoredBlock(0, 0, _top(deep, settings.top_k))
        write = partial(shards.write_shard, folder / language / manifest.shard_of(0, 0), [block])
        timings["writing"] = [timed(write)[1] for _ in range(3)]
        order = np.arange(len(sample))[::-1]
        readers = (CachedCorpus(folder / language, manifest, spec.union.lookups[language], None) for _ in range(5))
        timings["reading"] = [timed(partial(reader.masked, order, 0 * order))[1] for reader in readers]

        sweep = {
            k: SweepPoint(
                k,
                shards.bytes_per_row(_top(deep, k), min(whole.shard_rows, whole.rows)) / settings.seq_len,
                top_k_mass(deep, k),
            )
            for k in sorted({*SWEEP, settings.top_k})
            if k <= head_rows
        }
        measured[language] = MeasuredLanguage(
            sample_rows=len(sample),
            scoring_tokens_per_second=tokens / of_whole,
            writing_tokens_per_second=tokens / statistics.median(timings["writing"]),
            reading_tokens_per_second=tokens / statistics.median(timings["reading"]),
            bytes_per_token=sweep[settings.top_k].bytes_per_token,
            sweep=list(sweep.values()),
            spreads={name: statistics.stdev(own) / statistics.mean(own) for name, own in timings.items()},
        )
        cached[language] = LanguageSpec(teacher, folder / language, manifest)
    return measured, cached


def measure_step(workload: Workload) -> MeasuredStep:
    """Time `train`'s own step. As in a run, a GPU gets several steps' work before the host waits for it."""
    spec, device = workload.start()
    trainer = Trainer(spec, spec.load_teachers(device), join(), Progress())
    steps = itertools.cycle(range(1, spec.settings.steps + 1))

    def seconds_per_step(count: int) -> float:
        batches = list(trainer.batches.build([next(steps) for _ in range(count)]))  # a run does this on another thread
        return timed(lambda: ([*map(trainer.train_step, batches)], trainer.read_metrics()))[1] / count

    seconds_per_step(WARM_UP_STEPS)
    lap = spec.settings.log_every if device.type == "cuda" else 1
    seconds: list[float] = []
    while len(seconds) < _MIN_TIMINGS or (sum(seconds) * lap < _TIMING_SECONDS and len(seconds) * lap < _MAX_STEPS):
        seconds.append(seconds_per_step(lap))
    step, timed_steps = statistics.mean(seconds), len(seconds) * lap
    start_up = time.time() - psutil.Process().create_time() - (WARM_UP_STEPS + timed_steps) * step

    updates: list[float] = []  # timed apart, as that takes a wait for the device
    update = trainer.backend.engine.step
    trainer.backend.engine.step = lambda: updates.append(timed(update)[1])
    seconds_per_step(lap)
    return MeasuredStep(
        timed_steps,
        step,
        statistics.mean(updates),
        start_up,
        peak_memory(),
        spec.settings.tokenization,
        trainer.is_compiled,
        matches_hidden_states=bool(spec.matched),
        std_seconds=statistics.stdev(seconds),
        standard_error=statistics.stdev(seconds) / len(seconds) ** 0.5,
    )


def _top(rows: Rows, k: int) -> Rows:
    assert rows.topk_ids is not None and rows.topk_logprobs is not None
    return replace(rows, topk_ids=rows.topk_ids[:, :k], topk_logprobs=rows.topk_logprobs[:, :k])
