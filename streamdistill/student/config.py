"""Build the student's `BertConfig` from a size name, a config file or an init checkpoint."""

import json
from pathlib import Path
from typing import Any

import torch
from transformers import BertConfig, BertForMaskedLM

from streamdistill.config.settings import Settings
from streamdistill.student.init.source import InitCheckpoint
from streamdistill.utils.errors import UserError, first_line
from streamdistill.vocabulary.rules import STUDENT_SPECIAL

SIZES = {"base": (12, 768), "small": (4, 512), "mini": (4, 256), "tiny": (2, 128)}  # layers, width
_HEAD_WIDTH = 64
_V1_POSITIONS = 512
_DROPOUTS = ("hidden_dropout_prob", "attention_probs_dropout_prob")


def student_config(settings: Settings, vocab_size: int, init_checkpoint: InitCheckpoint | None = None) -> BertConfig:
    """Return the student's validated config. The init checkpoint, if any, sets the architecture."""
    shape = _checkpoint_shape(settings, init_checkpoint) if init_checkpoint else _named_shape(settings.student)
    origin = f"--init {settings.init}" if init_checkpoint else f"--student {settings.student}"
    dropout = {} if settings.dropout is None else dict.fromkeys(_DROPOUTS, settings.dropout)
    try:
        width = shape.get("hidden_size", BertConfig().hidden_size)
        defaults = {
            "num_attention_heads": max(width // _HEAD_WIDTH, 1),
            "intermediate_size": 4 * width,
            "max_position_embeddings": max(_V1_POSITIONS, settings.seq_len),
        }
        fixed = {"vocab_size": vocab_size, "pad_token_id": STUDENT_SPECIAL.pad, "dtype": "float32"}
        fixed |= _lengths(settings, shape, init_checkpoint and init_checkpoint.config)
        config = BertConfig(**(defaults | shape | fixed | dropout))
        parameter_count(config)
    except Exception as error:  # transformers checks a config in many places, each with its own exception
        raise UserError(f"{origin} is not a BERT that can be built: {first_line(error)}") from None
    if not config.tie_word_embeddings or config.type_vocab_size < 1:
        raise UserError(f"{origin} must have tie_word_embeddings, and a type_vocab_size of 1 or more")
    if config.max_position_embeddings < settings.seq_len:
        raise UserError(
            f"--seq-len {settings.seq_len} is past the {config.max_position_embeddings} positions of "
            f"{origin}; lower it, or use a student with more max_position_embeddings"
        )
    return config


def dropout_is_given(settings: Settings) -> bool:
    """Tell whether `--dropout` or the `--student` file sets it."""
    return settings.dropout is not None or not _named_shape(settings.student).keys().isdisjoint(_DROPOUTS)


def without_dropout(config: BertConfig) -> BertConfig:
    return BertConfig(**config.to_dict() | dict.fromkeys(_DROPOUTS, 0.0))


def parameter_count(config: BertConfig) -> int:
    with torch.device("meta"):
        return int(BertForMaskedLM(config).num_parameters())


def _lengths(settings: Settings, shape: dict[str, Any], init_config: BertConfig | None) -> dict[str, Any]:
    """Return the config's lengths. The student has the positions that it trains, in this phase or an earlier one."""
    seq_len, holdout_seq_len = settings.seq_len, getattr(init_config, "holdout_seq_len", None)
    if settings.format_version == 1:
        return {"holdout_seq_len": min(holdout_seq_len or seq_len, seq_len)}
    if init_config is None:
        return {"max_position_embeddings": min(shape.get("max_position_embeddings", seq_len), seq_len)}
    is_trained = hasattr(init_config, "source_models") and not holdout_seq_len  # a student of format version 2 or later
    return {"max_position_embeddings": max(seq_len, init_config.max_position_embeddings * is_trained)}


def _named_shape(student: str) -> dict[str, Any]:
    if student not in SIZES:
        return _read_config(Path(student))
    return dict(zip(("num_hidden_layers", "hidden_size"), SIZES[student], strict=True))


def _checkpoint_shape(settings: Settings, init_checkpoint: InitCheckpoint) -> dict[str, Any]:
    """Return the init checkpoint's config values. Refuse a `--student` that contradicts them."""
    shape = _known_keys(init_checkpoint.config.to_dict())
    named = _named_shape(settings.student) if "student" in settings.model_fields_set else {}
    for name in ("num_hidden_layers", "hidden_size", "num_attention_heads", "intermediate_size"):
        if named.get(name, shape[name]) != shape[name]:
            raise UserError(
                f"--init {settings.init} has {name} {shape[name]}, unlike --student {settings.student}; drop that"
            )
    return shape


def _read_config(path: Path) -> dict[str, Any]:
    try:
        shape = json.loads(path.read_text(encoding="utf-8-sig"))
    except OSError:
        raise UserError(f"--student {path} is neither a size ({', '.join(SIZES)}) nor a config file") from None
    except ValueError as error:
        raise UserError(f"--student {path} is not JSON: {error}") from None
    if not isinstance(shape, dict) or shape.get("model_type", "bert") != "bert" or shape.get("is_decoder"):
        raise UserError(f"--student {path} must describe a BERT encoder")
    if "model_type" not in shape and (unknown := sorted(shape.keys() - BertConfig().to_dict().keys())):
        # A file that transformers saved may hold anything. In one written by hand, this is a slip.
        raise UserError(f"--student {path}: BertConfig has no '{unknown[0]}'")
    return _known_keys(shape)


def _known_keys(shape: dict[str, Any]) -> dict[str, Any]:
    known = BertConfig().to_dict()
    return {name: value for name, value in shape.items() if name in known and name != "_name_or_path"}
