"""`bench`, from settings to figures."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from streamdistill.analysis.bench.figures import Bench, Measured, Prices
from streamdistill.analysis.bench.measuring import Workload, measure_caching, measure_step
from streamdistill.analysis.bench.projection import project
from streamdistill.analysis.bench.verdict import verdict
from streamdistill.config.settings import Settings
from streamdistill.data.sampler import sampling_shares
from streamdistill.distributed import hardware, launch
from streamdistill.distributed.processes import in_new_process
from streamdistill.distributed.ranks import launched
from streamdistill.engine.languages import LanguageSpec
from streamdistill.engine.prepare import Prepared, prepare
from streamdistill.engine.spec import build_spec, resolve_settings
from streamdistill.utils.errors import UserError
from streamdistill.utils.progress import Progress


def run_bench(settings: Settings, given_sequences: Mapping[str, int], prices: Prices, progress: Progress) -> Bench:
    """Measure the step that `train` takes with these settings, and the one that it takes from a cache."""
    for_cache = settings.for_cache()
    _check(settings, given_sequences, prices)
    devices, device = launch.rank_count(settings.devices), hardware.local_device()
    memory = hardware.memory_per_rank(device, 1)
    specs, languages = {}, {}
    for mode, given in (("cached", for_cache), ("live", settings)):
        resolved, file = resolve_settings(given, devices)
        file = replace(file, accumulation=None)  # one device is measured, however many the run has
        languages[mode] = prepare(resolved, progress).languages
        specs[mode] = build_spec(resolved, file, Prepared(languages[mode]), 1, device, memory)
    settings, rows = specs["live"].settings, min(spec.parallel.micro_batch_size for spec in specs.values())
    sequences = {name: given_sequences.get(name, len(corpus)) for name, corpus in specs["cached"].corpora.items()}

    def workload(mode: str, inputs: Mapping[str, LanguageSpec]) -> Workload:
        """The steps are timed on samples, in the mixture of the whole corpora."""
        shares = sampling_shares(sequences, settings.alpha, settings.share)
        one_micro_batch = specs[mode].settings.model_copy(
            update={"share": shares, "batch_size": rows, "micro_batch_size": rows}
        )
        return Workload(one_micro_batch, file, inputs)

    with tempfile.TemporaryDirectory(dir=settings.work_folder) as folder, progress.task("measuring", 3) as advance:
        caching, cached = in_new_process(measure_caching, workload("cached", languages["cached"]), Path(folder))
        advance(1)
        live_step = in_new_process(measure_step, workload("live", languages["live"]))
        advance(2)
        cached_step = in_new_process(measure_step, workload("cached", cached))
    precision = specs["live"].parallel.precision
    measured = Measured(hardware.describe(device), precision, rows, settings.seq_len, live_step, cached_step, caching)
    projected = project(measured, settings, devices, sequences, prices)
    return Bench(measured, projected, verdict(measured, projected))


def _check(settings: Settings, sequences: Mapping[str, int], prices: Prices) -> None:
    if launched():
        raise UserError("bench measures one device; start it without a launcher, and give the run's --devices")
    if settings.cache is not None or settings.distilled != list(settings.teachers):
        raise UserError("bench compares live teachers with a cache of its own; drop --cache and --kd-weight 0")
    if settings.parallel:
        raise UserError("bench compares live teachers with a cache, and pairs cost the same in both; drop --parallel")
    for language, count in sequences.items():
        if language not in settings.teachers or count < 1:
            raise UserError(f"--sequences {language}={count}: expected a language of --teachers and a count above 0")
    if not all(price is None or 0 <= price < float("inf") for price in vars(prices).values()):
        raise UserError("prices and --months must be numbers of 0 or more")
