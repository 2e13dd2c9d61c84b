from dataclasses import replace
from importlib.metadata import version

import pytest

from streamdistill import Progress
from streamdistill.evaluation import trials
from streamdistill.evaluation.encoders import check_model
from streamdistill.evaluation.loading import load_splits
from streamdistill.evaluation.protocol import TaskSettings
from streamdistill.evaluation.workers import run_trials
from streamdistill.utils.errors import RunError
from tests.support.task_sets import make_encoder, write_task
from tests.support.world import PLACEHOLDERS, VOCABULARIES, make_tokenizer


@pytest.fixture
def trial(encoder_folder, tmp_path):
    data = str(write_task(tmp_path / "data", "classify"))
    settings = TaskSettings(task="classify", data=data, precision="fp32", epochs=1)
    model = check_model(str(encoder_folder), fills_masks=False)
    return trials.Trial("good", model, trials.TaskData(settings, load_splits(settings, Progress())), 1)


def test_an_unexpected_exception_is_named_and_the_other_trials_finish(trial, tmp_path):
    folder = make_encoder(tmp_path / "model")
    make_tokenizer([*PLACEHOLDERS, *(f"x{n}" for n in range(99)), *VOCABULARIES["aa"][:-6]]).save_pretrained(folder)
    broken = replace(trial, model_name="broken", model=check_model(str(folder), fills_masks=False))
    finishing = run_trials([broken, trial], [""], lambda *_: None)
    assert next(finishing)[0] is trial
    with pytest.raises(RunError, match=r"^broken on .*: IndexError: index out of range") as raised:
        next(finishing)
    assert "memory" not in str(raised.value)


def test_predictions_from_tokenizers_rebuilt_by_their_class_are_not_reused(trial, tmp_path):
    identity = [trial.model.fingerprint, trial.data.fingerprint, trial.data.settings.protocol(), trial.seed]
    first_format = trials.digest([1, *identity, *map(version, trials.LIBRARIES)])
    outcomes = trials.Outcomes(tmp_path)
    outcomes.keep(trial, trials.Outcome([["dar"]]))
    (outcomes.folder / f"{trial.key}.json").rename(outcomes.folder / f"{first_format}.json")
    assert outcomes.find(trial) is None
