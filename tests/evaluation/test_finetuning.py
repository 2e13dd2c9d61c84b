import copy
from itertools import count

import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoModelForTokenClassification

from streamdistill import Progress
from streamdistill.evaluation import finetuning, windows
from streamdistill.evaluation.encoders import check_model, load_encoder, load_with_head
from streamdistill.evaluation.loading import load_splits
from streamdistill.evaluation.protocol import TaskSettings
from streamdistill.evaluation.tasks.tagging import Tagging, TaggingTask
from streamdistill.models.load import locate
from tests.support.task_sets import write_task


@pytest.fixture
def tune(encoder_folder, tmp_path, monkeypatch):
    """Return a function that gives the model before and after, its training windows and the result of `fine_tune`."""
    monkeypatch.delenv("LOCAL_RANK", raising=False)  # left by a training, it would make Trainer pose as a launched rank

    def call(on_epoch=lambda model: None, **options):
        data = str(write_task(tmp_path / "data", "ner"))
        settings = TaskSettings(task="ner", data=data, precision="fp32", dropout=0, lr=0.01, **options)
        splits, checked = load_splits(settings, Progress()), check_model(str(encoder_folder), False)
        encoder, task = load_encoder(checked, 512), Tagging(splits.train, spans=True)
        model = task.new_model(checked.source, encoder, settings.dropout)
        before, train = copy.deepcopy(model), task.encode(encoder, splits.train)
        validation = finetuning.Predictor(task, encoder, splits.validation, "fp32")
        result = finetuning.fine_tune(model, train, validation, 3, settings, 1, lambda *_: on_epoch(model))
        return before, model, train, result

    return call


def test_a_batch_in_passes_gives_the_gradient_of_the_padded_whole(tune, monkeypatch):
    monkeypatch.setitem(windows._PASS_COST, "cpu", 1)
    gradients = {}

    def keep_gradients(self, *_, model, **__):
        gradients.update({name: parameter.grad.clone() for name, parameter in model.named_parameters()})

    monkeypatch.setattr(finetuning._BestEpoch, "on_pre_optimizer_step", keep_gradients)
    reference, _, train, _ = tune(epochs=1)
    assert len(list(windows.passes(train, torch.device("cpu")))) > 3

    def pad(rows, value):
        return torch.tensor([row + [value] * (20 - len(row)) for row in rows])

    ids, labels = (
        pad([window.inputs["input_ids"] for window in train], 3),
        pad([window.targets["labels"] for window in train], -100),
    )
    reference(ids, attention_mask=ids != 3, labels=labels).loss.backward()
    torch.nn.utils.clip_grad_norm_(reference.parameters(), 1)
    torch.testing.assert_close(gradients, {name: parameter.grad for name, parameter in reference.named_parameters()})


def test_the_best_epoch_is_kept_and_patience_counts_from_it(tune, monkeypatch):
    script, epochs, weights = [(1, 9), (5, 1), (2, 9), (5, 2), (5, 2), (4, 9), (0, 0), (9, 9)], count(), []
    monkeypatch.setattr(TaggingTask, "score", lambda *_: dict(zip("ab", script[next(epochs)], strict=True)))
    _, model, _, (best, history) = tune(lambda model: weights.append(model.classifier.weight.clone()), patience=3)
    assert (best, len(history)) == (4, 7)
    assert [torch.equal(model.classifier.weight, weight) for weight in weights] == [epoch == 4 for epoch in range(1, 8)]


@pytest.mark.parametrize("language", ["aa", "bb"])
@pytest.mark.parametrize("head", [AutoModelForSequenceClassification, AutoModelForTokenClassification])
def test_the_head_is_new_and_the_dropout_is_only_the_heads(world, tmp_path, language, head):
    tuned = head.from_pretrained(world.teacher(language), num_labels=3)
    torch.nn.init.constant_(tuned.classifier.weight, 7)
    tuned.save_pretrained(tmp_path)
    model = load_with_head(locate(str(tmp_path)), head, {"num_labels": 3}, dropout=0.45)
    assert model.classifier.weight.abs().max() < 3
    assert [name for name, module in model.named_modules() if getattr(module, "p", None) == 0.45] == ["dropout"]
    torch.testing.assert_close(model.base_model.state_dict(), tuned.base_model.state_dict())
