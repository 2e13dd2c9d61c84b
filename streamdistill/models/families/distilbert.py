"""DistilBERT: a BERT with no token types, and no dropout on the attention's output."""

from typing import Any

from streamdistill.models.parts import DropoutRates, Family, HeadParts, LayerConfig, LayerParts, Parts


def _parts(model: Any) -> Parts:
    embeddings, config = model.distilbert.embeddings, model.config
    dropout = DropoutRates(config.dropout, config.attention_dropout, output=config.dropout)
    return Parts(
        words=embeddings.word_embeddings,
        positions=embeddings.position_embeddings,
        token_types=None,
        embedding_norm=embeddings.LayerNorm,
        layers=[*map(_layer, model.distilbert.transformer.layer)],
        head=HeadParts(None, model.vocab_transform, model.vocab_layer_norm),
        decoder=model.vocab_projector,
        config=LayerConfig(config.n_heads, embeddings.LayerNorm.eps, model.activation, model.activation, dropout),
    )


def _layer(layer: Any) -> LayerParts:
    attention, ffn = layer.attention, layer.ffn
    projections = attention.q_lin, attention.k_lin, attention.v_lin
    return LayerParts(projections, attention.out_lin, layer.sa_layer_norm, ffn.lin1, ffn.lin2, layer.output_layer_norm)


FAMILY = Family(("distilbert",), _parts, {"intermediate_size": "hidden_dim", "hidden_act": "activation"})
