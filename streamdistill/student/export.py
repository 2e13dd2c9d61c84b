"""Writing the student as a folder that plain transformers loads."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor
from transformers import BertConfig, BertForMaskedLM, BertTokenizer

from streamdistill.files import staged


def write_model(
    folder: Path, config: BertConfig, weights: Mapping[str, Tensor], tokenizer: BertTokenizer, card: str
) -> None:
    """`weights` holds each parameter once, in fp32, under its name in `BertForMaskedLM`."""
    with torch.device("meta"):
        model = BertForMaskedLM(config)
    model.to_empty(device="cpu").tie_weights()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.copy_(weights[name])
    with staged(folder) as draft:
        model.save_pretrained(draft)
        tokenizer.save_pretrained(draft)
        (draft / "README.md").write_text(card, encoding="utf-8")
