import pytest
import torch

from streamdistill.models import head
from tests.support.watching import Watcher


@pytest.fixture(autouse=True)
def _narrow_slices(monkeypatch):
    monkeypatch.setattr(head, "_SLICE_LOGITS", 20 * 256)
    monkeypatch.setattr(head, "_KEPT_BYTES", 2 * 4 * 20 * 256)  # so that some slices are computed again


def answers_and_gradients(forward, masked, entries, dtype=torch.float32, spread=1):
    torch.manual_seed(0)
    decoder, features = torch.nn.Linear(8, entries), (spread * torch.randn(masked, 8)).requires_grad_()
    ids = torch.cat([torch.randint(entries, (masked, 4)), torch.tensor([[0, 0, entries - 1]]).expand(masked, 3)], dim=1)
    with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
        logprobs = forward(decoder, features, ids)
    return logprobs, *torch.autograd.grad(logprobs, [features, *decoder.parameters()], torch.randn(ids.shape))


def sliced(decoder, features, ids):
    return head.Head(decoder)(features, ids)


def dense(decoder, features, ids):
    return decoder(features).float().log_softmax(dim=1).gather(1, ids)


@pytest.mark.parametrize("entries", [1, 127, 128, 256, 257, 1000])
@pytest.mark.parametrize("masked", [0, 1, 20, 100])
def test_answers_and_gradients_equal_the_dense_ones(masked, entries):
    ours, expected = (answers_and_gradients(it, masked, entries) for it in (sliced, dense))
    torch.testing.assert_close(ours, expected, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize(("dtype", "spread"), [(torch.bfloat16, 1), (torch.float16, 1), (torch.float32, 200)])
def test_so_they_do_under_autocast_and_for_logits_that_would_overflow(dtype, spread):
    for ours, expected in zip(
        *(answers_and_gradients(it, 20, 1000, dtype, spread) for it in (sliced, dense)), strict=True
    ):
        assert ours.dtype == torch.float32
        assert (ours - expected).norm() < 0.01 * expected.norm()


def test_no_tensor_holds_more_than_a_slice_of_the_logits():
    with Watcher() as watcher:
        answers_and_gradients(sliced, 20, 1000)
    assert max(shape[1] for shape in watcher.shapes if len(shape) == 2 and shape[0] == 20) == 256
