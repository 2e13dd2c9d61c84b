"""`--init MODEL` for each architecture: the student is that model, and learns as the stock one does."""

import json

import pytest
import torch
import transformers
from transformers import AutoConfig, AutoModelForMaskedLM, AutoTokenizer, pipeline

import streamdistill
from streamdistill import UserError
from tests.support.families import STARTS, TUNED, make_family_teacher, make_start
from tests.support.many_runs import train_on_ranks
from tests.support.running import CONFIGS, column, spec_of, take_steps, trainer_of
from tests.support.task_sets import write_task
from tests.support.world import make_documents

LAYOUTS = [(ranks, stage) for ranks in (1, 2) for stage in (0, 3)]
SMALLER = {"num_hidden_layers": 2, "hidden_size": 16}


def load(folder):
    model, report = AutoModelForMaskedLM.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    return model, AutoTokenizer.from_pretrained(folder)


def assert_same_logits(student, start):
    (ours, our_tokenizer), (theirs, their_tokenizer) = load(student), load(start)
    texts = [f"ilma {their_tokenizer.mask_token} dar kelb. " * 6, "Malta 7 xemx"]  # longer than the run's rows
    inputs, expected = (it(texts, padding=True, return_tensors="pt") for it in (our_tokenizer, their_tokenizer))
    assert type(ours) is type(theirs)
    assert torch.equal(inputs.input_ids, expected.input_ids)
    torch.testing.assert_close(ours(**inputs).logits[..., : theirs.config.vocab_size], theirs(**expected).logits)


def student_file(folder, shape):
    (folder / "student.json").write_text(json.dumps(shape))
    return str(folder / "student.json")


