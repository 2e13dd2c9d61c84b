"""RoBERTa, XLM-R and CamemBERT: BERT's layers under a head with other names."""

from typing import Any

from torch.nn.functional import gelu

from streamdistill.models.families.bert import with_head
from streamdistill.models.parts import Family, HeadParts, Parts


def _parts(model: Any) -> Parts:
    head = model.lm_head
    return with_head(model, HeadParts(None, head.dense, head.layer_norm), gelu, head.decoder)


FAMILY = Family(("roberta", "xlm-roberta", "camembert"), _parts)
