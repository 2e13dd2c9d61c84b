"""Running one trial on this process's device."""

from collections.abc import Callable

import transformers

from streamdistill.evaluation.encoders import load_encoder, load_with_head
from streamdistill.evaluation.finetuning import Predictor, fine_tune
from streamdistill.evaluation.tasks.base import Scores, ZeroShotTask
from streamdistill.evaluation.trials import Outcome, Trial


def run_trial(trial: Trial, on_epoch: Callable[[int, Scores], None]) -> Outcome:
    """Fine-tune the model if the task needs it, and return its predictions on each test set."""
    settings, splits, tests = trial.data.settings, trial.data.splits, trial.data.tests(trial.seed).values()
    task = trial.data.task
    if isinstance(task, ZeroShotTask):
        return Outcome(task.predict(trial.model, settings, [*tests]))

    encoder = load_encoder(trial.model, settings.max_length, split_words=task.split_words)
    codec = task.codec(splits.train)
    transformers.set_seed(trial.seed)
    model = load_with_head(trial.model.source, codec.head, codec.head_options, settings.dropout, codec.head_bias)
    train = codec.encode(encoder, splits.train)
    validation = Predictor(codec, encoder, splits.validation, settings.precision)
    best, history = fine_tune(model, train, validation, encoder.tokenizer.pad_token_id, settings, trial.seed, on_epoch)
    return Outcome(
        [Predictor(codec, encoder, examples, settings.precision)(model) for examples in tests], best, history
    )
