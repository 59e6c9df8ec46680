"""The CUDA back end: on a GPU if there is one, and in the emulator."""

import re
import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import emulator
import numpy as np
import pytest
from emulator import card_or_emulator, counting_launches, emulated, emulated_card
from graph_checks import hold_to_the_card, hold_to_the_definition, sparse_counts
from random_networks import random_moves
from test_compiler import driver_of, every_kind_of_kernel
from test_edges import HUGE, PLAIN, TINY, UNDEFINED

from ssc_geometry.compiler.code import F64, I32, I64
from ssc_geometry.compiler.cuda import frame, nvrtc
from ssc_geometry.compiler.cuda.backend import TUNING, Cuda, longest_first
from ssc_geometry.compiler.cuda.code import BARRIER, CudaCode
from ssc_geometry.compiler.program import Program
from ssc_geometry.engines.graph.probes import DenseProbe
from ssc_geometry.engines.guard import same_bits
from ssc_geometry.errors import CheckError
from ssc_geometry.graph.definition import Definition
from ssc_geometry.graph.nodes import Constant, Elementwise, Gather, Graph, Input, Part

slow = pytest.mark.slow


def test_every_kind_of_kernel_equals_the_definition_and_can_rebase():
    hold_to_the_definition(every_kind_of_kernel(), card_or_emulator())


@slow
@pytest.mark.parametrize("name", ["div", "sqrt", "floor", "trunc", "round", "exp", "log", "tanh"])
def test_an_operation_has_the_cpus_bits_at_its_edges(name):
    """A count of 1 swaps an ordinary operand for an odd one."""
    odd = np.float32([PLAIN + TINY + HUGE + UNDEFINED])
    size, once = odd.size, np.ones(1, bool)
    nodes = (
        Input(size, once),
        Constant(size, once, odd, np.zeros(1, int)),
        Constant(size, once, odd[:, ::-1].copy(), np.zeros(1, int)),
        Elementwise(size, once, "where", (0, 1, 2)),
        Elementwise(size, once, name, (3, 2) if name == "div" else (3,)),
        Gather(size, once, (Part(4, 0, once, np.arange(size), np.arange(size)),), 1),
    )
    graph, counts = Graph(nodes, 1), np.ones((1, size), np.uint16)
    found = Program(graph, card_or_emulator()).silence.rebased(counts).scores
    assert same_bits([found], [Definition(graph).scores(counts[None])])


def test_the_cpu_makes_a_cards_clean_runs():
    hold_to_the_card(every_kind_of_kernel())


@slow
def test_masks_may_lie_outside_shared_memory(monkeypatch):
    monkeypatch.setattr(frame, "_SHARED_BYTES", 0)
    hold_to_the_definition(every_kind_of_kernel(), Cuda(card_or_emulator().card))


def test_one_missing_barrier_fails_the_tests():
    """The one between reading an input's count and writing the edited one."""

    def tamper(source):
        return re.sub(
            rf"(float v\d+ = v\d+ \+ v\d+;.*?){re.escape(BARRIER)}",
            r"\1",
            source,
            count=1,
            flags=re.S,
        )

    with pytest.raises(AssertionError):
        hold_to_the_card(every_kind_of_kernel(), backend=Cuda(emulated_card(tamper)))


def run_alone(write, backend):
    """A function of one neighbor, which is given 64 zeros to write in."""

    def whole(code):
        with code.each_neighbor():
            write(code, code.arguments["scores"])
        return code.value(0)

    numbers = backend.upload(np.zeros(64, np.int32))
    given = {"neighbors": 1, "work_bytes": 8, "mask_bytes": 8, "first_steps": np.zeros(1, int)}
    backend.compile(whole)(**dict.fromkeys(frame.CALL_FIELDS) | given | {"scores": numbers})
    return backend.download(numbers)


def test_teams_of_lanes_share_out_a_loop_and_append_in_order():
    def write(code, numbers):
        with code.share_out(0, 11, lanes_each=3) as outer:
            code.merge("add", numbers, code.value(1, I32))
            with code.share_out(0, 5) as inner:
                code.merge("add", numbers.at(4), (outer * inner).to(I32))
        length = code.variable(2)
        with code.share_out(1, 70) as i, code.when(i > 4):
            code.append(length, (i % 3).equals(0), (numbers, i.to(I32)))
        numbers.store(length.value.to(I32), length.value)

    expected = [11, sum(range(11)) * sum(range(5)), *range(6, 70, 3), 24, 0]
    assert run_alone(write, card_or_emulator())[: len(expected)].tolist() == expected


