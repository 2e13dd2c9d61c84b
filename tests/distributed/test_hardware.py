"""Old drivers, a missing CUDA toolkit and shared cores. The GPUs are simulated."""

import os
import sys

import pytest
import torch

import streamdistill
from streamdistill import UserError
from streamdistill.distributed import hardware, ranks
from tests.support.running import run

# As c10/cuda/CUDAFunctions.cpp words it.
TOO_OLD = "The NVIDIA driver on your system is too old (found version {}). Please update your GPU driver"
INSTALL = "pip uninstall -y torch && pip install torch --index-url https://download.pytorch.org/whl/"


@pytest.fixture
def break_cuda(monkeypatch):
    """Return a function that simulates torch for CUDA 13, with GPUs that NVML counts and CUDA fails on."""

    def simulate(message, gpus=8, available=False):
        def init():
            raise RuntimeError(message)

        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
        monkeypatch.setattr("torch.version.cuda", "13.0")
        monkeypatch.setattr("torch.cuda.device_count", lambda: gpus)
        monkeypatch.setattr("torch.cuda.is_available", lambda: available)
        monkeypatch.setattr("torch.cuda.init", init)

    return simulate


@pytest.mark.parametrize("devices", [None, 1, 2])
@pytest.mark.parametrize("command", ["train", "plan", "cache", "bench", "evaluate"])
def test_every_gpu_command_refuses_an_old_driver(command, devices, break_cuda, world, tmp_path, monkeypatch):
    values = world.values(out=tmp_path / "out")
    if command == "evaluate":
        values = {"model": str(world.teacher("aa")), "task": "mlm", "data": str(world.corpus("aa"))}
    for module in ("loop", "cache"):  # an earlier test's process group must not answer for this one
        monkeypatch.setattr(f"streamdistill.engine.{module}.join", ranks.join.__wrapped__)
    break_cuda(TOO_OLD.format(12040))
    with pytest.raises(UserError, match=rf"supports CUDA 12\.4, .* CUDA 13\.0; run `{INSTALL}cu126`; .*DEVICES=''"):
        getattr(streamdistill, command)(**values | {"devices": devices})


def test_prepare_needs_no_working_driver(break_cuda, world):
    values = world.values()
    break_cuda(TOO_OLD.format(12040))
    streamdistill.prepare(**values)


@pytest.mark.parametrize("available", [False, True])  # True under DeepSpeed's launcher, where NVML answers
@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (TOO_OLD.format(12080), r"CUDA 12\.8, .*/cu126` \(cu128 for a Blackwell GPU\)"),
        (TOO_OLD.format(11080), r"CUDA 11\.8, [^`]*update the driver"),
        ("Error 802: system not yet initialized", r"CUDA cannot start \(Error 802"),
    ],
)
def test_the_remedy_fits_the_failure(message, expected, available, break_cuda):
    break_cuda(message, available=available)
    with pytest.raises(UserError, match=expected):
        hardware.local_device()


def test_the_driver_matters_only_with_a_visible_gpu(break_cuda, monkeypatch):
    break_cuda(TOO_OLD.format(12040), gpus=0)
    assert (hardware.local_device().type, hardware.visible_gpus()) == ("cpu", [])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-1234")  # which NVML does not count
    with pytest.raises(UserError, match="cu126"):
        hardware.local_device()


@pytest.mark.parametrize(
    ("count", "given", "threads", "workers"),
    [
        (8, {}, [16], 16),
        (2, {}, [64], 32),
        (200, {}, [1], 1),
        (1, {}, [], 7),
        (8, {"OMP_NUM_THREADS": "3"}, [], 16),
        (8, {"MKL_NUM_THREADS": "3"}, [], 16),
        (8, {"TORCHINDUCTOR_COMPILE_THREADS": "7"}, [16], 7),
    ],
)
def test_ranks_share_128_cores_unless_the_user_chose(count, given, threads, workers, monkeypatch):
    from torch._inductor import config as inductor

    calls = []
    monkeypatch.setattr(os, "environ", dict(given))
    monkeypatch.setattr(hardware, "usable_cores", lambda: set(range(128)))
    monkeypatch.setattr(torch, "set_num_threads", calls.append)
    with inductor.patch(compile_threads=7):
        hardware.share_cores(count)
        assert (calls, inductor.compile_threads) == (threads, workers)
    assert os.environ.get("TORCHINDUCTOR_COMPILE_THREADS", "7") == str(workers)


NO_TOOLKIT = """
import torch, torch.utils.cpp_extension
from streamdistill.engine.backend import import_deepspeed

torch.utils.cpp_extension.CUDA_HOME = None
torch.cuda.is_available = lambda: True
deepspeed = import_deepspeed()
assert deepspeed.get_accelerator().device_name() == "cuda"
from deepspeed.comm.torch import build_shm_op
assert build_shm_op() is None
print("IMPORTED", flush=True)
deepspeed.ops._probe_compatible_ops()
"""


def test_importing_deepspeed_does_not_look_for_a_cuda_toolkit():
    output = run(sys.executable, "-c", NO_TOOLKIT, env={"DS_ACCELERATOR": "cuda"})
    on_import, on_probing = output.split("IMPORTED")
    assert not any(word in on_import for word in ("CUDA_HOME", "nvcc", "WARNING")), on_import
    assert "CUDA_HOME does not exist" in on_probing  # so the simulation does provoke the warning
