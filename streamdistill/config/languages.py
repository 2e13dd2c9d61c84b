"""Parsing the flags that name languages: `LANG=VALUE` entries, and the pairs of `--parallel`."""

import re
from collections.abc import Mapping
from typing import Any

from streamdistill.config import presets
from streamdistill.config.fields import flag, listed
from streamdistill.utils.errors import UserError

NO_TEACHER = "none"
EVERY_LANGUAGE = "*"
READING_OPTIONS = ("text_field", "encoding", "documents", "max_text")  # each for one language, or for all
ALSO_FOR_ALL = ("kd_weight", "loss_weight", *READING_OPTIONS)
BY_LANGUAGE = ("corpus", "validation", "parallel", "sentence_teacher", "share", "extend_vocab", *ALSO_FOR_ALL)
LANGUAGE_NAME = r"\w[\w-]*"


def parse_teachers(value: Any) -> dict[str, str]:
    """Parse `LANG[=MODEL]` entries. A language that has neither a model nor a preset gets an empty string."""
    if isinstance(value, Mapping):
        value = [f"{language}={model}" for language, model in value.items()]
    entries = value if isinstance(value, list | tuple) else str(value).split(",")
    teachers: dict[str, str] = {}
    for entry in filter(None, (str(item).strip() for item in entries)):
        language, _, model = (part.strip() for part in entry.partition("="))
        if not re.fullmatch(LANGUAGE_NAME, language):
            raise ValueError(f"'{language}' is not a language name; write LANG=MODEL, as in xx={entry}")
        if language in teachers:
            raise ValueError(f"'{language}' is named twice")
        teachers[language] = NO_TEACHER if model.lower() == NO_TEACHER else model or presets.TEACHERS.get(language, "")
    return teachers


def unknown_language(language: str) -> str:
    return (
        f"--teachers: unknown language '{language}' (presets: {', '.join(presets.TEACHERS)}); "
        f"name its teacher, as in {language}=HUB_ID_OR_FOLDER, or write {language}={NO_TEACHER}"
    )


def by_language(name: str, value: Any) -> dict[str, list[str]]:
    """Parse a table, or `LANG=VALUE` entries, into each language's values. A pair of languages is one key, `mt,en`."""
    if isinstance(value, Mapping):
        value = [f"{language}={item}" for language, items in value.items() for item in listed(items)]
    table: dict[str, list[str]] = {}
    for entry in listed(value):
        language, _, item = entry.partition("=")
        if name in ALSO_FOR_ALL and "=" not in entry:
            language, item = EVERY_LANGUAGE, entry
        language = ",".join(map(str.strip, language.split(",")))
        if name == "parallel" and not (item and language.count(",") == len({*language.split(",")}) - 1 == 1):
            raise UserError(f"--parallel: '{entry}' needs two languages and their text, as in mt,en=FILE,FILE")
        if not item:
            raise UserError(f"{flag(name)}: '{entry}' needs a language and a value, as in LANG=VALUE")
        table.setdefault(language, []).append(item)
    return table
