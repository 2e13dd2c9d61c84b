"""`streamdistill evaluate`"""

from pathlib import Path
from typing import Annotated, Any

import typer
from filelock import FileLock

from streamdistill import api
from streamdistill.cli.options import field_flags, with_flags
from streamdistill.cli.output import save_json, table
from streamdistill.cli.terminal import terminal_progress
from streamdistill.evaluation import formats, tables
from streamdistill.evaluation.merging import merged
from streamdistill.evaluation.paths import outcomes_folder
from streamdistill.evaluation.protocol import Suite, TaskSettings
from streamdistill.evaluation.results import Evaluation
from streamdistill.outputs import kinds
from streamdistill.outputs.kinds import Output
from streamdistill.utils.files import is_stream, is_vacant, real_path, write_output

_SuiteFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Models and tasks as TOML. Flags win.")]
_FLAGS = (
    {"suite": _SuiteFile}
    | field_flags(Suite, {"model": "Models and devices"}, {"model"})
    | field_flags(TaskSettings, {"task": "Task", "seeds": "Protocol"}, {"test_data"})
)


def _output(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel="Output")


@with_flags(_FLAGS, Suite.load)
def evaluate(
    suite: Suite,
    context: typer.Context,
    json: Annotated[
        Path | None,
        _output("--json", "FILE", "The scores and the protocol, which `report` shows. Earlier ones are kept."),
    ] = None,
    markdown: Annotated[Path | None, _output("--markdown", "FILE", "The table.")] = None,
    csv: Annotated[Path | None, _output("--csv", "FILE", "A row for each figure.")] = None,
    latex: Annotated[Path | None, _output("--latex", "FILE", "The table, for booktabs.")] = None,
    predictions: Annotated[
        Path | None, _output("--predictions", "DIR", "Each test example with its prediction.")
    ] = None,
    save: Annotated[
        Path | None, _output("--save", "DIR", "The fine-tuned model that did best on dev, ready for pipeline().")
    ] = None,
) -> None:
    """Fine-tune and score encoders on tasks. The same command continues after an interruption."""
    from streamdistill.outputs.commands import check_evaluate

    files = {
        "--json": (json, kinds.is_evaluation),
        "--markdown": (markdown, kinds.is_markdown),
        "--csv": (csv, kinds.is_csv),
        "--latex": (latex, kinds.is_latex),
    }
    outputs = [Output(flag, path, kind) for flag, (path, kind) in files.items() if path]
    check_evaluate(suite, predictions, save, outputs, context.params["suite"])
    _stored(json)  # what cannot be added to is refused before the work
    with terminal_progress() as progress:
        result = api.evaluate(suite, predictions=predictions, save=save, progress=progress)
        progress.close()
        for grid in (*(tables.grid(result, only=name) for name in result.protocol), *tables.further_grids(result)):
            rows = (dict(zip(grid.header, row, strict=True)) for row in grid.rows)
            progress.console.print()
            progress.console.print(table(grid.title, rows, grid.labels))
            for note in grid.notes:
                progress.note(note)
        with FileLock(outcomes_folder(suite.work_folder) / ".lock"):  # jobs that share a file may end together
            earlier = _stored(json)
            save_json(json, (merged(earlier, result, progress) if earlier else result).as_json())
    for file, render in ((markdown, formats.as_markdown), (csv, formats.as_csv), (latex, formats.as_latex)):
        if file:
            write_output(file, render(result))


def _stored(path: Path | None) -> Evaluation | None:
    return None if path is None or is_stream(path) or is_vacant(real_path(path)) else Evaluation.load(path)
