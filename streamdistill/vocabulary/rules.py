"""How the student's tokenizer normalizes text and splits it into words."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any
from unicodedata import is_normalized

from tokenizers import Regex, Tokenizer, normalizers, pre_tokenizers
from tokenizers.models import WordLevel

from streamdistill.config.settings import FORMAT_VERSION
from streamdistill.vocabulary.teacher import SpecialIds, TeacherVocabulary

SPECIAL_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
STUDENT_SPECIAL = SpecialIds(*range(len(SPECIAL_TOKENS)))

_ZERO_WIDTH_SPACE = "\u200b"  # Thai, Khmer, Lao and Burmese put it between words
# Controls that are not white space, the soft hyphen, direction marks, word joiners and the replacement character.
_NOT_TEXT = (
    r"[\x00-\x08\x0e-\x1f\x7f-\u0084\u0086-\u009f"
    r"\u00ad\u061c\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff\ufffd]"
)
# WordPiece reads a word of over 100 characters as [UNK]. A longer one is cut, if possible not before a combining mark.
_WORD = r"\S{1,100}(?!\p{M})|\S{1,100}"
_UNSTRIPPED = {"NFD": ["NFC"], "NFKD": ["NFKC"], "StripAccents": []}
_NFC = normalizers.NFC()


@dataclass(frozen=True)
class TextRules:
    """The defaults lose no letter, mark or joiner. Format version 1 has a stock `BertTokenizer`."""

    do_lower_case: bool = False
    strip_accents: bool = False
    tokenize_chinese_chars: bool = True
    drop_format_characters: bool = False  # such as ZWJ and ZWNJ, as BERT does
    version: int = FORMAT_VERSION

    @property
    def identity(self) -> dict[str, Any]:
        """Return the rules as they are hashed into the names of token stores."""
        return self._bert_options if self.version == 1 else asdict(self)

    def tokenizer(self, tokens: Iterable[str] = SPECIAL_TOKENS, added_words: Iterable[str] = (), **options: Any) -> Any:
        """Build a WordPiece tokenizer whose ids are the positions of `tokens`."""
        from transformers import BertTokenizer, PreTrainedTokenizerFast  # slow, and few processes need it

        options |= self._bert_options
        tokenizer = BertTokenizer(vocab={token: number for number, token in enumerate(tokens)}, **options)
        if self.version > 1:
            # A BertTokenizer would rebuild its normalizer from its options whenever it is loaded.
            backend = with_long_words_split(tokenizer.backend_tokenizer)
            backend.normalizer = self._normalizer()
            options |= tokenizer.special_tokens_map | {"model_input_names": tokenizer.model_input_names}
            tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, **options)
        tokenizer.add_tokens(list(added_words))
        return tokenizer

    def keep_more_than(self, teacher: TeacherVocabulary, characters: str) -> bool:
        """Tell whether these rules keep any of the characters that the teacher folds or drops."""
        normalize = self.tokenizer().backend_tokenizer.normalizer.normalize_str
        return any(normalize(char).strip() != teacher.normalize(composed(char)).strip() for char in characters)

    def applied_to(self, normalizer: dict[str, Any] | None) -> dict[str, Any]:
        """Return another tokenizer's normalizer, as JSON, changed to compose text first and to follow these rules."""
        nfc, spaces, not_text, bert = json.loads(self._normalizer().__getstate__())["normalizers"]
        own, steps = [*_steps(normalizer)], [nfc, spaces]
        strips = not self.strip_accents and any(step["type"] == "StripAccents" for step in own)
        for step in own:
            if step["type"] == "BertNormalizer":
                changed = [not_text, step | {name: bert[name] for name in ("clean_text", "strip_accents")}]
            elif strips and step["type"] in _UNSTRIPPED:
                changed = [{"type": name} for name in _UNSTRIPPED[step["type"]]]
            else:
                changed = [step]
            steps += [new for new in changed if new not in steps[:3]]
        return {"type": "Sequence", "normalizers": steps}

    @property
    def _bert_options(self) -> dict[str, bool]:
        return {name: getattr(self, name) for name in ("do_lower_case", "strip_accents", "tokenize_chinese_chars")}

    def _normalizer(self) -> normalizers.Normalizer:
        bert = normalizers.BertNormalizer(
            self.drop_format_characters, self.tokenize_chinese_chars, self.strip_accents, self.do_lower_case
        )
        spaces, not_text = normalizers.Replace(_ZERO_WIDTH_SPACE, " "), normalizers.Replace(Regex(_NOT_TEXT), "")
        return normalizers.Sequence([_NFC, spaces, not_text, bert])


def _steps(normalizer: dict[str, Any] | None) -> Iterator[dict[str, Any]]:
    if normalizer and normalizer["type"] == "Sequence":
        for step in normalizer["normalizers"]:
            yield from _steps(step)
    elif normalizer:
        yield normalizer


def text_rules(
    teachers: Mapping[str, TeacherVocabulary], tokenization: str = "student", version: int = FORMAT_VERSION
) -> TextRules:
    """Return the student's rules. It drops case only if every teacher does.

    It drops marks and joiners only if it trains on the tokens of teachers that all drop them.
    """
    vocabularies, as_teachers = teachers.values(), tokenization == "teacher" or version == 1
    return TextRules(
        all(teacher.lowers_case for teacher in vocabularies),
        as_teachers and all(teacher.strips_marks for teacher in vocabularies),
        any(not teacher.is_wordpiece or len(teacher.words("中文")) == 2 for teacher in vocabularies),
        as_teachers and not any("\u200c" in teacher.normalize("x\u200cx") for teacher in vocabularies),
        version,
    )


def composed(text: str) -> str:
    """Return `text` in NFC and with real spaces between its words, as teachers need it.

    The student's tokenizer begins with the same steps. Python's NFC follows another Unicode version.
    """
    return (text if is_normalized("NFC", text) else _NFC.normalize_str(text)).replace(_ZERO_WIDTH_SPACE, " ")


def with_long_words_split(tokenizer: Tokenizer) -> Tokenizer:
    """Return a WordPiece tokenizer that reads a script without spaces, and not [UNK] for each run of it."""
    if json.dumps(_WORD) in (saved := tokenizer.to_str()):
        return tokenizer
    copy = Tokenizer.from_str(saved)
    steps = [step for step in (copy.pre_tokenizer, pre_tokenizers.Split(Regex(_WORD), "isolated")) if step is not None]
    copy.pre_tokenizer, copy.encode_special_tokens = pre_tokenizers.Sequence(steps), tokenizer.encode_special_tokens
    return copy


def last_word_start(text: str) -> int:
    """Return where the student's tokenizer starts the last word of `text`, or 0 if there is none."""
    offsets = _word_splitter().encode(text, add_special_tokens=False).offsets
    return offsets[-1][0] if offsets else 0


@cache
def _word_splitter() -> Tokenizer:
    tokenizer = TextRules().tokenizer().backend_tokenizer
    tokenizer.model = WordLevel({"": 0}, unk_token="")
    return tokenizer
