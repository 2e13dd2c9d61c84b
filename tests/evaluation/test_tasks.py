"""From examples to a model's inputs, and back."""

import json
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, normalizers, pre_tokenizers
from transformers import AutoModelForMaskedLM, AutoTokenizer

from streamdistill.evaluation.encoders import check_model, load_encoder
from streamdistill.evaluation.examples import Cloze, Labelled, Question, Tagged
from streamdistill.evaluation.readers.passages import hide_words
from streamdistill.evaluation.tasks import TASKS
from streamdistill.evaluation.tasks.cloze import fill_in
from streamdistill.evaluation.tasks.qa import Answering
from streamdistill.evaluation.tasks.tagging import Tagging
from streamdistill.evaluation.windows import Window, padded, passes
from streamdistill.teachers.live import LiveTeacher
from streamdistill.utils.errors import UserError
from tests.support.families import make_family_teacher
from tests.support.world import make_documents


@pytest.fixture(scope="module")
def encoder(encoder_folder):
    return load_encoder(check_model(str(encoder_folder), fills_masks=False), max_length=12, split_words=True)


def test_every_subword_is_labelled(encoder):
    examples = [Tagged(["darijieta", "Romas", "ilmas"], ["B-X", "I-X", "O"])]
    (window,) = Tagging(examples, spans=True).encode(encoder, examples)
    assert window.targets["labels"] == [-100, 0, 1, 1, 1, 1, 2, 2, -100]  # B-X, I-X and O are 0, 1 and 2


@pytest.mark.parametrize(
    ("family", "steps"),
    [
        ("bpe", {}),
        ("bpe", {"normalizer": normalizers.Strip()}),
        ("bpe", {"pre_tokenizer": pre_tokenizers.ByteLevel(add_prefix_space=True)}),
        ("sentencepiece", {}),
        ("sentencepiece", {"pre_tokenizer": pre_tokenizers.Metaspace(prepend_scheme="never")}),
        ("sentencepiece", {"normalizer": normalizers.Replace(" ", "▁"), "pre_tokenizer": None}),
    ],
)
@pytest.mark.parametrize("named", [None, "PreTrainedTokenizerFast"])
def test_tagged_words_are_cut_as_in_running_text(tmp_path, family, steps, named):
    make_family_teacher(tmp_path, family, make_documents("aa", 60))
    saved = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    for step, value in steps.items():
        setattr(saved, step, value)
    saved.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": named}))
    examples = [Tagged(["ilma", "Żejt", "darijiet"], ["A", "B", "A"])]
    encoder = load_encoder(check_model(str(tmp_path), fills_masks=False), max_length=64, split_words=True)
    (window,) = Tagging(examples, spans=False).encode(encoder, examples)
    running = saved.encode("dar ilma Żejt darijiet").ids
    assert window.inputs["input_ids"][1:] == running[len(saved.encode("dar").ids) - 1 :]
    assert set(window.places) == {None, 0, 1, 2}


@pytest.mark.parametrize(
    ("named", "types", "second"), [("BertTokenizer", 1, None), ("BertTokenizer", 2, 1), ("AlbertTokenizer", 2, 1)]
)
@pytest.mark.parametrize(
    ("task", "examples"),
    [
        ("pair", [Labelled(["dar", "ilma"], "x"), Labelled(["dar", "kelb"], "y")]),
        ("qa", [Question("dar", "ilma kelb", ["kelb"], 5)]),
    ],
)
def test_a_pair_gets_token_types_only_if_the_model_has_two(tmp_path, named, types, second, task, examples):
    make_family_teacher(tmp_path, "cased", make_documents("aa", 60), "roberta", type_vocab_size=types)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": named}))
    checked, codec = check_model(str(tmp_path), fills_masks=False), TASKS[task].codec(examples)
    windows = codec.encode(encoder := load_encoder(checked, 32), examples)
    assert windows[0].inputs.get("token_type_ids", [None])[-1] == second
    model = codec.new_model(checked.source, encoder, None)
    assert model(**padded(windows, 0, torch.device("cpu"), targets=True)).loss.isfinite()


def test_a_model_with_no_mask_token_cannot_fill_masks(tmp_path):
    make_family_teacher(tmp_path, "cased", ["dar ilma"])
    saved = tmp_path / "tokenizer.json"
    saved.write_text(saved.read_text().replace("[MASK]", "[HIDDEN]"))
    (tmp_path / "tokenizer_config.json").unlink()
    with pytest.raises(UserError, match="has no mask token"):
        check_model(str(tmp_path), fills_masks=True)


