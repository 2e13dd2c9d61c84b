"""Curves of several runs, as SVG. The page draws titles and legends, so no user text goes into the SVG."""

import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter, methodcaller
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, Formatter, FuncFormatter, MaxNLocator, PercentFormatter, StrMethodFormatter

from streamdistill.analysis.report.runs import Record, Run, Series

_MOST_POINTS = 250
_GREY = "#5b6470"
_STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "report", "font.size": 9, "axes.edgecolor": "#c5cad1"}


class Unit(NamedTuple):
    label: str
    numbers: Formatter | None = None
    from_zero: bool = False


_NATS = Unit("nats a token")
_PAIR_LOSSES = {
    "contrastive_loss": ("Contrastive loss", Unit("nats a sentence")),
    "sentence_loss": ("Distance from the sentence teacher", Unit("2 − 2 cos")),
    "tlm_loss": ("Translation LM loss", _NATS),
}


@dataclass(frozen=True)
class Chart:
    title: str
    svg: Markup


def language_charts(runs: Sequence[Run], language: str) -> Iterator[Chart]:
    def language_loss(record: Record) -> float | None:
        return record.get("language_loss", {}).get(language)

    for name, unit in (("accuracy", Unit("% of masked tokens", PercentFormatter(1))), ("loss", _NATS)):
        levels = {
            label: {value for run in runs for _, value in run.validation(language, f"{prefix}_{name}")}
            for prefix, label in (("teacher", "teacher"), ("frequency", "token frequencies"))
        }
        yield from _chart(
            f"Validation {name}", runs, partial(Run.validation, language=language, name=name), unit, levels
        )
    yield from _chart("Training loss on the true tokens", runs, lambda run: run.training(language_loss), _NATS)


def pair_charts(runs: Sequence[Run]) -> Iterator[Chart]:
    records = (record.get("retrieval", {}) for run in runs for record in run.validations)
    for direction in dict.fromkeys(name for record in records for name in record):
        series = partial(Run.validation, language=direction, name="p_at_1", kind="retrieval")
        yield from _chart(
            f"Held-out retrieval {direction}, P@1", runs, series, Unit("% of queries", PercentFormatter(1))
        )
    for name, (title, unit) in _PAIR_LOSSES.items():
        yield from _chart(title, runs, partial(Run.training, value=methodcaller("get", name)), unit)


def step_charts(runs: Sequence[Run]) -> Iterator[Chart]:
    def of(title: str, value: Callable[[Record], float | None], unit: Unit) -> Iterator[Chart]:
        return _chart(title, runs, lambda run: run.training(value), unit)

    yield from of("Loss on the true tokens", itemgetter("mlm_loss"), _NATS)
    if any(record["lambda"] for run in runs for record in run.steps):
        yield from of("Loss on the teachers' targets", lambda record: record["kd_loss"] or None, _NATS)
        share = Unit("share of the loss", StrMethodFormatter("{x:g}"), from_zero=True)
        yield from of("λ, the weight of distillation", itemgetter("lambda"), share)
    yield from of("Gradient before clipping", itemgetter("grad_norm"), Unit("L2 norm"))
    rate = Unit("AdamW's step size", FuncFormatter(_short_exponent), from_zero=True)
    yield from of("Learning rate", itemgetter("lr"), rate)
    speed = Unit("tokens a second", EngFormatter(sep=""), from_zero=True)
    yield from of("Throughput", lambda record: record["tokens"] / record["seconds"], speed)


def _chart(
    title: str,
    runs: Sequence[Run],
    series_of: Callable[[Run], Series],
    unit: Unit,
    levels: Mapping[str, set[float]] | None = None,
) -> Iterator[Chart]:
    """Yield the chart, if any run has a point for it."""
    curves = [(run, thinned(series)) for run in runs if (series := series_of(run))]
    if not curves:
        return
    with matplotlib.style.context(["default", _STYLE]):
        figure = Figure(figsize=(3.9, 2.5))
        axes = figure.add_axes((0.19, 0.16, 0.78, 0.81))  # a layout engine would take most of the time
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
        axes.set(xlabel="step", ylabel=unit.label, xlim=(0, 1.03 * max(run.last_step for run in runs) + 0.5))
        if unit.from_zero:
            axes.set_ylim(bottom=-0.03 * axes.get_ylim()[1])
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        if unit.numbers:
            axes.yaxis.set_major_formatter(unit.numbers)
        axes.grid(color="#eceef1")
        axes.tick_params(length=0, colors=_GREY)
        axes.spines[["top", "right"]].set_visible(False)
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    yield Chart(title, Markup(text.getvalue()[text.getvalue().index("<svg") :]))


def _short_exponent(value: float, _position: int) -> str:
    return np.format_float_scientific(value, precision=2, trim="-", exp_digits=1) if value else "0"


def thinned(series: Series) -> list[tuple[float, float]]:
    """Downsample a long curve to the means of equal stretches, so that the page stays small."""
    parts = np.array_split(np.array(series), min(len(series), _MOST_POINTS))
    return [(float(part[:, 0].mean()), float(part[:, 1].mean())) for part in parts]
