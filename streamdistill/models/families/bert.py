"""BERT."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from streamdistill.models.parts import DropoutRates, Family, HeadParts, LayerConfig, LayerParts, Parts


def with_head(model: Any, head: HeadParts, activation: Callable[[Tensor], Tensor], decoder: nn.Linear) -> Parts:
    """Return the parts of a model whose embeddings and layers are named as BERT's."""
    embeddings, layers, config = model.base_model.embeddings, model.base_model.encoder.layer, model.config
    hidden = config.hidden_dropout_prob
    return Parts(
        words=embeddings.word_embeddings,
        positions=embeddings.position_embeddings,
        token_types=embeddings.token_type_embeddings,
        embedding_norm=embeddings.LayerNorm,
        layers=[*map(_layer, layers)],
        head=head,
        decoder=decoder,
        config=LayerConfig(
            config.num_attention_heads,
            config.layer_norm_eps,
            layers[0].intermediate.intermediate_act_fn,
            activation,
            DropoutRates(hidden, config.attention_probs_dropout_prob, attention_output=hidden, output=hidden),
        ),
    )


def _layer(layer: Any) -> LayerParts:
    attention, attended, output = layer.attention.self, layer.attention.output, layer.output
    projections = attention.query, attention.key, attention.value
    return LayerParts(
        projections, attended.dense, attended.LayerNorm, layer.intermediate.dense, output.dense, output.LayerNorm
    )


def _parts(model: Any) -> Parts:
    transform, decoder = model.cls.predictions.transform, model.cls.predictions.decoder
    return with_head(model, HeadParts(None, transform.dense, transform.LayerNorm), transform.transform_act_fn, decoder)


FAMILY = Family(("bert",), _parts)
