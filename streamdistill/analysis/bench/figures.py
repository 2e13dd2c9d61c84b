"""What `bench` reports. Everything under `Measured` was observed on this machine, and all else is arithmetic on it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SweepPoint:
    k: int
    bytes_per_token: float
    mass: float  # of the teacher's probability


@dataclass(frozen=True)
class MeasuredLanguage:
    sample_rows: int
    scoring_tokens_per_second: float
    writing_tokens_per_second: float
    reading_tokens_per_second: float
    bytes_per_token: float
    sweep: list[SweepPoint]
    spreads: dict[str, float]  # of scoring, writing and reading: the timings' standard deviation over their mean


@dataclass(frozen=True)
class MeasuredStep:
    """A step of one micro-batch, on one device."""

    timed_steps: int
    seconds: float
    update_seconds: float  # the optimizer's part, which more micro-batches do not lengthen
    start_up_seconds: float
    peak_memory: int
    tokenization: str
    compiled: bool
    matches_hidden_states: bool
    std_seconds: float  # of one timing
    standard_error: float  # of their mean


@dataclass(frozen=True)
class Measured:
    device: str
    precision: str
    micro_batch_size: int
    seq_len: int
    live_step: MeasuredStep
    cached_step: MeasuredStep
    languages: dict[str, MeasuredLanguage]


@dataclass(frozen=True)
class Prices:
    gpu_hour: float | None = None
    gb_month: float | None = None
    months: float = 1


@dataclass(frozen=True)
class Outlook:
    """For one language's part of the run, or for all of it. Times are wall-clock on all devices."""

    sequences: int
    share: float
    mask_repeats: float  # how often one student sees each stored mask
    live_seconds: float
    cached_seconds: float
    caching_seconds: float
    cache_bytes: float
    live_cost: float | None
    cached_cost: float | None
    caching_cost: float | None
    storage_cost: float | None
    students_to_pay: int | None  # the fewest for which a cache is cheaper; None if it never is


@dataclass(frozen=True)
class Projected:
    steps: int
    batch_size: int
    devices: int
    mask_passes: int
    prices: Prices
    languages: dict[str, Outlook]
    total: Outlook


@dataclass(frozen=True)
class Bench:
    measured: Measured
    projected: Projected
    verdict: list[str]
