"""Build the student's config from a size name or a config file, in BERT's architecture or an init checkpoint's."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from transformers import BertConfig, PreTrainedConfig

from streamdistill.config.settings import Settings
from streamdistill.models import configs
from streamdistill.models.configs import Sizes
from streamdistill.models.families import FAMILIES, family_of
from streamdistill.models.parts import first_position
from streamdistill.models.weights import max_length, position_table
from streamdistill.student.init.checkpoint import InitCheckpoint
from streamdistill.utils.errors import UserError, first_line
from streamdistill.vocabulary.rules import STUDENT_SPECIAL

SIZES = {"base": (12, 768), "small": (4, 512), "mini": (4, 256), "tiny": (2, 128)}  # layers, width
_HEAD_WIDTH = 64
_V1_POSITIONS = 512
_DROPOUTS = ("hidden_dropout_prob", "attention_probs_dropout_prob")
_NOT_INHERITED = {"_name_or_path", "auto_map", "tokenizer_class"}
_NOT_INHERITED |= {"source_models", "holdout_seq_len", "shared_vocabularies"}


def student_config(
    settings: Settings,
    vocab_size: int,
    architecture: InitCheckpoint | None = None,
    tokenizer_fields: Mapping[str, object] | None = None,
) -> PreTrainedConfig:
    """Return the student's validated config. `tokenizer_fields` are those such as `pad_token_id`."""
    origin = f"--init {settings.init}" if architecture else f"--student {settings.student}"
    fixed = {"vocab_size": vocab_size, "pad_token_id": STUDENT_SPECIAL.pad, "dtype": "float32"}
    fixed |= tokenizer_fields or {}
    try:
        config = _inherited_config(settings, architecture, fixed) if architecture else _bert_config(settings, fixed)
        config = config if settings.dropout is None else configs.with_dropout(config, settings.dropout)
        model = configs.empty_model(config)
    except UserError:
        raise
    except Exception as error:  # transformers checks a config in many places, each with its own exception
        raise UserError(f"{origin} is not a model that can be built: {first_line(error)}") from None
    if not architecture and (not config.tie_word_embeddings or config.type_vocab_size < 1):
        raise UserError(f"{origin} must have tie_word_embeddings, and a type_vocab_size of 1 or more")
    if (limit := max_length(model)) and limit < settings.seq_len:
        raise UserError(
            f"--seq-len {settings.seq_len} is past the {limit} positions of "
            f"{origin}; lower it, or use a model with more max_position_embeddings"
        )
    if settings.activations == "recompute" and not (family_of(config) or model.supports_gradient_checkpointing):
        raise UserError(f"{origin} ({type(model).__name__}) cannot recompute; drop --activations recompute")
    return config


def check_student(settings: Settings, init_checkpoint: InitCheckpoint | None) -> None:
    """Refuse a student that cannot be built, before its vocabulary is known."""
    if init_checkpoint is None:
        student_config(settings, len(STUDENT_SPECIAL))
    else:
        vocabulary = init_checkpoint.model.vocabulary
        student_config(settings, vocabulary.size, init_checkpoint, {"pad_token_id": vocabulary.special.pad})


