"""Writing the student as a folder that plain transformers loads."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor
from transformers import BertConfig, BertTokenizer

from streamdistill.student.model import stock_model


def write_model(
    folder: Path, config: BertConfig, weights: Mapping[str, Tensor], tokenizer: BertTokenizer, card: str
) -> None:
    stock_model(config, weights).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    (folder / "README.md").write_text(card, encoding="utf-8")
