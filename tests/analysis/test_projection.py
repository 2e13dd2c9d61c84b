"""The arithmetic of `bench`, against a case worked by hand."""

from dataclasses import asdict, replace

import pytest

from streamdistill import Prices, Settings
from streamdistill.analysis.bench.figures import Measured, MeasuredLanguage, MeasuredStep
from streamdistill.analysis.bench.projection import project
from streamdistill.analysis.bench.verdict import verdict

STEP = {"update_seconds": 0.5, "start_up_seconds": 0, "peak_memory": 1, "tokenization": "teacher", "compiled": True}
STEP |= {"matches_hidden_states": True, "std_seconds": 0.1, "standard_error": 0.05}
MEASURED = Measured(
    device="GPU",
    precision="bf16",
    micro_batch_size=10,
    seq_len=100,
    live_step=MeasuredStep(5, seconds=2.5, **STEP),
    cached_step=MeasuredStep(5, seconds=2.0, **STEP),
    languages={
        "mt": MeasuredLanguage(8, 2000, 10**6, 10**6, bytes_per_token=5, sweep=[], spreads={}),
        "it": MeasuredLanguage(8, 2000, 10**6, 10**6, bytes_per_token=6, sweep=[], spreads={}),
    },
)
SETTINGS = Settings(teachers="mt,it", steps=3600, batch_size=80, alpha=0.5, mask_passes=2)
SEQUENCES = {"mt": 36_000, "it": 324_000}  # shares of 1/4 and 3/4


def test_times_sizes_costs_and_repeats():
    projected = project(MEASURED, SETTINGS, 4, SEQUENCES, Prices(gpu_hour=2, gb_month=100, months=3))
    # Two micro-batches a device: 0.5 + 2 × 2 s live and 0.5 + 2 × 1.5 s cached, 3,600 times.
    assert asdict(projected.total) == pytest.approx(
        {
            "sequences": 360_000,
            "share": 1,
            "mask_repeats": 0.4,
            "live_seconds": 4.5 * 3600,
            "cached_seconds": 3.5 * 3600,
            "caching_seconds": 2.5 * 3600,  # 72M tokens at 4 × 2,000 a second
            "cache_bytes": 424.8e6,
            "live_cost": 36,
            "cached_cost": 28,
            "caching_cost": 20,
            "storage_cost": 127.44,
            "students_to_pay": 19,  # 147.44 / 8 = 18.4
        }
    )
    mt = projected.languages["mt"]
    assert (mt.mask_repeats, mt.cache_bytes, mt.caching_seconds) == pytest.approx((1, 36e6, 900))
    assert (mt.live_seconds - mt.cached_seconds) == pytest.approx(900)


def test_without_prices_a_cache_pays_in_time_or_never():
    total = project(MEASURED, SETTINGS, 4, SEQUENCES, Prices()).total
    assert (total.students_to_pay, total.live_cost, total.storage_cost) == (3, None, None)
    no_faster = replace(MEASURED, cached_step=MEASURED.live_step)
    assert project(no_faster, SETTINGS, 4, SEQUENCES, Prices()).total.students_to_pay is None


def test_the_verdict():
    def said(measured=MEASURED, steps=3600, **prices):
        settings = SETTINGS.model_copy(update={"steps": steps})
        return " ".join(verdict(measured, project(measured, settings, 4, SEQUENCES, Prices(**prices))))

    for part in ("live teachers, with 25% less time", "4.5 h live, and 6.0 h with a cache", "paid after 3 runs"):
        assert part in said()
    assert "saves 20% of a live one (14% to 26%" in said() and "no hidden states" in said()
    assert "a cache, with 17% less time" in (long := said(steps=36_000)) and "each mask of mt 10.0 times" in long
    assert "live teachers, with 79% less money" in said(gpu_hour=2, gb_month=100, months=3)  # 36 against 175.44
    assert "within the timings' noise" in said(replace(MEASURED, cached_step=MeasuredStep(5, seconds=2.4, **STEP)))
