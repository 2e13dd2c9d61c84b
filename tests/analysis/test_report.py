import json
import shutil

import pytest

import streamdistill
from streamdistill import UserError
from streamdistill.analysis.report.charts import thinned
from streamdistill.analysis.report.runs import load_runs
from tests.evaluation.test_tables import ODD, evaluation
from tests.support.browser import opened
from tests.support.running import steps_of, validations_of

MARKUP = "<img src=x onerror=alert(1)> $a$"


@pytest.fixture(scope="module")
def runs(world, tmp_path_factory):
    """Make run folders, of which the second is in progress, with half a line written."""
    folder = tmp_path_factory.mktemp("runs")
    runs = [folder / "distilled", folder / MARKUP]
    streamdistill.train(**world.plain(out=runs[0], steps=4, eval_every=2))
    streamdistill.train(**world.plain(out=runs[1], steps=4, eval_every=2, kd_weight=0))
    shutil.rmtree(runs[1] / "model")
    lines = (runs[1] / "metrics.jsonl").read_text().splitlines(keepends=True)
    (runs[1] / "metrics.jsonl").write_text("".join(lines[:4]) + lines[4][:20])
    (runs[0] / "evaluation.json").write_text(json.dumps(evaluation().as_json()))
    return runs


def test_the_page_in_a_browser(runs, tmp_path):
    path = streamdistill.report(*runs, out=tmp_path / "report.html")
    with opened(path) as (page, requests, messages):

        def rows(table):
            return [row.locator("th, td").all_inner_texts() for row in page.locator(f"{table} tbody tr").all()]

        assert [(row[0], *row[3:5]) for row in rows("#runs")] == [
            ("distilled", "4 of 4", "finished"),
            (MARKUP, "3 of 4", "unfinished"),
        ]
        assert rows("#differences") == [["--kd-weight", "anneal", "0"]]
        assert rows(".evaluation")[1][0] == ODD and rows(".evaluation")[1][1].startswith("51.25 ± 1.77 [")
        assert page.locator(".evaluation b").count() == 1
        last = validations_of(runs[0])[4]["aa"]
        assert page.locator("table").first.get_attribute("class").endswith("summary")
        assert rows(".summary")[0][3:6] == ["4", f"{last['accuracy']:.1%}", f"{last['teacher_accuracy']:.1%}"]
        assert page.locator("svg:has(text[transform^='rotate(-90'])").count() == 12  # a unit on each vertical axis
        assert [cell.split()[0] for cell in rows(".heat")[0]] == ["aa", "48", "26"]  # 5 roles, 18 shared, 3 unused
        assert page.locator("svg").count() == 12 and page.locator("svg text", has_text="teacher").count() == 4
        assert page.locator("figure", has_text="Validation loss").first.locator("path[style*='#d55e00']").count()
        assert page.locator("img").count() == 0
        assert (requests, messages) == ([path.as_uri()], [])


def test_curves_are_the_logged_figures(runs):
    run, _ = load_runs(runs)
    assert run.validation("bb", "loss") == [
        (step, scores["bb"]["loss"]) for step, scores in validations_of(runs[0]).items()
    ]
    assert run.steps == steps_of(runs[0])
    assert thinned([(step, step % 2) for step in range(1, 501)])[:2] == [(1.5, 0.5), (3.5, 0.5)]


def test_a_run_with_nothing_logged_and_runs_of_one_name(runs, tmp_path):
    (tmp_path / "distilled").mkdir()
    shutil.copy(runs[0] / "run.json", tmp_path / "distilled")
    page = streamdistill.report(tmp_path / "distilled", out=tmp_path / "report.html").read_text()
    assert "<svg" not in page and "Language:" not in page and "0 of 4" in page
    names = [run.name for run in load_runs([runs[0], tmp_path / "distilled"])]
    assert names == [f"{runs[0].parent.name}/distilled", f"{tmp_path.name}/distilled"]


def test_a_run_without_distillation_has_no_chart_of_it(runs, tmp_path):
    page = streamdistill.report(runs[1], out=tmp_path / "report.html").read_text()
    assert page.count("<svg") == page.count("<figcaption>") - 2 == 10 and "distillation" not in page


def test_refusals(runs, tmp_path):
    with pytest.raises(UserError, match="is not a run folder"):
        streamdistill.report(tmp_path, out=tmp_path / "report.html")
    with pytest.raises(UserError, match="is not a file that `streamdistill evaluate --json` wrote"):
        streamdistill.report(evaluations=[runs[0] / "run.json"], out=tmp_path / "report.html")
    with pytest.raises(UserError, match=r"must end in \.html"):
        streamdistill.report(runs[0], out=runs[0] / "run.json")
