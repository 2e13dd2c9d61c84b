"""Results as tables and as JSON files."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rich import box
from rich.table import Column, Table
from rich.text import Text

from streamdistill.cli.terminal import printable
from streamdistill.utils.files import write_output
from streamdistill.utils.markup import Bold


def table(title: str, rows: Iterable[Mapping[str, str]], left: int = 1) -> Table:
    """Build a table with a column for each key of the rows. The first `left` are left-aligned, the others right."""
    rows = list(rows)
    columns = [
        Column(printable(name), justify="left" if number < left else "right", overflow="fold")
        for number, name in enumerate(rows[0])
    ]
    result = Table(
        *columns,
        title=printable(title),
        title_justify="left",
        title_style="bold",
        box=box.SIMPLE_HEAD,
        min_width=len(title),
    )
    for row in rows:
        result.add_row(*(Text(printable(cell), "bold" if isinstance(cell, Bold) else "") for cell in row.values()))
    return result


def save_json(path: Path | None, content: Any) -> None:
    if path is not None:
        write_output(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")
