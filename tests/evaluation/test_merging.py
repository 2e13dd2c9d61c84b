from dataclasses import replace

from streamdistill import Progress
from streamdistill.evaluation import formats, tables
from streamdistill.evaluation.merging import merged
from streamdistill.evaluation.results import Baseline, Comparison, Evaluation, Result


def scored(means, data="set", weights="w", seeds=(1,), reference=None, torch="1"):
    results = [
        Result(model, "pos", "accuracy", mean, None, [mean], data, data, [1], None) for model, mean in means.items()
    ]
    models, protocol = (
        {model: {"weights": weights} for model in means},
        {data: {"task": "pos", "seeds": [*seeds], "examples": {"train": 5, "test": {data: 9}}}},
    )
    return Evaluation(
        results, [Baseline("accuracy", 5, "X", data, data)], reference, protocol, models, {"torch": torch}
    )


def merge(first, *later):
    for evaluation in later:
        first = merged(first, evaluation, Progress())
    return first


def test_a_repeat_replaces_its_entry_and_all_else_is_added():
    grid = tables.grid(merge(scored({"a": 10}), scored({"b": 20}), scored({"b": 30}, "far"), scored({"a": 11})))
    assert grid.header == ["model", "set accuracy", "far accuracy"]
    assert grid.rows == [["a", "11.00", ""], ["b", "20.00", "30.00"], [tables.BASELINE, "5.00", "5.00"]]


def test_other_weights_or_another_protocol_get_a_name_that_a_repeat_finds_again():
    others = [scored({"a": 20}, weights="v"), scored({"a": 30}, seeds=[2])]
    evaluation = merge(scored({"a": 10}), *others, *others)
    assert tables.grid(evaluation).header == ["model", "set accuracy", "set (2) accuracy"]
    assert tables.grid(evaluation).rows[:2] == [["a", "10.00", "30.00"], ["a (2)", "20.00", ""]]
    assert evaluation.models == {"a": {"weights": "w"}, "a (2)": {"weights": "v"}}
    assert evaluation.protocol["set (2)"]["examples"]["test"] == {"set (2)": 9}
    assert "set (2): seeds 2" in formats.as_markdown(evaluation)


def test_a_new_name_is_none_that_the_user_chose():
    evaluation = merge(scored({"a": 10}), scored({"a": 20, "a (2)": 30}, weights="v"))
    assert {result.model: result.mean for result in evaluation.results} == {"a": 10, "a (3)": 20, "a (2)": 30}


def test_shares_are_of_the_latest_reference_and_averaged_only_over_all_sets():
    earlier = [scored({"a": 10, "b": 20}, reference="a"), scored({"b": 40}, "far")]
    rows = tables.grid(merge(*earlier, scored({"c": 80}, "far"), scored({"c": 80}, reference="c"))).rows
    assert rows[:2] == [["a", "10.00 (12%)", "", ""], ["b", "20.00 (25%)", "40.00 (50%)", "37.5%"]]


def test_a_paired_test_is_kept_only_while_its_reference_is():
    first = scored({"a": 10, "b": 20}, reference="a")
    first.results[1] = replace(first.results[1], comparison=Comparison(10, [5, 15], 0.01))
    assert merge(first, scored({"c": 30})).results[1].comparison.p_value == 0.01
    assert merge(first, scored({"c": 30}, reference="c")).results[1].comparison is None


def test_each_score_keeps_the_versions_that_made_it():
    evaluation = merge(*(scored({model: 10}, torch=torch) for model, torch in zip("abc", "123", strict=True)))
    assert [(result.versions or evaluation.versions)["torch"] for result in evaluation.results] == [*"123"]
