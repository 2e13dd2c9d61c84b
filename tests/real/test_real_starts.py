"""Published encoders as the student's start."""

import gzip
import json
from itertools import islice

import pytest
import torch
from transformers import AutoModelForMaskedLM, AutoTokenizer, pipeline

import streamdistill

pytestmark = pytest.mark.real
MODELS = {
    "FacebookAI/xlm-roberta-base": "xlm-roberta",
    "FacebookAI/roberta-base": "roberta",
    "answerdotai/ModernBERT-base": "modernbert",
    "distilbert/distilbert-base-cased": "distilbert",
}


@pytest.mark.parametrize("name", MODELS)
def test_an_untrained_export_is_the_model(name, corpus, real_data, tmp_path):
    size = {"max_text": "100kB", "steps": 1, "batch_size": 1, "seq_len": 256, "eval_every": 0, "save_every": 0}
    folder = streamdistill.train(
        teachers="en=none", init=name, corpus=corpus("en"), lr=0, precision="fp32", **size, out=tmp_path
    )
    fill = pipeline("fill-mask", model=str(folder))
    stock, tokenizer = AutoModelForMaskedLM.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    assert fill.model.config.model_type == MODELS[name]
    assert fill(f"Paris is the {tokenizer.mask_token} of France.")[0]["token_str"].strip() == "capital"
    assert f"base_model: {name}" in (folder / "README.md").read_text()

    with gzip.open(real_data / "corpora/en.jsonl.gz", "rt", encoding="utf-8") as lines:
        paragraphs = [part for line in islice(lines, 5) for part in json.loads(line)["text"].splitlines()]
    text = " ".join(paragraph.strip() for paragraph in paragraphs if paragraph.isascii())
    ours, theirs = (
        it(text, truncation=True, max_length=400, return_tensors="pt") for it in (fill.tokenizer, tokenizer)
    )
    assert torch.equal(ours.input_ids, theirs.input_ids)
    with torch.no_grad():
        logits = fill.model(**ours).logits[..., : stock.config.vocab_size]
        torch.testing.assert_close(logits, stock(**theirs).logits, rtol=0, atol=1e-5)
