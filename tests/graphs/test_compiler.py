"""The kernels are written once: no tuning changes a bit."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import FIXTURES, ROOT
from graph_checks import graph_of, hold_to_the_definition, sparse_counts
from pinned_networks import PINNED, pinned_audit
from spiking_parts import FEATURES, Neurons, random_spiking_network

import ssc_geometry
from ssc_geometry.compiler.cpu.backend import CPU, Cpu
from ssc_geometry.compiler.driver import Driver
from ssc_geometry.compiler.layout import Layout
from ssc_geometry.compiler.plan import plan
from ssc_geometry.compiler.program import Program
from ssc_geometry.engines.graph import engine as graph_engine
from ssc_geometry.graph.capture import capture
from ssc_geometry.graph.definition import Definition
from ssc_geometry.graph.nodes import (
    Boundary,
    Constant,
    Elementwise,
    FloatSum,
    Gather,
    Graph,
    Input,
    IntegerProduct,
    IntegerSum,
    Part,
    Product,
    Reduce,
)
from ssc_geometry.graph.windows import Sliding, Window
from ssc_geometry.models.adapter import Adapter

TUNINGS = {
    "16": CPU.tuning,
    "32": replace(CPU.tuning, lanes=32),
    "8": replace(CPU.tuning, lanes=8),
    "a small cache": replace(CPU.tuning, cached_bytes=0),
}
slow = pytest.mark.slow


def every_kind_of_kernel(horizon=12):
    """Sizes that fill no tile evenly, and a traced membrane whose sums depend on their order."""
    rng, always, later = np.random.default_rng(0), np.ones(horizon, bool), np.arange(horizon) > 0

    def constant(size, rows):
        return Constant(size, always, np.float32(rows), np.zeros(horizon, int))

    def integer_sum(source, index, channels, wide=False):
        table = index.table() if isinstance(index, Sliding) else index
        weight = rng.integers(-(2**22), 2**23, (1, table.shape[2], channels), np.int32) << 4 * wide
        bias, scale = np.zeros((1, channels), np.int32), np.full((1, channels), 2**-23, np.float32)
        size = len(table) * channels
        return IntegerSum(size, always, source, index, weight, bias, scale, 1.0, wide)

    def previous(source, size, origins, zero):
        return Gather(size, always, (Part(source, 1, later, np.arange(size), origins),), zero)

    weight, bias = (rng.normal(size=shape).astype(np.float32) for shape in ((1, 35, 37), (1, 37)))
    row, columns = np.arange(35)[None, None] * 2, np.arange(105).reshape(1, 35, 3)
    along_time = Sliding(Window((3,), (1,), (1,), ((2, 0),)), 1, (3,), 32, 1)
    filters = rng.normal(size=(32, 3, 1)).astype(np.float32)
    by_column = np.arange(96).reshape(3, 1, 32).T
    nodes = {
        0: Input(40, always),
        1: integer_sum(0, np.add.outer(np.arange(21) * 2 - 1, range(3))[:, None] % 41 - 1, 5),
        2: constant(105, [[0]]),
        3: previous(6, 105, np.arange(105), 2),
        4: constant(105, rng.uniform(0.3, 0.9, (1, 105))),
        5: Elementwise(105, always, "mul", (3, 4)),
        6: Elementwise(105, always, "add", (5, 1)),
        7: Elementwise(105, always, "copy", (6,), boundary=0),
        8: Elementwise(105, always, "gt", (7, 4)),
        9: Elementwise(105, always, "copy", (8,), boundary=1),
        10: integer_sum(9, np.arange(105)[None, None], 70),
        11: Reduce(35, always, 10, np.arange(70).reshape(35, 2), "add"),
        12: FloatSum(37, always, 11, np.arange(35)[None, None], weight, bias),
        13: constant(64, [[0]]),
        14: previous(12, 64, rng.integers(37, size=64), 13),
        15: Reduce(32, always, 14, np.arange(64).reshape(2, 32).T, "max"),
        16: Reduce(3, always, 15, rng.integers(32, size=(3, 9)), "add"),
        17: constant(3, [[0]]),
        18: previous(41, 3, np.arange(3), 17),
        19: IntegerProduct(3, always, 9, 9, row, columns, 1.0, 1.0, False),
        20: IntegerProduct(3, always, 10, 9, row, columns, 2.0**36, 1.0, True),
        21: Product(3, always, 10, 6, row, columns),
        22: Elementwise(3, always, "add", (19, 20)),
        23: Elementwise(3, always, "add", (22, 21)),
        24: Elementwise(3, always, "add", (23, 16)),
        25: Elementwise(3, always, "add", (18, 24)),
        26: constant(420, [[0]]),
        27: previous(9, 420, np.arange(420) % 105, 26),
        28: integer_sum(27, Sliding(Window((3,), (1,), (1,), ((1, 1),)), 1, (6,), 1, 70), 32),
        29: Elementwise(192, always, "round", (28,)),
        30: integer_sum(29, np.arange(192).reshape(3, 1, 64), 32, wide=True),
        31: Reduce(3, always, 30, np.arange(96).reshape(3, 32), "add"),
        32: constant(96, [[0]]),
        33: previous(31, 96, np.arange(96) // 32, 32),  # Each element fills whole tiles.
        34: FloatSum(96, always, 33, along_time, filters, filters[:, 0]),
        35: previous(30, 3, np.array([70, 5, 9]), 17),  # A thin slice.
        36: Reduce(3, always, 34, np.arange(96).reshape(3, 32), "add"),
        37: Elementwise(3, always, "add", (36, 35)),
        38: FloatSum(288, always, 30, by_column, weight[:, :3, :9], bias[:, :9]),
        39: Reduce(3, always, 38, np.arange(288).reshape(96, 3).T, "add"),
        40: Elementwise(3, always, "add", (37, 39)),
        41: Elementwise(3, always, "add", (40, 25)),
        42: Gather(3, always, (Part(41, 0, always, np.arange(3), np.arange(3)),), 17),
    }
    boundaries = Boundary("membranes", 105 * horizon, 0), Boundary("spikes", 105 * horizon, 0)
    return Graph(tuple(nodes.values()), horizon, boundaries)


@pytest.mark.parametrize("name", ["a small cache", "32", pytest.param("8", marks=slow)])
def test_no_tuning_changes_a_bit(name):
    hold_to_the_definition(every_kind_of_kernel(), Cpu(TUNINGS[name]))


@slow
@pytest.mark.parametrize(("seed", "name"), [(3, "32"), (4, "32")])
def test_nor_on_a_random_network(seed, name):
    model = random_spiking_network(seed)
    spiking = [name for name, module in model.named_modules() if isinstance(module, Neurons)]
    boundaries = [spiking[0], str(len(model) - 2)]
    graph = graph_of(Adapter(model), sparse_counts(16, FEATURES, 0), boundaries)
    hold_to_the_definition(graph, Cpu(TUNINGS[name]))


@slow
@pytest.mark.parametrize("name", PINNED)
def test_tiles_of_32_give_the_stored_records(name, tmp_path, monkeypatch):
    monkeypatch.setattr(graph_engine, "_DENSE_OPERATIONS", 0)
    monkeypatch.setattr(graph_engine, "CPU", Cpu(TUNINGS["32"]))
    fresh = ssc_geometry.audit(**pinned_audit(name), out=tmp_path, quiet=True)
    stored = ssc_geometry.load(FIXTURES / f"study_format_2_{name}")
    assert fresh.record_hashes() == stored.record_hashes()


@pytest.mark.parametrize("windows", [1, 2])
def test_a_wide_sum_is_exact_however_far_it_passes_an_int32(windows):
    always, index = np.ones(1, bool), np.arange(64 * windows).reshape(windows, 1, 64)
    weight, zeros = np.full((1, 64, 32), 2**27 - 1, np.int32), np.zeros((1, 32), np.int32)
    weight[..., ::2] *= -1
    wide = IntegerSum(32 * windows, always, 0, index, weight, zeros, np.float32(zeros + 1), 1, True)
    graph = Graph((Input(index.size, always), wide), 1)
    silence = Program(graph, CPU).silence
    for most in (1, 5, 16, 17, 60_000):  # Sixteen of these weights fill an int32.
        counts = np.random.default_rng(most).integers(most + 1, size=(1, index.size))
        expected = np.float32(counts.reshape(windows, 64) @ weight[0].astype(np.int64)).ravel()
        assert np.array_equal(silence.rebased(counts.astype(np.uint16)).scores, expected)


@pytest.mark.parametrize("operation", ["add", "min"])
def test_rows_of_whole_tiles_are_reduced_in_their_order(operation):
    always, gains = np.ones(3, bool), np.random.default_rng(0).normal(size=(1, 21 * 48))
    nodes = (
        Input(gains.size, always),
        Constant(gains.size, always, np.float32(gains), np.zeros(3, int)),
        Elementwise(gains.size, always, "mul", (0, 1)),
        Reduce(21, always, 2, np.arange(gains.size).reshape(21, 48), operation),
    )
    graph, counts = Graph(nodes, 3), sparse_counts(3, gains.size, 0)
    program = Program(graph, CPU)
    assert program.driver.kernels[-1].pattern == "rows"
    expected = Definition(graph).scores(counts[None])[0]
    assert program.silence.rebased(counts).scores.tobytes() == expected.tobytes()


def driver_of(graph, tuning):
    return Driver(Layout(plan(graph), tuning))


def test_the_graph_of_these_tests_has_every_kind_of_kernel():
    kernels = driver_of(every_kind_of_kernel(), TUNINGS["32"]).kernels
    kinds = {type(kernel).__name__ for kernel in kernels}
    assert kinds >= {"InputEdits", "Copies", "Neurons", "Linear", "Convolution", "OrderedSum"}
    assert kinds >= {"UpdatedProduct", "OrderedProduct", "WindowSum", "DepthwiseSum", "ColumnSum"}
    patterns = {kernel.pattern for kernel in kernels if hasattr(kernel, "pattern")}
    assert patterns == {"tiles", "side by side", "scattered"}
    assert len(set(driver_of(every_kind_of_kernel(), TUNINGS["a small cache"]).stretches)) > 1


def test_horizons_share_a_compilation_and_tunings_do_not():
    short, long = (driver_of(every_kind_of_kernel(steps), CPU.tuning) for steps in (12, 40))
    assert len({short, long}) == 1
    assert short != driver_of(every_kind_of_kernel(), replace(CPU.tuning, register_bytes=128))


def test_the_manuals_plan_is_what_prints():
    weights = torch.linspace(-1, 1, 700 * 128).reshape(700, 128)

    def network(counts):
        v = total = torch.zeros(1, 128)
        for x in counts.unbind(1):
            v = 0.9 * v + x @ weights
            spikes = (v > 1).float()
            v = v - spikes
            total = total + spikes
        return total

    printed = str(plan(capture(network, torch.tensor(sparse_counts(20, 700, 0)[None]).float())))
    assert printed in (ROOT / "docs/compiler.md").read_text(), printed
