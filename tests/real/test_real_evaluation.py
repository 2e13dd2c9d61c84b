import pytest
import torch

import streamdistill
from streamdistill.evaluation.encoders import CheckedModel, load_encoder
from streamdistill.evaluation.examples import Question, Tagged
from streamdistill.evaluation.loading import load_splits
from streamdistill.evaluation.protocol import Suite, TaskSettings
from streamdistill.evaluation.tasks.qa import Answering
from streamdistill.evaluation.tasks.tagging import Tagging
from streamdistill.models.load import locate

pytestmark = pytest.mark.real

# The task, and the counts that each set's publisher gives.
SETS = {
    "pos-mt": ("pos", 1123, 433, 518),
    "pos-it": ("pos", 611, 341, 340),
    "pos-en": ("pos", 2518, 2001, 2077),
    "pos-de": ("pos", 1000, 799, 977),
    "ner-mt": ("ner", 100, 100, 100),
    "ner-en": ("ner", 8000, 1500, 1500),
    "ner-de": ("ner", 8000, 1500, 1500),
    "ner-it": ("ner", 3000, 600, 600),
    "sentiment-mt": ("classify", 595, 85, 171),
    "topic-mt": ("classify", 701, 99, 204),
    "multilabel-en": ("multilabel", 15000, 5426, 5427),
    "nli-en": ("pair", 4500, 500, 4927),
    "qa-en": ("qa", 826, 187, 177),
    "qa-de": ("qa", 826, 187, 177),
}


@pytest.mark.parametrize("name", SETS)
def test_published_sets_read_as_they_are(real_data, name):
    task, *counts = SETS[name]
    splits = load_splits(TaskSettings(task=task, data=str(real_data / "tasks" / name)), streamdistill.Progress())
    assert [len(splits.train), len(splits.validation), len(splits.tests[name])] == counts


def test_a_small_pretrained_model_beats_every_baseline(real_data):
    epochs = {"pos-en": 3, "ner-en": 1, "topic-mt": 10, "multilabel-en": 1, "nli-en": 1, "qa-en": 3}
    common = {"seeds": 1, "lr": 5e-4, "batch_size": 32, "dropout": 0.1, "max_eval": 1000}
    tasks = [
        TaskSettings(task=SETS[name][0], data=str(real_data / "tasks" / name), epochs=count, **common)
        for name, count in epochs.items()
    ]
    tasks.append(TaskSettings(task="parse", data=str(real_data / "tasks/pos-en"), name="trees", epochs=1, **common))
    tasks.append(TaskSettings(task="mlm", data=str(real_data / "corpora/en.jsonl.gz"), seeds=1, max_eval=100))
    evaluation = streamdistill.evaluate(Suite(model="google/bert_uncased_L-2_H-128_A-2", tasks=tasks))
    scores = {(it.data, it.metric): it.mean for it in evaluation.results}
    pairs = {(it.data, it.metric): (scores[it.data, it.metric], it.score) for it in evaluation.baselines}
    print(pairs)
    assert len(pairs) == 12 and all(ours > trivial for ours, trivial in pairs.values())


@pytest.mark.parametrize("name", ["FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"])
def test_other_tokenizer_families_keep_words_and_answers_whole(name):
    model = CheckedModel(locate(name), "", 0, 16)
    encoder = load_encoder(model, 512, split_words=True)
    sentence = [Tagged(["The", "cat", "ħobż", "\u200b", "(", *["sat"] * 20], ["O"] * 25)]
    windows = Tagging(sentence, spans=False).encode(encoder, sentence)
    assert windows[0].inputs["input_ids"][:3] == encoder.tokenizer.encode("The cat")[:3]
    assert {word for window in windows for word in window.places} == {None, *range(25)}

    context = "It is old. " * 6 + "The capital is Valletta, by the sea."
    questions = [Question("Which?", context, ["Valletta"], context.index("Valletta"))]
    task = Answering(questions)
    windows = task.encode(load_encoder(model, 16), questions)
    logits = [torch.nn.functional.one_hot(torch.tensor([*it.targets.values()]), 16).T.float() for it in windows]
    assert task.decode(questions, windows, logits) == ["Valletta"]
