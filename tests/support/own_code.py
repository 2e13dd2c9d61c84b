"""A masked LM that brings its own code, shaped as HPLT's encoders are. It is saved beside the weights.

It has no base model apart, `get_output_embeddings` returns a tensor, its decoder is not tied, its special tokens'
logits are -inf, and it initializes nothing when it is loaded.
"""

import torch
from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput, MaskedLMOutput, TokenClassifierOutput


class OwnConfig(PreTrainedConfig):
    model_type = ""

    def __init__(self, vocab_size=300, hidden_size=24, gives_states=True, **others):
        super().__init__(**others)
        self.vocab_size, self.hidden_size, self.gives_states = vocab_size, hidden_size, gives_states
        self.max_position_embeddings = 64


class OwnModel(PreTrainedModel):
    config_class = OwnConfig

    def __init__(self, config):
        super().__init__(config)
        self.embedding = nn.Embedding(config.vocab_size, config.hidden_size)
        self.mixers = nn.ModuleList(nn.Linear(config.hidden_size, config.hidden_size) for _ in range(3))
        self.add_head(config)
        self.post_init()

    def add_head(self, config):
        pass

    def _init_weights(self, module):
        pass

    def get_input_embeddings(self):
        return self.embedding

    def encode(self, input_ids, attention_mask):
        states, real = [self.embedding(input_ids)], attention_mask[..., None]
        for mixer in self.mixers:
            context = (states[-1] * real).sum(dim=1, keepdim=True) / real.sum(dim=1, keepdim=True)
            states.append(states[-1] + mixer(states[-1] + context).tanh())
        return states

    def forward(self, input_ids, attention_mask, **_):
        return BaseModelOutput(last_hidden_state=self.encode(input_ids, attention_mask)[-1])


class OwnForMaskedLM(OwnModel):
    def add_head(self, config):
        self.classifier = nn.Sequential(nn.GELU(), nn.Linear(config.hidden_size, config.vocab_size))

    def get_output_embeddings(self):
        return self.classifier[-1].weight

    def forward(self, input_ids, attention_mask, **_):
        states = self.encode(input_ids, attention_mask)
        logits = self.classifier(states[-1])
        logits[:, :, :5] = -torch.inf
        return MaskedLMOutput(logits=logits, hidden_states=states if self.config.gives_states else None)


class OwnForTokenClassification(OwnModel):
    def add_head(self, config):
        width = config.hidden_size
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.Linear(width, config.num_labels))

    def forward(self, input_ids, attention_mask, labels=None, **_):
        logits = self.head(self.encode(input_ids, attention_mask)[-1])
        loss = None if labels is None else nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())
        return TokenClassifierOutput(loss=loss, logits=logits)
