"""Measure how much of `prepare` is serial, on two sizes of plain text and of a Wikipedia dump.

    python tools/prepare_share.py en.jsonl.gz enwiki-pages-articles.xml.bz2 --out runs/prepare

All the CPU time of the command's own process counts as serial, though a few threads share it, and that of its children
as parallel. Start-up costs the same at both sizes, so the difference between them leaves it out.
"""

import bz2
import random
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle
from pathlib import Path
from typing import Annotated

import typer

import streamdistill
from streamdistill.readers.common import Reading
from streamdistill.readers.sources import read_documents
from streamdistill.utils.markup import markdown_table


def write_sentences(corpus: Path, megabytes: int, out: Path) -> None:
    """Write a sentence a line, which is the most work for the reader. Each has its words in a new order."""
    sentences = [part.split() for text in read_documents(str(corpus), Reading()) for part in text.split(". ")]
    chance = random.Random(0)
    with out.open("w", encoding="utf-8") as file:
        for words in cycle(sentences):
            file.write(" ".join(chance.sample(words, len(words))) + ".\n")
            if chance.random() < 0.001 and file.tell() > megabytes * 10**6:
                return


def write_dump(dump: Path, megabytes: int, out: Path) -> None:
    """Repeat a dump's pages, each copy with a few of its words changed."""
    head, first, rest = bz2.decompress(dump.read_bytes()).partition(b"<page>")
    pages = first + rest.removesuffix(b"\n").removesuffix(b"</mediawiki>")
    with bz2.open(out, "wb") as file:
        file.write(head)
        for copy in range(max(round(megabytes * 10**6 / len(pages)), 1)):
            file.write(pages.replace(b" the ", b" the %d " % copy))
        file.write(b"</mediawiki>\n")


def measure(corpus: Path, teacher: str) -> list[float]:
    """Return the serial CPU seconds of `prepare`, those of all of it, and its wall time."""
    started = time.perf_counter()
    with tempfile.TemporaryDirectory(dir=corpus.parent) as work:
        streamdistill.prepare(teachers={"en": teacher}, corpus={"en": corpus}, work_dir=work)
    own, children = (sum(resource.getrusage(whose)[:2]) for whose in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return [own, own + children, time.perf_counter() - started]


def main(
    text: Path,
    dump: Path,
    out: Annotated[Path, typer.Option()],
    megabytes: tuple[int, int] = (20, 100),
    teacher: str = "google-bert/bert-base-cased",
) -> None:
    """Print the table."""
    out.mkdir(parents=True, exist_ok=True)
    rows = []
    for kind, source, write in (("txt", text, write_sentences), ("xml.bz2", dump, write_dump)):
        figures = []
        for size in megabytes:
            if not (corpus := out / f"{size}.{kind}").exists():
                write(source, size, corpus)
            with ProcessPoolExecutor(1) as fresh:
                figures.append(fresh.submit(measure, corpus, teacher).result())
        figures.append([large - small for small, large in zip(*figures, strict=True)])
        for name, (serial, total, wall) in zip(
            (*(f"{size} MB" for size in megabytes), "difference"), figures, strict=True
        ):
            rows.append([kind, name, f"{wall:.1f}", f"{total:.1f}", f"{serial:.1f}", f"{serial / total:.1%}"])
    print(markdown_table(("corpus", "size", "seconds", "CPU seconds", "serial", "share"), rows, left=2))


if __name__ == "__main__":
    typer.run(main)
