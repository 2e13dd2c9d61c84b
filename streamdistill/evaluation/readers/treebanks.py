"""Building dependency trees from a table's cells."""

from collections.abc import Iterator

from streamdistill.evaluation.examples import Parsed
from streamdistill.evaluation.protocol import TaskSettings
from streamdistill.evaluation.readers.building import label_of, text_of
from streamdistill.evaluation.readers.columns import parsing_columns
from streamdistill.evaluation.readers.table import Table, Unlabelled
from streamdistill.evaluation.trees import find_cycle
from streamdistill.utils.errors import UserError

_MAX_WORDS = 2000  # a parser scores every pair of a sentence's words
_BLANK = ("_", "", "None")


def parsed(table: Table, settings: TaskSettings) -> Iterator[Parsed]:
    names = parsing_columns(table, settings)
    rows = list(zip(table.locations, *(table.columns[name] for name in names), strict=True))
    for location, *cells in rows:
        if not all(isinstance(cell, list) and len(cell) == len(cells[0]) for cell in cells):
            raise UserError(f"{location}: {', '.join(names)} must be lists of one length")
    if all(label_of(head) in _BLANK for _, _, heads, _ in rows for head in heads):
        raise Unlabelled(f'{table.name} has no heads in "{names[1]}"; --task parse needs a treebank')
    for row, (location, words, heads, relations) in enumerate(rows):
        triples = [*zip(words, map(label_of, heads), map(label_of, relations), strict=True)]
        if "form" in table.columns and "id" in table.columns:
            _check_numbering(location, table.columns["id"][row])
        else:  # records of a treebank keep its multiword tokens and empty nodes, with no head
            triples = [triple for triple in triples if triple[1] not in _BLANK]
        if triples:
            yield _tree(location, triples)


def _check_numbering(location: str, ids: object) -> None:
    if isinstance(ids, list) and [*map(str, ids)] != [str(number + 1) for number in range(len(ids))]:
        raise UserError(f"{location} does not number its words 1, 2, 3 and so on; put a blank line between sentences")


def _tree(location: str, triples: list[tuple[str, str, str]]) -> Parsed:
    if (count := len(triples)) > _MAX_WORDS:
        raise UserError(f"{location} has {count:,} words, past the limit of {_MAX_WORDS:,}; split it into sentences")
    for number, (_, head, relation) in enumerate(triples, 1):
        if not (head.isdecimal() and len(head) < 9 and int(head) <= count):
            raise UserError(f"{location}: word {number} has the head {head[:20]!r}; expected 0 to {count}")
        if relation in _BLANK:
            raise UserError(f"{location}: word {number} has no relation; add it, or remove the sentence")
    arcs = [(int(head), relation) for _, head, relation in triples]
    if cycle := find_cycle([0, *(head for head, _ in arcs)]):
        raise UserError(f"{location} is no tree, as the heads of word {cycle[0]} lead back to it; mend or remove it")
    return Parsed([text_of(location, word) for word, *_ in triples], arcs)
