"""Sizes and durations, as people write and read them."""

import re
from datetime import timedelta

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}


def size(count: float) -> str:
    """Format a number of bytes in decimal units, such as `1.5 GB`."""
    for unit, factor in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if count >= factor:
            return f"{count / factor:,.1f} {unit}"
    return f"{count / 1e3:,.1f} kB"


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def parse_duration(text: str) -> float:
    """Parse a duration such as `90m` or `1-12:00:00` into seconds.

    `12:30` is refused: SLURM reads it as minutes and seconds, and most people as hours and minutes.
    """
    if match := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", text):
        return sum(int(part or 0) * _SECONDS[unit] for part, unit in zip(match.groups(), "dhms", strict=True))
    if re.fullmatch(r"\d+(\.\d+)?|(\d+(\.\d+)?[smhd])+", text):
        return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(r"([\d.]+)([smhd]?)", text))
    raise ValueError(f"expected a time such as 90m, 11h30m or 1-12:00:00, got '{text}'")


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"
