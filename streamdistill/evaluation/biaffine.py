"""A biaffine dependency parser (Dozat & Manning 2017) on top of any encoder."""

from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel
from transformers.modeling_outputs import TokenClassifierOutput

from streamdistill.evaluation.windows import IGNORED

HEAD_FILE = "biaffine.safetensors"
HEAD_LR = 1e-3  # a new head learns too slowly at a rate that suits the encoder
_ARC_WIDTH, _RELATION_WIDTH = 512, 128


class _Biaffine(nn.Module):
    """Gives `outputs` scores for each word as a dependent of each candidate head."""

    def __init__(self, hidden_size: int, width: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.dependent, self.head = (
            nn.Sequential(nn.Dropout(dropout), nn.Linear(hidden_size, width), nn.GELU()) for _ in range(2)
        )
        self.weight = nn.Parameter(torch.zeros(outputs, width + 1, width + 1))

    def forward(self, dependents: Tensor, heads: Tensor, equation: str) -> Tensor:
        first, second = (
            functional.pad(side, (0, 1), value=1) for side in (self.dependent(dependents), self.head(heads))
        )
        return torch.einsum(equation, first, self.weight, second)


class BiaffineParser(nn.Module):
    def __init__(self, encoder: PreTrainedModel, max_length: int, dropout: float = 0) -> None:
        """The relations are the labels of the encoder's config."""
        super().__init__()
        self.encoder, self.config, self._max_length = encoder, encoder.config, max_length
        hidden_size = encoder.config.hidden_size
        self.head = nn.ModuleDict(
            {
                "root": nn.Embedding(1, hidden_size),
                "arcs": _Biaffine(hidden_size, _ARC_WIDTH, 1, dropout),
                "relations": _Biaffine(hidden_size, _RELATION_WIDTH, encoder.config.num_labels, dropout),
            }
        )

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor,
        word_ids: Tensor,
        heads: Tensor | None = None,
        relations: Tensor | None = None,
    ) -> TokenClassifierOutput:
        """Return the loss, given the gold heads and relations. Else return each arc's score and its best relation.

        `word_ids` are each token's word from 1, or 0. The logits are [batch, words, root + words, 2].
        """
        members = word_ids[:, None] == torch.arange(1, int(word_ids.max()) + 1, device=word_ids.device)[:, None]
        states = self._encode(input_ids, attention_mask)
        words = members.to(states.dtype) @ states / members.sum(dim=-1, keepdim=True).clamp(min=1)
        candidates = torch.cat([self.head["root"](word_ids.new_zeros(len(words), 1)), words], dim=1)
        arcs = self.head["arcs"](words, candidates, "bdi,oij,bhj->bdh").float()
        if heads is None or relations is None:
            best = self.head["relations"](words, candidates, "bdi,oij,bhj->bdho").argmax(dim=-1)
            return TokenClassifierOutput(logits=torch.stack([arcs, best.float()], dim=-1))

        is_padding = functional.pad(~members.any(dim=-1), (1, 0))
        of_heads = candidates.take_along_dim(heads.clamp(min=0)[..., None], dim=1)
        labels = self.head["relations"](words, of_heads, "bdi,oij,bdj->bdo").float()
        pairs = (arcs.masked_fill(is_padding[:, None], -torch.inf), heads), (labels, relations)
        return TokenClassifierOutput(
            loss=sum(functional.cross_entropy(logits.mT, gold, ignore_index=IGNORED) for logits, gold in pairs)
        )

    def save_pretrained(self, folder: Path) -> None:
        self.encoder.save_pretrained(folder)
        save_file(self.head.state_dict(), folder / HEAD_FILE)

    def load_head(self, folder: Path) -> None:
        self.head.load_state_dict(load_file(folder / HEAD_FILE))

    def _encode(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        """Encode each window of a row by itself, so that a sentence past the length limit is still parsed whole."""
        batch, length = input_ids.shape
        width = min(length, self._max_length)
        ids, mask = (functional.pad(rows, (0, -length % width)).view(-1, width) for rows in (input_ids, attention_mask))
        used = mask.any(dim=1)
        states = self.encoder(input_ids=ids[used], attention_mask=mask[used]).last_hidden_state
        windows = states.new_zeros(len(ids), *states.shape[1:]).index_put((used,), states)
        return windows.view(batch, -1, states.shape[-1])[:, :length]
