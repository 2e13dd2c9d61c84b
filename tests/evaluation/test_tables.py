import csv
import io
import json
import re
import shutil
import string
import subprocess
from dataclasses import replace

import pytest

import streamdistill
from streamdistill.evaluation import formats, scoring, tables
from streamdistill.evaluation.encoders import CheckedModel
from streamdistill.evaluation.examples import Labelled, Splits
from streamdistill.evaluation.protocol import TaskSettings
from streamdistill.evaluation.results import Baseline, Comparison, Evaluation, Result, side_by_side
from streamdistill.evaluation.trials import Outcome, TaskData, Trial
from streamdistill.outputs import kinds
from streamdistill.utils.markup import Bold

ODD = "=a_b|<i>&"


def evaluation(odd=ODD):
    """Score two seeds on 40 of 400 examples. The reference gets all right, and the other model 20 and then 21."""
    examples = [Labelled([str(number)], label) for number, label in enumerate("aabb" * 10)]
    available = {"train": 40, "validation": 40, "test": {"set": 400, "far": 40}}
    splits = Splits(examples, examples, {"set": examples, "far": examples}, available)
    data = TaskData(TaskSettings(task="classify", data="set", seeds="0,1"), splits)
    predictions = {"teacher": ["aabb" * 10] * 2, odd: ["abab" * 10, "aaab" + "abab" * 9]}
    trials = {
        name: [Trial(name, CheckedModel(None, name, 1, 9), data, seed) for seed in (0, 1)] for name in predictions
    }
    done = {
        trial.key: Outcome([[*predictions[name][trial.seed]], [*"aabb" * 10]], best_epoch=1)
        for name in trials
        for trial in trials[name]
    }
    results = [result for result in scoring.results(trials, done, "teacher") if result.metric == "accuracy"]
    baselines = [baseline for baseline in scoring.baselines(data) if baseline.metric == "accuracy"]
    protocol = {"set": scoring.protocol(data)}
    return Evaluation(results, baselines, "teacher", protocol, {name: {} for name in predictions}, {})


def test_markdown():
    markdown = formats.as_markdown(evaluation())
    assert re.sub(r" \[.*?\]", "", markdown).splitlines()[:5] == [
        "| model | set accuracy | set → far accuracy | mean share of teacher |",
        "|---|--:|--:|--:|",
        "| teacher | **100.00 ± 0.00 (100%)** | 100.00 ± 0.00 (100%) | 100.0% |",
        r"| =a\_b\|\<i\>\& | 51.25 ± 1.77 (51%) | 100.00 ± 0.00 (100%) | 75.6% |",
        "| trivial baseline | 50.00 | 50.00 |  |",
    ]
    assert "100.00 ± 0.00 [90.7, 100.0]" in markdown  # Wilson's 40 / (40 + 2.023²)
    assert kinds.is_markdown(markdown.encode()) and not kinds.is_markdown(f"{markdown}\nMy own words.\n".encode())


@pytest.mark.parametrize("render", [formats.as_markdown, formats.as_latex])
def test_every_table_shows_the_baseline_the_seeds_and_the_cut(render):
    tables = render(evaluation()).split("| model |" if render is formats.as_markdown else r"\toprule")[1:]
    assert len(tables) == 3
    for table in tables:
        assert "trivial baseline" in table and "50.00" in table and "%" not in re.findall("^.", table, re.M)
        assert "seeds 0, 1; trained on 40 examples; scored on 40 of 400 examples (set) and 40 examples (far)" in table


@pytest.mark.parametrize(
    ("difference", "p_value", "metric", "epochs", "bold"),
    [
        (1, 0.04, "f1", [1, 1], ["other"]),
        (1, 0.06, "f1", [1, 1], []),
        (-1, 0.04, "f1", [1, 1], ["reference"]),
        (-1, 0.04, "loss", [], ["other"]),
        (1, 0.04, "f1", [1], []),
    ],
)
def test_bold_marks_only_a_lead_that_passes_the_test(difference, p_value, metric, epochs, bold):
    reference = Result("reference", "ner", metric, 50, 1, [50], "set", "set", epochs, None)
    other = replace(reference, model="other", comparison=Comparison(difference, [0, 0], p_value))
    scores = replace(evaluation(), results=[reference, other], reference="reference")
    rows = tables.grid(replace(scores, models={"reference": {}, "other": {}})).rows
    assert [row[0] for row in rows if isinstance(row[1], Bold)] == bold


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex and booktabs")
def test_latex_compiles_whatever_the_names(tmp_path):
    latex = formats.as_latex(evaluation("[*" + string.punctuation + "aħbarijiet żgħar é ß λ عربي"))
    (tmp_path / "table.tex").write_text(latex)
    paper = r"\documentclass{article}\usepackage{booktabs}\begin{document}\begin{table}\input{table}\end{table}"
    (tmp_path / "paper.tex").write_text(paper + r"\end{document}")
    subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, check=True, stdin=subprocess.DEVNULL)
    assert kinds.is_latex(latex.encode())


def test_latex():
    lines = re.sub(r" \{\[\}.*?\]", "", formats.as_latex(evaluation())).splitlines()
    assert r"teacher & \textbf{100.00 $\pm$ 0.00 (100\%)} & 100.00 $\pm$ 0.00 (100\%) & 100.0\% \\" in lines
    assert any(line.startswith(r"=a\_b\textbar{}\textless{}i\textgreater{}\& & 51.25 $\pm$") for line in lines)


def test_csv_holds_numbers_and_no_formula():
    row = list(csv.DictReader(io.StringIO(formats.as_csv(evaluation()))))[2]
    assert (row["model"], float(row["mean"]), float(row["share_of_reference"])) == ("'" + ODD, 51.25, 51.25)
    assert float(row["low"]) < 51.25 < float(row["high"]) and float(row["p_value"]) < 0.001
    assert (row["difference"], row["trained_on"], row["scored_on"]) == ("-48.75", "40", "40")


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
    protocol = {"task": "classify", "seeds": [1], "examples": {"train": 1, "test": {"en": 1}}}
    scores = Evaluation(results, baselines, None, dict.fromkeys(sets, protocol), {"m": {}}, {})
    assert (markdown := formats.as_markdown(scores)).split("Transfer: classify, accuracy\n\n")[1].splitlines()[:6] == [
        "| model | trained on | tested on en | tested on mt |",
        "|---|---|--:|--:|",
        "| m | en | 90.00 | 60.00 |",
        "| m | mt |  | 80.00 |",
        "| trivial baseline | en | 50.00 |  |",
        "| trivial baseline | mt |  | 50.00 |",
    ]
    assert r"m & en & 90.00 & 60.00 \\" in (latex := formats.as_latex(scores))
    assert kinds.is_markdown(markdown.encode()) and kinds.is_latex(latex.encode())
    (tmp_path / "a.json").write_text(json.dumps(scores.as_json()))
    page = streamdistill.report(evaluations=[tmp_path / "a.json"], out=tmp_path / "a.html").read_text()
    assert "<tr><th>m</th><th>en</th><td>90.00</td><td>60.00</td></tr>" in page
