"""The work folder's cache of what is computed from text, by a hash of its inputs."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from streamdistill.data import store
from streamdistill.utils.errors import UserError
from streamdistill.utils.files import atomic_write, write_json


@dataclass(frozen=True)
class TextCache:
    """The results for one text."""

    work_folder: Path
    format_version: int
    sources: Sequence[str]
    identity: list[Any]  # of the text, and of how it is read

    def folder(self, kind: str, identity: list[Any], build: Callable[[Path], dict[str, Any]]) -> Path:
        """Return the folder for `kind` and `identity`, calling `build` to fill it unless an earlier run has."""
        digest = hashlib.sha256(json.dumps([self.format_version, *identity, *self.identity]).encode())
        folder = self.work_folder / kind / digest.hexdigest()[:24]
        try:
            if not store.is_whole(folder):
                folder.parent.mkdir(parents=True, exist_ok=True)
                with FileLock(folder.with_suffix(".lock")):
                    if not store.is_whole(folder):  # another run may have built it while this one waited
                        with atomic_write(folder) as draft:
                            draft.mkdir()
                            summary = {"format_version": self.format_version, "sources": self.sources} | build(draft)
                            sizes = {file.name: file.stat().st_size for file in draft.iterdir()}
                            write_json(draft / store.SUMMARY, summary | {"files": sizes})
        except OSError as error:
            where = self.work_folder
            raise UserError(f"cannot write its tokens to {where} ({error.strerror}); pass --work-dir DIR") from None
        return folder

    def value(self, kind: str, identity: list[Any], compute: Callable[[], Any]) -> Any:
        """Return what `compute` returns, as JSON gives it back."""

        def build(folder: Path) -> dict[str, Any]:
            write_json(folder / f"{kind}.json", compute())
            return {}

        return json.loads((self.folder(kind, identity, build) / f"{kind}.json").read_text(encoding="utf-8"))
