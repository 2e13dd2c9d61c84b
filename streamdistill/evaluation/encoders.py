"""The models under test: finding them, and loading them with a new task head."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from tokenizers import normalizers
from transformers import PreTrainedModel

from streamdistill.models import load as loading
from streamdistill.models.source import ModelSource, load_pretrained
from streamdistill.models.tokenizer import load_tokenizer, save_tokenizer
from streamdistill.models.weights import max_length
from streamdistill.utils.errors import RunError, UserError, first_line
from streamdistill.utils.files import file_digest, weights_fingerprint

_STAND_IN = "-"  # for a word that the tokenizer drops, such as a zero-width space


@dataclass(frozen=True)
class CheckedModel:
    source: ModelSource
    fingerprint: str
    parameters: int
    max_length: int | None
    weights: str | None = None  # the fingerprint by which a local model's card finds its scores
    token_types: int | None = None  # how many it has embeddings for, if its config says

    def check_unchanged(self) -> None:
        """Raise if the model's files changed. Each seed reloads them, and a running job may replace its best step."""
        if _fingerprint(self.source) != self.fingerprint:
            raise RunError(
                f"{self.source.name} changed during the evaluation; copy it first with `streamdistill export`"
            )


@dataclass(frozen=True)
class Encoder:
    tokenizer: Any
    max_length: int

    def in_windows(self, *texts: Any, truncation: bool | str = True, **options: Any) -> Any:
        """Tokenize the texts, with offsets. Tokens past the length limit overflow into further windows."""
        return self.tokenizer(
            *texts,
            truncation=truncation,
            max_length=self.max_length,
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
            **options,
        )

    def words_in_windows(self, sentences: list[list[str]]) -> Any:
        """Do the same for lists of words. Every word gets a token, even one that the tokenizer would drop."""
        words = sorted({word for sentence in sentences for word in sentence})
        pieces = self.tokenizer([[word] for word in words], is_split_into_words=True, add_special_tokens=False)
        dropped = {word for word, ids in zip(words, pieces["input_ids"], strict=True) if not ids}
        sentences = [[_STAND_IN if word in dropped else word for word in sentence] for sentence in sentences]
        return self.in_windows(sentences, is_split_into_words=True)

    def shortened(self, text: str, tokens: int) -> str:
        """Truncate `text` to at most this many tokens."""
        spans = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
        return text if len(spans) <= tokens else self.shortened(text[: min(spans[tokens][0], len(text) - 1)], tokens)


def check_model(given: str, fills_masks: bool, trust_remote_code: bool = False) -> CheckedModel:
    """Locate or download a model, and refuse one that would be fine-tuned from random weights."""
    folder = Path(given).expanduser()
    if (folder / "run.json").is_file():
        if not (folder / "model").is_dir():
            raise UserError(f"{given} is an unfinished run; `streamdistill export` writes its newest checkpoint")
        given = str(folder / "model")
    source = loading.locate(given, trust_remote_code)
    fingerprint = _fingerprint(source)
    tokenizer = load_tokenizer(source)
    if not getattr(tokenizer, "is_fast", False):
        raise UserError(f"{given} has no fast tokenizer, which is needed to tell words from subwords")
    if tokenizer.pad_token_id is None:
        raise UserError(f"{given} has no padding token; name one in tokenizer_config.json")
    if fills_masks:
        if tokenizer.mask_token_id is None:
            raise UserError(f"{given} has no mask token; name one in tokenizer_config.json")
        model = loading.load_model(source, torch.float32)
    else:
        model = loading.load_encoder(source, torch.float32)
    weights = None if source.revision else weights_fingerprint(Path(source.name))
    token_types = getattr(model.config, "type_vocab_size", None)
    return CheckedModel(source, fingerprint, model.num_parameters(), max_length(model), weights, token_types)


def _fingerprint(source: ModelSource) -> str:
    patterns = () if source.revision else ("*", "[0-9]_*/*")  # the second has a sentence encoder's pooling
    files = [file for pattern in patterns for file in sorted(Path(source.name).glob(pattern)) if file.is_file()]
    digests = [file_digest(file)[:16] for file in files if file.suffix != ".md"]  # a model card changes no score
    return source.revision or "+".join(digests)


