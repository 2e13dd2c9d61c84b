"""`parse`: each word's head and relation, scored as in the CoNLL 2018 shared task with gold words."""

from collections import Counter
from itertools import groupby

from torch import Tensor
from transformers import AutoModel

from streamdistill.evaluation.biaffine import BiaffineParser
from streamdistill.evaluation.encoders import Encoder, label_options
from streamdistill.evaluation.examples import Arc, Parsed
from streamdistill.evaluation.metrics import Ratio
from streamdistill.evaluation.protocol import TaskSettings
from streamdistill.evaluation.readers.table import Table
from streamdistill.evaluation.readers.treebanks import parsed
from streamdistill.evaluation.tasks.base import FineTuningTask, Scores, commonest, commonest_by_word
from streamdistill.evaluation.trees import best_tree
from streamdistill.evaluation.windows import IGNORED, Window
from streamdistill.models.source import ModelSource, load_pretrained


class ParsingTask(FineTuningTask):
    split_words, min_labels = True, 1

    def read(self, table: Table, settings: TaskSettings, columns: list[str]) -> list[Parsed]:
        return list(parsed(table, settings))

    def labels(self, examples: list[Parsed]) -> set[str]:
        return {_universal(relation) for example in examples for _, relation in example.gold}

    def codec(self, train: list[Parsed]) -> "Parsing":
        return Parsing(sorted({relation for example in train for _, relation in example.gold}))

    def metrics(self, examples: list[Parsed], predictions: list[list[Arc]]) -> dict[str, Ratio]:
        """Count every word, punctuation too. LAS ignores a relation's subtype, such as the `poss` of `nmod:poss`."""
        attached = [
            [
                _universal(gold[1]) == _universal(arc[1])
                for gold, arc in zip(example.gold, arcs, strict=True)
                if gold[0] == arc[0]
            ]
            for example, arcs in zip(examples, predictions, strict=True)
        ]
        sizes = [len(example.words) for example in examples]
        return {
            name: Ratio.of(zip(map(count, attached), sizes, strict=True))
            for name, count in (("las", sum), ("uas", len))
        }

    def baseline(self, train: list[Parsed], test: list[Parsed]) -> tuple[str, Scores]:
        offsets = Counter(head - word for example in train for word, (head, _) in enumerate(example.gold, 1))
        side = commonest(Counter({"next": offsets[1], "previous": offsets[-1]}))
        relation_of = commonest_by_word(
            (word, arc[1]) for example in train for word, arc in zip(example.words, example.gold, strict=True)
        )
        predictions = [
            [
                ((number + 1) % (len(example.words) + 1) if side == "next" else number - 1, relation_of(word))
                for number, word in enumerate(example.words, 1)
            ]
            for example in test
        ]
        return f"the {side} word as head, with each word's commonest training relation", self.score(test, predictions)


class Parsing:
    def __init__(self, relations: list[str]) -> None:
        self._relations = relations

    def new_model(self, source: ModelSource, encoder: Encoder, dropout: float | None) -> BiaffineParser:
        model = load_pretrained(AutoModel, source, "model", dtype="float32", **label_options(self._relations))
        return BiaffineParser(model, encoder.max_length, dropout or 0)

    def encode(self, encoder: Encoder, examples: list[Parsed]) -> list[Window]:
        """Give each sentence one row, in which its windows follow each other. All but the last are full."""
        encoding, rows = encoder.words_in_windows([example.words for example in examples]), []
        owners, ids = encoding["overflow_to_sample_mapping"], {name: at for at, name in enumerate(self._relations)}
        for number, group in groupby(range(len(owners)), owners.__getitem__):
            windows, gold = [*group], examples[number].gold
            inputs = {
                "input_ids": [token for window in windows for token in encoding["input_ids"][window]],
                "word_ids": [0 if word is None else word + 1 for at in windows for word in encoding.word_ids(at)],
            }
            targets = {"heads": [head for head, _ in gold], "relations": [ids.get(name, IGNORED) for _, name in gold]}
            rows.append(Window(number, inputs, targets, weight=len(gold)))
        return rows

    def decode(self, examples: list[Parsed], windows: list[Window], logits: list[Tensor]) -> list[list[Arc]]:
        trees = []
        for example, padded in zip(examples, logits, strict=True):
            scores, relations = padded[: len(example.words), : len(example.words) + 1].permute(2, 0, 1).numpy()
            heads = best_tree(scores)
            trees.append([(head, self._relations[int(relations[word, head])]) for word, head in enumerate(heads)])
        return trees


def _universal(relation: str) -> str:
    return relation.partition(":")[0]
