"""Choose a device, and hold torch to plain float32 on it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ssc_geometry.errors import InputError


def choose_device(name: str | None) -> str:
    """The named device, or without a name the GPU if there is one."""
    if name is None:
        return "cuda" if torch.cuda.is_available() else "cpu"
    try:
        torch.device(name)
    except RuntimeError as error:
        raise InputError(f"There is no device {name!r}. Use cpu or cuda.") from error
    if name.startswith("cuda") and not torch.cuda.is_available():
        cause = "finds no GPU" if torch.version.cuda else "was built without CUDA"
        raise InputError(
            f"The device cuda was asked for, but torch {torch.__version__} {cause}. "
            "Use --device cpu."
        )
    return name


def device_kind(name: str) -> str:
    """What records say: `cuda`, whichever GPU it was."""
    return name.partition(":")[0]


def every_device(name: str) -> list[str]:
    """`cuda` stands for all the GPUs that this process may see."""
    return [f"cuda:{i}" for i in range(torch.cuda.device_count())] if name == "cuda" else [name]


@contextmanager
def canonical_torch(threads: int = 1) -> Iterator[None]:
    """The paper's settings (§3.11): no TF32, and the same algorithm on every call.

    A float sum may depend on how it is split over threads, so the default is one: stages use the
    cores by running several inputs side by side.
    """
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    threads_before, precision = torch.get_num_threads(), torch.get_float32_matmul_precision()
    torch.set_num_threads(threads)
    torch.set_float32_matmul_precision("highest")
    try:
        with torch.backends.cudnn.flags(True, False, deterministic=True, allow_tf32=False):
            yield
    finally:
        torch.set_num_threads(threads_before)
        torch.set_float32_matmul_precision(precision)
