"""Recognising what streamdistill itself wrote, which is never corpus text."""

import re
from pathlib import Path

from streamdistill.utils.files import json_keys

_HASH = "[0-9a-f]{16,64}"
# By name, as a store may have lost its summary, and the locks and outcomes lie in folders that have none.
_IN_WORK_FOLDER = re.compile(
    rf"(tokens|survey|characters|entries|spellings|hub)/{_HASH}(\.lock)?|evaluations/{_HASH}\.json"
)
_IN_RUN = r"(run|evaluation)\.json|metrics\.jsonl|report\.html|model|checkpoints|best-[\w-]+|tensorboard|wandb"
_IN_MODEL = r"(tokenizer\w*|\w*config|modules|best|checkpoint)\.json|.*\.safetensors|README\.md|1_Pooling"
# For each marker file: the keys that tell it from another program's, and the names that are written beside it.
_MARKERS = {
    "run.json": ({"format_version", "settings"}, _IN_RUN),
    "manifest.json": ({"format_version", "teacher"}, r"manifest\.json|pass\d+-\d+\.parquet|validation|tokenizer"),
    "store.json": ({"format_version", "sources"}, ".*"),
    "config.json": ({"source_models"}, _IN_MODEL),
    "fine-tuning.json": ({"format_version", "search"}, rf"{_IN_MODEL}|fine-tuning\.json"),
    "bench.json": ({"measured", "projected"}, r"bench\.(json|png)"),
}
_LARGEST_MARKER = 2**24


class Outputs:
    """The outputs of streamdistill among the paths that a listing of the folder `root` finds."""

    def __init__(self, root: Path) -> None:
        self._root = root.absolute()
        self._names: dict[Path, list[str]] = {}
        self._folders: dict[Path, bool] = {}

    def __contains__(self, path: Path) -> bool:
        """Tell whether a path is an output, or lies in one.

        A marked folder below the root is an output as a whole. In the root and above it only the known names are,
        as the user's text may lie beside them.
        """
        path = path.absolute()
        if path.parent == path:
            return False
        if path.parent not in self._folders:
            self._folders[path.parent] = path.parent in self
        return bool(
            self._folders[path.parent]
            or _IN_WORK_FOLDER.fullmatch(f"{path.parent.name}/{path.name}")
            or any(re.fullmatch(names, path.name) for names in self._written_in(path.parent))
            or (path.is_dir() and not self._root.is_relative_to(path) and self._written_in(path))
        )

    def _written_in(self, folder: Path) -> list[str]:
        if folder not in self._names:
            self._names[folder] = [names for name, (keys, names) in _MARKERS.items() if keys <= _keys(folder / name)]
        return self._names[folder]


def _keys(path: Path) -> set[str]:
    try:
        return json_keys(path.read_bytes()) if path.is_file() and path.stat().st_size < _LARGEST_MARKER else set()
    except OSError:
        return set()