WORDS = st.sampled_from(["dar", "darijieta", "dar" + "s" * 25, "\u200b", "[SEP]", "???", "Roma Malta", ""])


@given(st.lists(st.lists(st.tuples(WORDS, st.sampled_from(["O", "B-X", "B-Y"])), min_size=1, max_size=20), min_size=1))
def test_a_perfect_tagger_is_right_on_every_word_however_long_the_sentence(encoder, sentences):
    examples = [Tagged(*map(list, zip(*sentence, strict=True))) for sentence in sentences]
    task = Tagging(examples, spans=True)
    windows = task.encode(encoder, examples)
    logits = [torch.nn.functional.one_hot(torch.tensor(window.targets["labels"]).clamp(min=0)) for window in windows]
    predictions = task.decode(examples, windows, logits)
    assert [[word[0] for word in words] for words in predictions] == [example.gold for example in examples]
    assert all(
        len(window) <= 12 and window.inputs["input_ids"].count(encoder.tokenizer.sep_token_id) == 1
        for window in windows
    )
    scores = TASKS["ner"].score(examples, predictions)
    assert scores["subword_f1"] == scores["f1"]


@pytest.mark.parametrize("before", [0, 3, 5, 17, 30])
def test_a_perfect_reader_finds_the_answer_in_any_window(encoder, before):
    context = "wab " * before + "Romas, " + "wac " * (30 - before)
    examples = [Question("Malta " * 40, context, ["Romas"], 4 * before), Question("Malta", context, [], None)]
    task = Answering(examples)
    windows = task.encode(encoder, examples)
    logits = [torch.nn.functional.one_hot(torch.tensor([*window.targets.values()]), 12).T.float() for window in windows]
    assert task.decode(examples, windows, logits) == ["Romas", ""]
    assert Answering(examples[:1]).decode(examples, windows, logits)[1] != ""


@pytest.mark.parametrize("language", ["aa", "bb"])
def test_hidden_words_are_scored_as_stock_transformers_does(world, language):
    folder = str(world.teacher(language))
    model, tokenizer = AutoModelForMaskedLM.from_pretrained(folder).eval(), AutoTokenizer.from_pretrained(folder)
    examples = [Cloze("Malta, Romasa 7 qq.", [(7, 13), (16, 18)], ["Romasa", "qq"]), Cloze("7", [(0, 1)], ["7"])]
    (known, unknown), (short,) = fill_in(load_encoder(check_model(folder, True), 512), LiveTeacher(model), examples)

    def loss(text, positions, pieces):
        logprobs = model(torch.tensor([tokenizer.encode(text)])).logits[0].log_softmax(-1)
        return -logprobs[positions, tokenizer.convert_tokens_to_ids(pieces)].sum().item()

    assert known["loss"] == pytest.approx(
        loss("Malta, [MASK] [MASK] [MASK] 7 [MASK].", [3, 4, 5], ["Roma", "##s", "##a"]), 1e-4
    )
    assert short["loss"] == pytest.approx(loss("[MASK]", [1], ["7"]), 1e-4)
    assert unknown["loss"] == pytest.approx(2 * math.log(len(tokenizer)))


@pytest.mark.parametrize(("answer", "expected"), [("Roma", [True, False, False]), ("[UNK]", [False, False, False])])
def test_a_word_is_right_only_whole_and_never_as_unknown(encoder_folder, encoder, answer, expected):
    model = AutoModelForMaskedLM.from_pretrained(encoder_folder).eval()
    model.cls.predictions.bias.data[encoder.tokenizer.convert_tokens_to_ids(answer)] = 50
    example = Cloze("Roma " + "dar " * 8 + "Romas qq", [(0, 4), (37, 42), (43, 45)], ["Roma", "Romas", "qq"])
    assert [word["right"] for word in fill_in(encoder, LiveTeacher(model), [example])[0]] == expected


def test_hidden_words_depend_on_the_text_and_the_seed():
    text = "il-ħobż, 中文 u żejt. " * 10
    first, second = hide_words(text, 1), hide_words(text, 2)
    assert len(first.gold) == 9 and set(first.gold) <= {"il", "ħobż", "中", "文", "u", "żejt"}
    assert first == hide_words(text, 1) != second


def test_passes_keep_long_and_short_apart_and_within_the_limit():
    lengths = [5, 500] * 20 + [6] * 20
    groups = list(passes([Window(0, {"input_ids": [0] * length}) for length in lengths], torch.device("cpu")))
    assert sorted(number for group in groups for number in group) == list(range(60))
    assert [{lengths[number] for number in group} for group in groups] == [{500}] * 3 + [{5, 6}]
