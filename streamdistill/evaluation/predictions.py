"""`--predictions`: every test example with a model's prediction, as JSON Lines."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from streamdistill.evaluation.paths import prediction_file
from streamdistill.evaluation.trials import Outcome, Trial
from streamdistill.utils.files import write_output


def save_predictions(folder: Path, trials: Iterable[Trial], done: Mapping[str, Outcome]) -> None:
    """Write each trial's predictions to `MODEL/DATA/TEST.seed-N.jsonl` under `folder`."""
    for trial in trials:
        for (test, examples), found in zip(
            trial.data.tests(trial.seed).items(), done[trial.key].predictions, strict=True
        ):
            lines = []
            for example, prediction in zip(examples, found, strict=True):
                fields = trial.data.task.prediction_fields(prediction)
                lines.append(json.dumps(vars(example) | fields, ensure_ascii=False) + "\n")
            write_output(
                prediction_file(folder, trial.model_name, trial.data.settings.title, test, trial.seed), "".join(lines)
            )
