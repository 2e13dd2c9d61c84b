"""Escaping users' text for Markdown, LaTeX and spreadsheets."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # at the start of a row, these two would be options of the line break before it
    "*": "{*}",
    '"': "''",
    "ß": r"\ss{}",
    "±": r"$\pm$",
    "→": r"$\rightarrow$",
}

_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)


class Bold(str):
    """Text that a table sets in bold."""


def markdown_text(text: str) -> str:
    escaped = re.sub(r"[\\`*_~<>|&$#]|\[(?![\d., -]+\](?![(:\[]))", r"\\\g<0>", " ".join(text.split()))
    return f"**{escaped}**" if isinstance(text, Bold) else escaped


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> str:
    """Return a Markdown table whose first `left` columns are left-aligned, and the others right-aligned."""
    top, *body = (f"| {' | '.join(map(markdown_text, row))} |" for row in (header, *rows))
    return "\n".join([top, "|---" * left + "|--:" * (len(header) - left) + "|", *body])


def latex_text(text: str) -> str:
    escaped = "".join(map(_latex_character, " ".join(text.split())))
    return rf"\textbf{{{escaped}}}" if isinstance(text, Bold) else escaped


def _latex_character(character: str) -> str:
    """Write a character so that every engine takes it. pdfLaTeX stops at one that it lacks, so it gets the number."""
    if character in _LATEX or " " <= character <= "~":
        return _LATEX.get(character, character)
    letter, mark = (parts := unicodedata.normalize("NFD", character))[0], parts[1:]
    if letter.isascii() and letter.isalpha() and mark in _ACCENTS:
        return f"\\{_ACCENTS[mark]}{{{letter}}}"
    return rf'\ifdefined\Umathchar\char"{ord(character):X}{{}}\else(U+{ord(character):04X})\fi{{}}'


def spreadsheet_text(text: str) -> str:
    """Escape a cell that a spreadsheet would otherwise run as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