def load_encoder(model: CheckedModel, max_length: int, split_words: bool = False) -> Encoder:
    """Load a model's tokenizer, such that a literal "[SEP]" in a text stays text.

    `split_words` is for input that is already split into words.
    """
    tokenizer = load_tokenizer(model.source, split_special_tokens=True, truncation_side="right")
    if model.token_types is not None:
        # A class's habit says nothing of the model: BERT's sends types to a RoBERTa, and ALBERT's withholds them.
        wanted = "token_type_ids" in (tokenizer.init_kwargs.get("model_input_names") or ["token_type_ids"])
        types = ["token_type_ids"] if wanted and model.token_types > 1 else []
        tokenizer.model_input_names = ["input_ids", *types, "attention_mask"]
    if split_words:
        _mark_word_starts(tokenizer)
    return Encoder(tokenizer, min(max_length, model.max_length or max_length))


def _mark_word_starts(tokenizer: Any) -> None:
    """Make the tokenizer cut a lone word as it does one that follows a space. Only some classes have a flag for it."""

    def ids(text: str) -> list[int]:
        return tokenizer.encode(text, add_special_tokens=False)

    backend, after_space = tokenizer.backend_tokenizer, ids("a a")[len(ids("a")) :]
    if ids("a") == after_space:
        return
    own, space = [backend.normalizer] if backend.normalizer else [], normalizers.Prepend(" ")
    # One normalizer strips a leading space, and another must see it to turn it into its marker.
    for steps in ([*own, space], [space, *own], own):
        backend.normalizer = normalizers.Sequence(steps)
        if ids("a") == after_space:
            return


def label_options(labels: Sequence[str]) -> dict[str, Any]:
    """Return the fields of a config that name a head's outputs."""
    ids = {label: number for number, label in enumerate(labels)}
    return {"num_labels": len(labels), "id2label": dict(enumerate(labels)), "label2id": ids}


def load_with_head(
    source: ModelSource, head: Any, options: dict[str, Any], dropout: float | None, bias: list[float] | float = 0
) -> PreTrainedModel:
    """Load a pretrained backbone under a task head whose last layer is newly initialized."""
    loading_options = {"dtype": torch.float32, "ignore_mismatched_sizes": True, "output_loading_info": True}
    model, report = load_pretrained(head, source, "model with a task head", **loading_options, **options)
    backbone = set(model.base_model.modules())
    if source.trusted:  # such code may have no base model apart, and may leave the memory of a new head unwritten
        new = {model.get_submodule(name.partition(".")[0]) for name in report["missing_keys"]} - {model.base_model}
        for module in (module for part in model.children() if part in new for module in part.modules()):
            backbone.discard(module)
            getattr(module, "reset_parameters", lambda: None)()
    for module in (module for module in model.modules() if module not in backbone):
        if isinstance(module, torch.nn.Dropout) and dropout is not None:
            module.p = dropout  # each architecture's config has another name for it, or none
        if isinstance(module, torch.nn.Linear) and module.out_features == options["num_labels"]:
            # A fine-tuned model's own last layer would be loaded if it fits, though it is for other labels.
            torch.nn.init.normal_(module.weight, std=getattr(model.config, "initializer_range", 0.02))
            if module.bias is not None:
                module.bias.data[:] = torch.tensor(bias)
    return model


def save_model(model: Any, encoder: Encoder, folder: Path) -> None:
    """Write a fine-tuned model, with a tokenizer that cuts and truncates text as it did in fine-tuning."""
    tokenizer = encoder.tokenizer
    tokenizer.model_max_length = encoder.max_length
    tokenizer.init_kwargs["model_input_names"] = tokenizer.model_input_names  # or they would not be saved
    try:
        model.save_pretrained(folder)
        save_tokenizer(tokenizer, folder)
    except (OSError, SafetensorError) as error:
        raise UserError(f"cannot write the model to {folder} ({first_line(error)}); pass --work-dir DIR") from None
