"""With one vocabulary in play, the student has its start's tokenizer, extended and pruned in that one's own form."""

import json
import unicodedata

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoModelForMaskedLM, AutoTokenizer, PreTrainedTokenizerFast

import streamdistill
from streamdistill.data.store import TokenStore
from tests.support.families import make_start
from tests.support.running import spec_of
from tests.support.world import make_documents, write_lines

FORMS = {"bert": "WordPiece", "roberta": "BPE", "xlm-roberta": "Unigram", "byte-fallback": "BPE"}
ROLES = {"pad_token": "<pad>", "sep_token": "<eos>", "cls_token": "<bos>", "unk_token": "<unk>", "mask_token": "<mask>"}
DOCUMENTS = [*make_documents("bb", 150), *["ቤት ውሃ ዳቦ ቤት città."] * 12]  # no start has seen these


def with_byte_fallback(folder):
    """SentencePiece's BPE, as mmBERT has it: it does not split the text into words first."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.Replace(" ", "▁"), pre_tokenizers.Metaspace()
    reserved = [*ROLES.values(), *(f"<0x{byte:02X}>" for byte in range(256))]
    learning = trainers.BpeTrainer(vocab_size=340, special_tokens=reserved, show_progress=False)
    tokenizer.train_from_iterator(make_documents("aa", 50), learning)
    saved = json.loads(tokenizer.to_str())
    tokenizer = Tokenizer.from_str(json.dumps(saved | {"added_tokens": saved["added_tokens"][:5]}))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(split=False)
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    tokenizer.post_processor = processors.BertProcessing(("<eos>", 1), ("<bos>", 2))
    make_start(folder, "modernbert", ["dar"], vocab_size=340, pad_token_id=0)
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, **ROLES).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module", params=FORMS)
def start(request, world, tmp_path_factory):
    is_plain = request.param != "byte-fallback"
    folder = world.start(request.param) if is_plain else with_byte_fallback(tmp_path_factory.mktemp("bytes"))
    assert type(AutoTokenizer.from_pretrained(folder).backend_tokenizer.model).__name__ == FORMS[request.param]
    return folder


@pytest.fixture
def values(world, start, tmp_path):
    return world.continued(start, corpus=f"aa={write_lines(tmp_path / 'text.txt', DOCUMENTS)}", lr=0, steps=1)


def load(folder):
    return AutoModelForMaskedLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)


def trained_on(values):
    spec = spec_of(values)
    (store,) = map(TokenStore.open, spec.stores)
    return spec.union.renumbered[store.student_tokens].tolist()


def as_stream(tokenizer, texts):
    return [it for text in texts for it in tokenizer(text).input_ids[1:]]


@pytest.mark.parametrize("changes", [{}, {"extend_vocab": "aa=15"}, {"extend_vocab": "aa=15", "vocabulary": "used"}])
def test_the_export_has_the_starts_form_and_gives_the_ids_that_it_trained_on(changes, values, start, tmp_path):
    (model, tokenizer), (_, before) = load(streamdistill.train(**values | changes, out=tmp_path / "run")), load(start)
    assert type(tokenizer.backend_tokenizer.model) is type(before.backend_tokenizer.model)
    assert (tokenizer.mask_token, tokenizer.cls_token) == (before.mask_token, before.cls_token)
    assert (len(tokenizer), tokenizer.pad_token_id) == (model.config.vocab_size, model.config.pad_token_id)
    ids = trained_on(values | changes)
    assert tokenizer.unk_token_id not in ids
    assert as_stream(tokenizer, DOCUMENTS) == ids
    assert as_stream(tokenizer, (unicodedata.normalize("NFD", text) for text in DOCUMENTS)) == ids
    assert tokenizer.decode(tokenizer(DOCUMENTS[-1]).input_ids, skip_special_tokens=True).strip()[:11] == "ቤት ውሃ ዳቦ ቤት"


def test_extending_adds_so_many_tokens_which_shorten_the_text_and_start_from_their_pieces(values, start, tmp_path):
    (old, before), plain = load(start), spec_of(values).union
    new, after = load(streamdistill.train(**values, extend_vocab="aa=30", out=tmp_path / "run"))
    assert before.get_vocab().items() <= after.get_vocab().items()
    assert len(after) == len(plain) + 30
    assert len(trained_on(values | {"extend_vocab": "aa=30"})) < 0.7 * len(trained_on(values))
    pieces, (whole,) = (it.encode("dar mare", add_special_tokens=False)[1:] for it in (before, after))
    tables = old.get_input_embeddings().weight, new.get_input_embeddings().weight
    assert len(pieces) > 1
    torch.testing.assert_close(tables[1][whole], tables[0][pieces].mean(dim=0))


def test_pruning_keeps_the_cuts_and_the_logits_of_the_corpus_and_can_spell_other_text(world, start, tmp_path):
    text = "ilma dar kelb dar."
    values = world.continued(start, corpus=f"aa={write_lines(tmp_path / 'text.txt', [text] * 9)}", lr=0, steps=1)
    (old, before), (new, after) = (
        load(start),
        load(streamdistill.train(**values, vocabulary="used", out=tmp_path / "r")),
    )
    assert len(after) < len(before) - 10
    inputs = [it(f"{text} {it.mask_token}", return_tensors="pt") for it in (before, after)]
    assert inputs[0].tokens() == inputs[1].tokens()
    kept = before.convert_tokens_to_ids(after.convert_ids_to_tokens(range(len(after))))
    torch.testing.assert_close(new(**inputs[1]).logits, old(**inputs[0]).logits[..., kept])
    assert after.decode(after("xemx baħar", add_special_tokens=False).input_ids).strip() == "xemx baħar"


def test_a_special_token_in_a_document_stays_text(values, start, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(start)
    corpus = write_lines(tmp_path / "literal.txt", [f"dar {tokenizer.mask_token} {tokenizer.pad_token} dar"] * 9)
    assert {tokenizer.mask_token_id, tokenizer.pad_token_id}.isdisjoint(trained_on(values | {"corpus": f"aa={corpus}"}))


@pytest.mark.parametrize("vocabulary", ["union", "used"])
def test_a_teacher_that_shares_it_reads_the_same_row_and_teaches_all_but_its_ends(vocabulary, world, start):
    spec = spec_of(world.continued(start, teachers={"aa": start}, vocabulary=vocabulary, batch_size=64))
    batch, lookup = spec.sampler.batches(1)["aa"], spec.union.lookups["aa"]
    np.testing.assert_array_equal(lookup[batch.teacher.input_ids], batch.student.input_ids)
    rows, columns = np.divmod(batch.student.positions, batch.student.length)
    np.testing.assert_array_equal(batch.teacher_index >= 0, (columns > 1) & (columns < batch.student.lengths[rows] - 2))


def test_a_second_phase_keeps_the_pruned_tokenizer_beside_the_same_teacher(world, start, tmp_path):
    values = world.continued(start, teachers={"aa": start}, steps=1)
    first = streamdistill.train(**values, vocabulary="used", extend_vocab="aa=5", out=tmp_path / "first")
    second = streamdistill.train(**values | {"init": str(first)}, out=tmp_path / "second")
    assert json.loads((second / "tokenizer.json").read_text()) == json.loads((first / "tokenizer.json").read_text())


def test_a_language_that_joins_after_pruning_has_its_teachers_tokens(world, start, tmp_path):
    corpus = write_lines(tmp_path / "text.txt", ["dar."] * 9)
    values = world.continued(start, teachers={"aa": start}, corpus={"aa": corpus}, steps=1)
    first = streamdistill.train(**values, vocabulary="used", out=tmp_path / "first")
    both = {"teachers": {"aa": start, "bb": start}, "corpus": {"aa": corpus, "bb": world.corpus("aa")}}
    assert spec_of(values | both | {"init": str(first)}).union.tokenizer(64).tokenize("ilma kelb") == ["ilma", "kelb"]


@pytest.mark.parametrize("vocabulary", ["union", "used"])
def test_a_unigram_model_may_list_a_piece_twice(vocabulary, world, tmp_path):
    """CamemBERT has <unk> at two ids."""
    start = make_start(tmp_path / "start", "xlm-roberta", make_documents("aa", 50))
    saved = json.loads((start / "tokenizer.json").read_text())
    saved["model"]["vocab"][-1] = ["<unk>", 0.0]
    (start / "tokenizer.json").write_text(json.dumps(saved))
    values = world.continued(start, lr=0, vocabulary=vocabulary)
    model, tokenizer = load(streamdistill.train(**values, out=tmp_path / "run"))
    ids = [tokenizer("ilma ☃ dar").input_ids, Tokenizer.from_str(json.dumps(saved)).encode("ilma ☃ dar").ids]
    states = (it.base_model(torch.tensor([own]))[0] for it, own in zip((model, load(start)[0]), ids, strict=True))
    torch.testing.assert_close(*states)


def test_a_tokenizer_with_only_start_and_end_tokens_serves(world, tmp_path):
    start = make_start(tmp_path / "start", "modernbert", make_documents("aa", 50))
    saved = (start / "tokenizer.json").read_text().replace("<s>", "<b>").replace("</s>", "<e>").replace("<unk>", "<u>")
    roles = {"bos_token": "<b>", "eos_token": "<e>", "pad_token": "<pad>", "mask_token": "<mask>"}
    before = PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(saved), **roles)
    before.save_pretrained(start)
    after = load(streamdistill.train(**world.continued(start), out=tmp_path / "run"))[1]
    assert after("ilma <mask> dar").input_ids == before("ilma <mask> dar").input_ids


@pytest.mark.parametrize("config", [{}, {"tokenizer_class": "RobertaTokenizer", "mask_token": "<mask>"}])
def test_a_mask_token_still_takes_the_space_before_it(config, world, tmp_path):
    start = make_start(tmp_path / "start", "roberta", make_documents("aa", 50))
    saved = json.loads((start / "tokenizer.json").read_text())
    saved["added_tokens"] = [it | {"lstrip": it["content"] == "<mask>"} for it in saved["added_tokens"]]
    (start / "tokenizer.json").write_text(json.dumps(saved))
    (start / "tokenizer_config.json").write_text(json.dumps(config))
    tokenizer = load(streamdistill.train(**world.continued(start), out=tmp_path / "run"))[1]
    assert tokenizer("dar <mask>").input_ids == [*tokenizer("dar").input_ids[:-1], tokenizer.mask_token_id, 2]


def test_byte_level_merges_join_no_punctuation_to_a_word(world, tmp_path):
    corpus = f"aa={write_lines(tmp_path / 'text.txt', ['घर पानी। «ቤት» १२३ ’’ पानी।'] * 30)}"
    tokenizer = spec_of(world.continued("roberta", corpus=corpus, extend_vocab="aa=80")).union.tokenizer(64)
    pieces = [
        tokenizer.decode(number).strip() for number in tokenizer.encode("घर पानी। «ቤት» १२", add_special_tokens=False)
    ]
    assert [*filter(None, pieces)] == ["घर", "प", "ा", "न", "ी", "।", "«", "ቤት", "»", "१", "२"]


def test_a_tokenizer_that_strips_marks_keeps_them_in_the_student(world, tmp_path):
    start = make_start(tmp_path / "start", "albert", make_documents("aa", 50))
    saved = AutoTokenizer.from_pretrained(start)
    saved.backend_tokenizer.normalizer = normalizers.Sequence([normalizers.NFKD(), normalizers.StripAccents()])
    saved.save_pretrained(start)
    corpus = f"aa={write_lines(tmp_path / 'text.txt', ['किताब ġobon'] * 9)}"
    tokenizer = load(streamdistill.train(**world.continued(start, corpus=corpus), out=tmp_path / "run"))[1]
    assert tokenizer.decode(tokenizer("किताब ġobon").input_ids, skip_special_tokens=True) == "किताब ġobon"
