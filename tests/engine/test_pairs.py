"""Runs with parallel text, as a user sees them."""

import json

import pytest
import torch
from sentence_transformers import SentenceTransformer
from torch._dynamo.utils import counters
from transformers import AutoModel, AutoTokenizer

import streamdistill
from streamdistill import Progress, Settings, UserError
from streamdistill.data.text import CorpusText
from streamdistill.models.sentence import mean_pooling_files
from tests.support.many_runs import train_all, train_on_ranks
from tests.support.pairs import DICTIONARY, make_pairs, make_sentence_teacher, pair_values, pairs_of, write_table
from tests.support.running import CONFIGS, PROGRAM, column, run, spec_of, steps_of, weights_of
from tests.support.world import SHAPES, as_flags, write_lines


class Notes(Progress):
    def __init__(self):
        self.text, self.graphs = "", []

    def note(self, message):
        self.text += message + "\n"

    def step(self, record, steps):
        self.graphs.append(counters["stats"]["unique_graphs"])


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    return pair_values(tmp_path_factory.mktemp("pairs"), count=1000)


@pytest.fixture(scope="module")
def trained(world, pairs, tmp_path_factory):
    """Beside live word-level teachers, and with no anchoring, so that the losses do all the aligning."""
    folder = tmp_path_factory.mktemp("trained")
    changes = {"steps": 400, "lr": 5e-3, "batch_size": 16, "anchor_weight": 0, "save_every": 200, "keep_checkpoints": 1}
    streamdistill.train(**world.values(**pairs | changes), out=folder)
    return folder


def retrieval_of(folder):
    return json.loads((folder / "metrics.jsonl").read_text().splitlines()[-1])["retrieval"]


def test_held_out_pairs_are_found_far_better_than_at_the_start(trained):
    assert retrieval_of(trained).keys() == {"aa→bb", "bb→aa"}
    for scores in retrieval_of(trained).values():
        assert scores["mrr"] > scores["p_at_1"] > scores["start_p_at_1"] + 0.3
    for name in ("contrastive_loss", "sentence_loss", "tlm_loss"):
        assert sum(column(trained, name)[-10:]) < 0.8 * sum(column(trained, name)[:10])


def test_validation_finds_what_evaluate_does_on_the_same_pairs(trained, world, pairs, tmp_path):
    spec = spec_of(world.values(**pairs))
    held_out = max((corpus.held_out for corpus in spec.pairs.corpora), key=len)
    tokenizer = AutoTokenizer.from_pretrained(trained / "model")
    by_ids = {tuple(tokenizer(first).input_ids): (first, second) for first, second in make_pairs(1000, longest=4)}
    firsts = held_out.side(0)
    texts = [
        by_ids[tuple(firsts.tokens[start:][:length])]
        for start, length in zip(firsts.starts, firsts.lengths, strict=True)
    ]
    results = streamdistill.evaluate(
        model=str(trained), task="retrieval", data=write_table(tmp_path / "a.tsv", texts)
    ).results
    scores = retrieval_of(trained)
    expected = [100 * scores[direction][name] for direction in ("aa→bb", "bb→aa") for name in ("p_at_1", "mrr")]
    assert [result.mean for result in results] == pytest.approx(expected, abs=2.5)  # anagrams may tie


def test_the_export_is_a_sentence_transformer_that_takes_the_mean_of_the_last_states(trained, tmp_path):
    folder, text = streamdistill.export(trained, tmp_path / "out"), "kelb dar ilma."
    inputs = AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt")
    expected = AutoModel.from_pretrained(folder)(**inputs).last_hidden_state[0].mean(dim=0)
    model = SentenceTransformer(str(folder), device="cpu")
    assert [type(module).__name__ for module in model] == ["Transformer", "Pooling"]
    torch.testing.assert_close(model.encode([text, "dar " * 100], convert_to_tensor=True)[0], expected)
    assert not any("projections" in name for name in weights_of(trained))
    card = (folder / "README.md").read_text()
    assert "sentence teacher" in card and "| aa→bb |" in card and str(trained.parent) not in card


def test_older_checkpoints_are_deleted_and_the_report_shows_the_pairs(trained, tmp_path):
    assert [path.name for path in (trained / "checkpoints").iterdir()] == ["step-0000400"]
    page = streamdistill.report(trained, out=tmp_path / "a.html").read_text()
    assert "Held-out retrieval aa→bb" in page and "Contrastive loss" in page


def test_a_stopped_run_continues_bit_for_bit(world, pairs, tmp_path):
    ten = world.values(**pairs, steps=10, save_every=4, eval_every=3, micro_batch_size=2, dropout=0.1, precision="bf16")
    cases = [ten | {"deepspeed": CONFIGS / f"{stage}.json"} for stage in ("zero0", "zero2", "zero3")]
    runs = [
        case | {"out": tmp_path / f"{name}-{number}"} | stop
        for number, case in enumerate(cases)
        for name, stop in (("whole", {}), ("stopped", {"stop_after": 5}), ("stopped", {}))
    ]
    train_on_ranks(2, runs, tmp_path)
    for number in range(len(cases)):
        whole, stopped = tmp_path / f"whole-{number}", tmp_path / f"stopped-{number}"
        torch.testing.assert_close(weights_of(stopped), weights_of(whole), rtol=0, atol=0)
        assert retrieval_of(stopped) == retrieval_of(whole)


