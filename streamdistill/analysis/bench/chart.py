"""The trade-off in one picture."""

import io

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter, PercentFormatter, ScalarFormatter

from streamdistill.analysis.bench.figures import Bench, Measured, Projected
from streamdistill.utils.units import size


def draw_chart(bench: Bench) -> bytes:
    """Return the chart as a PNG, whose size `outputs.kinds.is_chart` goes by."""
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    _draw_students(left, bench.projected, bench.measured.device)
    _draw_sweep(right, bench.measured)
    for axes in (left, right):
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    # A matplotlibrc could have the picture cropped.
    figure.savefig(picture := io.BytesIO(), format="png", dpi=120, bbox_inches=figure.bbox_inches)
    return picture.getvalue()


def _draw_students(axes: Axes, projected: Projected, device: str) -> None:
    total = projected.total
    students = np.array([0, max(2 * (total.students_to_pay or 0), 4)])
    if total.live_cost is None or total.cached_cost is None or total.caching_cost is None:
        unit, scale = ("hours", 3600) if total.live_seconds > 1800 else ("minutes", 60)
        live, cached, outlay = (
            seconds / scale for seconds in (total.live_seconds, total.cached_seconds, total.caching_seconds)
        )
    else:
        unit, live, cached = "cost", total.live_cost, total.cached_cost
        outlay = total.caching_cost + (total.storage_cost or 0)
    axes.plot(students, students * live, "--", label="live teachers, no storage")
    axes.plot(students, outlay + students * cached, "--", label=f"a cache of {size(total.cache_bytes)}")
    title = f"Projected: {projected.steps:,} steps on {projected.devices} × {device}"
    axes.set(title=title, xlabel="runs", ylabel=f"{unit} in all", xlim=students, ylim=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend()


def _draw_sweep(axes: Axes, measured: Measured) -> None:
    lines = []
    for language in measured.languages.values():
        lines += axes.plot(
            [point.bytes_per_token for point in language.sweep], [point.mass for point in language.sweep], "o-"
        )
    for point in next(iter(measured.languages.values())).sweep:
        axes.annotate(f"k = {point.k}", (point.bytes_per_token, point.mass), (4, -14), textcoords="offset points")
    axes.set(title="Measured: what the top k keep", xlabel="bytes per input token", ylabel="teacher's probability")
    axes.set_xscale("log", base=2)
    axes.margins(0.12)
    axes.xaxis.set_major_formatter(ScalarFormatter())
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.legend(lines, list(measured.languages), loc="lower right")
