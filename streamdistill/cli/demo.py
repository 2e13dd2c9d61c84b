"""`streamdistill demo`"""

import tempfile
from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table

from streamdistill import api
from streamdistill.cli.output import table
from streamdistill.cli.terminal import terminal_progress
from streamdistill.demo import PROMPTS, demo_settings
from streamdistill.runs.metrics import read_metrics

_COLUMNS = {
    "frequency_accuracy": "always the commonest token",
    "start_accuracy": "student before training",
    "accuracy": "student after",
    "teacher_accuracy": "that language's teacher",
}


def demo(
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Keep the run in this folder.")] = None,
) -> None:
    """Merge English and German BERT into one model, and test it on text that it has not seen."""
    with terminal_progress() as progress, tempfile.TemporaryDirectory(prefix="streamdistill-demo-") as scratch:
        progress.note("Merging English and German BERT into one model. The first run downloads 0.9 GB.")
        model = api.train(demo_settings(out or Path(scratch)), progress=progress)
        for part in (_scores(model.parent), _predictions(model)):
            progress.console.print()
            progress.console.print(part)
        progress.note("The student starts with the English layers, and has had only a few pages of text to learn from.")
        progress.note("Each figure is of about 130 tokens, so differences of a few points are chance.")
        progress.note("For a run of your own, start with: streamdistill plan --teachers mt,it")
        if out is None:
            progress.note("This run is now deleted; --out DIR keeps it.")


def _scores(run: Path) -> Table:
    rows = (
        {"language": language} | {title: f"{scores[name]:.0%}" for name, title in _COLUMNS.items()}
        for language, scores in read_metrics(run)[-1]["validation"].items()
    )
    return table("Masked tokens predicted correctly, in unseen text", rows)


def _predictions(model: Path) -> Table:
    from transformers import pipeline

    fill_mask, rows = pipeline("fill-mask", model=str(model)), []
    for language, prompts in PROMPTS.items():
        for prompt in prompts:
            guesses = ", ".join(f"{guess['token_str']} {guess['score']:.0%}" for guess in fill_mask(prompt, top_k=3))
            rows.append({"language": language, "new sentence": prompt, "predictions": guesses})
    return table("The student fills in blanks", rows, left=3)
