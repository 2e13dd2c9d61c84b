"""Text is composed (NFC) as it is read, but a stock BERT's tokenizer gets it as it was typed."""

import sys
from functools import cache
from unicodedata import is_normalized, normalize


def in_every_form(characters: str) -> str:
    """Also their letters and accents apart, and the characters that composing turns into them, such as the ohm sign."""
    found = {*characters, *normalize("NFD", characters)}
    return "".join(sorted(found | {it for it in _replaced() if {*normalize("NFD", it)} <= found}))


@cache
def _replaced() -> list[str]:
    return [it for it in map(chr, range(sys.maxunicode + 1)) if not is_normalized("NFC", it)]
