import gzip
from itertools import islice

import pyarrow.parquet as pq
import pytest
import torch
from transformers import AutoModelForMaskedLM

import streamdistill
from streamdistill.config.presets import TEACHERS

pytestmark = pytest.mark.real


@pytest.mark.parametrize(("language", "documents"), [("en", 7), ("de", 5)])
def test_a_cache_of_real_text_is_small_and_holds_the_stock_answers(language, documents, corpus, tmp_path):
    with gzip.open(corpus(language).partition("=")[2]) as file:
        (tmp_path / "text.jsonl").write_bytes(b"".join(islice(file, documents)))
    values = {"teachers": language, "corpus": {language: tmp_path / "text.jsonl"}, "precision": "fp32"}
    shards = sorted(streamdistill.cache(**values, out=tmp_path / "cache").glob("*/*.parquet"))
    rows = pq.read_table(shards).to_pylist()
    assert sum(shard.stat().st_size for shard in shards) / sum(len(row["input_ids"]) for row in rows) <= 6.5

    stock = AutoModelForMaskedLM.from_pretrained(TEACHERS[language])
    for row in (*rows[::6], rows[-1]):
        with torch.no_grad():
            logprobs = stock(torch.tensor([row["input_ids"]])).logits[0, row["masked_positions"]].log_softmax(dim=-1)
        top = logprobs.topk(8)
        # Compared through their values, since two answers that tie to within rounding may swap places.
        torch.testing.assert_close(logprobs.gather(1, torch.tensor(row["topk_ids"])), top.values, rtol=0, atol=1e-4)
        torch.testing.assert_close(torch.tensor(row["topk_logprobs"]), top.values, rtol=1e-3, atol=1e-4)
