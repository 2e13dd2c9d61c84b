"""`--trust-remote-code`: a model's own code runs only when asked for, and from the Hub only at a named commit."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoModelForMaskedLM, AutoTokenizer, PreTrainedTokenizerFast

import streamdistill
from streamdistill import UserError
from streamdistill.data import transfer
from streamdistill.data.collate import Collator
from streamdistill.teachers.targets import Teachers
from tests.support import own_code
from tests.support.hub import COMMIT, hub_environment, serve
from tests.support.running import PROGRAM, column, run, spec_of, validations_of
from tests.support.task_sets import write_task
from tests.support.world import ROLES, make_documents

CLASSES = {"AutoConfig": "OwnConfig", "AutoModel": "OwnModel"}
CLASSES |= {f"AutoModelFor{head}": f"OwnFor{head}" for head in ("MaskedLM", "TokenClassification")}


def make_model(folder, **options):
    """Its tokenizer is HPLT's kind too: WordPiece with no prefix, over the bytes of text whose spaces are marked."""
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    in_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Metaspace(), pre_tokenizers.Punctuation(), in_bytes]
    )
    tokenizer.decoder = decoders.Sequence([decoders.ByteLevel(), decoders.Metaspace(prepend_scheme="never")])
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    alphabet = {"initial_alphabet": in_bytes.alphabet(), "continuing_subword_prefix": "", "show_progress": False}
    learning = trainers.WordPieceTrainer(vocab_size=400, special_tokens=ROLES, **alphabet)
    tokenizer.train_from_iterator(make_documents("aa", 50), learning)
    PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)

    torch.manual_seed(0)
    auto_map = {role: f"own.{name}" for role, name in CLASSES.items()}
    config = own_code.OwnConfig(tokenizer.get_vocab_size(), auto_map=auto_map, **options)
    own_code.OwnForMaskedLM(config).save_pretrained(folder)
    trace = f"\nopen({str(folder.with_suffix('.ran'))!r}, 'w').close()\n"
    (folder / "own.py").write_text(Path(own_code.__file__).read_text() + trace)
    return folder


@pytest.fixture(autouse=True)
def _private_modules(tmp_path, monkeypatch):
    """transformers copies a model's code to a folder that all of a user's programs share."""
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.setenv("HF_MODULES_CACHE", str(tmp_path / "modules"))


def test_no_command_runs_it_unless_asked(world, tmp_path):
    model = make_model(tmp_path / "model")
    with pytest.raises(UserError, match=r"needs code of its own.*pass --trust-remote-code"):
        streamdistill.train(**world.values(["aa"], teachers={"aa": model}), out=tmp_path / "run")
    for task, data in (("mlm", world.corpus("aa")), ("pos", write_task(tmp_path / "pos", "pos"))):
        with pytest.raises(UserError, match="pass --trust-remote-code"):
            streamdistill.evaluate(model=str(model), task=task, data=str(data))
    with pytest.raises(UserError, match="a student must load in plain transformers; name it in --teachers"):
        streamdistill.train(**world.continued(model), trust_remote_code=True, out=tmp_path / "run")
    assert not model.with_suffix(".ran").exists()


def test_its_predictions_are_the_targets(world, tmp_path):
    folder, cpu = make_model(tmp_path / "model"), torch.device("cpu")
    spec = spec_of(world.values(teachers={"aa": folder, "bb": world.deep_teacher("bb")}, trust_remote_code=True))
    batch = spec.corpora["aa"].validation()
    micro = transfer.load(Collator(spec.languages, ["aa"], ())({"aa": batch}), cpu)
    targets = Teachers(spec.load_teachers(cpu), spec.union, spec.settings, cpu, {}, ()).targets(micro)

    model, rows = AutoModelForMaskedLM.from_pretrained(folder, trust_remote_code=True), micro.teacher["aa"]
    mask = torch.arange(rows.length) < torch.tensor(batch.teacher.lengths)[:, None]
    taught = micro.teacher_index >= 0
    top = (
        model(rows.input_ids, mask).logits.flatten(0, 1)[rows.positions[micro.teacher_index[taught]]].softmax(1).topk(8)
    )
    assert taught.float().mean() > 0.6
    torch.testing.assert_close(targets.probabilities[taught], top.values)
    theirs, ours = Tokenizer.from_file(str(folder / "tokenizer.json")), spec.union.tokenizer(64)
    pairs = zip(top.indices.flatten().tolist(), targets.student_ids[taught, 1:].flatten().tolist(), strict=True)
    words = {(theirs.decode([old]), ours.convert_ids_to_tokens(new)) for old, new in pairs}
    words = {(text, token) for text, token in words if text[:1] == " " and text[1:].isalpha()}
    assert words and all(text == " " + token for text, token in words)


@pytest.mark.parametrize("gives_states", [True, False])
def test_it_teaches_a_student_that_needs_no_code(gives_states, world, tmp_path):
    teachers = {"aa": make_model(tmp_path / "model", gives_states=gives_states)}
    student = streamdistill.train(**world.values(["aa"], teachers=teachers), trust_remote_code=True, out=tmp_path / "r")
    assert (min(column(tmp_path / "r", "hidden_loss")) > 0) == gives_states
    assert 0 < validations_of(tmp_path / "r")[3]["aa"]["teacher_loss"] < 20
    inputs = AutoTokenizer.from_pretrained(student)("ilma [MASK] ħobż", return_tensors="pt")
    assert AutoModelForMaskedLM.from_pretrained(student)(**inputs).logits.isfinite().all()
    assert not list(student.glob("*.py"))


def test_it_is_evaluated(world, tmp_path):
    common = {"model": str(make_model(tmp_path / "model")), "trust_remote_code": True, "seeds": 1}
    tagging = {"data": str(write_task(tmp_path / "pos", "pos")), "lr": 0.02, "epochs": 8, "batch_size": 8}
    assert streamdistill.evaluate(**common, task="pos", **tagging).results[0].mean > 95
    results = streamdistill.evaluate(**common, task="mlm", data=str(world.corpus("aa")), max_eval=20).results
    assert 1 < next(result.mean for result in results if result.metric == "loss") < 50


def test_from_the_hub_it_runs_only_at_a_named_commit_of_the_same_repository(world, tmp_path):
    model = make_model(tmp_path / "hub/lab/own")
    shutil.copytree(model, borrower := tmp_path / "hub/lab/borrower")
    config = json.loads((model / "config.json").read_text())
    config["auto_map"] = {role: f"lab/own--{name}" for role, name in config["auto_map"].items()}
    (borrower / "config.json").write_text(json.dumps(config))

    with serve(tmp_path / "hub") as port:

        def train(name, *flags, status):
            values = world.flags(["aa"], teachers=f"aa={name}", out=tmp_path / "run")
            return run(*PROGRAM, "train", *values, *flags, env=hub_environment(port, tmp_path / "home"), status=status)

        trust = "--trust-remote-code"
        assert f"pass {trust}, and name it as lab/own@{COMMIT}" in train(f"lab/own@{COMMIT}", status=2)
        assert f"write lab/own@{COMMIT}" in train("lab/own@main", trust, status=2)
        assert "takes its code from lab/own, at no fixed commit" in train(f"lab/borrower@{COMMIT}", trust, status=2)
        assert not model.with_suffix(".ran").exists()
        train(f"lab/own@{COMMIT}", trust, "--devices=2", status=0)
    assert model.with_suffix(".ran").exists()
