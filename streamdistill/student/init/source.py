"""Choosing the model whose layers the student starts with."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from streamdistill.config.settings import Settings
from streamdistill.models import configs
from streamdistill.models.families import family_named, family_of
from streamdistill.models.load import TeacherInfo
from streamdistill.student.config import describes_a_bert, size_misfit, student_config, student_sizes
from streamdistill.student.init.checkpoint import InitCheckpoint
from streamdistill.utils.errors import UserError
from streamdistill.vocabulary.rules import SPECIAL_TOKENS


@dataclass(frozen=True)
class Backbone:
    model: TeacherInfo | None  # None for random weights
    description: str
    is_whole: bool = False  # whether the student has all its layers, at their full width
    architecture: InitCheckpoint | None = None  # that model, unless its weights are put in a BERT


@dataclass(frozen=True)
class Start:
    """What the defaults go by, of the initial weights."""

    is_pretrained: bool = False
    is_whole: bool = False
    copied: Sequence[str] = ()  # the distilled languages whose own teacher the student starts as, whole


def choose_backbone(
    settings: Settings, init_checkpoint: InitCheckpoint | None, teachers: Mapping[str, TeacherInfo]
) -> Backbone:
    """Choose the model whose layers initialize the student: the init checkpoint, or the first teacher that fits.

    If none fits, fall back on random weights, unless `--init teachers` was given explicitly.
    """
    if init_checkpoint:
        return _backbone(settings, init_checkpoint, settings.init, init_checkpoint)
    if settings.init == "random":
        return Backbone(None, "random weights")
    if not teachers and "init" not in settings.model_fields_set:
        return Backbone(None, "random weights, as there is no teacher")
    misfits = []
    for language, teacher in teachers.items():
        if (reason := _misfit(settings, teacher)) is None:
            model, name = InitCheckpoint.of(teacher), f"the '{language}' teacher, {teacher.source.name}"
            return _backbone(settings, model, name, model if has_own_architecture(teacher) else None)
        misfits.append(f"that of '{language}' {reason}")
    problem = f"no teacher's layers fit the student: {', and '.join(misfits or ['there is no teacher'])}"
    if "init" in settings.model_fields_set:
        raise UserError(f"--init teachers: {problem}; choose another --student, or --init random")
    return Backbone(None, f"random weights, as {problem}")


def may_give_architecture(settings: Settings, teachers: Iterable[TeacherInfo]) -> bool:
    """Tell whether the student could be anything but a BERT by starting from one of these teachers."""
    return settings.init == "teachers" and settings.format_version > 1 and any(map(has_own_architecture, teachers))


def has_own_architecture(teacher: TeacherInfo) -> bool:
    family = family_named(teacher.architecture)
    return family is not None and not family.converts_to_bert


def _backbone(settings: Settings, model: InitCheckpoint, name: str, architecture: InitCheckpoint | None) -> Backbone:
    sizes = student_sizes(settings, architecture)
    return Backbone(model.model, f"the layers of {name}", sizes == configs.sizes_of(model.config), architecture)


def _misfit(settings: Settings, teacher: TeacherInfo) -> str | None:
    """Return why a teacher cannot give the student its layers, or None if it can."""
    if teacher.source.trusted and teacher.source.own_classes().keys() & {"AutoConfig", "AutoModelForMaskedLM"}:
        return "has code of its own"
    model = InitCheckpoint.of(teacher)
    config, is_new = model.config, teacher.architecture in ("distilbert", "modernbert")
    if not family_of(config) or (is_new and settings.format_version == 1):
        return f"is of type {config.model_type}, which cannot give its layers"
    if has_own_architecture(teacher):
        if describes_a_bert(settings):
            return f"is a {config.model_type}, and --student describes a BERT"
        return size_misfit(configs.sizes_of(config), student_sizes(settings, model))
    student, activation = student_config(settings, len(SPECIAL_TOKENS)), configs.value(config, "hidden_act")
    if not config.tie_word_embeddings:
        return "has output embeddings of its own"
    if activation.startswith("gelu") != student.hidden_act.startswith("gelu"):
        return f"has the activation {activation}"
    return size_misfit(configs.sizes_of(config), configs.sizes_of(student))
