import numpy as np
import pytest
import torch

from streamdistill.data import transfer
from streamdistill.data.collate import Collator
from streamdistill.teachers.live import top_k
from streamdistill.teachers.targets import Teachers
from tests.support.dense import DenseTeacher, dense_rows
from tests.support.running import spec_of
from tests.support.world import SHAPES, VOCABULARIES, make_teacher

CPU = torch.device("cpu")


@pytest.mark.parametrize("architecture", SHAPES)
def test_inputs_and_targets_equal_those_from_dense_logits(architecture, world, tmp_path):
    folders = {
        "aa": make_teacher(tmp_path, VOCABULARIES["aa"], architecture, surplus_rows=9),
        "bb": world.teacher("bb"),
    }
    spec = spec_of(world.plain(teachers=folders))
    chosen = {language: np.array([len(corpus) - 1, 0, 5]) for language, corpus in spec.corpora.items()}
    batches = {language: spec.corpora[language].masked(rows, 0 * rows) for language, rows in chosen.items()}
    micro, teachers = transfer.load(Collator(spec.languages, spec.languages, ())(batches), CPU), spec.load_teachers(CPU)
    assert micro.teacher["aa"].attention_mask is not None
    assert (
        not spec.teachers["aa"].vocabulary.possible[teachers["aa"].predict(micro.teacher["aa"], 8)[0].teacher_ids].all()
    )

    inputs, targets = micro.student, Teachers(teachers, spec.union, spec.settings, CPU, {}, ()).targets(micro)

    stock = {language: DenseTeacher(folder) for language, folder in folders.items()}
    expected = list(dense_rows(batches, stock, spec.union.tokenizer(64)))
    visible = [ids[mask].tolist() for ids, mask in zip(inputs.input_ids, inputs.attention_mask, strict=True)]
    assert visible == [row.student_ids for row in expected]
    assert inputs.positions.tolist() == [16 * n + place for n, row in enumerate(expected) for place in row.places]
    assert inputs.labels.tolist() == [label for row in expected for label in row.labels]
    dense = torch.zeros(len(inputs.labels), len(spec.union)).scatter_add(
        1, targets.student_ids[:, 1:], targets.probabilities
    )
    torch.testing.assert_close(dense, torch.cat([row.targets for row in expected]), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("masked", "vocab_size", "k"), [(50, 3072, 8), (50, 3072, 1), (50, 1024, 8), (50, 3001, 8), (0, 3072, 8)]
)
def test_the_top_k_are_those_of_a_plain_search_also_where_they_crowd_together(masked, vocab_size, k):
    logits = torch.randn(masked, vocab_size, generator=torch.Generator().manual_seed(0))
    logits[::2, 130:135] += 5
    values, teacher_ids = logits.log_softmax(dim=1).topk(k)
    torch.testing.assert_close(tuple(top_k(logits, k)), (teacher_ids, values))
