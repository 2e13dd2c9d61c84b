"""Where a model's files are, and loading them. Code of the model's own runs only if the user trusts it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transformers.utils import cached_file

from streamdistill.utils.errors import UserError, first_line


class NeedsOwnCode(UserError):
    """A model does not load without its own code, which the user has not trusted."""


@dataclass(frozen=True)
class ModelSource:
    """Identify a model by its folder, or by its Hub name and commit. Equal sources are the same model."""

    name: str
    revision: str | None
    trusted: bool = False  # whether it has code of its own, which may run

    def file(self, name: str) -> str | None:
        """Return the path of one of the model's files, downloading it if need be, or None if it has no such file."""
        return cached_file(self.name, name, revision=self.revision, _raise_exceptions_for_missing_entries=False)

    def own_classes(self) -> dict[str, str]:
        """Return the class of its own code for each Auto class, as `module.Class` or `repo--module.Class`."""
        with explaining_failure(self, "config"):
            config = json.loads(Path(self.file("config.json") or "").read_text(encoding="utf-8-sig"))
            return {role: name for role, name in config.get("auto_map", {}).items() if role != "AutoTokenizer"}


def load_pretrained(loader: Any, source: ModelSource, what: str, **options: Any) -> Any:
    """Load a model or its config, with the model's own code if that is trusted."""
    with suggesting_trust(source), explaining_failure(source, what):
        return loader.from_pretrained(
            source.name, revision=source.revision, trust_remote_code=source.trusted, **options
        )


@contextmanager
def suggesting_trust(source: ModelSource) -> Iterator[None]:
    """Blame a failure to load on the model's own code, if it has some that did not run."""
    try:
        yield
    except UserError:
        if source.trusted or not source.own_classes():
            raise
        pin = f", and name it as {source.name}@{source.revision}" if source.revision else ""
        raise NeedsOwnCode(
            f"{source.name} needs code of its own, which would run with all your rights; read its .py files, and if "
            f"you trust them pass --trust-remote-code{pin}"
        ) from None


def from_pretrained(loader: Any, source: ModelSource, what: str, **options: Any) -> Any:
    """Call `loader.from_pretrained` without remote code, and turn any failure into a `UserError`."""
    with explaining_failure(source, what):
        return loader.from_pretrained(source.name, revision=source.revision, trust_remote_code=False, **options)


@contextmanager
def explaining_failure(source: ModelSource, what: str) -> Iterator[None]:
    """Turn any failure to load a part of the model into a `UserError`."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # each file format and architecture fails in a way of its own
        raise UserError(f"cannot load a {what} from {source.name}: {first_line(error)[:300]}") from None
