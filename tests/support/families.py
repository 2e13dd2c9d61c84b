"""Tiny teachers of each tokenizer family, with vocabularies learned from given text."""

import json
from collections import Counter

import tokenizers
import torch
import transformers

FAMILIES = ["cased", "uncased", "bpe", "sentencepiece"]
SHAPE = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 4, "intermediate_size": 96}
# Each architecture's tokenizer and config. The first five have the fast forward pass.
STARTS = {
    "bert": ("cased", SHAPE),
    "roberta": ("bpe", SHAPE | {"type_vocab_size": 1}),
    "xlm-roberta": ("sentencepiece", SHAPE | {"type_vocab_size": 1}),
    "distilbert": ("cased", {"dim": 32, "n_layers": 3, "n_heads": 4, "hidden_dim": 96}),
    "modernbert": ("bpe", SHAPE | {"local_attention": 6, "global_attn_every_n_layers": 2}),
    "albert": ("sentencepiece", SHAPE | {"embedding_size": 8}),  # its layers share their weights
    "deberta-v2": ("sentencepiece", SHAPE | {"relative_attention": True, "position_buckets": 8, "legacy": False}),
    "big_bird": ("sentencepiece", SHAPE | {"attention_type": "original_full"}),  # it has a pooler that nothing uses
    "roformer": ("cased", SHAPE),  # it has a table that never trains
    "mobilebert": ("cased", SHAPE | {"embedding_size": 8, "intra_bottleneck_size": 8, "true_hidden_size": 8}),
}
TUNED = [*STARTS][:5]
_ROLES = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]


def make_family_teacher(folder, family, texts, architecture=None, **shape):
    tokenizer = _tokenizer(family, texts)
    config = transformers.AutoConfig.for_model(
        architecture or {"bpe": "roberta", "sentencepiece": "xlm-roberta"}.get(family, "bert"),
        vocab_size=len(tokenizer),
        pad_token_id=tokenizer.pad_token_id,
        max_position_embeddings=66,
        initializer_range=0.2,
        **SHAPE | shape,
    )
    torch.manual_seed(len(tokenizer))
    model = transformers.AutoModelForMaskedLM.from_config(config)
    torch.nn.init.normal_(model.get_output_embeddings().bias)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def make_start(folder, architecture, texts, family=None, **changes):
    """A model for `--init`, in which no bias is 0 and no norm's weight is 1."""
    usual_family, shape = STARTS[architecture]
    tokenizer = _tokenizer(family or usual_family, texts)
    roles = {"pad": "pad", "cls": "cls", "sep": "sep", "bos": "cls", "eos": "sep"}
    ids = {f"{name}_token_id": getattr(tokenizer, f"{role}_token_id") for name, role in roles.items()}
    values = {"vocab_size": len(tokenizer), "max_position_embeddings": 66, "initializer_range": 0.2, **ids}
    torch.manual_seed(len(tokenizer))
    config = transformers.AutoConfig.for_model(architecture, **values | shape | changes)
    model = transformers.AutoModelForMaskedLM.from_config(config)
    for parameter in (parameter for parameter in model.parameters() if parameter.ndim == 1):
        parameter.data += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def _tokenizer(family, texts):
    if family == "bpe":
        learner = tokenizers.ByteLevelBPETokenizer()
        learner.train_from_iterator(texts, vocab_size=310, min_frequency=1, special_tokens=_ROLES, show_progress=False)
        model = json.loads(learner.to_str())["model"]
        return transformers.RobertaTokenizer(vocab=model["vocab"], merges=[*map(tuple, model["merges"])])
    # The library's own learners for these two break ties at random.
    words = Counter(word for text in texts for word in (text.lower() if family == "uncased" else text).split())
    starts = sorted({word[:size] for word, _ in words.most_common(25) for size in (2, len(word)) if word.isalnum()})
    ends = sorted({word[-2:] for word in words if word.isalnum()} | set("".join(words)))
    if family == "sentencepiece":
        pieces = ["▁", *("▁" + it for it in starts), *ends]
        scored = [(it, 0.0) for it in _ROLES] + [(it, -5 - number % 7 / 3) for number, it in enumerate(pieces)]
        return transformers.XLMRobertaTokenizer(vocab=scored)
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *starts, *ends, *("##" + it for it in ends)]
    vocabulary = {token: number for number, token in enumerate(dict.fromkeys(tokens))}
    return transformers.BertTokenizer(vocab=vocabulary, do_lower_case=family == "uncased")
