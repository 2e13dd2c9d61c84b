"""The articles of a MediaWiki XML dump, read as a stream."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any
from xml.parsers import expat

from streamdistill.readers.common import Unparsed, check_size
from streamdistill.readers.parsing import feed_xml
from streamdistill.readers.wikitext import plain_text
from streamdistill.utils.errors import UserError

_KEPT = ("namespace", "title", "ns", "text")
_MAX_DEPTH = 32


class _Dump:
    """Handlers for expat's events, which hold one page in memory at a time."""

    def __init__(self, name: str, end_revision: Callable[[], object]) -> None:
        self.name, self._end_revision = name, end_revision
        self.articles: list[Unparsed] = []
        self.unfinished: int | None = 0  # bytes since the last whole page; None if the last chunk ended one
        self._namespaces = frozenset[str]()
        self._page: dict[str, str] = {}
        self._open: list[str] = []
        self._characters: list[str] = []

    def start(self, tag: str, _attributes: Any) -> None:
        if not self._open and tag != "mediawiki":
            raise UserError(f"{self.name} is XML but no MediaWiki dump (it opens with <{tag}>); save it as text")
        if len(self._open) == _MAX_DEPTH:
            raise UserError(f"{self.name} nests elements deeper than the limit of {_MAX_DEPTH}")
        self._open.append(tag)
        self._characters.clear()

    def characters(self, text: str) -> None:
        if self._open[-1] in _KEPT:
            self._characters.append(text)

    def end(self, tag: str) -> None:
        self._open.pop()
        if tag == "namespace":
            self._namespaces |= {"".join(self._characters).casefold()}
        elif tag in (*_KEPT, "redirect"):
            self._page[tag] = "".join(self._characters)  # of several revisions, the last stays
        elif tag == "page":
            if self._is_article():
                wikitext = self._page.get("text", "")
                self.articles.append(Unparsed(partial(_prose, wikitext, self._namespaces), len(wikitext)))
            self._page = {}
        if tag in ("revision", "page"):
            self.unfinished = None
            self._end_revision()

    def doctype(self, *_declaration: Any) -> None:
        raise UserError(f"{self.name} has a DOCTYPE, which no dump has; XML that can declare entities is not read")

    def _is_article(self) -> bool:
        page = self._page
        prefix, colon, _ = page.get("title", "").partition(":")
        # Old dumps have neither <ns> nor <redirect>.
        elsewhere = page["ns"].strip() != "0" if "ns" in page else bool(colon) and prefix.casefold() in self._namespaces
        return not (elsewhere or "redirect" in page or page.get("text", "")[:9].upper() == "#REDIRECT")


def _prose(wikitext: str, namespaces: frozenset[str]) -> list[str]:
    return [plain_text(wikitext, namespaces)]


def read_dump(name: str, stream: IO[bytes], end_revision: Callable[[], object]) -> Iterator[Unparsed]:
    """Yield the plain text of each article. The stream is binary, as XML declares its own encoding.

    `end_revision` is called after each revision of any page, of which there may be many between two articles.
    """
    dump, parser = _Dump(name, end_revision), expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = dump.start, dump.end
    parser.CharacterDataHandler, parser.StartDoctypeDeclHandler = dump.characters, dump.doctype
    for size in feed_xml(name, parser, stream, 2**20):
        dump.unfinished = 0 if dump.unfinished is None else dump.unfinished + size
        check_size(f"{name}, the page at line {parser.CurrentLineNumber}", dump.unfinished)
        yield from dump.articles
        dump.articles.clear()
