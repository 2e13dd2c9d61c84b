"""Choosing between the tokenizer of the model that the student starts from, and the union of several vocabularies."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from transformers import PreTrainedConfig

from streamdistill.config.languages import NO_TEACHER
from streamdistill.config.settings import Settings
from streamdistill.models.configs import empty_model
from streamdistill.models.load import TeacherInfo
from streamdistill.models.parts import first_position
from streamdistill.models.weights import position_table
from streamdistill.student.init.checkpoint import InitCheckpoint
from streamdistill.vocabulary.teacher import TeacherVocabulary
from streamdistill.vocabulary.union import UnionVocabulary

_SHARED = "shared_vocabularies"  # in a student's config, so that a later phase knows them even after pruning


@dataclass(frozen=True)
class TokenizerChoice:
    kept: TeacherVocabulary | None  # None for the union
    description: str
    shared: dict[str, str] = field(default_factory=dict)  # by language, the digest of the vocabulary that it stands for


def choose_tokenizer(
    settings: Settings, init_checkpoint: InitCheckpoint | None, models: Mapping[str, TeacherInfo]
) -> TokenizerChoice:
    """Keep the start's tokenizer if no teacher has a token that it lacks."""
    teachers = {language: model.vocabulary for language, model in models.items() if model.exists}
    if settings.format_version == 1:
        return _union("format version 1 has no other")
    if init_checkpoint:
        start, name = init_checkpoint.model.vocabulary, settings.init
        earlier = getattr(init_checkpoint.config, _SHARED, {})
        others = [it for it, own in teachers.items() if own.digest != earlier.get(it) and not start.has(own)]
    elif untaught := [language for language, model in settings.teachers.items() if model == NO_TEACHER]:
        return _union(f"'{untaught[0]}' has no teacher, and learns its own")
    elif settings.init == "random":
        return _union("--init random brings none")
    else:
        first = next(iter(settings.teachers))
        start, name, earlier = teachers[first], models[first].source.name, {}
        others = [language for language, own in teachers.items() if not (start.has(own) and own.has(start))]
    if others:
        return _union(f"the '{others[0]}' teacher has other tokens than {name}")
    shared = dict.fromkeys(settings.teachers, start.digest) | earlier
    shared |= {language: own.digest for language, own in teachers.items()}
    reason = "every teacher shares it" if teachers else "no teacher brings another"
    return TokenizerChoice(start, f"the {start.kind} tokenizer of {name}, as {reason}", shared)


def config_fields(
    choice: TokenizerChoice, union: UnionVocabulary, architecture: InitCheckpoint | None
) -> dict[str, object]:
    """Return what the student's config says of its tokenizer."""
    fields: dict[str, object] = {_SHARED: choice.shared} if choice.kept else {}
    if architecture is None:
        return fields | {"pad_token_id": union.special.pad}
    student_ids = dict(zip(architecture.model.vocabulary.special, union.special, strict=True))
    fields |= {name: student_ids.get(old) for name, old in _token_ids(architecture.config).items()}
    # A model that counts positions from its padding id goes on doing so, even if that is another token's.
    counts_from_it = choice.kept and first_position(position_table(empty_model(architecture.config)))
    if not counts_from_it or fields.get("pad_token_id") is None:
        fields["pad_token_id"] = union.special.pad
    return fields


def _token_ids(config: PreTrainedConfig) -> dict[str, int]:
    return {
        name: value for name, value in config.to_dict().items() if name.endswith("_token_id") and type(value) is int
    }


def _union(reason: str) -> TokenizerChoice:
    return TokenizerChoice(None, f"a WordPiece tokenizer of the union of the vocabularies, as {reason}")
