import numpy as np
import pytest
import torch

from streamdistill.data import tensors
from streamdistill.data.batches import Batch
from streamdistill.teachers.targets import Remapper
from tests.support.dense import DenseTeacher, dense_rows
from tests.support.running import job_of
from tests.support.world import SHAPES, VOCABULARIES, make_teacher

CPU = torch.device("cpu")


@pytest.mark.parametrize("architecture", SHAPES)
def test_inputs_and_targets_equal_those_from_dense_logits(architecture, world, tmp_path):
    folders = {
        "aa": make_teacher(tmp_path, VOCABULARIES["aa"], architecture, surplus_rows=9),
        "bb": world.teacher("bb"),
    }
    job = job_of(world.values(teachers=folders))
    chosen = {language: np.array([len(corpus) - 1, 0, 5]) for language, corpus in job.corpora.items()}
    batch = Batch({language: job.corpora[language].masked(rows, 0 * rows) for language, rows in chosen.items()})
    staged, remapper, teachers = tensors.stage(batch, CPU), Remapper(job.union, CPU), job.load_teachers("fp32", CPU)
    assert staged["aa"].attention_mask is not None
    assert not job.teachers["aa"].vocabulary.possible[teachers["aa"].top_k(staged["aa"], 8).teacher_ids].all()

    inputs, targets = (
        remapper.inputs(staged),
        remapper.targets(staged, {it: teachers[it].top_k(staged[it], 8) for it in staged}),
    )

    stock = {language: DenseTeacher(folder) for language, folder in folders.items()}
    expected = list(dense_rows(batch, stock, job.union.tokenizer(64)))
    visible = [ids[mask].tolist() for ids, mask in zip(inputs.input_ids, inputs.attention_mask, strict=True)]
    assert visible == [row.student_ids for row in expected]
    assert inputs.positions.tolist() == [16 * n + place for n, row in enumerate(expected) for place in row.places]
    assert inputs.labels.tolist() == [label for row in expected for label in row.labels]
    dense = torch.zeros(batch.masked_count, len(job.union)).scatter_add(1, *targets[:2])
    torch.testing.assert_close(dense, torch.cat([row.targets for row in expected]), rtol=1e-4, atol=1e-5)
