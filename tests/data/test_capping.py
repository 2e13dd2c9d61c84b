import sys

import numpy as np
import pytest

from streamdistill.data import rng
from tests.support.hub import hub_environment, make_wikipedia, serve
from tests.support.running import run, spec_of
from tests.support.world import make_documents, write_lines


def documents_of(rows, separator=2):
    rows.input_ids.ravel()[rows.positions] = rows.labels
    stream = np.concatenate([ids[1 : length - 1] for ids, length in zip(rows.input_ids, rows.lengths, strict=True)])
    return {tuple(part[part != separator]) for part in np.split(stream, np.flatnonzero(stream == separator))}


def test_caps_are_nested_samples_of_their_size_with_the_same_validation_text(world, tmp_path):
    documents = [f"{text} {' '.join(str(number))}" for number, text in enumerate(make_documents("aa", 6000))]
    path = write_lines(tmp_path / "a.txt", documents)
    caps = ("30kB", "aa=150kB", [], "1GB")
    corpora = [spec_of(world.plain(["aa"], corpus=f"aa={path}", max_text=cap)).corpora["aa"] for cap in caps]
    small, large, whole, roomy = (
        documents_of(corpus.masked(np.arange(len(corpus)), np.zeros(len(corpus), int)).teacher) for corpus in corpora
    )

    assert small < large < whole == roomy
    assert len(small) == corpora[0].facts.documents
    assert len(corpora[1]) / len(corpora[2]) == pytest.approx(150_000 / path.stat().st_size, rel=0.05)
    held_out = documents_of(corpora[2].validation().teacher)
    assert len(held_out) > 30
    assert not held_out & whole
    for corpus in corpora[1:]:
        np.testing.assert_equal(vars(corpus.validation().teacher), vars(corpora[0].validation().teacher))


def test_a_cap_downloads_only_the_shards_that_it_needs_and_then_works_offline(world, tmp_path):
    """The shard that comes last in the fixed order is broken, and each of the six has about 10 kB."""
    make_wikipedia(tmp_path / "hub", {"mt": make_documents("aa", 900)}, shards=6)
    order = rng.shuffled(np.arange(6), rng.key("shards"))
    next((tmp_path / "hub").rglob(f"train-{max(order[-2:]):05}-*")).write_bytes(b"broken")
    prepare = f"import streamdistill; streamdistill.prepare(teachers='mt={world.teacher('aa')}', max_text='15kB')"
    with serve(tmp_path / "hub") as port:
        run(sys.executable, "-c", prepare, env=(env := hub_environment(port, tmp_path / "home")))
    (sample,) = (tmp_path / "home/work/hub").glob("*/text.jsonl")
    assert len(sample.read_text().splitlines()) == 2 * 900 / 6
    run(sys.executable, "-c", prepare, env=env | {"HF_HUB_OFFLINE": "1"})
