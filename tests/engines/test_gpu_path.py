"""The GPU path without a GPU: Triton's interpreter runs it, and its compiler builds it."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from conftest import ROOT, TINY
from random_networks import all_bits, random_counts, random_moves, random_network

from ssc_geometry.networks.spikescr.exact.definition import Dense
from ssc_geometry.networks.spikescr.exact.on_gpu import ShrinkingProbe, batch_for
from ssc_geometry.networks.spikescr.exact.probe import ExactProbe
from ssc_geometry.networks.spikescr.exact.weights import quantise
from ssc_geometry.networks.spikescr.model import Shape

triton = pytest.importorskip("triton", reason="Triton exists for Linux only")
from ssc_geometry.networks.spikescr.exact.cuda import scans  # noqa: E402
from ssc_geometry.networks.spikescr.exact.cuda.arithmetic import Limbs, try_kernels  # noqa: E402

SHAPE = Shape(5, 3, width=12, hidden=20, depth=1, head_size=6, kernel=3)


def compare_with_the_definition(device):
    try_kernels(device)
    for seed, (steps, gain) in enumerate([(1, 1e4), (5, 1)]):
        network, counts = quantise(random_network(SHAPE, seed, gain)), random_counts(steps, 5, seed)
        moves = random_moves(counts, 4, seed)
        found = all_bits(ShrinkingProbe(Limbs(network, counts, device)), moves)
        assert found == all_bits(ExactProbe(Dense(network, counts)), moves)


@pytest.mark.slow
def test_interpreted_kernels_equal_the_definition():
    """Triton decides at import whether it interprets, so this takes a process of its own."""
    environment = os.environ | {"TRITON_INTERPRET": "1", "PYTHONPATH": str(ROOT / "tests")}
    done = subprocess.run(
        [sys.executable, __file__], env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_kernels_on_a_gpu_equal_the_definition():
    compare_with_the_definition("cuda")


@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize("name", ["fire", "fire_limbs", "fire_depthwise"])
def test_kernels_compile_with_no_fused_or_flushing_operation(name, architecture):
    kernel = getattr(scans, name)
    pointers = {"spikes x": "*i8", "currents scale": "*fp32", "products weight bias": "*i32"}
    types = {argument: kind for names, kind in pointers.items() for argument in names.split()}
    signature = {argument: types.get(argument, "i32") for argument in kernel.arg_names}
    source = triton.compiler.ASTSource(
        kernel, signature | {"BLOCK": "constexpr"}, {"BLOCK": scans.BLOCK}
    )
    target = triton.backends.compiler.GPUTarget("cuda", architecture, 32)
    built = triton.compile(source, target, scans.OPTIONS).asm
    assert built["cubin"]
    assert "add.rn.f32" in built["ptx"]
    assert "fma." not in built["ptx"]
    assert ".ftz" not in built["ptx"]


def test_the_batch_shrinks_when_memory_runs_out():
    class Cramped(Dense):
        room = 3

        def stem(self, inputs):
            if inputs.shape[1] > self.room:
                raise torch.OutOfMemoryError
            return super().stem(inputs)

    network, counts = quantise(random_network(SHAPE, 0)), random_counts(6, 5, 0)
    cramped, moves = Cramped(network, counts), random_moves(counts, 9, 0)
    probe = ShrinkingProbe(cramped)
    assert all_bits(probe, moves) == all_bits(ExactProbe(Dense(network, counts)), moves)
    assert cramped.batch == 2
    cramped.room = 0
    with pytest.raises(MemoryError, match="--device cpu"):
        probe.evaluate(moves)
    assert (
        1
        == batch_for(network, 200, 0)
        < batch_for(network, 200, 2**26)
        < batch_for(network, 200, 2**28)
    )


def test_no_product_outgrows_32_bit_offsets():
    network = replace(quantise(random_network(SHAPE, 0)), shape=Shape())
    elements = batch_for(network, 2000, 2**40) * 2000 * scans.LIMBS * Shape().hidden
    assert 2**30 < elements < 2**31


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_without_a_gpu_is_a_clear_error(cli, tmp_path):
    code, printed = cli("census", *TINY, "--device", "cuda", "--out", tmp_path / "out")
    assert code == 2
    assert "--device cpu" in printed
    assert not (tmp_path / "out").exists()


if __name__ == "__main__":
    compare_with_the_definition("cpu")
