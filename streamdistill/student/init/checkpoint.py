"""The model that `--init` names."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from transformers import AutoConfig, PreTrainedConfig

from streamdistill.config.settings import Settings
from streamdistill.models import load as loading
from streamdistill.models.load import TeacherInfo
from streamdistill.models.locating import about_init
from streamdistill.models.source import NeedsOwnCode, load_pretrained
from streamdistill.utils.errors import UserError


@dataclass(frozen=True)
class InitCheckpoint:
    """A model whose architecture the student has."""

    model: TeacherInfo
    config: PreTrainedConfig

    @classmethod
    def of(cls, model: TeacherInfo) -> Self:
        config = load_pretrained(AutoConfig, model.source, "config")
        if not model.is_tied:  # transformers unties weights that differ in the file, whatever the config says
            config.tie_word_embeddings = False
        return cls(model, config)


def find_init_checkpoint(settings: Settings) -> InitCheckpoint | None:
    """Return the checkpoint that `--init` names, or None for `random` and `teachers`."""
    if settings.init in ("random", "teachers"):
        return None
    folder = Path(settings.init).expanduser()
    with about_init(settings.init), suppress(NeedsOwnCode):
        source = loading.locate(str(folder / "model") if (folder / "model").is_dir() else settings.init)
        return InitCheckpoint.of(loading.inspect(source, trust_class=settings.format_version == 1))
    raise UserError(
        f"--init {settings.init} needs code of its own, and a student must load in plain transformers; "
        "name it in --teachers instead, with --trust-remote-code"
    )
