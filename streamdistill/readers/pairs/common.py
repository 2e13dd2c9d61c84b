"""What the readers of parallel text share."""

from collections.abc import Iterable, Iterator
from itertools import chain

from streamdistill.readers.common import matching_fields
from streamdistill.utils.errors import UserError

Pair = tuple[str, str]  # a side that the source lacks is empty
Languages = tuple[str, str] | None  # of a pair's sides; None for the only two that a source has
Pairs = Iterator[tuple[Pair, float]]  # each with the share of its source that has been read

_SIDE_NAMES = [("source", "target"), ("src", "tgt"), ("src", "trg"), ("word", "translation"), ("text", "translation")]
_SIDE_NAMES += [("0", "1")]  # of a data frame that was given none


def language_key(keys: Iterable[str], language: str) -> str | None:
    """Return the key that names a language: `en`, or else `EN`, or else the first such as `en-GB` or `text_en`."""
    keys = list(keys)
    partly = (key for key in keys if language.lower() in _parts(key))
    return next(chain(matching_fields(keys, language), partly), None)


def _parts(key: str) -> list[str]:
    """Split a key where it may name a language. What follows a hyphen is a region, and `en-MT` is no Maltese."""
    parts = key.strip().partition("-")[0].split("_")
    return [part.lower() for at, part in enumerate(parts) if not (at and part.isupper() and len(parts[0]) <= 3)]


def source_and_target(keys: Iterable[str]) -> list[str] | None:
    """Return the two keys that name the sides without their languages, if there are such."""
    by_name = {key.strip().lower(): key for key in keys}
    return next(([by_name[name] for name in names] for names in _SIDE_NAMES if by_name.keys() >= {*names}), None)


def by_language(name: str, records: Iterable[dict[str, str]], languages: Languages) -> Iterator[Pair]:
    """Yield the sides of records that hold a text for each language. Refuse a source that lacks one of them."""
    keys_of: dict[tuple[str, ...], list[str | None]] = {}
    for record in records:
        if languages is None and len(texts := source_and_target(record) or [key for key in record if key != "id"]) > 1:
            if len(texts) > 2:
                raise UserError(f"{name} has texts for {_listed(texts)}; name two, as in {texts[0]},{texts[1]}={name}")
            languages = texts[0], texts[1]
        if (keys := keys_of.get(names := tuple(record))) is None:
            named = [language_key(names, language) for language in languages or ("", "")]
            keys = keys_of[names] = named if all(named) else [*(source_and_target(names) or named)]
        yield record.get(keys[0] or "", ""), record.get(keys[1] or "", "")
    if keys_of and not any(map(all, keys_of.values())):
        raise lacks_languages(name, languages, {key for names in keys_of for key in names})


def lacks_languages(name: str, languages: Languages, found: Iterable[str]) -> UserError:
    wanted = " and ".join(f"'{language}'" for language in languages) if languages else "two languages"
    return UserError(f"{name} has no pair of {wanted} (found: {_listed(found)}); name each language as the file does")


def _listed(keys: Iterable[str]) -> str:
    return ", ".join(key[:20] for key in sorted(keys)[:20])
