from copy import copy
from unittest.mock import patch

import pytest
import torch
from transformers import AutoConfig, AutoModel, AutoModelForMaskedLM

from streamdistill.models import encoder
from streamdistill.models.dropout import CheapDropout, attention, dropout
from streamdistill.models.families import parts_of
from tests.support.families import STARTS, TUNED
from tests.support.world import SHAPES

OURS = "streamdistill.models.dropout.dropout"


def shrink(values, p, training=True, inplace=False):
    """Stands in for dropout on both sides, and shows where it is applied and at what rate."""
    return values * (1 - p) if training else values


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("block_size", [1, 4])
@pytest.mark.parametrize("architecture", TUNED)
def test_logits_hidden_states_and_gradients_equal_the_stock_ones(architecture, training, padded, block_size):
    torch.manual_seed(0)
    shape = STARTS[architecture][1] | {"n_layers" if architecture == "distilbert" else "num_hidden_layers": 6}
    config = AutoConfig.for_model(architecture, vocab_size=30, pad_token_id=1, initializer_range=0.3, **shape)
    rates = sorted(name for name in config.to_dict() if "dropout" in name)
    config.update({name: 0.05 * (1 + number) for number, name in enumerate(rates)})
    dtype = torch.float32 if architecture == "modernbert" else torch.float64  # its stock mask overflows in fp64
    model = AutoModelForMaskedLM.from_config(config, attn_implementation="eager").to(dtype).train(training)
    ids, positions = torch.randint(2, 30, (3, 11)), torch.tensor([1, 2, 10, 13, 24])
    real = torch.arange(11) < torch.tensor([[11], [4], [9]] if padded else 11).expand(3, 1)
    mask = real if padded else None

    with patch("torch.nn.functional.dropout", shrink), patch.object(encoder, "dropout", shrink), patch(OURS, shrink):
        ours = encoder.Encoder(parts_of(model), block_size=block_size).train(training)
        features, states, _ = ours(ids, mask, positions)
        output = model(input_ids=ids, attention_mask=mask, output_hidden_states=True)
    ours, stock = model.get_output_embeddings()(features), output.logits.flatten(0, 1)[positions]

    tolerance = {"rtol": 1e-3, "atol": 1e-3} if dtype == torch.float32 else {}
    torch.testing.assert_close((ours, states[real]), (stock, output.hidden_states[4][real]), **tolerance)
    gradients = (torch.autograd.grad(logits.sin().sum(), [*model.parameters()]) for logits in (ours, stock))
    torch.testing.assert_close(*gradients, **tolerance)


def test_attention_in_bf16_follows_the_exact_one():
    torch.manual_seed(0)
    parts, visible = torch.randn(3, 2, 4, 9, 16).bfloat16(), (torch.arange(9) < torch.tensor([[9], [3]]))[:, None, None]
    exact = torch.nn.functional.scaled_dot_product_attention(*parts.double(), visible)
    torch.testing.assert_close(attention(*parts, visible, 0).double(), exact, rtol=0, atol=0.03)


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_has_its_rate_keeps_the_mean_and_follows_the_seed(rate):
    ones = torch.ones(1001, 999)
    torch.manual_seed(0)
    first, second = dropout(ones, rate), dropout(ones, rate)
    assert (first == 0).float().mean() == pytest.approx(rate, abs=0.002)
    assert first.max() == pytest.approx(1 / (1 - rate), rel=1e-3)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(rate**2, abs=0.002)
    assert ((first[:, 1:] == 0) & (first[:, :-1] == 0)).float().mean() == pytest.approx(rate**2, abs=0.002)
    torch.manual_seed(0)
    assert torch.equal(dropout(ones, rate), first)


@pytest.mark.parametrize("architecture", ["bert", "distilbert", "albert", "mpnet"])
def test_any_architecture_gets_the_cheap_dropout_where_it_had_its_own(architecture):
    config = AutoConfig.for_model(architecture, vocab_size=30, initializer_range=0.3, **SHAPES[architecture])
    config.update({"hidden_dropout_prob": 0.2, "attention_probs_dropout_prob": 0.3})
    fused, eager = (
        AutoModel.from_config(config).train(),
        AutoModel.from_config(copy(config), attn_implementation="eager"),
    )
    eager.train().load_state_dict(fused.state_dict())
    inputs = {
        "input_ids": torch.randint(30, (2, 7)),
        "attention_mask": (torch.arange(7) < torch.tensor([[7], [4]])).long(),
    }
    with patch("torch.nn.functional.dropout", shrink):
        stock = eager(**inputs).last_hidden_state
    with patch(OURS, shrink), CheapDropout():
        torch.testing.assert_close(fused(**inputs).last_hidden_state, stock)
