"""`streamdistill bench`"""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table

from streamdistill import api
from streamdistill.analysis.bench.figures import Measured, Outlook, Prices, Projected
from streamdistill.cli.options import JsonFile, with_settings
from streamdistill.cli.output import save_json, table
from streamdistill.cli.terminal import terminal_progress
from streamdistill.config.settings import Settings
from streamdistill.outputs import kinds
from streamdistill.outputs.kinds import Output
from streamdistill.utils.errors import UserError
from streamdistill.utils.files import real_path, write_output
from streamdistill.utils.units import duration, size

_Sequences = Annotated[
    list[str] | None, typer.Option(metavar="LANG=N", help="The whole corpus's rows, where --corpus is a sample of it.")
]
_IRRELEVANT = {"cache", "log_every", "eval_every", "save_every", "keep_checkpoints", "time_limit", "track"}
_HELP = {
    "out": "Where bench.json and bench.png go. Default: runs/bench-LANG-LANG.",
    "devices": "Devices of the run to project to. One is measured. Default: all visible GPUs, or 1.",
    "mask_passes": "Masks that the cache would store for each row. Default: 1.",
}


@with_settings(shown=Settings.model_fields.keys() - _IRRELEVANT, helps=_HELP)
def bench(
    settings: Settings,
    context: typer.Context,
    sequences: _Sequences = None,
    gpu_hour_price: Annotated[float | None, typer.Option(metavar="X", help="Of one device for an hour.")] = None,
    gb_month_price: Annotated[float | None, typer.Option(metavar="X", help="Of storing 1 GB for a month.")] = None,
    months: Annotated[float, typer.Option(metavar="X", help="How long the cache would be kept.")] = Prices.months,
    json: JsonFile = None,
) -> None:
    """Tell whether live teachers or a cache are cheaper for your run, by timing both on this machine."""
    counts = dict(map(_count, sequences or []))
    folder = settings.out or Path("runs", "-".join(["bench", *settings.teachers]))
    figures, chart = folder / "bench.json", folder / "bench.png"
    outputs = [Output("--out", figures, kinds.is_bench), Output("--out", chart, kinds.is_chart)]
    if json and real_path(json) != real_path(figures):
        outputs.append(Output("--json", json, kinds.is_bench))
    with terminal_progress() as progress:
        from streamdistill.analysis.bench.chart import draw_chart
        from streamdistill.outputs.commands import check_settings

        check_settings(settings, outputs, context.params["config"])
        result = api.bench(
            settings, sequences=counts, prices=Prices(gpu_hour_price, gb_month_price, months), progress=progress
        )
        progress.console.print()
        for part in (*_measured_tables(result.measured), _projected_table(result.projected)):
            progress.console.print(part)
        for path in (json, figures):
            save_json(path, asdict(result))
        write_output(chart, draw_chart(result))
        progress.note(f"the figures are in {figures}, and the chart is {chart}; ± is a standard deviation")
        progress.note("\n".join(["", *result.verdict]))


def _count(entry: str) -> tuple[str, int]:
    language, _, count = entry.partition("=")
    try:
        return language, int(count)
    except ValueError:
        raise UserError(f"--sequences: '{entry}' needs a language and a whole number, as in en=8620000") from None


def _measured_tables(measured: Measured) -> Iterator[Table]:
    rows, languages = measured.micro_batch_size, measured.languages.items()
    yield table(
        f"Measured: a step of {rows} × {measured.seq_len} tokens on one {measured.device}, in {measured.precision}",
        (
            {
                "teachers": name,
                "tokenization": step.tokenization,
                "compiled": "yes" if step.compiled else "no",
                "seconds": f"{step.seconds:.3f} ± {step.std_seconds:.3f}",
                "tokens/s": f"{rows * measured.seq_len / step.seconds:,.0f}",
                "peak memory": size(step.peak_memory),
                "steps timed": str(step.timed_steps),
            }
            for name, step in (("live", measured.live_step), ("cached", measured.cached_step))
        ),
    )
    yield table(
        "Measured: caching a sample, in tokens/s",
        (
            {
                "language": name,
                "rows": str(language.sample_rows),
                **{
                    work: f"{getattr(language, f'{work}_tokens_per_second'):,.0f} ± {spread:.0%}"
                    for work, spread in language.spreads.items()
                },
                "bytes a token": f"{language.bytes_per_token:.2f}",
            }
            for name, language in languages
        ),
    )
    yield table(
        "Measured: bytes against the teacher's probability kept",
        (
            {
                "language": name,
                "k": str(point.k),
                "bytes a token": f"{point.bytes_per_token:.2f}",
                "mass": f"{point.mass:.1%}",
            }
            for name, language in languages
            for point in language.sweep
        ),
    )


def _projected_table(projected: Projected) -> Table:
    columns = {name: _figures(outlook) for name, outlook in projected.languages.items()} | {
        "in all": _figures(projected.total)
    }
    return table(
        f"Projected: {projected.steps:,} steps of {projected.batch_size} rows on {projected.devices} such device(s)",
        ({"": label} | {name: figures[label] for name, figures in columns.items()} for label in columns["in all"]),
    )


def _figures(outlook: Outlook) -> dict[str, str]:
    costs = {
        "cost of a live run": outlook.live_cost,
        "cost of a cached run": outlook.cached_cost,
        "cost of making the cache": outlook.caching_cost,
        "cost of storing it": outlook.storage_cost,
    }
    return {
        "sequences": f"{outlook.sequences:,}",
        "a live run": duration(outlook.live_seconds),
        "a cached run": duration(outlook.cached_seconds),
        "making the cache": duration(outlook.caching_seconds),
        "its size": size(outlook.cache_bytes),
        **{label: f"{cost:,.2f}" for label, cost in costs.items() if cost is not None},
        "runs until it pays": str(outlook.students_to_pay or "never"),
        "uses of each static mask": f"{outlook.mask_repeats:,.2f}",
    }