def student_sizes(settings: Settings, architecture: InitCheckpoint | None) -> Sizes:
    """Return the sizes that `--student` asks for. In another model's architecture, the proportions are that one's."""
    if architecture is None:
        return configs.sizes_of(_bert_config(settings, {}))
    own, family = configs.sizes_of(architecture.config), family_of(architecture.config)
    if settings.init != "teachers" and "student" not in settings.model_fields_set:
        return own
    named = _named_shape(settings.student)
    layers, width = named.get("num_hidden_layers", own.num_hidden_layers), named.get("hidden_size", own.hidden_size)
    if settings.student == "base" and family:
        layers = max(layers, min(family.base_layers, own.num_hidden_layers))
    heads = named.get("num_attention_heads", max(width // own.head_width, 1))
    return Sizes(layers, width, heads, named.get("intermediate_size", own.intermediate_size * width // own.hidden_size))


def size_misfit(source: Sizes, student: Sizes) -> str | None:
    """Return why a model of these sizes cannot be cut down to the student's, or None if it can."""
    for name in ("num_hidden_layers", "hidden_size", "intermediate_size"):
        if getattr(source, name) < getattr(student, name):
            return f"has {name} {getattr(source, name)}, less than the student"
    if source.head_width != student.head_width:
        return f"has attention heads {source.head_width} wide, and the student {student.head_width}"
    return None


def describes_a_bert(settings: Settings) -> bool:
    """Tell whether the `--student` file names its architecture."""
    return "model_type" in _named_shape(settings.student)


def dropout_is_given(settings: Settings) -> bool:
    """Tell whether `--dropout` or the `--student` file sets it."""
    return settings.dropout is not None or not _named_shape(settings.student).keys().isdisjoint(_DROPOUTS)


def parameter_count(config: PreTrainedConfig) -> int:
    return int(configs.empty_model(config).num_parameters())


def _bert_config(settings: Settings, fixed: Mapping[str, Any]) -> BertConfig:
    """The student has the positions that it trains."""
    shape, seq_len = _named_shape(settings.student), settings.seq_len
    width = shape.get("hidden_size", BertConfig().hidden_size)
    defaults = {
        "num_attention_heads": max(width // _HEAD_WIDTH, 1),
        "intermediate_size": 4 * width,
        "max_position_embeddings": max(_V1_POSITIONS, seq_len),
    }
    lengths = {"max_position_embeddings": min(shape.get("max_position_embeddings", seq_len), seq_len)}
    if settings.format_version == 1:
        lengths = {"holdout_seq_len": seq_len}
    return BertConfig(**{**defaults, **shape, **fixed, **lengths})


def _inherited_config(settings: Settings, source: InitCheckpoint, fixed: Mapping[str, Any]) -> PreTrainedConfig:
    """A whole model keeps the positions that it was trained with. Any student has those that it trains."""
    own, sizes, seq_len = configs.sizes_of(source.config), student_sizes(settings, source), settings.seq_len
    config, is_tuned = configs.changed(source.config, **fixed), family_of(source.config) is not None
    for name in vars(config).keys() & _NOT_INHERITED - fixed.keys():
        delattr(config, name)
    if sizes != own:
        types = ", ".join(name for family in FAMILIES for name in family.model_types)
        problem = size_misfit(own, sizes) if is_tuned else f"is of type {config.model_type}, and only {types} shrink"
        if problem:
            raise UserError(
                f"--init {settings.init} cannot become --student {settings.student}, as it {problem}; "
                "choose another --student, or drop it"
            )
        config = configs.changed(config, **sizes._asdict())

    holdout_seq_len = getattr(source.config, "holdout_seq_len", None)  # of a student of format version 1
    if settings.format_version == 1:
        return configs.changed(config, holdout_seq_len=min(holdout_seq_len or seq_len, seq_len))
    if rates := {name: rate for name, rate in _named_shape(settings.student).items() if name in _DROPOUTS}:
        has_names = rates.keys() <= configs.dropout_rates(config).keys()
        config = configs.changed(config, **rates) if has_names else configs.with_dropout(config, max(rates.values()))
    if not is_tuned:
        return config
    table, trained = position_table(configs.empty_model(config)), source.model.max_length or 0
    length = max(seq_len, trained) if sizes == own and not holdout_seq_len else seq_len
    return configs.changed(config, max_position_embeddings=length + first_position(table))


def _named_shape(student: str) -> dict[str, Any]:
    if student not in SIZES:
        return _read_config(Path(student))
    return dict(zip(("num_hidden_layers", "hidden_size"), SIZES[student], strict=True))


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
    known = BertConfig().to_dict()
    return {name: value for name, value in shape.items() if name in known and name != "_name_or_path"}
