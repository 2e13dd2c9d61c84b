"""Sentence encoders, as the files of `sentence-transformers` describe them. Any other encoder is mean-pooled."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModel, AutoModelForMaskedLM, PreTrainedModel

from streamdistill.data import transfer
from streamdistill.data.batch import Rows
from streamdistill.data.pairs.sequences import Packer, Sequences
from streamdistill.models import load as loading
from streamdistill.models.encoder import Encoder
from streamdistill.models.families import family_of, parts_of
from streamdistill.models.pooling import pool
from streamdistill.models.source import ModelSource, explaining_failure, load_pretrained
from streamdistill.models.tokenizer import load_tokenizer
from streamdistill.models.weights import max_length
from streamdistill.utils.errors import UserError

MODULES, POOLING, SENTENCE_CONFIG = "modules.json", "1_Pooling", "sentence_bert_config.json"
_POOLING_FLAGS = {"pooling_mode_cls_token": "cls", "pooling_mode_mean_tokens": "mean"}  # before it had `pooling_mode`
_CHUNK_TOKENS = {"cpu": 2048, "cuda": 16_384}


@dataclass(frozen=True)
class SentenceModel:
    """Describes a checked sentence encoder without holding its weights."""

    source: ModelSource
    max_length: int
    first_token: bool  # whether that is the embedding, and not the mean of all tokens
    modules: tuple[tuple[str, str], ...]  # the kind and the folder of each one after the pooling
    prompt: str
    lowers_case: bool
    packs: bool  # whether its rows may hold several sentences
    parameters: int

    @classmethod
    def inspect(cls, source: ModelSource, length_limit: int) -> Self:
        """Refuse a model whose embeddings would not be those that `sentence-transformers` gives."""
        model = loading.load_encoder(source, torch.float32)
        if model.config.is_encoder_decoder:
            raise UserError(f"{source.name} ({type(model).__name__}) has a decoder; use an encoder")
        with explaining_failure(source, "sentence encoder"):
            modules = [(module["type"].rpartition(".")[2], module["path"]) for module in _json(source, MODULES) or ()]
            kinds, mode = [kind for kind, _ in modules], "mean"
            if modules and (kinds[:2] != ["Transformer", "Pooling"] or {*kinds[2:]} - {"Dense", "Normalize"}):
                raise UserError(f"{source.name} has the modules {', '.join(kinds)}; use a transformer with pooling")
            if modules:
                pooling = _json(source, f"{modules[1][1]}/config.json")
                flags = (_POOLING_FLAGS.get(name, name) for name in pooling if "mode_" in name and pooling[name])
                mode = pooling.get("pooling_mode") or ", ".join(flags)
            if mode not in ("mean", "cls"):
                raise UserError(f"{source.name} pools by {mode}; use a model that pools by the mean or by [CLS]")
            config, prompts = _json(source, SENTENCE_CONFIG), _json(source, "config_sentence_transformers.json")
            stated = config.get("max_seq_length") or (load_tokenizer(source).model_max_length if modules else None)
            _head(source, modules[2:])
        return cls(
            source,
            min(filter(None, (length_limit, stated, max_length(model)))),
            mode == "cls",
            tuple(modules[2:]),
            prompts.get("prompts", {}).get(prompts.get("default_prompt_name")) or "",
            bool(config.get("do_lower_case")),
            packs=not source.trusted and family_of(model.config) is not None,
            parameters=model.num_parameters(),
        )

    @cached_property
    def tokenizer(self) -> Any:
        return load_tokenizer(self.source, split_special_tokens=True, truncation_side="right")

    def encode(self, texts: list[str]) -> list[list[int]]:
        """Return each text's ids, with the special tokens."""
        texts = [(self.prompt + text).lower() if self.lowers_case else self.prompt + text for text in texts]
        return self.tokenizer(texts, truncation=True, max_length=self.max_length)["input_ids"]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "tokenizer"}


class SentenceEncoder:
    """A frozen one on a device. A known family reads packed rows, and any other goes through its own forward pass."""

    def __init__(self, info: SentenceModel, dtype: torch.dtype, device: torch.device) -> None:
        self._info, self._device, self._head = info, device, _head(info.source, info.modules).to(device)
        # The fast forward pass takes a masked LM's parts. Its head is new, and is never asked.
        model = load_pretrained(AutoModelForMaskedLM if info.packs else AutoModel, info.source, "model", dtype=dtype)
        self._model: PreTrainedModel = model.eval().requires_grad_(False).to(device)
        self._encoder = Encoder(parts, frozen=True) if info.packs and (parts := parts_of(model)) else None

    @torch.no_grad()
    def __call__(self, rows: Rows) -> Tensor:
        """Return the embedding of each of the rows' sequences: [sequences, width]."""
        assert rows.packing
        if self._encoder:
            states = self._encoder(rows.input_ids, None, rows.positions, packing=rows.packing).last_states
        else:
            is_text = rows.packing.sequence_index >= 0
            states = self._model(input_ids=rows.input_ids, attention_mask=is_text.long()).last_hidden_state
        return self._head(pool(states, rows.packing, self._info.first_token))

    def embed(self, sequences: Sequences) -> Tensor:
        """Embed any number of sequences, those of like length together."""
        order, parts, start = sequences.lengths.argsort(kind="stable")[::-1], [], 0
        while start < len(order):
            packer = Packer(int(sequences.lengths[order[start]]), 0, self._info.packs)
            some = sequences.take(order[start:][: max(_CHUNK_TOKENS[self._device.type] // packer.length, 1)])
            parts.append(self(transfer.load(packer.all_rows(some), self._device)))
            start += len(some)
        return torch.cat(parts)[order.argsort()]


class _Normalize(nn.Module):
    def forward(self, embeddings: Tensor) -> Tensor:
        return functional.normalize(embeddings)


def _head(source: ModelSource, modules: Sequence[tuple[str, str]]) -> nn.Module:
    """Build what follows the pooling, such as LaBSE's dense layer."""
    head = nn.Sequential()
    for kind, folder in modules:
        if kind == "Normalize":
            head.append(_Normalize())
            continue
        config, file = _json(source, f"{folder}/config.json"), source.file(f"{folder}/model.safetensors")
        if file is None or config.get("use_residual"):
            raise UserError(f"{source.name}: {folder} is no plain dense layer in model.safetensors; use another model")
        linear = nn.Linear(config["in_features"], config["out_features"], config.get("bias", True))
        linear.load_state_dict({name.removeprefix("linear."): tensor for name, tensor in load_file(file).items()})
        head.extend([linear, getattr(nn, config.get("activation_function", "Tanh").rpartition(".")[2])()])
    return head.eval()


def _json(source: ModelSource, name: str) -> Any:
    """Return the content of one of a model's files, or an empty table if it has no such file."""
    return json.loads(Path(file).read_text(encoding="utf-8-sig")) if (file := source.file(name)) else {}


def mean_pooling_files(width: int, length: int) -> dict[str, Any]:
    """Return the content of the files that make a model's folder a mean-pooling `SentenceTransformer`."""
    modules = [("", "Transformer"), (POOLING, "Pooling")]  # under the names that all its versions read
    return {
        MODULES: [
            {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for index, (path, kind) in enumerate(modules)
        ],
        f"{POOLING}/config.json": {"word_embedding_dimension": width, "pooling_mode_mean_tokens": True},
        SENTENCE_CONFIG: {"max_seq_length": length, "do_lower_case": False},
    }
