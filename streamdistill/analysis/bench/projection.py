"""From what was measured on one device to the user's run."""

import math
from collections.abc import Mapping

from streamdistill.analysis.bench.figures import Measured, MeasuredStep, Outlook, Prices, Projected
from streamdistill.config.settings import Settings
from streamdistill.data.sampler import sampling_shares


def project(
    measured: Measured, settings: Settings, devices: int, sequences: Mapping[str, int], prices: Prices
) -> Projected:
    """Take the devices to be alike, their communication to be free, and a row to cost the same in any micro-batch."""
    accumulation = settings.batch_size / (devices * measured.micro_batch_size)  # under 1 for many devices
    mask_passes, all_rows = settings.mask_passes or 1, settings.steps * settings.batch_size
    shares = sampling_shares(sequences, settings.alpha, settings.share)

    def run_seconds(step: MeasuredStep) -> float:
        per_step = step.update_seconds + accumulation * (step.seconds - step.update_seconds)
        return step.start_up_seconds + settings.steps * per_step

    def outlook(rows: int, share: float, live: float, cached: float, caching: float, stored: float) -> Outlook:
        def cost(seconds: float) -> float | None:
            return None if prices.gpu_hour is None else seconds / 3600 * devices * prices.gpu_hour

        storage = None if prices.gb_month is None else stored / 1e9 * prices.gb_month * prices.months
        outlay, saving = caching, live - cached
        if storage and prices.gpu_hour:
            outlay += storage / (prices.gpu_hour * devices) * 3600  # the storage, as the time that its price would buy
        students = math.floor(outlay / saving) + 1 if saving > 0 else None
        repeats = all_rows * share / (rows * mask_passes)
        return Outlook(
            rows,
            share,
            repeats,
            live,
            cached,
            caching,
            stored,
            cost(live),
            cost(cached),
            cost(caching),
            storage,
            students,
        )

    live, cached = run_seconds(measured.live_step), run_seconds(measured.cached_step)
    # What live teachers add to the run is divided by how long each needs for its rows.
    loads = {name: shares[name] / language.scoring_tokens_per_second for name, language in measured.languages.items()}
    languages = {}
    for name, language in measured.languages.items():
        tokens = sequences[name] * mask_passes * measured.seq_len
        caching = (
            tokens / min(language.scoring_tokens_per_second, language.writing_tokens_per_second) / devices
        )  # they overlap
        its_share, added = cached * shares[name], (live - cached) * loads[name] / sum(loads.values())
        languages[name] = outlook(
            sequences[name], shares[name], its_share + added, its_share, caching, tokens * language.bytes_per_token
        )
    parts = languages.values()
    caching, stored = sum(part.caching_seconds for part in parts), sum(part.cache_bytes for part in parts)
    total = outlook(sum(sequences.values()), 1.0, live, cached, caching, stored)
    return Projected(settings.steps, settings.batch_size, devices, mask_passes, prices, languages, total)
