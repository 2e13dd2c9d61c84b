"""Building validated examples from a table's cells."""

import math
import re
import unicodedata
from collections.abc import Iterator
from typing import Any

from streamdistill.config.fields import listed
from streamdistill.evaluation.examples import Labelled, Question, Tagged
from streamdistill.evaluation.labels import entity_key
from streamdistill.evaluation.protocol import TaskSettings
from streamdistill.evaluation.readers.columns import SPAN_TAG, tagging_columns
from streamdistill.evaluation.readers.table import Table, Unlabelled
from streamdistill.readers.common import as_text
from streamdistill.utils.errors import UserError

_LANGUAGE_PREFIX = re.compile(r"[a-z][a-z-]+:")
_EDGES, _SUFFIXED = {"B", "I", "E", "S"}, re.compile(".+[-_][BI]")
_YES, _NO = {"1", "true", "yes"}, {"0", "false", "no", ""}
_GAP = r"[\s\u200b\ufeff]"


def tagged(table: Table, settings: TaskSettings, spans: bool) -> Iterator[Tagged]:
    word_column, tag_column = tagging_columns(table, settings, spans)
    rows = list(zip(table.locations, table.columns[word_column], table.columns[tag_column], strict=True))
    for location, words, tags in rows:
        if not (isinstance(words, list) and isinstance(tags, list) and len(words) == len(tags)):
            raise UserError(f'{location}: "{word_column}" and "{tag_column}" must be lists of one length')
        if any(map(_is_null, words)):
            raise UserError(
                f'{location} has a null among its "{word_column}"; write the word, or remove it and its tag'
            )
    all_tags = {label_of(tag) for *_, tags in rows for tag in tags}
    if all_tags <= {"_", "", "O"}:
        raise Unlabelled(f'{table.name} has no tags in "{tag_column}"; name their column with --label-column')
    span_tags = {tag for tag in all_tags if SPAN_TAG.fullmatch(tag) or tag in _EDGES}
    bare = all_tags - span_tags - {"O", ""}
    if spans and bare and (span_tags or "O" not in all_tags or any(map(_SUFFIXED.fullmatch, bare))):
        raise UserError(
            f'{table.name}: column "{tag_column}" has {min(bare)[:30]!r}, and not only tags like O and B-PER; '
            "write the tags so, or choose another column with --label-column"
        )
    prefix = _shared_prefix([str(word) for _, words, _ in rows for word in words if str(word).strip()])
    for location, words, tags in rows:
        pairs = [
            (text_of(location, word).removeprefix(prefix), _required(location, tag))
            for word, tag in zip(words, tags, strict=True)
        ]
        if pairs := [pair for pair in pairs if pair[1] != "_"]:  # records of a treebank keep its multiword tokens so
            words, gold = map(list, zip(*pairs, strict=True))
            yield Tagged(words, as_iob2(gold) if spans else gold)


def as_iob2(tags: list[str]) -> list[str]:
    """Convert tags to IOB2 from IOB1, IOB2, BIOES, BILOU, BMES, bare types or bare prefixes."""
    converted, open_type = [], None
    for tag in tags:
        match = SPAN_TAG.fullmatch(f"{tag}-ENTITY" if tag in _EDGES else tag)
        edge, kind = match.groups() if match else ("I", tag)
        goes_on = edge in "IMEL" and entity_key(kind) == open_type
        converted.append("O" if tag == "O" else f"I-{kind}" if goes_on else f"B-{kind}")
        open_type = entity_key(kind) if edge in "BIM" else None
    return converted


def labelled(table: Table, columns: list[str], pair: bool = False, multilabel: bool = False) -> Iterator[Labelled]:
    """Yield the examples, less the rows whose text is null or that the data marks as having no label.

    A multilabel cell that shows no list stays a string, as only all splits together tell what its spaces mean.
    """
    count = 2 if pair else 1
    text_columns, label_columns = columns[:count], columns[count:]
    cells = table.columns[label_columns[0]]
    golds: list[Any]
    if {label_of(cell) for name in label_columns for cell in table.columns[name]} <= {"", "-", "-1", "[]"}:
        raise Unlabelled(f"{table.name} has no labels in {table.describe(label_columns)}")
    if not multilabel:
        golds = [_required(location, cell) for location, cell in zip(table.locations, cells, strict=True)]
    elif len(label_columns) > 1:
        golds = [
            sorted(name for name in label_columns if _is_set(location, table.columns[name][row]))
            for row, location in enumerate(table.locations)
        ]
    else:
        golds = _label_sets([_label_list(cell) for cell in cells])
        golds = [gold[0] if gold == [label_of(cell)] else gold for cell, gold in zip(cells, golds, strict=True)]
    undecided = [] if multilabel else _undecided_labels(table, set(golds))
    examples = [
        (location, Labelled([text_of(location, table.columns[name][row]).strip() for name in text_columns], gold))
        for row, (location, gold) in enumerate(zip(table.locations, golds, strict=True))
        if gold not in undecided and not any(_is_null(table.columns[name][row]) for name in text_columns)
    ]
    # Published sets have the odd empty text. With a label that no text has, the row is a title or a total.
    with_text = {label for _, example in examples if all(example.texts) for label in listed(example.gold)}
    for location, example in examples:
        if not with_text.issuperset(listed(example.gold)):
            raise UserError(f"{location} has no text; add it or remove the row, or pass --text-column")
        yield example


