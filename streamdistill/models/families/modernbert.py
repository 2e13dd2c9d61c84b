"""ModernBERT and mmBERT: norms first, a gated intermediate layer, rotary positions, and some layers with a window."""

from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from streamdistill.models.parts import AttentionInputs, DropoutRates, Family, HeadParts, LayerConfig, LayerParts, Parts


def _parts(model: Any) -> Parts:
    base, head, config = model.model, model.head, model.config
    dropout = DropoutRates(
        config.embedding_dropout, config.attention_dropout, config.attention_dropout, config.mlp_dropout
    )
    activations = base.layers[0].mlp.act, head.act
    return Parts(
        words=base.embeddings.tok_embeddings,
        positions=None,
        token_types=None,
        embedding_norm=base.embeddings.norm,
        layers=[*map(_layer, base.layers)],
        head=HeadParts(base.final_norm, head.dense, head.norm),
        decoder=model.decoder,
        config=LayerConfig(
            config.num_attention_heads, config.norm_eps, *activations, dropout, pre_norm=True, gated=True
        ),
        attention_inputs=partial(_attention_inputs, base.rotary_emb),
    )


def _layer(layer: Any) -> LayerParts:
    norm = layer.attn_norm if isinstance(layer.attn_norm, nn.LayerNorm) else None  # the first layer has none
    return LayerParts((layer.attn.Wqkv,), layer.attn.Wo, norm, layer.mlp.Wi, layer.mlp.Wo, layer.mlp_norm)


def _attention_inputs(rotary: Any, input_ids: Tensor, mask: Tensor | None) -> list[AttentionInputs]:
    config, length, device = rotary.config, input_ids.shape[1], input_ids.device
    local = mask
    if length > config.sliding_window + 1:
        columns = torch.arange(length, device=device)
        distances = (columns[:, None] - columns).abs()[None, None]
        local = distances <= config.sliding_window
        if mask is not None:
            local = (local & mask) | (distances == 0)  # padding far from any text would have nothing to look at
    return [
        AttentionInputs(local if kind == "sliding_attention" else mask, _rotation(rotary, kind, length, device))
        for kind in config.layer_types
    ]


@lru_cache(maxsize=16)
def _rotation(rotary: Any, kind: str, length: int, device: torch.device) -> tuple[Tensor, Tensor]:
    cosines, sines = rotary(torch.empty(0, device=device), torch.arange(length, device=device)[None], kind)
    return cosines[0], sines[0]


FAMILY = Family(("modernbert",), _parts, {"hidden_act": "hidden_activation"}, converts_to_bert=False, base_layers=22)
