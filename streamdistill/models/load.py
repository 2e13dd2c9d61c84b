"""Locate, validate and load teacher models."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import torch
from huggingface_hub import ModelCard, hf_hub_download
from transformers import AutoModel, AutoModelForMaskedLM, PreTrainedModel

from streamdistill.config.fields import listed
from streamdistill.config.languages import NO_TEACHER
from streamdistill.models.families import parts_of
from streamdistill.models.locating import resolve
from streamdistill.models.source import ModelSource, load_pretrained, suggesting_trust
from streamdistill.models.stock import short_length, trial_run
from streamdistill.models.tokenizer import load_vocabulary
from streamdistill.models.weights import max_length
from streamdistill.utils.errors import UserError, first_line
from streamdistill.utils.files import weights_fingerprint
from streamdistill.vocabulary.teacher import TeacherVocabulary

_COMMIT = re.compile("[0-9a-f]{40}")


@dataclass(frozen=True)
class TeacherInfo:
    """Describe a validated teacher without holding its weights."""

    source: ModelSource
    fingerprint: str  # of its weight files
    vocabulary: TeacherVocabulary
    architecture: str
    parameters: int
    max_length: int | None
    licence: str | None = None
    is_tied: bool = True  # whether its decoder has no weights but its embeddings
    has_hidden_states: bool = True  # one for each token

    @classmethod
    def absent(cls, vocabulary: TeacherVocabulary) -> Self:
        """Return a placeholder for a language that has no teacher."""
        return cls(ModelSource(NO_TEACHER, None), "", vocabulary, NO_TEACHER, 0, None)

    @property
    def exists(self) -> bool:
        return self.architecture != NO_TEACHER


def locate(model: str, trust_remote_code: bool = False) -> ModelSource:
    """Resolve `ID`, `ID@revision` or a folder to a commit or absolute path, so that all ranks load the same files.

    Code from the Hub is trusted only at a commit that the user has named, as a branch or a tag can move.
    """
    source = ModelSource(*resolve(model))
    if not trust_remote_code or not (classes := source.own_classes()):
        return source
    if elsewhere := [name.partition("--")[0] for name in classes.values() if "--" in name]:
        raise UserError(
            f"{source.name} takes its code from {elsewhere[0]}, at no fixed commit; download both into one folder, "
            f"and delete '{elsewhere[0]}--' from auto_map in its config.json"
        )
    if source.revision and not _COMMIT.fullmatch(model.partition("@")[2]):
        raise UserError(
            f"--trust-remote-code runs code from the Hub only at a commit that you name; read the code of "
            f"{source.name}, and write {source.name}@{source.revision}"
        )
    return replace(source, trusted=True)


def inspect(source: ModelSource, *, trust_class: bool = False) -> TeacherInfo:
    """Load a teacher, downloading it if need be, and describe it. Refuse one with no usable MLM head or tokenizer.

    `trust_class` takes the tokenizer as `AutoTokenizer` builds it, for runs and caches that began with that one.
    """
    model = load_model(source, torch.float32)
    vocabulary = load_vocabulary(source, model.config.vocab_size, trust_class=trust_class)
    decoder = getattr(model.get_output_embeddings(), "weight", None)
    return TeacherInfo(
        source,
        fingerprint_of(source),
        vocabulary,
        model.config.model_type or type(model).__name__,
        model.num_parameters(),
        max_length(model),
        licence_of(source),
        is_tied=decoder is None or len(decoder) != vocabulary.size or decoder is model.get_input_embeddings().weight,
        has_hidden_states=parts_of(model) is not None or _try_forward(model, source, vocabulary).shape[-1] > 0,
    )


def _try_forward(model: PreTrainedModel, source: ModelSource, vocabulary: TeacherVocabulary) -> torch.Tensor:
    """Refuse a model that cannot be run as a step runs it. Return its hidden states."""
    length = short_length(model.config)
    input_ids = torch.from_numpy(vocabulary.ordinary_ids.take(range(2 * length), mode="wrap")).view(2, length)
    try:
        logits, states = trial_run(model, input_ids)
        expected = model(input_ids=input_ids, attention_mask=torch.ones_like(input_ids), return_dict=True).logits
        torch.testing.assert_close(logits, expected.flatten(0, 1), rtol=1e-3, atol=1e-3)
    except Exception as error:  # each architecture fails in a way of its own
        raise UserError(
            f"{source.name} ({type(model).__name__}) does not predict masked tokens from token ids alone "
            f"({first_line(error.__cause__ or error)[:200]}); use another model"
        ) from None
    return states


def licence_of(source: ModelSource) -> str | None:
    """Return the licence that the model card states, or None."""
    with suppress(Exception):  # a card that is missing, out of reach or malformed must not stop a run
        card = source.revision and hf_hub_download(source.name, "README.md", revision=source.revision)
        stated = ModelCard(Path(card or Path(source.name, "README.md")).read_text(encoding="utf-8-sig")).data
        return ", ".join(listed(stated.get("license_name") or stated.get("license") or [])) or None
    return None


def fingerprint_of(source: ModelSource) -> str:
    """Return the hash of a model's weights, which must have been downloaded."""
    config = source.revision and hf_hub_download(source.name, "config.json", revision=source.revision)
    return weights_fingerprint(Path(config).parent if config else Path(source.name))


def load_encoder(source: ModelSource, dtype: torch.dtype) -> PreTrainedModel:
    """Load a model with no head. Refuse a checkpoint that lacks any of its weights, a pooler's aside."""
    model, report = load_pretrained(AutoModel, source, "model", dtype=dtype, output_loading_info=True)
    with suggesting_trust(source):
        if missing := sorted(name for name in report["missing_keys"] if "pooler" not in name):
            raise UserError(
                f"{source.name} is not a whole encoder: its weights lack {missing[0]} and {len(missing) - 1} more"
            )
    return model


def load_model(source: ModelSource, dtype: torch.dtype) -> PreTrainedModel:
    """Load a frozen masked LM in eval mode. Refuse a checkpoint that lacks any of its weights."""
    model, report = load_pretrained(AutoModelForMaskedLM, source, "masked LM", dtype=dtype, output_loading_info=True)
    if model.config.is_encoder_decoder:
        raise UserError(f"{source.name} ({type(model).__name__}) has a decoder; use an encoder")
    with suggesting_trust(source):
        if missing := sorted(report["missing_keys"]):
            # transformers fills what is missing with random numbers, and only warns.
            raise UserError(
                f"{source.name} has no trained masked-LM head: its weights lack {missing[0]} and {len(missing) - 1} "
                "more; use the pre-trained checkpoint, not a fine-tuned or encoder-only one"
            )
    return model.eval().requires_grad_(False)
