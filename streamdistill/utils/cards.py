"""The parts that all model cards share: the Hub's metadata, and what a licence means for a derived model."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from streamdistill.utils.errors import UserError, first_line
from streamdistill.utils.markup import markdown_text

CITATIONS = "## Citations"
_LIMITS = {
    r"(^|-)nc(-|$)": "forbids commercial use",
    r"(^|-)nd(-|$)": "forbids sharing a changed model",
    r"(^|-)sa(-|$)|gpl": "requires the same licence for what is derived from it",
    r"rail": "restricts some uses",
}


class Score(NamedTuple):
    task: str  # the Hub's name for it
    data: str
    metric: str
    value: float


def read(path: Path) -> tuple[dict[str, Any], str]:
    """Return a card's metadata and its text."""
    card = path.read_text(encoding="utf-8-sig")
    if not (head := re.match(r"---\n(.*?\n)---\n+", card, re.DOTALL)):
        return {}, card
    try:
        return dict(yaml.safe_load(head[1])), card[head.end() :]
    except (TypeError, ValueError, yaml.YAMLError) as error:
        raise UserError(f"the header of {path} is not YAML ({first_line(error)}); mend it in the run's card") from None


def joined(metadata: dict[str, Any], text: str) -> str:
    return f"---\n{yaml.safe_dump(metadata, sort_keys=False, allow_unicode=True)}---\n\n{text}"


def add_results(metadata: dict[str, Any], model: str, scores: Iterable[Score]) -> None:
    """Add scores to the metadata's `model-index`, which the Hub shows beside the card."""
    by_set: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for score in scores:
        by_set.setdefault((score.task, score.data), []).append({"type": score.metric, "value": round(score.value, 2)})
    for (task, data), metrics in by_set.items():
        dataset = {"name": data, "type": re.sub(r"[^\w.-]+", "-", data)}
        results = metadata.setdefault("model-index", [{"name": model, "results": []}])[0]["results"]
        results.append({"task": {"type": task}, "dataset": dataset, "metrics": metrics})


def local_name(path: str) -> str:
    """Name a model's folder without the way to it, since a card is made to be uploaded."""
    return f"{Path(path).name} (a local model)"


def limits_of(licence: str | None) -> list[str]:
    return [limit for pattern, limit in _LIMITS.items() if re.search(pattern, (licence or "").lower())]


def licence_sentence(model: str, licence: str | None) -> str:
    """Say what follows for a model that starts from the weights of `model`."""
    opening = f"This model starts from the weights of {markdown_text(model)}"
    if licence is None:
        return f"{opening}, whose card states no licence; find out its terms before you share this one."
    if limits := " and ".join(limits_of(licence)):
        return f"{opening}, whose licence ({markdown_text(licence)}) **{limits}**. This model inherits that."
    return f"{opening}, whose licence ({markdown_text(licence)}) applies to them."


def inherited_licence(licences: Iterable[str | None]) -> dict[str, str]:
    """Return the metadata's `license` if the sources of the weights leave no choice: the one that limits most."""
    binding = sorted({licence for licence in licences if licence and limits_of(licence)})
    return {"license": max(binding, key=lambda licence: len(limits_of(licence)))} if binding else {}