def test_a_run_is_not_continued_with_other_pairs(world, pairs, tmp_path):
    values = world.values(**pairs, out=tmp_path / "run", save_every=1)
    train_all([values | {"stop_after": 1}])
    others = [f"aa,bb={write_table(tmp_path / 'a.tsv', make_pairs(50, seed=1))}", pairs["parallel"][1]]
    teacher = f"bb={make_sentence_teacher(tmp_path / 'other', 'roformer')}"
    for change, message in (
        ({"parallel": others}, "the text of --parallel has changed"),
        ({"sentence_teacher": teacher}, "the sentence teacher has changed"),
        ({"parallel_share": 0.5}, "--parallel-share was 0.75, not 0.5"),
    ):
        with pytest.raises(UserError, match=message):
            streamdistill.train(**values | change)
    for file, content in mean_pooling_files(8, 5).items():  # the same weights, but cut at 5 tokens
        (path := tmp_path / "short" / file).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(content))
    with pytest.raises(UserError, match="the sentence teacher has changed"):
        streamdistill.train(**values | {"sentence_teacher": f"bb={make_sentence_teacher(tmp_path / 'short')}"})
    with pytest.raises(UserError, match="--parallel was aa,bb and aa,bb, not unset"):
        streamdistill.train(**world.values(out=tmp_path / "run", seq_len=32))


def test_pairs_work_beside_a_cached_language_and_through_the_launcher(world, pairs, tmp_path):
    values = world.plain(**pairs, mask_passes=1)
    streamdistill.cache(**world.plain(["aa"], seq_len=32), out=tmp_path / "cache")
    streamdistill.train(**values, out=tmp_path / "live")
    run(*PROGRAM, "train", *as_flags(values | {"cache": tmp_path / "cache", "out": tmp_path / "cached", "devices": 2}))
    assert json.loads((tmp_path / "cached" / "run.json").read_text())["languages"]["aa"]["cached"]
    for name in ("loss", "contrastive_loss", "sentence_loss", "tlm_loss", "tokens"):
        assert column(tmp_path / "cached", name) == pytest.approx(column(tmp_path / "live", name), rel=2e-3)


def test_the_compiled_step_equals_the_eager_one_and_never_compiles_again(world, pairs, tmp_path):
    corpus = {language: world.corpus(language) for language in ("aa", "bb")}
    values = world.continued("bert", teachers="aa=none,bb=none", corpus=corpus, **pairs, steps=30, micro_batch_size=4)
    streamdistill.train(**values, compile="on", out=tmp_path / "on", progress=(progress := Notes()))
    streamdistill.train(**values, compile="off", out=tmp_path / "off")
    assert progress.graphs[0] == progress.graphs[-1] > 0
    for name in ("loss", "contrastive_loss", "sentence_loss", "tlm_loss"):
        assert column(tmp_path / "on", name) == pytest.approx(column(tmp_path / "off", name), rel=2e-3)


@pytest.mark.parametrize(
    ("changes", "terms"),
    [
        ({"tlm_share": 1}, {"tlm"}),
        ({"tlm_share": 0, "sentence_teacher": {}}, {"contrastive"}),
        ({"tlm_share": 0, "contrastive_weight": 0, "micro_batch_size": 2}, {"sentence"}),
    ],
)
def test_each_loss_can_train_alone(changes, terms, world, pairs, tmp_path):
    streamdistill.train(**world.values(**pairs | changes), out=tmp_path)
    for record in steps_of(tmp_path):
        assert {name for name in ("tlm", "contrastive", "sentence") if f"{name}_loss" in record} == terms


def test_anchoring_starts_a_new_languages_words_at_their_translations(world, tmp_path):
    """The student starts as a model of `aa`, and learns the words of `bb` as new tokens."""
    words = [(first, second) for first, second in DICTIONARY.items() if first in ("ilma", "dar", "kelb", "ħobż")]
    corpus = {language: world.corpus(language) for language in ("aa", "bb")}
    values = world.continued("bert", teachers="aa=none,bb=none", corpus=corpus, extend_vocab="bb=60", lr=0, steps=1)
    values |= {"parallel": f"aa,bb={write_table(tmp_path / 'a.tsv', make_pairs(300))}", "embedding_lr": 0}
    tables = []
    for weight in (0, 1, None):
        folder = streamdistill.train(**values, anchor_weight=weight, out=tmp_path / str(weight))
        tables.append(AutoModel.from_pretrained(folder).get_input_embeddings().weight)
    known, new = (
        AutoTokenizer.from_pretrained(folder).convert_tokens_to_ids([*side]) for side in zip(*words, strict=True)
    )
    before, after = (torch.cosine_similarity(table[known], table[new]) for table in tables[:2])
    assert before.max() < 0.6 and after.min() > 0.95
    assert torch.equal(tables[0][known], tables[1][known])
    torch.testing.assert_close(tables[2], tables[0].lerp(tables[1], 0.6))


