"""Which of a table's columns hold the text and the labels: by flag, else by name, else by content."""

import re
from collections.abc import Sequence

from streamdistill.evaluation.protocol import TaskSettings
from streamdistill.evaluation.readers.table import Table
from streamdistill.utils.errors import UserError

WORD_NAMES = ("tokens", "words", "form", "token", "word")
_POS_NAMES, _ENTITY_NAMES = ("upos", "pos_tags", "pos"), ("ner_tags", "ner")
_CLASS_NAMES = ("label", "labels", "gold_label", "category", "class", "sentiment", "topic", "tags", "tag", "target")
LABEL_NAMES = (*_POS_NAMES, *_ENTITY_NAMES, *_CLASS_NAMES)
_TEXT_NAMES = ("text", "sentence")
_PAIR_NAMES = (("premise", "hypothesis"), ("sentence1", "sentence2"), ("sentence_a", "sentence_b"), ("text1", "text2"))
KNOWN_NAMES = {*LABEL_NAMES, *_TEXT_NAMES, *(name for pair in _PAIR_NAMES for name in pair), "id"}

SPAN_TAG = re.compile(r"([BIMESLU])[-_](.+)")
_FRACTION = re.compile(r"-?\d*[.]\d*[1-9]\d*")


def tagging_columns(table: Table, settings: TaskSettings, spans: bool) -> tuple[str, str]:
    """Return the names of the word column and the tag column. With `spans`, look for entity tags."""
    lists = [name for name, cells in table.columns.items() if all(isinstance(cell, list) for cell in cells)]
    values = {name: {str(value) for cell in table.columns[name] for value in cell} for name in lists}
    filled = [name for name in lists if not all(value.isdecimal() or value in "_-" for value in values[name])]
    tags = table.named(settings.label_column, "label_column") if settings.label_column else None
    words = _chosen(table, settings.text_column, "text_column", WORD_NAMES)
    if words is None:
        words = table.sole([name for name in filled if name != tags][:1], "lists of words", "text_column")
    if tags := tags or _chosen(table, None, "label_column", (*(_ENTITY_NAMES if spans else _POS_NAMES), *_CLASS_NAMES)):
        return words, tags
    others = [name for name in filled if name != words]
    span_columns = [name for name in others if all(tag == "O" or SPAN_TAG.fullmatch(tag) for tag in values[name])]
    # Beside the entities, CoNLL-2003 has phrase chunks.
    unchunked = [name for name in span_columns if not values[name] & {"B-NP", "I-NP"}]
    if not spans:
        # IndoNLU writes B-NN and I-NN. Unlike entities, such tags leave no word outside.
        plain = [name for name in others if name not in span_columns]
        prefixed = [name for name in (unchunked if plain else span_columns) if "O" not in values[name]]
        return words, table.sole(plain + prefixed, "part-of-speech tags", "label_column")
    entities = unchunked or span_columns
    return words, table.sole(
        entities or [name for name in others if "O" in values[name]], "entity tags", "label_column"
    )


def parsing_columns(table: Table, settings: TaskSettings) -> list[str]:
    """Return the names of the columns of the words, their heads and their relations."""
    found = [
        _chosen(table, settings.text_column, "text_column", WORD_NAMES),
        _chosen(table, None, "", ("head", "heads")),
        _chosen(table, settings.label_column, "label_column", ("deprel", "deprels", "deps", "relations")),
    ]
    if not all(found):
        raise UserError(
            f"{table.name} is no treebank (found: {table.describe([*table.columns])}); --task parse reads CoNLL-U, "
            'or records with "tokens", "head" and "deprel"'
        )
    return [*filter(None, found)]


def labelling_columns(table: Table, settings: TaskSettings, pair: bool = False, multilabel: bool = False) -> list[str]:
    """Return the names of the text column, or of a pair's two, followed by those of the label columns."""
    named = settings.label_column.split(",") if settings.label_column else []
    if len(named) > 1 and not multilabel:
        raise UserError(f"--label-column names {len(named)} columns, and --task {settings.task} has one label")
    labels = [table.named(name.strip(), "label_column") for name in named]
    texts = _text_columns(table, settings, pair, taken=labels)
    if not labels:
        others = [name for name in table.columns if name not in texts]
        known = [name for name in others if name.lower() in _CLASS_NAMES]
        exact = [name for name in known if name.lower() in ("label", "labels", "gold_label")]
        found = exact or [name for name in others if name in known or _like_labels(table.columns[name])]
        labels = [table.sole(found, "the labels", "label_column")]
    if any(_FRACTION.fullmatch(str(cell)) for name in labels for cell in table.columns[name]):
        raise UserError(f"{table.name}: {table.describe(labels)} holds measurements, not classes; pass --label-column")
    return [*texts, *labels]


def _text_columns(table: Table, settings: TaskSettings, pair: bool, taken: list[str]) -> list[str]:
    prose = [name for name, cells in table.columns.items() if name not in taken and _like_text(cells)]
    if not pair:
        text = _chosen(table, settings.text_column, "text_column", _TEXT_NAMES)
        return [text or table.sole(prose, "the text", "text_column")]
    first = _chosen(table, settings.text_column, "text_column", [names[0] for names in _PAIR_NAMES])
    second = _chosen(table, settings.pair_column, "pair_column", [names[1] for names in _PAIR_NAMES])
    prose = [name for name in prose if name not in (first, second)]
    first = first or table.sole(prose[:1] if len(prose) == 2 and not second else prose, "the first text", "text_column")
    return [first, second or table.sole([name for name in prose if name != first], "the second text", "pair_column")]


def _chosen(table: Table, wanted: str | None, setting: str, usual: Sequence[str]) -> str | None:
    if wanted:
        return table.named(wanted, setting)
    by_lower_name = {name.strip().lower(): name for name in table.columns}
    return next((by_lower_name[name] for name in usual if name in by_lower_name), None)


def _like_text(cells: list[object]) -> bool:
    """Return whether most cells are prose (several words, or a script without spaces) and few repeat."""
    wordy = [
        cell
        for cell in cells
        if isinstance(cell, str) and (" " in cell or not cell.isascii()) and re.search(r"[^\W\d]", cell)
    ]
    return 2 * len(wordy) > len(cells) and 4 * len(set(wordy)) > len(cells) and not _like_label_lists(wordy)


def _like_label_lists(cells: list[str]) -> bool:
    parts = [part.strip() for cell in cells for part in re.split("[,;|]", cell)]
    return 2 * len(set(parts)) <= len(parts) and 10 * len(set(" ".join(parts).split())) <= len(parts) + 40


def _like_labels(cells: list[object]) -> bool:
    """Return whether the cells look like labels: values that recur, unlike ids, and are not fractions."""
    values = [part.strip() for cell in cells for part in re.split("[,;|]", str(cell))]
    distinct = set(values) - {"", "None"}
    return 1 < len(distinct) <= max(len(values) // 2, 2) and not any(map(_FRACTION.fullmatch, distinct))
