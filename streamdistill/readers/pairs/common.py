"""What the readers of parallel text share."""

import re
from collections.abc import Iterable, Iterator

from streamdistill.readers.common import matching_fields
from streamdistill.utils.errors import UserError

Pair = tuple[str, str]  # a side that the source lacks is empty
Languages = tuple[str, str] | None  # of a pair's sides; None for the first two that a source has
Pairs = Iterator[tuple[Pair, float]]  # each with the share of its source that has been read


def language_key(keys: Iterable[str], language: str) -> str | None:
    """Return the one key that names a language. `EN` and `en-GB` name `en`, where no key is just that."""
    keys = list(keys)
    found = matching_fields(keys, language) or [
        key for key in keys if re.split("[-_]", key.strip())[0].lower() == language.lower()
    ]
    return found[0] if len(found) == 1 else None


def by_language(name: str, records: Iterable[dict[str, str]], languages: Languages) -> Iterator[Pair]:
    """Yield the sides of records that hold a text for each language. Refuse a source that lacks one of them."""
    keys_of: dict[tuple[str, ...], list[str | None]] = {}
    for record in records:
        if languages is None and len(record) > 1:
            first, second, *_ = record
            languages = first, second
        if (keys := keys_of.get(names := tuple(record))) is None:
            keys = keys_of[names] = [language_key(names, language) for language in languages or ("", "")]
        yield record.get(keys[0] or "", ""), record.get(keys[1] or "", "")
    if keys_of and not any(map(all, keys_of.values())):
        found = ", ".join(key[:20] for key in sorted({key for names in keys_of for key in names})[:20])
        wanted = " and ".join(f"'{language}'" for language in languages) if languages else "two languages"
        raise UserError(f"{name} has no pair of {wanted} (found: {found}); name each language as the file does")