@pytest.fixture(scope="module")
def untrained(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("untrained")
    return {name: streamdistill.train(**world.continued(name, steps=1, lr=0), out=folder / name) for name in STARTS}


@pytest.mark.parametrize("architecture", STARTS)
def test_the_export_is_the_model(architecture, untrained, world):
    student = untrained[architecture]
    assert_same_logits(student, world.start(architecture))
    fill = pipeline("fill-mask", model=str(student))
    assert len(fill(f"ilma {fill.tokenizer.mask_token} dar.")) == 5
    assert f"A stock `{type(fill.model).__name__}` with 3 layers of width 32" in (student / "README.md").read_text()
    assert fill.model(**fill.tokenizer("dar " * 99, "kelb", truncation=True, return_tensors="pt")).logits.shape[1] >= 64


@pytest.mark.parametrize(
    ("architecture", "changes"),
    [
        ("bert", {"tie_word_embeddings": False}),
        ("modernbert", {"tie_word_embeddings": False, "decoder_bias": False, "norm_bias": True, "mlp_bias": True}),
        ("roberta", {"pad_token_id": 0}),  # not the tokenizer's, though the positions are counted from it
        ("xlm-roberta", {"vocab_size": 200}),  # rows that no token has
    ],
)
def test_so_it_is_with_unusual_configs(architecture, changes, world, tmp_path):
    start = make_start(tmp_path / "start", architecture, make_documents("aa", 50), **changes)
    assert_same_logits(streamdistill.train(**world.continued(start, lr=0), out=tmp_path / "run"), start)


def test_a_decoder_that_differs_from_the_embeddings_stays_untied_whatever_the_config_says(world, tmp_path):
    start = make_start(tmp_path / "start", "bert", make_documents("aa", 50), tie_word_embeddings=False)
    AutoConfig.from_pretrained(start, tie_word_embeddings=True).save_pretrained(start)
    assert_same_logits(streamdistill.train(**world.continued(start, lr=0), out=tmp_path / "run"), start)


def test_evaluate_takes_every_export(untrained, world, tmp_path):
    models = {name: str(untrained[name]) for name in (*TUNED, "albert")}
    (tmp_path / "suite.toml").write_text(
        "seeds = [1]\nepochs = 1\nmax-train = 8\nmax-eval = 8\n"
        + "".join(f'[[tasks]]\ntask = "{it}"\ndata = "{write_task(tmp_path / it, it)}"\n' for it in ("pos", "pair"))
        + f'[[tasks]]\ntask = "mlm"\ndata = "{world.corpus("aa")}"\n'
    )
    starts = {f"{name} itself": str(world.start(name)) for name in models}
    results = streamdistill.evaluate(tmp_path / "suite.toml", model=models | starts, precision="fp32").results
    scores = {(result.model, result.task, result.metric): result.mean for result in results}
    for name in models:
        for task, metric in (("pos", "accuracy"), ("pair", "accuracy"), ("mlm", "loss")):
            assert scores[name, task, metric] == pytest.approx(scores[f"{name} itself", task, metric], rel=0.02)


@pytest.fixture(scope="module")
def one_sgd_step(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sgd")
    for stage in (0, 3):
        config = json.loads((CONFIGS / f"zero{stage}.json").read_text()) | {"zero_allow_untested_optimizer": True}
        config["zero_optimization"]["stage3_param_persistence_threshold"] = 0
        (folder / f"{stage}.json").write_text(json.dumps(config))
    step = {"steps": 1, "lr": 0.1, "embedding_lr": 0.1, "warmup": 0, "clip_norm": 0, "micro_batch_size": 2, "sgd": True}
    for ranks in (1, 2):
        runs = [
            world.continued(name, **step, deepspeed=folder / f"{stage}.json", out=folder / f"{name}-{ranks}-{stage}")
            | {"activations": "recompute" if ranks == 2 and name in (*TUNED, "roformer") else "keep"}
            for name in STARTS
            for stage in (0, 3)
        ]
        train_on_ranks(ranks, runs, folder)
    return folder


@pytest.mark.parametrize(("ranks", "stage"), LAYOUTS)
@pytest.mark.parametrize("architecture", STARTS)
def test_gradients_equal_the_stock_models(architecture, ranks, stage, one_sgd_step, untrained, world):
    run, (stock, _) = one_sgd_step / f"{architecture}-{ranks}-{stage}", load(untrained[architecture])
    rows = spec_of(world.continued(architecture)).sampler.batches(1)["aa"].student
    for name, parameter in AutoModelForMaskedLM.from_config(stock.config).named_parameters():
        stock.get_parameter(name).requires_grad_(parameter.requires_grad)  # loading thaws RoFormer's sinusoids
    ids, mask = torch.tensor(rows.input_ids), torch.arange(rows.length) < torch.tensor(rows.lengths)[:, None]
    labels = torch.full_like(ids, -100).put(torch.tensor(rows.positions), torch.tensor(rows.labels))
    loss = stock(input_ids=ids, attention_mask=mask.long(), labels=labels).loss
    loss.backward()

    assert column(run, "loss") == pytest.approx([loss.item()], rel=2e-5)
    trained = dict(load(run / "model")[0].named_parameters())
    for name, parameter in stock.named_parameters():
        gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
        tolerance = 1e-6 + 1e-4 * float(gradient.abs().max())
        torch.testing.assert_close(parameter - trained[name], 0.1 * gradient, rtol=1e-3, atol=tolerance, msg=name)


@pytest.mark.parametrize("architecture", ["xlm-roberta", "modernbert", "albert", "mobilebert"])
def test_with_several_vocabularies_it_has_the_union_and_still_gives_the_models_logits(architecture, world, tmp_path):
    teachers, corpora = {"aa": "none", "bb": world.teacher("bb")}, world.values()["corpus"]
    values = world.continued(architecture, teachers=teachers, corpus=corpora, lr=0, hidden_weight=1)
    student, start = streamdistill.train(**values, out=tmp_path), world.start(architecture)
    assert min(column(tmp_path, "hidden_loss")) > 0
    assert load(student)[1].tokenize("ilma città") == ["ilma", "città"]

    def answers(model, tokenizer):
        ids = [tokenizer.encode(" " + word, add_special_tokens=False)[0] for word in ("ilma", "dar", "kelb")]
        row = [tokenizer.cls_token_id, ids[0], tokenizer.mask_token_id, *ids[1:], tokenizer.sep_token_id]
        assert model.config.pad_token_id == tokenizer.pad_token_id
        return model.config.model_type, model(torch.tensor([row])).logits[0][:, ids]

    (kind, logits), (expected_kind, expected) = answers(*load(student)), answers(*load(start))
    assert kind == expected_kind
    torch.testing.assert_close(logits, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("architecture", TUNED)
def test_a_shallower_student_has_the_first_layers(architecture, world, tmp_path):
    values = world.continued(architecture, student=student_file(tmp_path, {"num_hidden_layers": 2}), lr=0)
    (student, _), (start, _) = (
        load(streamdistill.train(**values, out=tmp_path / "run")),
        load(world.start(architecture)),
    )
    states = [
        model(torch.tensor([[7, 9, 8, 12]]), output_hidden_states=True).hidden_states for model in (student, start)
    ]
    assert len(states[0]) == 3
    torch.testing.assert_close(states[0][1], states[1][1])


@pytest.mark.parametrize("architecture", TUNED)
def test_a_narrower_student_keeps_the_architecture_and_learns_from_the_model(architecture, world, tmp_path):
    values = world.continued(architecture, student=student_file(tmp_path, SMALLER), vocabulary="used", steps=30)
    values |= {"teachers": {"aa": world.start(architecture)}, "lr": 0.01}
    config = load(streamdistill.train(**values, out=tmp_path / "run"))[0].config
    sizes = config.num_hidden_layers, config.hidden_size, config.num_attention_heads
    assert (config.model_type, sizes) == (architecture, (2, 16, 2))
    for name in ("kd_loss", "hidden_loss"):
        losses = column(tmp_path / "run", name)
        assert 0 < sum(losses[-5:]) < sum(losses[:5])


def test_a_modernbert_teacher_gives_its_layers_and_a_distilbert_gives_a_bert_its_own(world, tmp_path):
    for architecture, expected in (("modernbert", "modernbert"), ("distilbert", "bert")):
        shape = {"num_hidden_layers": 3, "hidden_size": 32, "num_attention_heads": 4, "intermediate_size": 96}
        values = world.values(["aa"], teachers={"aa": world.start(architecture)}, student=student_file(tmp_path, shape))
        student, _ = load(streamdistill.train(**values | {"lr": 0}, out=tmp_path / architecture))
        teacher, ids = load(world.start(architecture))[0], torch.arange(5, 20)[None]
        assert student.config.model_type == expected
        torch.testing.assert_close(student(ids).logits[..., : teacher.config.vocab_size], teacher(ids).logits)


def test_only_a_model_that_is_cut_down_matches_hidden_states_and_a_files_dropout_counts(world, tmp_path):
    values = world.continued("distilbert", teachers={"aa": world.start("distilbert")})
    del values["dropout"]
    for layers, matched in ((3, []), (2, ["aa"])):
        student = student_file(tmp_path, {"num_hidden_layers": layers, "hidden_dropout_prob": 0.3})
        plan = streamdistill.plan(**values, student=student)
        assert (plan.matched, plan.dropout) == (matched, 0.3)


def test_big_bird_trains_with_its_sparse_attention(world, tmp_path):
    sparse = {"attention_type": "block_sparse", "block_size": 4, "num_random_blocks": 1}
    start = make_start(tmp_path / "start", "big_bird", make_documents("aa", 50), **sparse)
    trainer = trainer_of(world.continued(start, seq_len=64))
    take_steps(trainer, 1)
    assert trainer.backend.engine.module.encoder.model.bert.attention_type == "block_sparse"


def test_a_stock_forward_pass_that_fails_in_the_runs_precision_gets_a_message(world, tmp_path):
    start = make_family_teacher(tmp_path / "start", "cased", make_documents("aa", 50), "fnet")
    with pytest.raises(UserError, match=r"forward pass of FNetForMaskedLM fails .*try --precision fp32"):
        streamdistill.train(**world.continued(start, teachers={"aa": start}, precision="bf16"), out=tmp_path / "run")


def test_plan_says_which_architecture_and_tokenizer_and_why(world):
    start = world.start("xlm-roberta")
    plan = streamdistill.plan(**world.continued("xlm-roberta", teachers={"aa": start}))
    assert plan.architecture == f"XLMRobertaForMaskedLM of 3 × 32, as {start} is one"
    assert plan.tokenizer == f"the Unigram tokenizer of {start}, as every teacher shares it"
    plan = streamdistill.plan(**world.continued("albert", teachers={"aa": world.teacher("aa")}))
    assert "trains through its stock forward pass" in plan.architecture
    assert (
        f"union of the vocabularies, as the 'aa' teacher has other tokens than {world.start('albert')}"
        in plan.tokenizer
    )


def test_a_model_that_cannot_serve_is_refused_before_its_corpus_is_looked_at(world, tmp_path):
    sizes = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
    bart = make_start(tmp_path / "bart", "roberta", ["dar"])
    transformers.BartForConditionalGeneration(transformers.BartConfig(vocab_size=400, **sizes)).save_pretrained(bart)
    xmod = make_start(tmp_path / "xmod", "roberta", ["dar"])  # it must be told each row's language
    transformers.XmodForMaskedLM(transformers.XmodConfig(vocab_size=400, **STARTS["bert"][1])).save_pretrained(xmod)
    cases = {
        "BartForConditionalGeneration. has a decoder": world.continued(bart),
        "XmodForMaskedLM. does not predict masked tokens from token ids alone": world.continued(xmod),
        "is of type albert, and only bert, .* shrink": world.continued(
            "albert", student=student_file(tmp_path, SMALLER)
        ),
        "cannot become --student tiny, as it has hidden_size 32, less than": world.continued("bert", student="tiny"),
        "--seq-len 67 is past the 66 positions of --init": world.continued("albert", seq_len=67),
        "cannot recompute": world.continued("albert", activations="recompute"),
    }
    (unreadable := tmp_path / "corpus.pdf").touch()
    for message, values in cases.items():
        with pytest.raises(UserError, match=message):
            streamdistill.plan(**values | {"corpus": f"aa={unreadable}"})
