"""Inspect and configure this machine's GPUs, cores and memory."""

import ctypes
import os
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import joblib
import psutil
import torch

from streamdistill.config.settings import Precision
from streamdistill.utils.errors import RankError, UserError, first_line

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
# By the driver's major CUDA version. A wheel also runs on the drivers of earlier minor versions.
_TORCH_WHEELS = {12: "cu126", 13: "cu130"}
_MAX_COMPILE_WORKERS = 32  # Inductor's own limit
_TEXT_PROCESS_BYTES = 800_000_000  # three times what BERT's tokenizers need, as multilingual ones are larger


def local_device(local_rank: int = 0) -> torch.device:
    """Return this rank's GPU, or the CPU if no GPU is visible."""
    _check_driver()
    return torch.device("cuda", local_rank) if torch.cuda.is_available() else torch.device("cpu")


def visible_gpus() -> list[str]:
    """Return the GPUs that this process may use, as `CUDA_VISIBLE_DEVICES` names them."""
    _check_driver()
    count = torch.cuda.device_count()
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [name.strip() for name in named.split(",")][:count] if named else [str(gpu) for gpu in range(count)]


def _check_driver() -> None:
    """Raise `UserError` if an NVIDIA GPU is visible but CUDA cannot start."""
    # device_count() asks NVML, which works with any driver but cannot count MIG instances. is_available() is no test
    # either: it asks NVML too in every process that imports DeepSpeed, or that DeepSpeed's launcher starts.
    mig = os.environ.get("CUDA_VISIBLE_DEVICES", "").startswith("MIG-")
    if torch.version.cuda and (mig or torch.cuda.device_count()):
        try:
            torch.cuda.init()
        except RuntimeError as error:
            raise UserError(f"{_explain_cuda_failure(error)}; or set CUDA_VISIBLE_DEVICES='' to run on CPU") from None


def _explain_cuda_failure(error: RuntimeError) -> str:
    """Return the cause of an error from `torch.cuda.init()`, and the remedy."""
    found = re.search(r"too old \(found version (\d+)\)", str(error))
    if not found:
        return f"a GPU is visible, but CUDA cannot start ({first_line(error)}); check the driver with `nvidia-smi`"
    major, minor = int(found[1]) // 1000, int(found[1]) % 1000 // 10
    cause = (
        f"the NVIDIA driver supports CUDA {major}.{minor}, "
        f"but torch {torch.__version__} is built for CUDA {torch.version.cuda}"
    )
    if major not in _TORCH_WHEELS:
        return f"{cause}, and no torch that streamdistill supports runs on that driver; update the driver"
    # Without the uninstall, pip finds the requirement satisfied and does nothing.
    install = f"pip install torch --index-url https://download.pytorch.org/whl/{_TORCH_WHEELS[major]}"
    blackwell = " (cu128 for a Blackwell GPU)" if major == 12 and minor >= 8 else ""
    return f"{cause}; run `pip uninstall -y torch && {install}`{blackwell}"


def usable_cores() -> set[int]:
    """Return the ids of the CPU cores that this process may run on."""
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def text_processes() -> int:
    """Return how many processes read a corpus: one for each core that the job may use, in half of its memory."""
    return max(min(joblib.cpu_count(), memory_per_rank(torch.device("cpu"), 2) // _TEXT_PROCESS_BYTES), 1)


def share_cores(ranks: int) -> None:
    """Limit torch's threads and Inductor's compile workers to one rank's share of the cores, unless already set."""
    if ranks == 1:
        return
    share = max(len(usable_cores()) // ranks, 1)
    if not {"OMP_NUM_THREADS", "MKL_NUM_THREADS"} & os.environ.keys():
        torch.set_num_threads(share)
    if "TORCHINDUCTOR_COMPILE_THREADS" not in os.environ:
        workers = min(share, _MAX_COMPILE_WORKERS)
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = str(workers)
        if inductor := sys.modules.get("torch._inductor.config"):  # it reads the variable only when imported
            inductor.compile_threads = workers  # type: ignore[attr-defined]


def describe(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"


def choose_precision(asked: Precision | Literal["auto"], device: torch.device) -> Precision:
    """Resolve `auto` to bf16 if the device supports it natively, else to fp16 on a GPU and fp32 on a CPU."""
    if asked != "auto":
        return asked
    # Emulated bf16 is slower than either alternative.
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"


def memory_per_rank(device: torch.device, local_ranks: int) -> int:
    """Return one rank's memory in bytes. Ignore current usage, so that a run is planned the same way every time."""
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError):  # a container's limit, if there is one
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text(encoding="ascii")))
    return total // local_ranks


@contextmanager
def explaining_out_of_memory(remedy: str) -> Iterator[None]:
    """Turn a GPU or CPU out-of-memory error into a `RankError` that names the remedy."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not (isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)):
            raise
        raise RankError(f"out of memory; {remedy}") from None


def smaller_micro_batch(size: int | None) -> str:
    """Return the advice for running out of memory at this micro-batch size."""
    if size == 1:
        return "--micro-batch-size is 1 already, so lower --seq-len or --student, or pass a ZeRO 3 --deepspeed file"
    return f"lower --micro-batch-size, which is {size}" if size else "set --micro-batch-size"


def keep_freed_memory() -> None:
    """Stop glibc from handing each large CPU tensor back to the kernel, only to fault it in again a step later."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, max_fast = -1, -4, 1  # from malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, -1)
        libc.mallopt(max_fast, 0)  # small freed blocks would stay put between large ones, and keep them from merging
