"""`--save`: keeping the fine-tuned model that did best on the dev set."""

import json
import shutil
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from streamdistill.evaluation import scoring
from streamdistill.evaluation.card import task_model_card
from streamdistill.evaluation.choosing import Search, best_seed
from streamdistill.evaluation.paths import SAVED_RECORD
from streamdistill.evaluation.results import Evaluation
from streamdistill.evaluation.trials import Outcome, Trial, digest
from streamdistill.models.load import licence_of
from streamdistill.utils.errors import UserError
from streamdistill.utils.files import check_format_version, is_vacant, new_folder, real_path, write_json
from streamdistill.utils.progress import Progress

FORMAT_VERSION = 1


class Saver:
    """Workers write each fine-tuned model to a scratch folder, in which only each rate's best so far stays."""

    def __init__(
        self, folders: Mapping[tuple[str, str], Path], searches: Sequence[Search], work: Path, progress: Progress
    ) -> None:
        self._progress, self._searches, self._best = progress, dict[Path, Search](), dict[Path, Trial]()
        for search in searches:
            if not (folder := folders.get((search.name, search.data.settings.title))):
                continue
            if is_vacant(real_path(folder)):
                self._searches[folder] = search
            else:
                _check_same(folder, search)
                progress.note(f"the fine-tuned model is in {folder} already")
        self._scratch = work / f"saving-{uuid.uuid4().hex}"  # the first worker to save makes it

    def with_folder(self, trial: Trial) -> Trial:
        wanted = any(trial.key == other.key for search in self._searches.values() for other in search.trials)
        return replace(trial, save_to=self._weights(trial)) if wanted else trial

    def keep_only_the_best(self, done: Mapping[str, Outcome]) -> None:
        rates = [seeds for search in self._searches.values() for seeds in search.by_rate]
        best = {trial.key for trial in (*self._best.values(), *(best_seed(seeds, done) for seeds in rates)) if trial}
        for key in {folder.name for folder in self._scratch.glob("*")} & (done.keys() - best):
            shutil.rmtree(self._scratch / key, ignore_errors=True)

    def choose(self, done: Mapping[str, Outcome]) -> list[Trial]:
        """Choose the models to save. Return the trials to run again, as an earlier command kept only their scores."""
        for folder, search in self._searches.items():
            if best := best_seed(search.chosen(done), done):
                self._best[folder] = best
        return [*{trial.key: trial for trial in self._best.values() if not self._weights(trial).exists()}.values()]

    def save(self, done: Mapping[str, Outcome]) -> None:
        for folder, trial in self._best.items():
            record = {"format_version": FORMAT_VERSION, "search": _identity(self._searches[folder])}
            record |= {"seed": trial.seed, "lr": trial.settings.lr[0], "dev": done[trial.key].dev_scores}
            try:
                with new_folder(real_path(folder), last="config.json") as draft:
                    shutil.copytree(self._weights(trial), draft, copy_function=shutil.copyfile)
                    (draft / "README.md").write_text(_card(trial, done), encoding="utf-8")
                    write_json(draft / SAVED_RECORD, record)
            except OSError as error:
                raise UserError(f"--save: cannot write {folder} ({error.strerror or error}); name another") from None
            self._progress.note(f"{trial} did best on dev, and is in {folder}")

    def close(self) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _weights(self, trial: Trial) -> Path:
        return self._scratch / trial.key


def _identity(search: Search) -> str:
    return digest(sorted(trial.key for trial in search.trials))


def _check_same(folder: Path, search: Search) -> None:
    record = json.loads((folder / SAVED_RECORD).read_text(encoding="utf-8"))
    check_format_version(folder, record, FORMAT_VERSION)
    if record["search"] != _identity(search):
        raise UserError(
            f"--save {folder} holds a model from other weights, data or settings; name another folder, or move it away"
        )


def _card(trial: Trial, done: Mapping[str, Outcome]) -> str:
    data, source = trial.data, trial.model.source
    results, protocol = scoring.results({"": [trial]}, done, None), {data.settings.title: scoring.protocol(data)}
    evaluation = Evaluation([*results], [*scoring.baselines(data)], None, protocol, {"": {}}, {})
    return task_model_card(evaluation, trial.seed, source.name, bool(source.revision), licence_of(source))
