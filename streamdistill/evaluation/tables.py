"""Results as tables with a row for each model. `evaluation.formats` writes them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from streamdistill.evaluation import notes
from streamdistill.evaluation.results import SIGNIFICANCE, Column, Evaluation, Result
from streamdistill.utils.markup import Bold

BASELINE = "trivial baseline"
_METRICS = {"f1": "F1", "macro_f1": "macro-F1", "subword_f1": "subword F1", "p_at_1": "P@1", "mrr": "MRR"}
_METRICS |= {"reverse_p_at_1": "reverse P@1", "reverse_mrr": "reverse MRR", "las": "LAS", "uas": "UAS"}


@dataclass(frozen=True)
class Grid:
    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str]
    labels: int = 1  # how many columns name a row


def column_name(data: str, test: str, metric: str) -> str:
    return f"{notes.test_name(data, test)} {_metric_name(metric)}"


def cell(result: Result, share: bool = False) -> str:
    spread = "" if result.std is None else f" ± {result.std:.2f}"
    part = f" ({result.share_of_reference:.0f}%)" if share and result.share_of_reference is not None else ""
    return f"{result.mean:.2f}{spread}{_interval(result.interval, result.metric)}{part}"


def baseline_cell(evaluation: Evaluation, column: Column) -> str:
    return next((f"{baseline.score:.2f}" for baseline in evaluation.baselines if baseline.column == column), "")


def grid(evaluation: Evaluation, only: str | None = None) -> Grid:
    """Lay out the results of all data sets, or of `only` one, with a row for each model and for the baseline.

    Given a reference and several test sets, a last column averages the shares of each set's first metric.
    In a merged evaluation, a model may lack a set. It then has no average, which would not compare with the others'.
    """
    results = [result for result in evaluation.results if only in (None, result.data)]
    columns = list(dict.fromkeys(result.column for result in results))
    cells = {(result.model, result.column): result for result in results}
    firsts = {column[:2]: column for column in reversed(columns)}.values()
    headlines = [column for column in firsts if (evaluation.reference, column) in cells]
    header = ["model", *(column_name(*column) for column in columns)]
    rows = [
        [model, *(_marked(evaluation, cells.get((model, column)), share=True) for column in columns)]
        for model in evaluation.models
    ]
    rows.append([BASELINE, *(baseline_cell(evaluation, column) for column in columns)])
    if evaluation.reference and len(headlines) > 1:
        header.append(f"mean share of {evaluation.reference}")
        for row, model in zip(rows, evaluation.models, strict=False):
            scored = [cells[model, column] for column in headlines if (model, column) in cells]
            shares = [result.share_of_reference for result in scored if result.share_of_reference is not None]
            row.append(f"{fmean(shares):.1f}%" if shares and len(scored) == len(headlines) else "")
        rows[-1].append("")
    legend = notes.legend(results, evaluation.reference, shares=True)
    return Grid(only or "", header, rows, [legend, *_data_notes(evaluation, results)])


def further_grids(evaluation: Evaluation) -> list[Grid]:
    """Return the tables that follow the first: the paired tests, and a transfer table for each task that has one."""
    return [*_comparison_grid(evaluation), *_transfer_grids(evaluation)]


def _comparison_grid(evaluation: Evaluation) -> Iterator[Grid]:
    compared = [result for result in evaluation.results if result.comparison]
    rows = [
        [
            result.model,
            column_name(*result.column),
            f"{result.mean:.2f}",
            f"{result.mean - test.difference:.2f}",
            baseline_cell(evaluation, result.column),
            f"{test.difference:+.2f}{_interval(test.interval, result.metric)}",
            f"{test.p_value:.3f}" if test.p_value >= 0.001 else "<0.001",
        ]
        for result in compared
        if (test := result.comparison)
    ]
    if rows:
        header = ["model", "metric", "its score", "the reference's", BASELINE, "difference", "p"]
        about = [notes.DIFFERENCES, *_data_notes(evaluation, compared)]
        yield Grid(f"Against {evaluation.reference}", header, rows, about, labels=2)


def _transfer_grids(evaluation: Evaluation) -> Iterator[Grid]:
    """Lay out each task that has `--test-data` by what was trained on and tested on."""
    fine_tuned = [result for result in evaluation.results if result.best_epochs]
    for task in dict.fromkeys(result.task for result in fine_tuned if result.test != result.data):
        metric = next(result.metric for result in fine_tuned if result.task == task)
        results = [result for result in fine_tuned if (result.task, result.metric) == (task, metric)]
        sets = {name for result in results if result.test != result.data for name in (result.data, result.test)}
        results = [result for result in results if result.data in sets]
        cells = {(result.model, result.data, result.test): _marked(evaluation, result) for result in results}
        cells |= {(BASELINE, result.data, result.test): baseline_cell(evaluation, result.column) for result in results}
        tests = [*dict.fromkeys(test for *_, test in cells)]
        rows = [
            [model, data, *(cells.get((model, data, test), "") for test in tests)]
            for model in (*evaluation.models, BASELINE)
            for data in dict.fromkeys(data for name, data, _ in cells if name == model)
        ]
        header = ["model", "trained on", *(f"tested on {test}" for test in tests)]
        about = [notes.legend(results, evaluation.reference), *_data_notes(evaluation, results)]
        yield Grid(f"Transfer: {task}, {_metric_name(metric)}", header, rows, about, labels=2)


def _marked(evaluation: Evaluation, result: Result | None, share: bool = False) -> str:
    """Return a result's cell, in bold if it leads the reference, or is the reference and leads all others."""
    if result is None:
        return ""
    if result.model == evaluation.reference:
        others = [other for other in evaluation.results if other.column == result.column and other is not result]
        leads = {_sure_sign(other) for other in others} == {-1}
    else:
        leads = _sure_sign(result) == 1
    return Bold(cell(result, share)) if leads else cell(result, share)


def _sure_sign(result: Result) -> int:
    """Return 1 if a result is better than the reference's, -1 if it is worse, and 0 if the test cannot tell."""
    if not (test := result.comparison) or test.p_value >= SIGNIFICANCE or result.has_one_fine_tuning:
        return 0
    return 1 if (test.difference > 0) != (result.metric == "loss") else -1


def _data_notes(evaluation: Evaluation, results: Iterable[Result]) -> list[str]:
    names = dict.fromkeys(result.data for result in results)
    return [note for name in names for note in notes.of_data(evaluation, name, evaluation.models)]


def _interval(ends: Sequence[float] | None, metric: str) -> str:
    return " [{0:.{2}f}, {1:.{2}f}]".format(*ends, 2 if metric == "loss" else 1) if ends else ""


def _metric_name(metric: str) -> str:
    return _METRICS.get(metric, metric.replace("_", " "))