def test_the_emulator_refuses_what_a_card_would():
    with pytest.raises(RuntimeError, match="misaligned"):
        run_alone(lambda code, numbers: numbers.at(4).store(code.value(1, F64)), emulated())
    parted = emulated_card(lambda source: source.replace(BARRIER, f"if (lane) {BARRIER}", 1))
    with pytest.raises(RuntimeError, match="parted ways"):
        run_alone(lambda code, numbers: numbers.store(code.value(1)), Cuda(parted))


def test_a_divided_loop_refuses_what_needs_the_whole_warp():
    code = CudaCode()
    outer = code.variable(0)
    with code.share_out(0, 5) as i:
        with pytest.raises(ValueError, match="outer variable"):
            outer.value = i
        with pytest.raises(ValueError, match="whole warp"):
            code.arguments["work"].load(I64.times(4))


def test_the_queue_begins_with_the_longest():
    queue = longest_first([np.array([7, 0, 70_000]), np.array([3, 0])])
    assert queue.tolist() == [[0, 5], [0, 1], [1, 1], [1, 0], [0, 0], [0, 2]]


def test_sources_of_any_length_share_a_launch_and_keep_their_own_errors(monkeypatch):
    backend, gate = card_or_emulator(), threading.Event()
    calls, expected = [], []
    for seed, steps in enumerate([12, 12, 9, 15, 12, 9]):
        graph, counts = every_kind_of_kernel(steps), sparse_counts(steps, 40, seed)
        moves, program = random_moves(counts, 3 + seed, seed), Program(graph, backend)
        calls.append(partial(program.silence.rebased(counts).evaluate, moves.edits(), len(moves)))
        expected.append(DenseProbe(Definition(graph), counts).evaluate(moves).scores.tobytes())
    too_large = partial(program.silence.evaluate, np.array([[0], [0], [0], [2**30]]), 1)
    launches = counting_launches(backend.card, monkeypatch)
    for _ in range(2):  # The card is busy until all calls wait.
        backend.launcher.submit(gate.wait, 60)
    with ThreadPoolExecutor(len(calls) + 1) as pool:
        *results, failing = [pool.submit(call) for call in (*calls, too_large)]
        while sum(map(len, program._launch._waiting.values())) <= len(calls) and not failing.done():
            time.sleep(0.001)
        gate.set()
    assert [result.result().tobytes() for result in results] == expected
    assert isinstance(failing.exception(), CheckError)
    assert len(launches) == 1


def test_little_free_memory_means_fewer_warps(monkeypatch):
    card = emulated_card(free_bytes=1000)
    launches = counting_launches(card, monkeypatch)
    hold_to_the_card(every_kind_of_kernel(), backend=Cuda(card))
    assert set(launches) == {1}


def source_of_every_kernel():
    code = CudaCode()
    body = code.body(driver_of(every_kind_of_kernel(), TUNING).write(code, timed=False))
    return frame.source(body, 256)


@slow
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_nvcc_compiles_it_without_fused_operations(tmp_path):
    run = partial(subprocess.run, cwd=tmp_path, check=True, capture_output=True)
    (tmp_path / "kernels.cu").write_text(source_of_every_kernel())
    run(["nvcc", "-ptx", "-arch=compute_80", *nvrtc.EXACT, "kernels.cu"])
    ptx = (tmp_path / "kernels.ptx").read_text()
    assert "mul.rn.f32" in ptx  # With its rounding named, a later pass may not fuse it either.
    assert not re.search(r"\b(fma|mad)\.\S*f(32|64)|\b(add|sub|mul)\.f(32|64)|\.ftz|\.approx", ptx)
    for architecture in ("sm_80", "sm_90"):
        run(["nvcc", "-cubin", f"-arch={architecture}", "kernels.ptx"])
    # The emulator's driver takes the same arguments as the real one.
    driver = Path(emulator.__file__).with_name("driver.cpp")
    run(["nvcc", "-c", "-include", "cuda.h", driver])


@slow
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_nvrtc_compiles_it(architecture):
    try:
        nvrtc.library()
    except RuntimeError:
        pytest.skip("needs NVRTC, which comes with a CUDA build of torch")
    assert nvrtc.machine_code(source_of_every_kernel(), architecture).startswith(b"\x7fELF")
    with pytest.raises(RuntimeError, match=r"error.*undefined"):
        nvrtc.machine_code("__global__ void f() { missing(); }", architecture)
