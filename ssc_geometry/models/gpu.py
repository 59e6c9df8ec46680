"""Whether there is a GPU, and why it cannot be used."""

import logging
import os
import shutil
from functools import cache

import torch


def why_unusable(device: str = "cuda") -> str | None:
    """None if torch can run an operation on the device. Otherwise torch knows the cause best."""
    try:
        torch.ones(1, device=device).add(1).item()
    except (AssertionError, RuntimeError) as error:  # The first is from a build without CUDA.
        return (
            f"torch {torch.__version__} cannot run on it ({first_line(error)}). It needs a CUDA "
            "build of torch that suits the card and its driver."
        )
    return None


def is_present() -> bool:
    """Whether the machine has a GPU that the user has not hidden, usable or not."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    return torch.cuda.is_available() or shutil.which("nvidia-smi") is not None


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


@cache
def warn_once(message: str) -> None:
    """One line on stderr. A cluster's worker has no terminal, but it has a log."""
    logging.getLogger("ssc_geometry").warning(message)
