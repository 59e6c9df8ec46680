"""Why a GPU cannot be used, or not at full speed. Each answer is a cause with its remedy."""

import logging
import os
import shutil
import subprocess
import sysconfig
from functools import cache
from pathlib import Path

import torch

_LEAST_DRIVER = {"12": 525, "13": 580}  # By CUDA's major version.


def why_unusable(device: str = "cuda") -> str | None:
    """None if torch can run an operation on the device."""
    if not torch.cuda.is_available():
        return _why_unavailable()
    if (torch.device(device).index or 0) >= torch.cuda.device_count():
        return f"torch sees only {torch.cuda.device_count()} GPU(s), numbered from 0."
    try:
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        return (
            f"torch {torch.__version__} cannot run on it ({first_line(error)}). Free the card, or "
            "install a torch that supports it."
        )
    return None


def _why_unavailable() -> str:
    build, driver = f"torch {torch.__version__}", driver_version()
    if torch.version.cuda is None:
        return f"{build} was built without CUDA. Install a CUDA build of torch."
    least = _LEAST_DRIVER.get(torch.version.cuda.partition(".")[0], 0)
    if driver is not None and driver < least:
        return (
            f"{build} needs an NVIDIA driver of {least} or later, and this one is {driver}. Update "
            "the driver, or install a torch built for an older CUDA."
        )
    return f"{build} finds no GPU. See what nvidia-smi says, and check CUDA_VISIBLE_DEVICES."


def is_present() -> bool:
    """Whether the machine has a GPU that the user has not hidden, usable or not."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    return torch.cuda.is_available() or driver_version() is not None


def driver_version() -> int | None:
    """The major version of NVIDIA's driver, if it has a card."""
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=20, check=True)
        return int(answer.stdout.partition(".")[0])
    except (OSError, subprocess.SubprocessError, ValueError):
        return None


def missing_build_tool() -> str | None:
    """Triton compiles a launcher in C when a kernel first runs. It looks where this does."""
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    if not any(map(shutil.which, compilers)):
        return f"Triton needs a C compiler, and {compilers[0]} is missing. Install it, or set CC."
    if not Path(sysconfig.get_path("include"), "Python.h").is_file():
        return "Triton needs Python's headers. Install python3-dev, or your system's equivalent."
    return None


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


@cache
def warn_once(message: str) -> None:
    """One line on stderr. A cluster's worker has no terminal, but it has a log."""
    logging.getLogger("ssc_geometry").warning(message)
