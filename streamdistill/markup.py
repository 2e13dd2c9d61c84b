"""Users' text as nothing but text, in each format that a result is written in."""

_LATEX = {it: f"\\{it}" for it in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # at the start of a row, these two would be options of the line break before it
    "*": "{*}",
    "±": r"$\pm$",
    "→": r"$\rightarrow$",
}


def markdown_text(text: str) -> str:
    return "".join(f"\\{it}" if it in "\\`*_~[]<>|&$#" else it for it in " ".join(text.split()))


def latex_text(text: str) -> str:
    return "".join(_LATEX.get(it, it) for it in " ".join(text.split()))


def spreadsheet_text(text: str) -> str:
    """A cell that starts like a formula would be run as one."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
