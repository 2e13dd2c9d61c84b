import pytest
from transformers import AutoTokenizer, BertConfig

import streamdistill
from streamdistill import Settings
from streamdistill.student.config import parameter_count, student_config


@pytest.mark.parametrize(
    ("size", "shape"),
    [
        ("base", (12, 768, 12, 3072)),
        ("small", (4, 512, 8, 2048)),
        ("mini", (4, 256, 4, 1024)),
        ("tiny", (2, 128, 2, 512)),
    ],
)
def test_sizes(size, shape):
    config = student_config(Settings(teachers="mt", student=size, seq_len=128), 100)
    assert (config.num_hidden_layers, config.hidden_size, config.num_attention_heads, config.intermediate_size) == shape
    assert config.max_position_embeddings == 128


def test_base_has_as_many_parameters_as_bert_base_cased():
    assert parameter_count(student_config(Settings(teachers="en"), 28_996)) == 108_340_804


def test_a_config_file_gives_the_shape_but_not_the_vocabulary_and_a_flag_wins(tmp_path):
    BertConfig(hidden_size=24, vocab_size=7, pad_token_id=3, hidden_dropout_prob=0.4).save_pretrained(tmp_path)
    values = {"teachers": "mt", "student": str(tmp_path / "config.json")}
    config = student_config(Settings(**values), 100)
    assert (config.hidden_size, config.vocab_size, config.pad_token_id, config.hidden_dropout_prob) == (24, 100, 0, 0.4)
    assert student_config(Settings(**values, dropout=0.2), 100).hidden_dropout_prob == 0.2


def test_a_student_claims_the_positions_that_any_of_its_phases_trained(world, tmp_path):
    init = "random"
    for seq_len, claimed in ((8, 8), (24, 24), (12, 24)):
        values = world.plain(["aa"], init=init, seq_len=seq_len, steps=1, out=tmp_path / str(seq_len))
        init = str(streamdistill.train(**values))
        assert BertConfig.from_pretrained(init).max_position_embeddings == claimed
        assert len(AutoTokenizer.from_pretrained(init)("dar " * 99, truncation=True).input_ids) == claimed
