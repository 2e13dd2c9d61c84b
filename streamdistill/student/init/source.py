"""Resolve `--init` to the model that initializes the student."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from pathlib import Path

from transformers import AutoConfig, BertConfig

from streamdistill.config.settings import Settings
from streamdistill.models import load as loading
from streamdistill.models.backbone import SIZE_FIELDS, misfit
from streamdistill.models.load import TeacherInfo
from streamdistill.student.init.embeddings import token_ids
from streamdistill.utils.errors import UserError


@dataclass(frozen=True)
class InitCheckpoint:
    """Describe the BERT checkpoint that `--init` names."""

    model: TeacherInfo
    config: BertConfig


@dataclass(frozen=True)
class Backbone:
    model: TeacherInfo | None  # None for random weights
    description: str
    is_whole: bool = False  # whether the student has all its layers, at their full width


@dataclass(frozen=True)
class Start:
    """What the defaults go by, of the initial weights."""

    is_pretrained: bool = False
    is_whole: bool = False
    copied: Sequence[str] = ()  # the distilled languages whose own teacher the student starts as, whole


def find_init_checkpoint(settings: Settings) -> InitCheckpoint | None:
    """Return the checkpoint that `--init` names, or None for `random` and `teachers`."""
    if settings.init in ("random", "teachers"):
        return None
    folder = Path(settings.init).expanduser()
    try:
        source = loading.locate(str(folder / "model") if (folder / "model").is_dir() else settings.init)
        model = loading.inspect(source, trust_class=settings.format_version == 1)
        if model.architecture != "bert":
            raise UserError(f"it is a {model.architecture} model, and the student is a BERT")
    except UserError as error:
        raise UserError(f"--init {settings.init}: expected teachers, random or a BERT, but {error}") from None
    return InitCheckpoint(model, loading.from_pretrained(BertConfig, model.source, "config"))


def choose_backbone(
    settings: Settings,
    init_checkpoint: InitCheckpoint | None,
    teachers: Mapping[str, TeacherInfo],
    student: BertConfig,
    student_tokens: Set[str],
) -> Backbone:
    """Choose the model whose layers initialize the student: the init checkpoint, or the first teacher that fits.

    If none fits, fall back on random weights, unless `--init teachers` was given explicitly.
    """
    if init_checkpoint:
        init_tokens = token_ids(init_checkpoint.model.vocabulary).keys()
        added, dropped = student_tokens - init_tokens, init_tokens - student_tokens
        changes = f"{len(added):,} tokens are new, and {len(dropped):,} of its own are dropped"
        return Backbone(init_checkpoint.model, f"the layers of {settings.init}; {changes}", is_whole=True)
    if settings.init == "random":
        return Backbone(None, "random weights")
    if not teachers and "init" not in settings.model_fields_set:
        return Backbone(None, "random weights, as there is no teacher")
    misfits = []
    for language, teacher in teachers.items():
        config = loading.from_pretrained(AutoConfig, teacher.source, "config")
        if (reason := misfit(config, student)) is None:
            is_whole = all(getattr(config, name) == getattr(student, name) for name in SIZE_FIELDS)
            return Backbone(teacher, f"the layers of the '{language}' teacher, {teacher.source.name}", is_whole)
        misfits.append(f"that of '{language}' {reason}")
    problem = f"no teacher's layers fit the student: {', and '.join(misfits or ['there is no teacher'])}"
    if "init" in settings.model_fields_set:
        raise UserError(f"--init teachers: {problem}; choose another --student, or --init random")
    return Backbone(None, f"random weights, as {problem}")
