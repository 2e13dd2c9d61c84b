"""Results as a table with a row for each model, in the forms that papers and spreadsheets take."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

from streamdistill.evaluation.overlap import describe_overlap
from streamdistill.evaluation.results import Evaluation, Result
from streamdistill.utils.markup import latex_text, markdown_table, markdown_text, spreadsheet_text

BASELINE = "trivial baseline"
_METRICS = {"f1": "F1", "macro_f1": "macro-F1", "subword_f1": "subword F1", "p_at_1": "P@1", "mrr": "MRR"}
_METRICS |= {"reverse_p_at_1": "reverse P@1", "reverse_mrr": "reverse MRR"}


@dataclass(frozen=True)
class Grid:
    header: list[str]
    rows: list[list[str]]
    labels: int = 1  # how many columns name a row


def _test_name(data: str, test: str) -> str:
    return data if test == data else f"{data} → {test}"


def column_name(data: str, test: str, metric: str) -> str:
    return f"{_test_name(data, test)} {_metric_name(metric)}"


def _metric_name(metric: str) -> str:
    return _METRICS.get(metric, metric.replace("_", " "))


def grid(evaluation: Evaluation, only: str | None = None) -> Grid:
    """Lay out the results of all data sets, or of `only` one, with a row for each model and for the baseline.

    Given a reference and several test sets, a last column averages the shares of each set's first metric.
    In a merged evaluation, a model may lack a set. It then has no average, which would not compare with the others'.
    """
    results = [result for result in evaluation.results if only in (None, result.data)]
    columns = list(dict.fromkeys((result.data, result.test, result.metric) for result in results))
    cells = {(result.model, (result.data, result.test, result.metric)): result for result in results}
    firsts = {column[:2]: column for column in reversed(columns)}.values()
    headlines = [column for column in firsts if (evaluation.reference, column) in cells]
    trivial = {
        (baseline.data, baseline.test, baseline.metric): f"{baseline.score:.2f}" for baseline in evaluation.baselines
    }
    header = ["model", *(column_name(*column) for column in columns)]
    rows = [
        [model, *(cell(cells[model, column]) if (model, column) in cells else "" for column in columns)]
        for model in evaluation.models
    ]
    rows.append([BASELINE, *(trivial.get(column, "") for column in columns)])
    if evaluation.reference and len(headlines) > 1:
        header.append(f"mean share of {evaluation.reference}")
        for row, model in zip(rows, evaluation.models, strict=False):
            scored = [cells[model, column] for column in headlines if (model, column) in cells]
            shares = [result.share_of_reference for result in scored if result.share_of_reference is not None]
            row.append(f"{fmean(shares):.1f}%" if shares and len(scored) == len(headlines) else "")
        rows[-1].append("")
    return Grid(header, rows)


def transfer_grids(evaluation: Evaluation) -> dict[str, Grid]:
    """Lay out each task that has `--test-data` by what was trained on and tested on, under the title of its table."""
    grids, fine_tuned = {}, [result for result in evaluation.results if result.best_epochs]
    for task in dict.fromkeys(result.task for result in fine_tuned if result.test != result.data):
        metric = next(result.metric for result in fine_tuned if result.task == task)
        results = [result for result in fine_tuned if (result.task, result.metric) == (task, metric)]
        sets = {name for result in results if result.test != result.data for name in (result.data, result.test)}
        cells = {(it.model, it.data, it.test): cell(it, share=False) for it in results if it.data in sets}
        tests = [*dict.fromkeys(test for *_, test in cells)]
        rows = [
            [model, data, *(cells.get((model, data, test), "") for test in tests)]
            for model in evaluation.models
            for data in dict.fromkeys(data for name, data, _ in cells if name == model)
        ]
        header = ["model", "trained on", *(f"tested on {test}" for test in tests)]
        grids[f"Transfer: {task}, {_metric_name(metric)}"] = Grid(header, rows, labels=2)
    return grids


def notes(evaluation: Evaluation) -> Iterator[str]:
    share = f" In brackets, the share of the score of {evaluation.reference}." if evaluation.reference else ""
    loss = " A loss is in nats a word." if any(result.metric == "loss" for result in evaluation.results) else ""
    yield f"Percent: mean ± standard deviation over seeds.{share}{loss}"
    descriptions = {baseline.data: baseline.answer for baseline in evaluation.baselines}
    for name, protocol in evaluation.protocol.items():
        reverse = "; in reverse, the second side searches the first" * (protocol["task"] == "retrieval")
        yield f"{name}: seeds {', '.join(map(str, protocol['seeds']))}; the baseline is {descriptions[name]}{reverse}."
        for test, count in protocol.get("test_in_train", {}).items():  # neither mlm nor the first release has it
            yield f"{describe_overlap(_test_name(name, test), count, protocol['examples']['test'][test])}."


def as_markdown(evaluation: Evaluation) -> str:
    table = grid(evaluation)
    parts = [markdown_table(table.header, table.rows), *map(markdown_text, notes(evaluation))]
    for title, table in transfer_grids(evaluation).items():
        parts += [title, markdown_table(table.header, table.rows, table.labels)]
    return "\n\n".join(parts) + "\n"


def as_latex(evaluation: Evaluation) -> str:
    """Return each table as a `tabular` for the booktabs package."""
    comments = "".join(f"% {' '.join(note.split())}\n" for note in notes(evaluation))
    transfers = (f"\n% {title}\n{_tabular(table)}" for title, table in transfer_grids(evaluation).items())
    return "".join([comments, _tabular(grid(evaluation)), *transfers])


def _tabular(table: Grid) -> str:
    header, *rows = (" & ".join(map(latex_text, row)) + r" \\" for row in (table.header, *table.rows))
    if table.rows[-1][0] == BASELINE:
        rows.insert(-1, r"\midrule")
    begin = rf"\begin{{tabular}}{{{'l' * table.labels}{'r' * (len(table.header) - table.labels)}}}"
    return "\n".join([begin, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]) + "\n"


def as_csv(evaluation: Evaluation) -> str:
    """Return CSV with a row for each score, so that the cells are plain numbers."""
    tasks = {name: protocol["task"] for name, protocol in evaluation.protocol.items()}
    rows: list[list[object]] = [
        ["model", "task", "data", "test", "metric", "mean", "std", "seeds", "share_of_reference"]
    ]
    rows += [
        [
            result.model,
            result.task,
            result.data,
            result.test,
            result.metric,
            result.mean,
            result.std,
            len(result.scores),
            result.share_of_reference,
        ]
        for result in evaluation.results
    ]
    rows += [
        [BASELINE, tasks[baseline.data], baseline.data, baseline.test, baseline.metric, baseline.score, *[None] * 3]
        for baseline in evaluation.baselines
    ]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [spreadsheet_text(value) if isinstance(value, str) else value for value in row] for row in rows
    )
    return text.getvalue()


def cell(result: Result, share: bool = True) -> str:
    spread = "" if result.std is None else f" ± {result.std:.2f}"
    part = f" ({result.share_of_reference:.0f}%)" if share and result.share_of_reference is not None else ""
    return f"{result.mean:.2f}{spread}{part}"
