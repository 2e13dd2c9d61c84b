"""Byte-level BPE and SentencePiece entries in the student's WordPiece form."""

from functools import cache

from tokenizers import Tokenizer
from tokenizers.normalizers import BertNormalizer
from tokenizers.pre_tokenizers import BertPreTokenizer

CONTINUATION = "##"
_NORMALIZER, _SPLITTER = BertNormalizer(lowercase=False, strip_accents=False), BertPreTokenizer()


def spellings(tokenizer: Tokenizer) -> dict[int, str]:
    """The text of each entry, with the space before it if it starts a word. A part of a character gives U+FFFD.

    Entries cannot be matched as they are written: RoBERTa's mark for a space, Ġ, is also a Maltese letter.
    """
    decoder, reserved = tokenizer.decoder, tokenizer.get_added_tokens_decoder()
    entries = sorted((number, token) for token, number in tokenizer.get_vocab().items() if number not in reserved)
    return {number: decoder.decode(["x", token]).removeprefix("x") for number, token in entries}


def wordpiece(spelling: str) -> str | None:
    """None for what a BERT never looks up whole: blanks, parts of characters, and anything across punctuation."""
    text = spelling.removeprefix(" ")
    if _words(text) != [text]:
        return None
    return text if spelling.startswith(" ") or stands_alone(text[0]) else CONTINUATION + text


@cache
def stands_alone(character: str) -> bool:
    """Punctuation and Chinese characters are words of their own."""
    return len(_words("x" + character)) == 2


def _words(text: str) -> list[str]:
    return [word for word, _ in _SPLITTER.pre_tokenize_str(_NORMALIZER.normalize_str(text))]
