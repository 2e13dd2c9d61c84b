"""The answer in words: live teachers or a cache, by how much, and at what cost in quality."""

import math

from streamdistill.analysis.bench.figures import Measured, Projected
from streamdistill.utils.units import duration, size


def verdict(measured: Measured, projected: Projected) -> list[str]:
    """Return the choice for one run, when a cache pays, and what a cache gives up."""
    return [_choice(projected), _paying(measured, projected), _quality(measured, projected)]


def _choice(projected: Projected) -> str:
    total = projected.total
    live, cached = total.live_seconds, total.caching_seconds + total.cached_seconds
    times = f"{duration(live)} live, and {duration(cached)} with a cache, its making included"
    less = "time"
    if total.live_cost and total.cached_cost is not None:
        live, cached = total.live_cost, total.cached_cost + (total.caching_cost or 0) + (total.storage_cost or 0)
        times, less = f"{times}; it costs {live:,.2f} against {cached:,.2f}", "money"
    winner, saved = "a cache" if cached < live else "live teachers", abs(live - cached) / max(live, cached)
    return f"Verdict: {winner}, with {saved:.0%} less {less} for this run. It is projected to take {times}."


def _paying(measured: Measured, projected: Projected) -> str:
    total, live, cached = projected.total, measured.live_step, measured.cached_step
    gain, noise = live.seconds - cached.seconds, 2 * math.hypot(live.standard_error, cached.standard_error)
    step = f"A cached step saves {gain / live.seconds:.0%} of a live one ({(gain - noise) / live.seconds:.0%} to "
    step += f"{(gain + noise) / live.seconds:.0%}, at two standard errors)"
    if abs(gain) <= noise:
        return f"{step}. That is within the timings' noise, so it is not shown that a cache ever pays."
    if total.students_to_pay is None:
        return "A cached run is no quicker than a live one here, so a cache never pays."
    runs = "the first run" if total.students_to_pay == 1 else f"{total.students_to_pay:,} runs"
    return f"{step}, so a cache of {size(total.cache_bytes)} has paid after {runs}."


def _quality(measured: Measured, projected: Projected) -> str:
    language, outlook = max(projected.languages.items(), key=lambda item: item[1].mask_repeats)
    if outlook.mask_repeats > 1:
        masks = f"this run would see each mask of {language} {outlook.mask_repeats:,.1f} times (see --mask-passes)"
    else:
        masks = "this run would see none twice"
    costs = [f"its masks are static, and {masks}"]
    if measured.live_step.matches_hidden_states:
        costs.append("it has no hidden states to match")
    if measured.live_step.tokenization != measured.cached_step.tokenization:
        costs.append("the student trains on its teachers' tokens, and not on those that it will be given")
    return f"What a cache costs in quality, which is not measured here: {'; '.join(costs)}."
