"""Curves of several runs, as SVG. The page draws titles and legends, so no user text goes into the SVG."""

import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from typing import Any

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, Formatter, MaxNLocator, PercentFormatter, StrMethodFormatter

from streamdistill.analysis.report.runs import Record, Run, Series

_MOST_POINTS = 250
_PAIR_LOSSES = {
    "contrastive_loss": "Contrastive loss",
    "sentence_loss": "Distance from the sentence teacher",
    "tlm_loss": "Translation LM loss",
}
_GREY = "#5b6470"
_STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "report", "font.size": 9, "axes.edgecolor": "#c5cad1"}


@dataclass(frozen=True)
class Chart:
    title: str
    svg: Markup | None  # None if no run has a point yet


def language_charts(runs: Sequence[Run], language: str) -> Iterator[Chart]:
    def language_loss(record: Record) -> float | None:
        return record.get("language_loss", {}).get(language)

    yield _chart("Training loss on the true tokens", runs, lambda run: run.training(language_loss))
    for name, numbers in (("loss", None), ("accuracy", PercentFormatter(1))):
        levels = {
            label: {value for run in runs for _, value in run.validation(language, f"{prefix}_{name}")}
            for prefix, label in (("teacher", "teacher"), ("frequency", "token frequencies"))
        }
        yield _chart(f"Validation {name}", runs, partial(Run.validation, language=language, name=name), numbers, levels)


def pair_charts(runs: Sequence[Run]) -> Iterator[Chart]:
    """Yield the charts of held-out retrieval and of the pairs' losses that any run has."""
    records = (record.get("retrieval", {}) for run in runs for record in run.validations)
    for direction in dict.fromkeys(name for record in records for name in record):
        series = partial(Run.validation, language=direction, name="p_at_1", kind="retrieval")
        yield _chart(f"Held-out retrieval {direction}, P@1", runs, series, PercentFormatter(1))
    for name, title in _PAIR_LOSSES.items():
        if (chart := _chart(title, runs, partial(Run.training, value=methodcaller("get", name)))).svg:
            yield chart


def step_charts(runs: Sequence[Run]) -> Iterator[Chart]:
    def of(title: str, value: Callable[[Record], float | None], numbers: Formatter | None = None) -> Chart:
        return _chart(title, runs, lambda run: run.training(value), numbers, from_zero=numbers is not None)

    yield of("Loss on the true tokens", lambda record: record["mlm_loss"])
    yield of("Loss on the teachers' targets", lambda record: record["kd_loss"] or None)
    yield of("Gradient norm, before clipping", lambda record: record["grad_norm"])
    yield of("λ, the weight of distillation", lambda record: record["lambda"], StrMethodFormatter("{x:g}"))
    yield of("Learning rate", lambda record: record["lr"], StrMethodFormatter("{x:.2g}"))
    yield of(
        "Throughput, in tokens a second", lambda record: record["tokens"] / record["seconds"], EngFormatter(sep="")
    )


def _chart(
    title: str,
    runs: Sequence[Run],
    series_of: Callable[[Run], Series],
    numbers: Formatter | None = None,
    levels: Mapping[str, set[float]] | None = None,
    from_zero: bool = False,
) -> Chart:
    curves = [(run, thinned(series)) for run in runs if (series := series_of(run))]
    if not curves:
        return Chart(title, None)
    with matplotlib.style.context(["default", _STYLE]):
        figure = Figure(figsize=(3.9, 2.5), layout="constrained")
        axes = figure.subplots()
        for run, points in curves:
            marker = "o" if len(points) < 25 else ""
            axes.plot(*zip(*points, strict=True), color=run.colour, ls=run.dashes, lw=1.5, marker=marker, ms=3.5)
        for (label, values), dashes in zip((levels or {}).items(), ("dashed", "dotted"), strict=False):
            for value in values:
                axes.axhline(value, color=_GREY, lw=1, ls=dashes, zorder=1)
            if values:
                axes.annotate(
                    label, (0.02, max(values)), (0, 3), ("axes fraction", "data"), "offset points", color=_GREY
                )
        axes.margins(y=0.12)
        axes.set(xlabel="step", xlim=(0, 1.03 * max(run.last_step for run in runs) + 0.5))
        if from_zero:
            axes.set_ylim(bottom=-0.03 * axes.get_ylim()[1])
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        if numbers:
            axes.yaxis.set_major_formatter(numbers)
        axes.grid(color="#eceef1")
        axes.tick_params(length=0, colors=_GREY)
        axes.spines[["top", "right"]].set_visible(False)
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return Chart(title, Markup(text.getvalue()[text.getvalue().index("<svg") :]))


def thinned(series: Series) -> list[tuple[float, float]]:
    """Downsample a long curve to the means of equal stretches, so that the page stays small."""
    parts = np.array_split(np.array(series), min(len(series), _MOST_POINTS))
    return [(float(part[:, 0].mean()), float(part[:, 1].mean())) for part in parts]
