"""With pairs too, every way of laying out a step gives the losses and gradients of the dense computation."""

import json
from functools import cache

import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional
from transformers import AutoModel, AutoModelForMaskedLM

import streamdistill
from streamdistill import pair_losses
from streamdistill.data.pairs.batch import StepPairs
from tests.support.families import TUNED
from tests.support.many_runs import train_on_ranks
from tests.support.pairs import dense_pair_losses, pair_values
from tests.support.running import CONFIGS, spec_of, steps_of, weights_of

STAGES = ["zero0", "zero1", "zero2", "zero3"]
LAYOUTS = [("bert", 1, "zero0", micro) for micro in (8, 1)]
LAYOUTS += [("bert", 2, stage, micro) for stage in STAGES for micro in (4, 1)]
LAYOUTS += [(start, 1, "zero0", 4) for start in (*TUNED[1:], "deberta-v2")] + [("albert", 2, "zero3", 1)]
RATE, WEIGHTS = 0.05, {"contrastive_weight": 0.7, "sentence_weight": 1.3}


@pytest.fixture(scope="module")
def values(world, tmp_path_factory):
    """Of 8 rows, 2 hold text, 2 are for TLM and 4 hold sentences."""
    pairs = pair_values(tmp_path_factory.mktemp("pairs"), **WEIGHTS)
    corpus = {language: world.corpus(language) for language in ("aa", "bb")}
    exact = {"lr": RATE, "embedding_lr": RATE, "warmup": 0, "lr_decay": "none", "clip_norm": 0, "steps": 2}
    return lambda start: world.continued(start, teachers="aa=none,bb=none", corpus=corpus, **pairs, **exact)


@pytest.fixture(scope="module")
def runs(values, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair-parity")
    for stage in STAGES:
        config = json.loads((CONFIGS / f"{stage}.json").read_text()) | {"zero_allow_untested_optimizer": True}
        config["zero_optimization"]["stage3_param_persistence_threshold"] = 0
        (folder / f"{stage}.json").write_text(json.dumps(config))

    def settings(start, ranks, stage, micro):
        layout = {"deepspeed": folder / f"{stage}.json", "micro_batch_size": micro, "sgd": True}
        return values(start) | layout | {"out": folder / f"{start}-{ranks}-{stage}-{micro}"}

    for ranks in (1, 2):
        train_on_ranks(ranks, [settings(*case) for case in LAYOUTS if case[1] == ranks], folder)
    return lambda *case: folder / "-".join(map(str, case))


@pytest.fixture(scope="module")
def dense(values, tmp_path_factory):
    @cache
    def train(start):
        """Take the first weights and the teacher's rotation from a run that does not move."""
        folder, spec = tmp_path_factory.mktemp("still"), spec_of(values(start))
        streamdistill.train(**values(start) | {"lr": 0, "embedding_lr": 0, "steps": 1, "save_every": 1}, out=folder)
        rotation = load_file(next(folder.rglob("optimizer.safetensors")))["projections.sentence"]
        torch.testing.assert_close(rotation.T @ rotation, torch.eye(8), atol=1e-5, rtol=0)
        student = AutoModelForMaskedLM.from_pretrained(folder / "model").eval()
        teacher = AutoModel.from_pretrained(spec.settings.sentence_teacher["bb"]).eval()
        optimizer, records = torch.optim.SGD(student.parameters(), lr=RATE), []
        for step in (1, 2):
            pairs = StepPairs(spec.pairs.batcher, step)
            losses = dense_pair_losses(student, teacher, rotation, pairs, pairs.rows((0, 2), (0, 4)).tlm)
            text = [batch.student for batch in spec.sampler.batches(step).values()]
            logits = [student(torch.tensor(rows.input_ids)).logits.flatten(0, 1)[rows.positions] for rows in text]
            labels = torch.cat([torch.tensor(rows.labels) for rows in text])
            losses["mlm_loss"] = functional.cross_entropy(torch.cat(logits), labels)
            of_sentences = 0.7 * losses["contrastive_loss"] + 1.3 * losses["sentence_loss"]
            optimizer.zero_grad()
            (losses["mlm_loss"] + 2 / 2 * losses["tlm_loss"] + 4 / 2 * of_sentences).backward()
            losses["grad_norm"] = torch.nn.utils.clip_grad_norm_(student.parameters(), float("inf"))
            optimizer.step()
            records.append({name: loss.item() for name, loss in losses.items()})
        return weights_of(folder), student.state_dict(), records

    return train


def test_the_steps_hold_the_hard_cases(values):
    batcher = spec_of(values("bert")).pairs.batcher
    steps = [StepPairs(batcher, step).rows((0, 2), (0, 4)) for step in (1, 2)]
    assert all(rows.sentences.packing.sequence_index.max() > 1 for rows in steps)
    assert any(rows.tlm.packing.sequence_index.max() > 0 for rows in steps)
    assert any((rows.sentences.packing.sequence_index < 0).any() for rows in steps)
    assert any(len({*rows.pooled.text_ids[:, 1]}) < len(rows.pooled.text_ids) for rows in steps)
    assert any(
        (rows.sentences.packing.pooled_row[::2] != rows.sentences.packing.pooled_row[1::2]).any() for rows in steps
    )


@pytest.mark.parametrize("case", LAYOUTS, ids=str)
def test_losses_and_gradients_equal_the_dense_ones(case, runs, dense):
    start, end, records = dense(case[0])
    for record, expected in zip(steps_of(runs(*case)), records, strict=True):
        assert {name: record[name] for name in expected} == pytest.approx(expected, rel=5e-4)
    for name, weight in weights_of(runs(*case)).items():
        torch.testing.assert_close(weight - start[name], end[name] - start[name], rtol=2e-3, atol=2e-5)


def test_a_step_with_very_many_pairs_takes_its_negatives_in_groups(monkeypatch):
    monkeypatch.setattr(pair_losses, "MOST_NEGATIVES", 3)
    sides = torch.randn(7, 2, 5, generator=torch.Generator().manual_seed(0))
    losses = pair_losses.contrastive_losses(sides, torch.arange(14).view(7, 2))
    for group in ([0, 3, 6], [1, 4], [2, 5]):
        logits, targets = (
            torch.cosine_similarity(sides[group, 0, None], sides[group, 1], dim=2) * 20,
            torch.arange(len(group)),
        )
        expected = [functional.cross_entropy(side, targets, reduction="none") for side in (logits, logits.T)]
        torch.testing.assert_close(losses[group], torch.stack(expected, dim=1))
