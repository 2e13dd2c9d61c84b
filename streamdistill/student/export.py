"""Writing the student as a folder that plain transformers loads."""

import json
import tempfile
from collections.abc import Mapping
from copy import copy
from pathlib import Path

from safetensors.torch import save_file
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedTokenizerBase

from streamdistill.models.configs import class_name
from streamdistill.models.sentence import mean_pooling_files
from streamdistill.models.tokenizer import save_tokenizer
from streamdistill.student.model import PROJECTIONS


class ModelWriter:
    """Serialises the config and the tokenizer once and builds no model, so that it can write beside a running step."""

    def __init__(
        self,
        config: PreTrainedConfig,
        tokenizer: PreTrainedTokenizerBase,
        source_models: list[list[str]],
        embeds_sentences: bool = False,
    ) -> None:
        """With `embeds_sentences`, the folder is a `SentenceTransformer` too."""
        config = copy(config)
        config.architectures = [class_name(config)]
        config.source_models = source_models  # for the model card of a later phase
        with tempfile.TemporaryDirectory() as folder:
            config.save_pretrained(folder)
            save_tokenizer(tokenizer, Path(folder))
            self._files = {path.name: path.read_bytes() for path in Path(folder).iterdir()}
        if embeds_sentences:
            files = mean_pooling_files(config.hidden_size, tokenizer.model_max_length)
            self._files |= {name: json.dumps(content, indent=2).encode() + b"\n" for name, content in files.items()}

    def write(self, folder: Path, weights: Mapping[str, Tensor], card: str) -> None:
        folder.mkdir()
        stock_weights = {name: tensor for name, tensor in weights.items() if not name.startswith(PROJECTIONS)}
        save_file(stock_weights, folder / "model.safetensors", metadata={"format": "pt"})
        for name, content in (self._files | {"README.md": card.encode()}).items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(content)
