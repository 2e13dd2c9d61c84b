import json

import pytest

import streamdistill


def test_bench_predicts_the_size_of_a_cache_and_marks_what_is_measured(cli, world, tmp_path):
    flags = [
        *world.plain_flags(seq_len=64, steps=1000, out=tmp_path),
        "--sequences",
        "aa=50000",
        "--gpu-hour-price",
        "2",
    ]
    printed = cli("bench", *flags)
    bench = json.loads((tmp_path / "bench.json").read_text())

    assert all(
        part in printed for part in ("Measured: a step of 8 × 64", "Projected: 1,000 steps", "cost of a live run")
    )
    assert printed.endswith("\n".join(bench["verdict"]) + "\n") and bench["measured"]["live_step"]["std_seconds"] > 0
    assert (tmp_path / "bench.png").read_bytes().startswith(b"\x89PNG")
    sweep = bench["measured"]["languages"]["aa"]["sweep"]
    assert [point["k"] for point in sweep] == [1, 8, 32]  # the vocabulary has under 128 entries
    assert 0 < sweep[0]["mass"] < sweep[1]["mass"] < sweep[2]["mass"] < 1
    assert bench["projected"]["languages"]["aa"]["sequences"] == 50_000

    cache = streamdistill.cache(**world.plain(["bb"], seq_len=64, out=tmp_path / "cache"))
    real = sum(path.stat().st_size for path in cache.glob("bb/*.parquet"))
    assert bench["projected"]["languages"]["bb"]["cache_bytes"] == pytest.approx(real, rel=0.1)


@pytest.mark.parametrize("flags", [["--sequences", "aa=many"], ["--sequences", "zz=5"], ["--gb-month-price", "-1"]])
def test_bad_figures_are_refused(flags, cli, world):
    assert cli("bench", *world.plain_flags(), *flags, status=2).count("\n") == 1


def test_the_live_step_is_the_one_that_train_takes_with_the_same_flags(world, tmp_path):
    teachers = {"aa": world.teacher("aa"), "bb": world.deep_teacher("bb")}
    values = world.values(teachers=teachers, vocabulary="used", extend_vocab="aa=5", out=tmp_path)
    measured = streamdistill.bench(**values, devices=4).measured
    assert measured.micro_batch_size == values["batch_size"]  # as on one device
    assert (measured.live_step.tokenization, measured.cached_step.tokenization) == ("student", "teacher")
    plan = streamdistill.plan(**values)
    assert (plan.tokenization, plan.matched, plan.compile) == ("student", ["aa", "bb"], measured.live_step.compiled)