def test_a_teachers_embeddings_are_anchored_only_part_of_the_way(world, pairs, tmp_path):
    (student := tmp_path / "student.json").write_text(json.dumps(SHAPES["bert"] | {"max_position_embeddings": 64}))
    values = world.plain(parallel=pairs["parallel"], init="teachers", student=str(student), lr=0, steps=1)
    tables = []
    for weight in (0, None, 1):
        folder = streamdistill.train(**values, embedding_lr=0, anchor_weight=weight, out=tmp_path / str(weight))
        tables.append(AutoModel.from_pretrained(folder).get_input_embeddings().weight)
    assert not torch.allclose(tables[0], tables[2], atol=0.01)
    torch.testing.assert_close(tables[1], tables[0].lerp(tables[2], 0.4))


def test_pairs_that_are_left_out_are_counted_and_none_has_validation_text(world, tmp_path):
    held_out = max(CorpusText("bb", Settings(**world.values()), Progress()).held_out(), key=len)
    table = [*make_pairs(15, longest=30), ("", "cane"), ("kelb", " "), ("\u200b", "pane"), ("dar", held_out.upper())]
    source = write_table(tmp_path / "a.tsv", table)
    streamdistill.train(**world.values(parallel=f"aa,bb={source}"), out=tmp_path / "run", progress=(notes := Notes()))
    assert "15 pairs; left out 3 with an empty side and 1 that repeat validation text" in notes.text
    assert pairs_of(tmp_path / "run")[0]["pairs"] == 15


def test_characters_and_tokens_that_only_the_pairs_have_stay_in_the_vocabulary(world, tmp_path):
    source = write_table(tmp_path / "a.tsv", [("kelb Ωж", "cane"), ("dar", "casa")])
    spec = spec_of(world.values(parallel=f"aa,bb={source}", vocabulary="used"))
    assert spec.union.special.unk not in spec.pairs.corpora[0].sample(2).sides.tokens


def test_misaligned_files_get_a_message_before_training(world, tmp_path):
    firsts, seconds = zip(*make_pairs(200, longest=30), strict=True)
    files = write_lines(tmp_path / "a", firsts[1:]), write_lines(tmp_path / "b", seconds[:-1])
    streamdistill.prepare(**world.values(parallel=f"aa,bb={files[0]},{files[1]}"), progress=(notes := Notes()))
    assert "about 199 of its 199 pairs look misaligned" in notes.text


def test_swapped_languages_are_refused_where_the_sentence_teacher_would_read_the_wrong_side(world, pairs):
    swapped = {"parallel": pairs["parallel"][0].replace("aa,bb=", "bb,aa=")}
    with pytest.raises(UserError, match="have 'aa' and 'bb' the other way round"):
        spec_of(world.values(**pairs | swapped))
    assert spec_of(world.values(**swapped)).pairs


def test_by_default_pairs_take_a_quarter_of_the_rows_or_fewer_in_a_long_run(world, pairs):
    values = world.values(parallel=pairs["parallel"], batch_size=512, seq_len=32)
    assert spec_of(values).pairs.rows == 128
    assert spec_of(values | {"steps": 100_000}).pairs.rows == 1024 // 32


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"parallel": "aa=a,b"}, "needs two languages and their text"),
        ({"parallel": "aa,aa=a,b"}, "needs two languages and their text"),
        ({"parallel": "aa,cc=a,b"}, "--parallel names 'cc', which is not in --teachers"),
        ({"parallel": "aa,bb=absent.tsv"}, "--parallel aa,bb: absent.tsv does not exist"),
        ({"parallel": {}, "sentence_teacher": {}}, "--parallel-share is about pairs"),
        ({"sentence_teacher": ["aa=a", "bb=b"]}, "two models"),
        ({"sentence_teacher": "bb=./absent"}, "--sentence-teacher: ./absent is neither a folder"),
        ({"parallel_share": 0.99}, "pairs would take all 8 rows"),
        ({"parallel_share": 0.1}, r"is 1 row\(s\), and they need 3"),
        ({"parallel_share": 0.25, "tlm_share": 0, "seq_len": 6}, "leaves the contrastive loss no negatives"),
        ({"contrastive_weight": 0, "sentence_weight": 0}, "only TLM is left"),
    ],
)
def test_mistakes_are_named(changes, message, world, pairs):
    with pytest.raises(UserError, match=message):
        spec_of(world.values(**pairs | changes))


def test_a_run_folder_may_not_lie_among_the_pairs(world, tmp_path):
    write_table(tmp_path / "a.tsv", make_pairs(5))
    with pytest.raises(UserError, match="--out"):
        streamdistill.train(**world.values(parallel=f"aa,bb={tmp_path}"), out=tmp_path / "run")
