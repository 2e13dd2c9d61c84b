"""Running one trial, or a saved parser, on this process's device."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import transformers

from streamdistill.distributed import hardware
from streamdistill.evaluation.biaffine import HEAD_FILE
from streamdistill.evaluation.encoders import check_model, load_encoder, save_model
from streamdistill.evaluation.examples import Arc, Parsed
from streamdistill.evaluation.finetuning import Diverged, Predictor, fine_tune
from streamdistill.evaluation.tasks.base import Scores, ZeroShotTask
from streamdistill.evaluation.tasks.parsing import Parsing
from streamdistill.evaluation.trials import Outcome, Trial
from streamdistill.models.source import load_pretrained
from streamdistill.models.tokenizer import load_tokenizer
from streamdistill.utils.errors import UserError


def run_trial(trial: Trial, on_epoch: Callable[[int, Scores], None]) -> Outcome:
    """Fine-tune the model if the task needs it, and return its predictions on each test set."""
    settings, splits, tests = trial.settings, trial.data.splits, trial.data.tests(trial.seed).values()
    task = trial.data.task
    if isinstance(task, ZeroShotTask):
        return Outcome(task.predict(trial.model, settings, [*tests]))

    encoder = load_encoder(trial.model, settings.max_length, split_words=task.split_words)
    codec, pad_id = task.codec(splits.train), encoder.tokenizer.pad_token_id
    transformers.set_seed(trial.seed)
    model = codec.new_model(trial.model.source, encoder, settings.dropout)
    train = codec.encode(encoder, splits.train)
    validation = Predictor(codec, encoder, splits.validation, settings.precision)
    try:
        best, history = fine_tune(model, train, validation, pad_id, settings, trial.seed, on_epoch)
    except Diverged:
        if trial.data.is_grid:  # where it only rules out its rate
            return Outcome([])
        raise
    if trial.save_to:
        save_model(model, encoder, trial.save_to)
    # In fp32, as a saved model runs, so that it gives these very predictions.
    return Outcome([Predictor(codec, encoder, examples, "fp32")(model) for examples in tests], best, history)


def parse_sentences(folder: Path, sentences: Iterable[Sequence[str]]) -> list[list[Arc]]:
    """Run a parser that `--save` kept."""
    if not (folder / HEAD_FILE).is_file():
        raise UserError(f"{folder} is no parser: it has no {HEAD_FILE}; make one with evaluate --task parse --save")
    examples = []
    for words in sentences:
        if isinstance(words, str) or not words:
            raise UserError(f"expected each sentence as a list of one or more words, got {words!r:.60}")
        examples.append(Parsed([unicodedata.normalize("NFC", word) for word in words], []))
    checked = check_model(str(folder), fills_masks=False)
    config = load_pretrained(transformers.AutoConfig, checked.source, "config")
    encoder = load_encoder(checked, load_tokenizer(checked.source).model_max_length, split_words=True)
    codec = Parsing([config.id2label[number] for number in range(config.num_labels)])
    (parser := codec.new_model(checked.source, encoder, None)).load_head(folder)
    return Predictor(codec, encoder, examples, "fp32")(parser.to(hardware.local_device())) if examples else []
