import csv
import io
import json
from dataclasses import replace

import streamdistill
from streamdistill.evaluation import tables
from streamdistill.evaluation.encoders import CheckedModel
from streamdistill.evaluation.examples import Labelled, Splits
from streamdistill.evaluation.protocol import TaskSettings
from streamdistill.evaluation.results import Baseline, Evaluation, Result, side_by_side
from streamdistill.evaluation.runner import _results
from streamdistill.evaluation.trials import Outcome, TaskData, Trial
from streamdistill.outputs import kinds

ODD = "=a_b|<i>&"


def evaluation():
    """Score two seeds on four examples. The reference gets all right, and the other model two and then three."""
    examples = [Labelled(["text"], label) for label in "aabb"]
    data = TaskData(TaskSettings(task="classify", data="set"), Splits([], [], {"set": examples, "far": examples}))
    predictions = {"teacher": ["aabb", "aabb"], ODD: ["abab", "aaab"]}
    trials = {
        name: [Trial(name, CheckedModel(None, name, 1, 9), data, seed) for seed in (0, 1)] for name in predictions
    }
    done = {
        trial.key: Outcome([[*predictions[name][trial.seed]], [*"aabb"]]) for name in trials for trial in trials[name]
    }
    results = [result for result in _results(trials, done, "teacher") if result.metric == "accuracy"]
    baselines = [Baseline("accuracy", 50, "always 'a'", "set", test) for test in ("set", "far")]
    protocol = {"set": {"task": "classify", "seeds": [0, 1]}}
    return Evaluation(results, baselines, "teacher", protocol, {name: {} for name in predictions}, {})


def test_markdown():
    assert tables.as_markdown(evaluation()).splitlines()[:5] == [
        "| model | set accuracy | set → far accuracy | mean share of teacher |",
        "|---|--:|--:|--:|",
        "| teacher | 100.00 ± 0.00 (100%) | 100.00 ± 0.00 (100%) | 100.0% |",
        r"| =a\_b\|\<i\>\& | 62.50 ± 17.68 (62%) | 100.00 ± 0.00 (100%) | 81.2% |",
        "| trivial baseline | 50.00 | 50.00 |  |",
    ]


def test_latex():
    row = r"=a\_b\textbar{}\textless{}i\textgreater{}\& & 62.50 $\pm$ 17.68 (62\%) & 100.00 $\pm$ 0.00 (100\%) "
    row += r"& 81.2\% \\"
    assert row in tables.as_latex(evaluation()).splitlines()


def test_csv_holds_numbers_and_no_formula():
    row = list(csv.DictReader(io.StringIO(tables.as_csv(evaluation()))))[2]
    assert (row["model"], float(row["mean"]), float(row["share_of_reference"])) == ("'" + ODD, 62.5, 62.5)


def test_evaluations_share_a_table_only_if_their_scores_compare():
    first = evaluation()
    renamed = [replace(result, model=result.model.replace(ODD, "other")) for result in first.results]
    second = replace(first, results=renamed, models={"teacher": {}, "other": {}})
    (joined,) = side_by_side([first, second])
    assert [row[0] for row in tables.grid(joined).rows] == ["teacher", ODD, "other", tables.BASELINE]
    namesake = replace(first, results=[replace(result, mean=1) for result in first.results])
    assert len(side_by_side([first, namesake, replace(second, protocol={"set": {"seeds": [7]}})])) == 3


def test_results_on_other_test_sets_also_make_a_transfer_table(tmp_path):
    def result(data, test, mean, metric="accuracy"):
        return Result("m", "classify", metric, mean, None, [mean], data, test, [1], None)

    results = [result("en", "en", 90), result("en", "en", 1, "macro_f1"), result("en", "mt", 60)]
    results += [result("mt", "mt", 80), result("sentiment", "sentiment", 70)]
    sets = ("en", "mt", "sentiment")
    baselines = [Baseline("accuracy", 50, "always 'a'", name, name) for name in sets]
    scores = Evaluation(
        results, baselines, None, {name: {"task": "classify", "seeds": [1]} for name in sets}, {"m": {}}, {}
    )
    assert (markdown := tables.as_markdown(scores)).splitlines()[-6:] == [
        "Transfer: classify, accuracy",
        "",
        "| model | trained on | tested on en | tested on mt |",
        "|---|---|--:|--:|",
        "| m | en | 90.00 | 60.00 |",
        "| m | mt |  | 80.00 |",
    ]
    assert r"m & en & 90.00 & 60.00 \\" in (latex := tables.as_latex(scores))
    assert kinds.is_markdown(markdown.encode()) and kinds.is_latex(latex.encode())
    (tmp_path / "a.json").write_text(json.dumps(scores.as_json()))
    page = streamdistill.report(evaluations=[tmp_path / "a.json"], out=tmp_path / "a.html").read_text()
    assert "<tr><th>m</th><th>en</th><td>90.00</td><td>60.00</td></tr>" in page
