"""Learning tokens for a BPE or Unigram tokenizer, by going on to merge the pieces that it cuts a corpus into."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import chain

import numpy as np
import regex
from tokenizers import Tokenizer
from tokenizers.models import BPE
from tokenizers.pre_tokenizers import WhitespaceSplit
from tokenizers.trainers import BpeTrainer

from streamdistill.vocabulary.editing import BYTE_TOKEN, TokenizerFile
from streamdistill.vocabulary.learning import LEAST_COUNT
from streamdistill.vocabulary.pieces import spellings

_FIRST_CODE_POINT = 0x10000  # the trainer merges characters, so each id is written as one from here on
_NO_LETTER = regex.compile(r"[^\p{L}\p{M}\u200c\u200d ]")
_BATCH = 100


def learn_merges(texts: Iterable[list[str]], file: TokenizerFile, count: int) -> list[str]:
    """Return what `file.extended` takes to gain up to `count` tokens, commonest first. Each lies within a word."""
    sample, learned = [*chain(*texts)], list[str]()
    if file.has_byte_fallback:  # its bytes cannot be merged, so characters come first
        common = (character for character, times in Counter(chain(*sample)).items() if times >= LEAST_COUNT)
        known = {*file.tokens}
        learned = [token for token in file.character_tokens(common) if token not in known][:count]
        file, count = file.extended(learned), count - len(learned)

    coded = [*_coded_words(sample, file.for_corpora(), len(file.tokens))]
    learner = Tokenizer(BPE())
    learner.pre_tokenizer = WhitespaceSplit()
    size = len(set[str]().union(*coded)) + 2 * count  # some merges give a token that is there already
    learner.train_from_iterator(coded, BpeTrainer(vocab_size=size, min_frequency=LEAST_COUNT, show_progress=False))

    def decoded(code: str) -> str:
        return reduce(file.joined, (file.tokens[ord(character) - _FIRST_CODE_POINT] or "" for character in code))

    known, new = {*file.tokens}, set[str]()
    for left, right in json.loads(learner.to_str())["model"]["merges"]:
        if len(new) == count:
            break
        learned.append(f"{decoded(left)} {decoded(right)}")
        new |= {decoded(left + right)} - known
    return learned


def _coded_words(texts: list[str], tokenizer: Tokenizer, size: int) -> Iterator[str]:
    """Yield each text's tokens as characters, with spaces between words and around all that is no letter."""
    codes, starts_word = np.full(size, ord(" "), dtype="<u4"), np.zeros(size, dtype=np.bool_)
    for number, text in spellings(tokenizer).items():
        token = str(tokenizer.id_to_token(number))
        if " " not in token and not BYTE_TOKEN.match(token):
            codes[number], starts_word[number] = _FIRST_CODE_POINT + number, text.startswith(" ")
    for start in range(0, len(texts), _BATCH):
        batch = texts[start : start + _BATCH]
        for text, encoding in zip(batch, tokenizer.encode_batch(batch, add_special_tokens=False), strict=True):
            ids, spans = np.array(encoding.ids, dtype=np.int64), np.array(encoding.offsets).reshape(-1, 2)
            others = np.searchsorted([match.start() for match in _NO_LETTER.finditer(text)], spans)
            is_other = others[:, 0] < others[:, 1]
            # A byte-level tokenizer cuts one character into several tokens, which end at the same place.
            is_apart = (is_other | np.roll(is_other, 1)) & (np.diff(spans[:, 1], prepend=0) > 0)
            breaks = is_apart | starts_word[ids] | (np.diff(np.array(encoding.word_ids), prepend=0) != 0)
            yield np.insert(codes[ids], np.flatnonzero(breaks), ord(" ")).tobytes().decode("utf-32-le")
