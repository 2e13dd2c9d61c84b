"""Translation memories in TMX, read as a stream."""

from collections.abc import Iterator
from typing import IO, Any
from xml.parsers import expat

from streamdistill.readers.common import check_size
from streamdistill.readers.parsing import feed_xml
from streamdistill.utils.errors import UserError

_CODES = ("bpt", "ept", "it", "ph", "ut")  # these hold the markup of the document that was translated


class _Memory:
    """Handlers for expat's events."""

    def __init__(self, name: str) -> None:
        self._name, self._language, self._is_tmx = name, "", False
        self.units: list[dict[str, str]] = []
        self._unit: dict[str, str] = {}
        self._segment: list[str] | None = None
        self._open_codes = 0

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if not (self._is_tmx or tag == "tmx"):
            raise UserError(f"{self._name} is XML but no TMX file (it opens with <{tag}>); save it as TMX or TSV")
        self._is_tmx = True
        self._open_codes += tag in _CODES
        if tag == "tuv":
            self._language = attributes.get("xml:lang") or attributes.get("lang", "")
        elif tag == "seg":
            self._segment = []
        elif tag == "ph" and self._segment:  # mostly a line break or a variable
            self._segment.append(" ")

    def characters(self, text: str) -> None:
        if self._segment is not None and not self._open_codes:
            self._segment.append(text)

    def end(self, tag: str) -> None:
        self._open_codes -= tag in _CODES
        if tag == "seg":
            self._unit.setdefault(self._language, "".join(self._segment or ()))
            self._segment = None
        elif tag == "tu":
            self.units.append(self._unit)
            self._unit = {}

    def entity(self, *_declaration: Any) -> None:
        raise UserError(f"{self._name} declares an entity, which TMX has no need of; remove its DOCTYPE")


def read_units(name: str, stream: IO[bytes]) -> Iterator[dict[str, str]]:
    """Yield each translation unit's text by language. The stream is binary, as XML declares its own encoding."""
    memory, parser, unfinished = _Memory(name), expat.ParserCreate(), 0
    parser.StartElementHandler, parser.EndElementHandler = memory.start, memory.end
    parser.CharacterDataHandler, parser.EntityDeclHandler = memory.characters, memory.entity
    try:
        for size in feed_xml(name, parser, stream, 2**16):
            unfinished = 0 if memory.units else unfinished + size
            check_size(f"{name}, the unit at line {parser.CurrentLineNumber}", unfinished)
            yield from memory.units
            memory.units.clear()
    except (LookupError, ValueError) as error:
        raise UserError(f"{name} declares an encoding that cannot be read ({error}); save it as UTF-8") from None
