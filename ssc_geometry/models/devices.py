"""Choose a device, and hold torch to plain float32 on it."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from ssc_geometry.errors import InputError
from ssc_geometry.models import gpu


def choose_device(name: str | None) -> str:
    """The named device, or without a name the GPU if there is one that works."""
    if name is None:
        if not gpu.is_present():
            return "cpu"
        if cause := gpu.why_unusable():
            gpu.warn_once(f"Running on the CPU, since the GPU cannot be used: {cause}")
        return "cpu" if cause else "cuda"
    try:
        torch.device(name)
    except RuntimeError as error:
        raise InputError(f"There is no device {name!r}. Use cpu or cuda.") from error
    if name.startswith("cuda") and (cause := gpu.why_unusable(name)):
        raise InputError(f"The device {name} was asked for, but {cause} Or use --device cpu.")
    return name


def local_device(name: str | None, scheduler: str | None) -> str:
    """With a scheduler, `name` is the workers' device, and this machine need not have a GPU."""
    if scheduler and not torch.cuda.is_available():
        return "cpu"
    return choose_device(name)


def device_kind(name: str) -> str:
    """What records say: `cuda`, whichever GPU it was."""
    return name.partition(":")[0]


def every_device(name: str) -> list[str]:
    """`cuda` stands for all the GPUs that this process may see."""
    cards = torch.cuda.device_count() if name == "cuda" else 1
    return [f"cuda:{i}" for i in range(cards)] if cards > 1 else [name]


@contextmanager
def canonical_torch(threads: int = 1) -> Iterator[None]:
    """The paper's settings (§3.11): no TF32, and the same algorithm on every call.

    A float sum may depend on how it is split over threads, so the default is one: stages use the
    cores by running several inputs side by side.
    """
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    with ExitStack() as undo:
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads)
        _without_tf32(undo)
        for flag, value in {"enabled": True, "benchmark": False, "deterministic": True}.items():
            _set(torch.backends.cudnn, flag, value, undo)
        try:
            yield
        except torch.cuda.OutOfMemoryError as error:
            raise MemoryError(
                "The GPU ran out of memory. Lower --group-size or --batch-size, or use --device cpu"
            ) from error


def _without_tf32(undo: ExitStack) -> None:
    """torch has an old and a new way to set this, and raises if the old is read after the new."""
    backends: Any = torch.backends
    if hasattr(backends, "fp32_precision"):
        cudnn, mkldnn = backends.cudnn, backends.mkldnn
        # An operation without a setting shows its backend's. Clear those first, to see its own.
        for backend in (backends, cudnn):
            _set(backend, "fp32_precision", "none", undo)
        for each in (backends.cuda.matmul, cudnn.conv, cudnn.rnn):
            _set(each, "fp32_precision", "ieee", undo)
        for each in (mkldnn.matmul, mkldnn.conv, mkldnn.rnn):
            _set(each, "fp32_precision", "ieee", undo)
    else:
        _set(backends.cudnn, "allow_tf32", False, undo)
    undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
    torch.set_float32_matmul_precision("highest")


def _set(settings: Any, name: str, value: Any, undo: ExitStack) -> None:
    undo.callback(setattr, settings, name, getattr(settings, name))
    setattr(settings, name, value)
