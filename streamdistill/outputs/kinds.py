"""Recognising by its content a file that streamdistill wrote, in this release or an earlier one."""

import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from streamdistill.utils.files import json_keys

_CSV_HEADER = b"model,task,data,test,metric,mean,std,seeds,share_of_reference(,low,.*,scored_on)?"
_CHART_PIXELS = struct.pack(">II", 1320, 504)


@dataclass(frozen=True)
class Output:
    """A file that a command is going to write."""

    flag: str
    path: Path
    is_earlier: Callable[[bytes], bool]  # whether a file that starts so is an earlier output of this kind


def is_plan(content: bytes) -> bool:
    return json_keys(content) >= {"languages", "union_vocabulary", "student_parameters", "estimated_memory"}


def is_bench(content: bytes) -> bool:
    return json_keys(content) - {"verdict"} == {"measured", "projected"} and b'"students_to_pay"' in content


def is_chart(content: bytes) -> bool:
    return content.startswith(b"\x89PNG") and content[16:24] == _CHART_PIXELS and b"Matplotlib" in content[:200]


def is_evaluation(content: bytes) -> bool:
    return json_keys(content) >= {"format_version", "results", "baselines", "protocol"}


def is_predictions(content: bytes) -> bool:
    return json_keys(content.partition(b"\n")[0]) >= {"gold", "predicted"}


def is_saved_record(content: bytes) -> bool:
    return json_keys(content) >= {"format_version", "search", "seed"}


def is_csv(content: bytes) -> bool:
    return bool(re.fullmatch(_CSV_HEADER, content.splitlines()[0]))


def is_markdown(content: bytes) -> bool:
    """Tell whether these are the tables with their notes, and not a document that has grown around them."""
    table = rb"\| model \|.*\n(\|.*\n)+\n(Percent: mean|Differences in).*\n(\n(.*: seeds |[\d,]+ of the ).*\n)*+"
    return bool(re.fullmatch(table + rb"(\n(Transfer:|Against) .*\n\n" + table + rb")*", content))


def is_latex(content: bytes) -> bool:
    table = rb"\\begin\{tabular\}.*\n((.* \\\\|\\(top|mid|bottom)rule)\n)+\\end\{tabular\}\n"
    with_notes = rb"% For \\input .*\n(\n?" + table + rb"\\par\\smallskip.*\\medskip\n)+"
    return bool(re.fullmatch(with_notes + rb"|% Percent: mean.*\n(%.*\n)*" + table, content))


def is_report(content: bytes) -> bool:
    return content.lstrip().startswith(b"<!doctype html>") and b"<body>\n<h1>streamdistill report</h1>" in content


def is_run(content: bytes) -> bool:
    return json_keys(content) >= {"format_version", "id", "identity", "settings"}


def holds(path: Path, is_kind: Callable[[bytes], bool]) -> bool:
    """Tell whether a regular file is of this kind. Only its start is read, as it may be a corpus."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(content := file.read(2**25)) and is_kind(content)
