"""A corpus as short passages with hidden words. Neither depends on any tokenizer."""

import heapq
import unicodedata
from collections.abc import Iterator

import numpy as np
import regex

from streamdistill.data import rng
from streamdistill.evaluation.examples import Cloze
from streamdistill.evaluation.protocol import TaskSettings
from streamdistill.evaluation.scripts import SEPARATORS, UNSPACED
from streamdistill.readers.common import Reading
from streamdistill.readers.sources import read_documents
from streamdistill.utils.errors import UserError

_PASSAGE_WORDS = 200
_HIDDEN = 0.15
_JOINERS = r"\u200c\u200d\u2060\u00ad"  # unseen, and inside a word
# A letter of a script with no spaces, with its marks and the consonants that are stacked under it.
_LETTER = rf"[{UNSPACED}&&[\p{{L}}\p{{N}}]](?:\p{{InSC=Invisible_Stacker}}\p{{L}}|[\p{{M}}{_JOINERS}])*+"
_RUN = rf"(?:{_LETTER}){{1,12}}+(?!{UNSPACED})"  # a longer one is a phrase, in text that marks only some of its words
# Such a script's words are known only where U+200B marks them. Elsewhere each letter stands for one.
_UNSPACED_WORD = rf"(?<=\u200b){_RUN}|(?<![{UNSPACED}{_JOINERS}]){_RUN}(?=\u200b)|{_LETTER}"
_SPACED_WORD = rf"[[\p{{L}}\p{{N}}]--{UNSPACED}][[[\p{{L}}\p{{N}}]--{UNSPACED}]\p{{M}}{_JOINERS}]*"
_WORD = regex.compile(f"{_SPACED_WORD}|{_UNSPACED_WORD}", regex.V1)
_PIECE = rf"(?>[^\s{SEPARATORS}{UNSPACED}]++|{_UNSPACED_WORD}|\S)"  # a word with its punctuation
_PASSAGE = regex.compile(rf"(?:{_PIECE}[\s{SEPARATORS}]*+){{1,{_PASSAGE_WORDS}}}", regex.V1)


def sample_passages(source: str, settings: TaskSettings) -> list[str]:
    """Sample `max_eval` passages by content hash, so that the order and the format of the files do not matter."""
    documents = read_documents(source, Reading(settings.text_column or "text", settings.encoding))
    passages = (passage for document in documents for passage in _passages(document))
    assert settings.max_eval
    if not (sample := heapq.nsmallest(settings.max_eval, passages, key=rng.key)):
        raise UserError(f"{source} holds no words")
    return sample


def hide_words(passage: str, seed: int) -> Cloze:
    """Choose 15% of a passage's words to mask, depending only on the text and the seed."""
    spans = [word.span() for word in _WORD.finditer(passage)]
    order = rng.shuffled(np.arange(len(spans)), rng.key("hidden words", seed, passage))
    hidden = [spans[number] for number in sorted(order[: max(round(_HIDDEN * len(spans)), 1)])]
    return Cloze(passage, hidden, [passage[start:end] for start, end in hidden])


def _passages(document: str) -> Iterator[str]:
    for match in _PASSAGE.finditer(unicodedata.normalize("NFC", document)):
        if _WORD.search(passage := " ".join(match[0].split())):
            yield passage
