"""An evaluation as Markdown, LaTeX and CSV."""

import csv
import io
from typing import Any

from streamdistill.evaluation.results import Baseline, Evaluation, Result
from streamdistill.evaluation.tables import BASELINE, Grid, further_grids, grid
from streamdistill.utils.markup import latex_text, markdown_table, markdown_text, spreadsheet_text

_COLUMNS = ["model", "task", "data", "test", "metric", "mean", "std", "seeds", "share_of_reference"]
_COLUMNS += ["low", "high", "difference", "p_value", "lr", "trained_on", "scored_on"]


def as_markdown(evaluation: Evaluation) -> str:
    parts = []
    for table in (grid(evaluation), *further_grids(evaluation)):
        parts += [markdown_text(table.title), markdown_table(table.header, table.rows, table.labels)]
        parts += map(markdown_text, table.notes)
    return "\n\n".join(filter(None, parts)) + "\n"


def as_latex(evaluation: Evaluation) -> str:
    """Return each table as a `tabular` for the booktabs package, with its notes below."""
    tables = "\n".join(map(_tabular, (grid(evaluation), *further_grids(evaluation))))
    return "% For \\input in a document with \\usepackage{booktabs}.\n" + tables


def _tabular(table: Grid) -> str:
    header, *rows = (" & ".join(map(latex_text, row)) + r" \\" for row in (table.header, *table.rows))
    if first_baseline := next((at for at, row in enumerate(table.rows) if row[0] == BASELINE), 0):
        rows.insert(first_baseline, r"\midrule")
    begin = rf"\begin{{tabular}}{{{'l' * table.labels}{'r' * (len(table.header) - table.labels)}}}"
    notes = latex_text(" ".join([f"{table.title}."] * bool(table.title) + table.notes))
    end = rf"\par\smallskip{{\footnotesize {notes}\par}}\medskip"
    return "\n".join([begin, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", end]) + "\n"


def as_csv(evaluation: Evaluation) -> str:
    """Return CSV with a row for each score, so that the cells are plain numbers."""
    writer = csv.DictWriter(text := io.StringIO(), _COLUMNS, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    scores: list[Result | Baseline] = [*evaluation.results, *evaluation.baselines]
    for score in scores:
        protocol = evaluation.protocol[score.data]
        row = vars(score) | _figures(score) | {"task": protocol["task"], "trained_on": protocol["examples"]["train"]}
        row["scored_on"] = protocol["examples"]["test"][score.test]
        writer.writerow({name: spreadsheet_text(cell) if isinstance(cell, str) else cell for name, cell in row.items()})
    return text.getvalue()


def _figures(score: Result | Baseline) -> dict[str, Any]:
    if isinstance(score, Baseline):
        return {"model": BASELINE, "mean": score.score}
    ends = dict(zip(("low", "high"), score.interval or (), strict=False))
    return {"seeds": len(score.scores)} | ends | (vars(score.comparison) if score.comparison else {})
