"""`streamdistill plan`"""

from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING

import typer
from rich.table import Table

from streamdistill import api
from streamdistill.cli.options import JsonFile, with_settings
from streamdistill.cli.output import save_json, table
from streamdistill.cli.terminal import terminal_progress
from streamdistill.config.settings import Settings, kd_weight_text
from streamdistill.outputs import kinds
from streamdistill.outputs.kinds import Output
from streamdistill.utils.units import size

if TYPE_CHECKING:
    from streamdistill.analysis.planning import Plan


@with_settings()
def plan(settings: Settings, context: typer.Context, json: JsonFile = None) -> None:
    """Show what `train` would do with the same flags, and how well each teacher fits its corpus."""
    from streamdistill.outputs.commands import check_settings

    check_settings(settings, [Output("--json", json, kinds.is_plan)] if json else [], context.params["config"])
    with terminal_progress() as progress:
        result = api.plan(settings, progress=progress)
        progress.console.print()
        for part in _tables(result):
            progress.console.print(part)
        progress.note(f"The student is a {result.architecture}.")
        progress.note(f"It has {result.tokenizer}.")
        progress.note(f"It starts from {result.start}.")
    save_json(json, asdict(result))


def _tables(plan: "Plan") -> Iterator[Table]:
    languages = plan.languages.items()
    yield table(
        f"Teachers: the student has {plan.union_vocabulary:,} tokens",
        (
            {
                "language": name,
                "teacher": language.teacher + " (cached)" * language.cached,
                "parameters": f"{language.parameters / 1e6:.1f}M" if language.parameters else "",
            }
            | {"vocabulary": f"{language.vocabulary:,}" + f" + {language.learned:,} learned" * bool(language.learned)}
            | {
                f"shared with {other}": f"{language.overlap[other]:,}" if other != name else ""
                for other in plan.languages
            }
            for name, language in languages
        ),
        left=2,
    )
    yield table(
        f"Text: {plan.steps:,} steps of {plan.batch_size} × {plan.seq_len} tokens",
        (
            {
                "language": name,
                "documents": f"{language.documents:,}",
                "sequences": f"{language.sequences:,}",
                "for validation": f"{language.validation_sequences:,}",
                "teacher's row": f"{language.teacher_seq_len:,} tokens" if language.health else "",
                "share of text": f"{language.natural_share:.1%}",
                f"share at α = {plan.alpha:g}": f"{language.share:.1%}",
            }
            for name, language in languages
        ),
    )
    if plan.pairs:
        yield table(
            "Pairs",
            (
                {
                    "languages": ", ".join(source["languages"]),
                    "source": source["source"],
                    "pairs": f"{source['pairs']:,}",
                    "for validation": f"{source['held_out']:,}",
                    "share of all rows": f"{source['share']:.1%}",
                    "passes": f"{source['passes']:,.2f}",
                }
                for source in plan.pairs
            ),
            left=2,
        )
    yield table(
        f"Loss: learning rate {plan.lr:g}, dropout {plan.dropout:g}, decay to the initial weights {plan.init_decay:g}",
        (
            {
                "language": name,
                "passes over its text": f"{language.passes:,.2f}",
                "loss weight": f"{language.loss_weight:.2f}",
                "share of the loss": f"{language.share * language.loss_weight:.1%}",
                "teacher's weight λ": kd_weight_text(language.kd_weight),
            }
            for name, language in languages
        ),
    )
    if healths := {name: language.health for name, language in languages if language.health}:
        yield table(
            "Each teacher on a sample of its corpus",
            (
                {
                    "language": name,
                    "masked tokens": f"{health.masked_tokens:,}",
                    "accuracy": f"{health.accuracy:.1%}",
                    f"top-{plan.top_k} mass": f"{health.top_k_mass:.1%}",
                    "unknown tokens": f"{health.unknown_share:.2%}",
                    "impossible targets": f"{health.impossible_share:.1%}",
                    "masks with teacher targets": f"{health.taught_share:.1%}",
                }
                for name, health in healths.items()
            ),
        )
    yield table(
        f"Step: a student of {plan.student_parameters / 1e6:.1f}M parameters",
        [
            {
                "devices": f"{plan.devices} × {plan.device}",
                "micro-batch": str(plan.micro_batch_size),
                "accumulation": str(plan.accumulation),
                "precision": plan.precision,
                "ZeRO stage": str(plan.zero_stage),
                "compiled": "yes" if plan.compile else "no",
                "tokenization": plan.tokenization,
                "hidden states of": ", ".join(plan.matched) or "no teacher",
            }
        ],
    )
    yield table(
        f"Estimated memory per device, of {size(plan.device_memory)}",
        [{part: size(count) for part, count in plan.estimated_memory.items()}],
        left=0,
    )
    yield table("Disk space, beside the downloads", [{part: size(count) for part, count in plan.disk.items()}], left=0)
