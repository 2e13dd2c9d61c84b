"""The architectures that have the fast forward pass. A new one is a module here, and an item in `FAMILIES`."""

from transformers import PreTrainedConfig, PreTrainedModel

from streamdistill.models.families import bert, distilbert, modernbert, roberta
from streamdistill.models.parts import Family, Parts

FAMILIES = (bert.FAMILY, roberta.FAMILY, distilbert.FAMILY, modernbert.FAMILY)


def family_named(model_type: str) -> Family | None:
    return next((family for family in FAMILIES if model_type in family.model_types), None)


def family_of(config: PreTrainedConfig) -> Family | None:
    return None if getattr(config, "is_decoder", False) else family_named(config.model_type)


def parts_of(model: PreTrainedModel) -> Parts | None:
    """Return a masked LM's parts, or None if it runs through its own forward pass."""
    family, is_stock = family_of(model.config), type(model).__module__.startswith("transformers.")
    return family.parts(model) if family and is_stock else None
