"""Where an evaluation puts its files."""

from itertools import product
from pathlib import Path
from urllib.parse import quote

from streamdistill.evaluation.protocol import Suite
from streamdistill.utils.errors import UserError

SAVED_RECORD = "fine-tuning.json"


def outcomes_folder(work_folder: Path) -> Path:
    return work_folder / "evaluations"


def prediction_file(folder: Path, model: str, data: str, test: str, seed: int) -> Path:
    return folder / _file_name(model) / _file_name(data) / f"{_file_name(test)}.seed-{seed}.jsonl"


def prediction_files(folder: Path, suite: Suite) -> list[Path]:
    """Return every file that an evaluation of this suite may write under `folder`."""
    return [
        prediction_file(folder, model, task.title, test, seed)
        for task in suite.tasks
        for model, test, seed in product(suite.model, (task.title, *task.test_data), task.seeds)
    ]


def saved_folders(folder: Path, suite: Suite) -> dict[tuple[str, str], Path]:
    """Return the folder of each fine-tuned model, by the names of the model and the data. A lone one gets `folder`."""
    if not (pairs := [*product(suite.model, (task.title for task in suite.tasks if task.fine_tunes))]):
        raise UserError(f"--save keeps a fine-tuned model, and --task {suite.tasks[0].task} fine-tunes none; drop it")
    return {pair: folder.joinpath(*map(_file_name, pair)) if len(pairs) > 1 else folder for pair in pairs}


def _file_name(name: str) -> str:
    """Escape a name into one path component. Different names never collide."""
    escaped = "".join(character if character.isalnum() else quote(character, safe=" +=@") for character in name)
    return "%2E" + escaped[1:] if escaped.startswith(".") else escaped
