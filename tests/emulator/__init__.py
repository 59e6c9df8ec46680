"""A card without a GPU: the very CUDA source, compiled by g++, under the whole host side.

`emulated()` is a back end like any other. `graph_checks.hold_to_the_card` holds a graph to it.
"""

import atexit
import ctypes
import hashlib
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from ssc_geometry.compiler.cuda.backend import Cuda
from ssc_geometry.compiler.cuda.card import Card
from ssc_geometry.engines.graph import on_card
from ssc_geometry.models import gpu

HERE = Path(__file__).parent
# Without optimisation it compiles several times sooner, and that is most of a test's time.
KERNEL_FLAGS = ["-O0", "-ffp-contract=off", "-fsanitize=alignment", "-include", HERE / "builtins.h"]


class Runtime:
    """What a card asks of torch.cuda."""

    cuda_stream = 0

    def __init__(self, free_bytes):
        self.free_bytes = free_bytes

    def get_device_properties(self, device):
        return SimpleNamespace(major=9, minor=0, multi_processor_count=1)

    def mem_get_info(self, device):
        return self.free_bytes, self.free_bytes

    def memory_reserved(self, device):
        return 0

    def current_stream(self, device):
        return self

    def synchronize(self, stream=None):
        """The emulator's launch returns when it is done."""

    memory_allocated, Stream, wait_stream = memory_reserved, current_stream, synchronize


def emulated_card(tamper=lambda source: source, free_bytes=2**32):
    """`tamper` may change the CUDA source on its way to the compiler."""
    if not shutil.which("g++"):
        pytest.skip("the emulator needs g++")

    def compiler(source, architecture):
        return bytes(_library(tamper(source), *KERNEL_FLAGS))

    return Card(torch.device("cpu"), _driver(), Runtime(free_bytes), compiler)


@cache
def emulated():
    return Cuda(emulated_card())


@cache
def card_or_emulator():
    return on_card.backend_of("cuda") if torch.cuda.is_available() else emulated()


def plug_in(monkeypatch, backends):
    """Give the machine these back ends as its cards. Torch and the model stay on the CPU."""
    monkeypatch.setattr(gpu, "is_present", lambda: True)
    monkeypatch.setattr(gpu, "why_unusable", lambda device="cuda": None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(backends))
    monkeypatch.setattr(on_card, "backend_of", lambda name: backends[torch.device(name).index or 0])


def counting_launches(card, monkeypatch):
    """A list that gains the warps of each launch."""
    launches, run = [], card.run

    def counted(function, warps, *arguments):
        launches.append(warps)
        run(function, warps, *arguments)

    monkeypatch.setattr(card, "run", counted)
    return launches


@cache
def _driver():
    # The fortified longjmp would refuse to change stacks.
    path = _library((HERE / "driver.cpp").read_text(), "-O2", "-U_FORTIFY_SOURCE")
    return ctypes.CDLL(path, ctypes.RTLD_GLOBAL)


@cache
def _library(source, *flags):
    path = _folder() / hashlib.sha256(repr((source, flags)).encode()).hexdigest()
    compiling = ["g++", "-c", "-fPIC", "-w", *flags, "-x", "c++", "-", "-o", f"{path}.o"]
    subprocess.run(compiling, input=source, text=True, check=True)
    # Linked apart, so that the check of alignment reports to our driver and not to its own library.
    subprocess.run(["g++", "-shared", "-pthread", f"{path}.o", "-o", path], check=True)
    return path


@cache
def _folder():
    folder = Path(tempfile.mkdtemp(prefix="emulator-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
