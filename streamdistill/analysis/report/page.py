"""Filling in the page. The template escapes every name."""

from collections.abc import Sequence
from pathlib import Path

import jinja2

from streamdistill.analysis.report import charts
from streamdistill.analysis.report.runs import Run, differing_settings, load_runs
from streamdistill.analysis.report.summary import students_and_teachers
from streamdistill.evaluation import tables
from streamdistill.evaluation.results import EVALUATION_FILES, Evaluation, side_by_side
from streamdistill.outputs.commands import check_report
from streamdistill.utils.errors import UserError
from streamdistill.utils.files import write_output
from streamdistill.utils.markup import Bold


def write_report(folders: Sequence[Path], evaluation_files: Sequence[Path], out: Path) -> None:
    if not folders and not evaluation_files:
        raise UserError("name at least one run folder, or a file with --evaluation")
    if out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--out {out} must end in .html")
    runs = load_runs(folders)
    check_report(folders, out)
    files = [*evaluation_files, *(file for folder in folders for file in sorted(folder.glob(EVALUATION_FILES)))]
    evaluations = [Evaluation.load(file) for file in {file.resolve(): file for file in files}.values()]
    languages = dict.fromkeys(language for run in runs for language in run.facts["languages"])
    merges = [run for run in runs if len(run.facts["languages"]) > 1]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["bold"] = lambda cell: isinstance(cell, Bold)
    page = environment.get_template("page.html").render(
        runs=runs,
        summary=students_and_teachers(runs),
        languages={language: list(charts.language_charts(runs, language)) for language in languages},
        pair_charts=list(charts.pair_charts(runs)),
        step_charts=list(charts.step_charts(runs)),
        mixtures=_alike(merges, "rows", "share"),
        vocabularies=_alike(merges, "teacher", "overlap"),
        differences=differing_settings(runs),
        evaluations=side_by_side(evaluations),
        tables=tables,
    )
    write_output(out, page)


def _alike(runs: Sequence[Run], *facts: str) -> list[list[Run]]:
    """Group the runs whose languages agree in these fields of `run.json`. Each group shares one chart."""
    groups: dict[str, list[Run]] = {}
    for run in runs:
        key = str({name: [language[fact] for fact in facts] for name, language in run.facts["languages"].items()})
        groups.setdefault(key, []).append(run)
    return list(groups.values())