def _undecided_labels(table: Table, labels: set[str]) -> list[str]:
    """Return the labels that mark a row whose annotators did not agree: SNLI's `-`, and -1 in its numbered exports."""
    names = {name.lower() for name in table.columns}
    inference = {"premise", "hypothesis"} <= names or {"sentence1", "sentence2"} <= names
    numbered = inference and "2" in labels and labels <= {"-1", "0", "1", "2"}
    return ["-1"] if numbered else [] if "+" in labels else ["-"]


def questions(table: Table) -> Iterator[Question]:
    """Yield the examples, less the rows whose question or context is null."""
    if missing := [name for name in ("question", "context", "answers") if name not in table.columns]:
        raise UserError(f'{table.name} has no "{missing[0]}"; --task qa reads SQuAD\'s JSON, or its flat records')
    if not any(cell.get("text") if isinstance(cell, dict) else cell for cell in table.columns["answers"]):
        raise Unlabelled(f"{table.name} has no answers")
    for row, location in enumerate(table.locations):
        question, context, answers = (table.columns[name][row] for name in ("question", "context", "answers"))
        if _is_null(question) or _is_null(context):
            continue
        (texts, near), context, start = _answers(location, answers), text_of(location, context), None
        if texts:
            if not (span := _find_answer(texts[0], context, near)):
                raise UserError(
                    f"{location}: the answer {texts[0][:60]!r} is not in its context; mend or remove the question"
                )
            start, texts[0] = span[0], context[slice(*span)]
        yield Question(text_of(location, question).strip(), context, texts, start)


def _answers(location: str, answers: Any) -> tuple[list[str], int]:
    """Return the texts of a question's answers, and where the first one is said to start."""
    try:
        if isinstance(answers, dict):
            answers = [dict(zip(answers, values, strict=True)) for values in zip(*answers.values(), strict=True)]
        if any(_is_null(answer["text"]) for answer in answers):
            raise ValueError
        found = [(text, answer) for answer in answers if (text := text_of(location, answer["text"]).strip())]
        return [text for text, _ in found], int(found[0][1].get("answer_start") or 0) if found else 0
    except (KeyError, OverflowError, TypeError, ValueError):
        raise UserError(
            f'{location}: "answers" must give each one\'s "text", and its "answer_start" as a whole number'
        ) from None


def _find_answer(answer: str, context: str, near: int) -> tuple[int, int] | None:
    """Return the span of the answer in the context, whose white space may differ in kind, or else in place too."""
    words = [word for word in re.split(_GAP, answer) if word] or [answer]
    for gap, parts in ((f"{_GAP}+", words), (f"{_GAP}*", list("".join(words)))):
        spans = [match.span(1) for match in re.finditer(f"(?=({gap.join(map(re.escape, parts))}))", context)]
        if spans:
            # Offsets drift when a file is edited, or its characters are composed. The nearest one is the one meant.
            return min(spans, key=lambda span: abs(span[0] - near))
    return None


def _shared_prefix(words: list[str]) -> str:
    """Return the language prefix, such as WikiANN's `mt:`, if every word has it."""
    match = _LANGUAGE_PREFIX.match(next(iter(words), ""))
    return match[0] if match and all(word.startswith(match[0]) for word in words) else ""


def _is_null(value: Any) -> bool:
    """Return whether a value is missing. A data frame saves such a one as NaN."""
    return value is None or (isinstance(value, float) and math.isnan(value))


def text_of(location: str, value: Any) -> str:
    if isinstance(value, list | dict):
        raise UserError(f"{location} has a {type(value).__name__} where text should be; pass --text-column")
    return unicodedata.normalize("NFC", as_text(location, "", str(value)))


def label_of(value: Any) -> str:
    """Normalize a cell to a label. `1.0` becomes `1`, as a data frame with a missing value saves integers so."""
    text = "" if _is_null(value) else unicodedata.normalize("NFC", str(value)).strip()
    return text.lower() if text.lower() in ("true", "false") else re.sub(r"^(-?\d+)\.0*$", r"\1", text)


def _required(location: str, value: Any) -> str:
    if isinstance(value, list | dict):
        raise UserError(f"{location} has several labels where one should be; use --task multilabel, or --label-column")
    if not (label := label_of(value)):
        raise UserError(f"{location} has no label; add it or remove the row, or pass --label-column")
    return label


def _label_list(cell: Any) -> list[str]:
    """Parse labels from a list, a dict of flags, or `a,b`, `a|b`, `3 7`, `['a', 'b']` or NumPy's `['a' 'b']`."""
    if isinstance(cell, dict):
        cell = [label for label, flag in cell.items() if flag]
    elif not isinstance(cell, list):
        text = label_of(cell).strip("[]")
        gaps = r"[,;|\s]" if re.fullmatch(r"([\d.\s]|True|False)+", text) else r"[,;|]|(?<=['\"])\s+(?=['\"])"
        cell = [part.strip(" '\"") for part in re.split(gaps, text)]
    return list(filter(None, map(label_of, cell)))


def _label_sets(lists: list[list[str]]) -> list[list[str]]:
    if (
        len({len(labels) for labels in lists}) == 1
        and len(lists[0]) > 1
        and set().union(*lists) <= {"0", "1", "false", "true"}
    ):
        lists = [[str(at) for at, flag in enumerate(flags) if flag in _YES] for flags in lists]  # one flag a label
    return [sorted(set(labels)) for labels in lists]


def _is_set(location: str, cell: Any) -> bool:
    if (value := label_of(cell).lower()) not in _YES | _NO:
        raise UserError(f"{location} has {value!r} in a label's column, where 0 or 1 should be")
    return value in _YES
