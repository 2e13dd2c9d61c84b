"""A sentence encoder gives the embeddings that `sentence-transformers` does."""

import json

import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules as models

from streamdistill import UserError
from streamdistill.data.pairs.sequences import Sequences
from streamdistill.models.load import locate
from streamdistill.models.pooling import retrieve
from streamdistill.models.sentence import SentenceEncoder, SentenceModel
from tests.support.world import make_documents

TEXTS = make_documents("aa", 30)


def embed(folder):
    info = SentenceModel.inspect(locate(str(folder)), 512)
    return SentenceEncoder(info, torch.float32, torch.device("cpu")).embed(Sequences.of(info.encode(TEXTS)))


def saved(start, folder, pooling, *after, **options):
    modules = [models.Transformer(str(start), max_seq_length=20), models.Pooling(32, pooling), *after]
    (model := SentenceTransformer(modules=modules, device="cpu", **options)).save(str(folder), create_model_card=False)
    return model


@pytest.mark.parametrize("architecture", ["bert", "xlm-roberta", "distilbert", "modernbert", "deberta-v2"])
def test_mean_pooling(architecture, world, tmp_path):
    expected = saved(world.start(architecture), tmp_path, "mean").encode(TEXTS, convert_to_tensor=True)
    torch.testing.assert_close(embed(tmp_path), expected, atol=1e-4, rtol=1e-4)


def test_the_first_token_a_dense_layer_and_a_default_prompt(world, tmp_path):
    prompt = {"prompts": {"query": "dar "}, "default_prompt_name": "query"}
    model = saved(world.start("bert"), tmp_path, "cls", models.Dense(32, 6), models.Normalize(), **prompt)
    expected = model.encode(TEXTS, convert_to_tensor=True)
    torch.testing.assert_close(embed(tmp_path), expected, atol=1e-4, rtol=1e-4)
    old_form = {"word_embedding_dimension": 32, "pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
    (tmp_path / "1_Pooling" / "config.json").write_text(json.dumps(old_form))
    torch.testing.assert_close(embed(tmp_path), expected, atol=1e-4, rtol=1e-4)


def test_other_pooling_is_refused(world, tmp_path):
    saved(world.start("bert"), tmp_path, "max")
    with pytest.raises(UserError, match="pools by max"):
        embed(tmp_path)


def test_ties_count_against_a_model_and_a_repeated_text_does_not():
    same, apart = torch.ones(3, 2), torch.tensor([[1.0, 0], [1, 0], [0, 1]])
    assert retrieve(same, same, torch.arange(6).view(3, 2))[0].tolist() == [3, 3, 3]
    assert retrieve(apart, apart, torch.tensor([[0, 1], [2, 1], [3, 4]]))[0].tolist() == [1, 1, 1]
    # The first query may find the second's translation, which the third pair repeats.
    queries = torch.tensor([[0.0, 1], [0, 1], [0, 1]])
    assert retrieve(queries, apart[[0, 2, 2]], torch.tensor([[0, 1], [0, 2], [3, 2]]))[0].tolist() == [1, 1, 1]
