"""A GPU that cannot be used, or not at full speed, gets one line. The machines here are mocks."""

import os
import subprocess

import pytest
import torch
from conftest import ROOT
from random_networks import all_bits, random_counts, random_moves, random_network

from ssc_geometry.errors import InputError
from ssc_geometry.models import gpu
from ssc_geometry.models.devices import canonical_torch, choose_device
from ssc_geometry.networks.spikescr.exact import on_gpu
from ssc_geometry.networks.spikescr.exact.engine import ExactEngine
from ssc_geometry.networks.spikescr.model import Shape


def script(path, body):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


@pytest.fixture(autouse=True)
def nothing_remembered():
    yield
    gpu.warn_once.cache_clear()
    on_gpu.has_kernels.cache_clear()


@pytest.fixture
def driver(tmp_path, monkeypatch):
    """Gives the machine two cards with a driver of some version, which torch does not find."""
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    return lambda version: script(tmp_path / "nvidia-smi", f"echo {version}; echo {version}")


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        (AssertionError, "Torch not compiled with CUDA enabled"),
        (RuntimeError, "The NVIDIA driver on your system is too old"),
        (RuntimeError, "CUDA error: no kernel image is available"),
    ],
)
def test_an_unusable_card_is_named_once(driver, monkeypatch, caplog, kind, cause):
    def fail(*_, **__):
        raise kind(f"{cause}\nFor debugging consider")

    driver("535.183.01")
    monkeypatch.setattr(torch, "ones", fail)
    assert choose_device(None) == choose_device(None) == "cpu"
    (line,) = caplog.messages
    assert cause in line and "\n" not in line
    with pytest.raises(InputError, match=cause):
        choose_device("cuda")


def test_a_card_that_was_declined_is_not_mentioned(driver, monkeypatch, caplog):
    driver("535.183.01")
    assert choose_device("cpu") == "cpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert choose_device(None) == "cpu"
    assert not caplog.messages


@pytest.mark.parametrize("cause", ["capability", "extra", "no int8"])
def test_without_kernels_the_definition_runs(monkeypatch, caplog, cause):
    cuda = pytest.importorskip("ssc_geometry.networks.spikescr.exact.cuda.arithmetic")

    def fail(device):
        raise RuntimeError("no int8")

    capability = (7, 5) if cause == "capability" else (9, 0)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (2**24, 2**24))
    for name in ("memory_reserved", "memory_allocated"):
        monkeypatch.setattr(torch.cuda, name, lambda device: 0)
    monkeypatch.setattr(on_gpu, "find_spec", lambda name: None if cause == "extra" else name)
    monkeypatch.setattr(cuda, "try_kernels", fail)

    engine = ExactEngine(random_network(Shape(5, 3, 12, 20, 1, 6, 3), 0), dense=True)
    counts = random_counts(5, 5, 0)
    probe, moves = (
        on_gpu.open_on_gpu(engine.network, counts, "cpu", False),
        random_moves(counts, 4, 0),
    )
    assert all_bits(probe, moves) == all_bits(engine.open(counts), moves)
    (line,) = caplog.messages
    assert "dense definition" in line and cause in line


def test_a_full_card_is_no_traceback():
    with pytest.raises(MemoryError, match="--group-size"), canonical_torch():
        raise torch.OutOfMemoryError


@pytest.mark.parametrize(("version", "takes_cuda"), [("580.65.06", True), ("570.1", False)])
def test_set_up_goes_by_the_driver(driver, tmp_path, monkeypatch, version, takes_cuda):
    driver(version)
    monkeypatch.delenv("TORCH", raising=False)
    script(tmp_path / "bin" / "python", 'echo "$@"')
    command = ["sh", ROOT / "requirements" / "install.sh", tmp_path, "audit"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert ("cuda.txt" in done.stdout) == takes_cuda
    assert ("needs 580" in done.stderr) != takes_cuda
