"""One spelling for each label, in all splits of a task."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from itertools import permutations

from streamdistill.config.fields import listed
from streamdistill.evaluation.examples import Examples, Splits, label_names
from streamdistill.evaluation.protocol import TaskSettings
from streamdistill.utils.errors import UserError
from streamdistill.utils.progress import Progress

_UNIVERSAL_TAGS = {"ADJ", "ADP", "ADV", "AUX", "CCONJ", "DET", "INTJ", "NOUN", "NUM", "PART", "PRON", "PROPN"}
_UNIVERSAL_TAGS |= {"PUNCT", "SCONJ", "SYM", "VERB", "X"}
_RARE_SHARE = 0.2  # of space-separated labels may be so rare that they have only one partner


def unify_labels(splits: Splits, settings: TaskSettings, progress: Progress) -> Splits:
    """Spell the labels that differ only in case as training mostly does, and make lists of a multilabel task's."""
    if settings.task in ("qa", "parse"):
        return splits
    if settings.task == "multilabel":
        splits = _with_label_lists(splits, settings.title)
    prefix = len("B-") if settings.task == "ner" else 0
    counts = Counter(label[prefix:] for example in splits.train for label in listed(example.gold))
    found = [*(name for name, _ in counts.most_common()), *(name[prefix:] for name in label_names(splits.examples()))]
    # Other tag sets tell tags apart by case, as Vietnamese does Np from NP.
    if settings.task == "pos" and not {tag.upper() for tag in found} <= _UNIVERSAL_TAGS:
        return splits
    key: Callable[[str], str] = entity_key if settings.task == "ner" else str.casefold
    usual = {key(name): name for name in reversed(found)}
    if not (renamed := {name: usual[key(name)] for name in found if name != usual[key(name)]}):
        return splits
    pairs = ", ".join(f"{old[:30]} as {new[:30]}" for old, new in sorted(renamed.items())[:8])
    progress.note(
        f"{settings.title}: {len(renamed):,} label(s) differ from another only in case, and count as it: {pairs}"
    )

    def respelled(gold: str | list[str]) -> str | list[str]:
        labels = [label[:prefix] + renamed.get(label[prefix:], label[prefix:]) for label in listed(gold)]
        return labels[0] if isinstance(gold, str) else sorted(set(labels)) if settings.task == "multilabel" else labels

    return _with_golds(splits, respelled)


def entity_key(kind: str) -> str:
    """Return what all spellings of an entity type share. A lone letter keeps its case, as Czech's `P` is not `p`."""
    return kind.casefold() if len(kind) > 1 else kind


def _with_label_lists(splits: Splits, title: str) -> Splits:
    """Turn the cells that showed no list into lists. Their spaces separate labels if no cell shows another way."""
    golds = [example.gold for example in splits.examples()]
    if any(isinstance(gold, list) and gold for gold in golds):
        return _with_golds(splits, listed)
    cells = sorted({gold for gold in golds if gold})
    cells_with: dict[str, set[str]] = defaultdict(set)
    for cell in map(str.casefold, cells):
        for word in cell.split():
            cells_with[word].add(cell)
    phrases = [cell for cell in cells if len(cell.split()) > 1]
    words = {word for phrase in phrases for word in phrase.casefold().split()}
    if all(len(cells_with[word]) == 1 for word in words):  # no word occurs in another cell, so these are names
        return _with_golds(splits, listed)
    # A word is a label if it stands alone, or turns up in other company than the word beside it.
    doubtful = {
        word: phrase
        for phrase in reversed(phrases)
        for word, other in permutations(set(phrase.casefold().split()), 2)
        if word not in cells_with[word] and (len(cells_with[word]) == 1 or cells_with[word] == cells_with[other])
    }
    if len(doubtful) > _RARE_SHARE * len(words):
        raise UserError(
            f"{title}: {min(doubtful.values(), key=len)[:60]!r} could be one label or several; "
            "put commas between labels, or use --task classify if each text has one"
        )
    return _with_golds(splits, lambda gold: sorted(set(gold.split())) if isinstance(gold, str) else gold)


def _with_golds(splits: Splits, change: Callable[[str | list[str]], str | list[str]]) -> Splits:
    def changed(examples: Examples) -> Examples:
        return [replace(example, gold=change(example.gold)) for example in examples]

    tests = {name: changed(examples) for name, examples in splits.tests.items()}
    return Splits(changed(splits.train), changed(splits.validation), tests)
