"""Convolutions and pooling keep their geometry. It must mean what torch and a table mean."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from graph_checks import sparse_counts
from random_networks import random_moves
from torch.nn import functional as F

from ssc_geometry.compiler.cpu.backend import CPU
from ssc_geometry.compiler.program import Program
from ssc_geometry.engines.graph.probes import DenseProbe, KernelProbe
from ssc_geometry.graph.capture import capture
from ssc_geometry.graph.definition import Definition
from ssc_geometry.graph.nodes import Reduce, Windowed
from ssc_geometry.graph.storage import graphs_from_bytes, graphs_to_bytes
from ssc_geometry.graph.windows import Sliding

STEPS = 3


def random_layers(seed):
    """Sums of counts, of spikes and of real numbers, in one to three dimensions. Also its input."""
    random, generator = np.random.default_rng(seed), torch.Generator().manual_seed(seed)
    axes, images = 1 + seed % 3, 1 + seed % 2
    space = random.integers(5, 8, axes).tolist()
    convolve, maxima = getattr(F, f"conv{axes}d"), getattr(F, f"max_pool{axes}d")

    def convolution(inputs, outputs, groups, most_stride=1):
        size, dilation = random.integers(1, 4, axes), random.integers(1, 3, axes)
        padding = (dilation * (size - 1) + 1) // 2 + random.integers(2, size=axes)
        stride = random.integers(1, most_stride + 1, axes)
        kernel = torch.randn(outputs, inputs // groups, *size, generator=generator)
        bias = torch.randn(outputs, generator=generator) / 4
        geometry = stride.tolist(), padding.tolist(), dilation.tolist(), groups
        return lambda x: convolve(x, kernel, bias, *geometry)

    a, b = random.choice([4, 6, 16, 24, 32, 80], 2).tolist()
    first, second = convolution(2, a, 1, 2), convolution(a, b, int(random.choice([1, 1, 2])))
    third = convolution(b, b, int(random.choice([1, b])), 2)

    def network(counts):
        spikes = (first(counts.reshape(-1, 2, *space)) > 0.5).float()
        currents = maxima(second(spikes), 3, 2, 1, ceil_mode=bool(seed % 2))
        sums = third(currents)
        pooled = getattr(F, f"avg_pool{axes}d")(sums, [min(2, n) for n in sums.shape[2:]])
        return pooled.reshape(STEPS, -1).sum(0)[None]

    return network, sparse_counts(STEPS, images * 2 * int(np.prod(space)), seed)


def with_tables(graph):
    """As release 1 stored it."""

    def tabled(node):
        if not (isinstance(node, Windowed) and isinstance(node.index, Sliding)):
            return node
        return replace(node, index=(node if isinstance(node, Reduce) else node.index).table())

    return replace(graph, nodes=tuple(map(tabled, graph.nodes)))


def captured(seed):
    network, counts = random_layers(seed)
    graph = capture(network, torch.tensor(counts[None]).float())  # That holds it to torch.
    return graphs_from_bytes(graphs_to_bytes({STEPS: graph}))[STEPS], counts


@pytest.mark.parametrize("seed", range(6))
def test_a_formula_gives_the_bits_and_the_gradients_of_its_table(seed):
    graph, counts = captured(seed)
    assert all(isinstance(n.index, Sliding) for n in graph.nodes if isinstance(n, Windowed))
    ours, theirs = (DenseProbe(Definition(each), counts) for each in (graph, with_tables(graph)))
    assert ours.clean_scores.tobytes() == theirs.clean_scores.tobytes()
    mixtures = np.random.default_rng(seed).normal(size=(2, graph.classes))
    expected = theirs.gradients(mixtures)
    assert expected.any()
    np.testing.assert_allclose(ours.gradients(mixtures), expected, 0, 1e-4 * abs(expected).max())


@pytest.mark.parametrize(
    "seed", [1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 10))]
)
def test_the_kernels_follow_a_formula(seed):
    graph, counts = captured(seed)
    moves = random_moves(counts, 8, seed)
    expected = DenseProbe(Definition(graph), counts).evaluate(moves).scores
    assert np.ptp(expected, axis=0).any()
    for each in [graph, with_tables(graph)][: 1 + (seed % 4 == 0)]:
        probe = KernelProbe(Program(each, CPU).silence.rebased(counts))
        assert probe.evaluate(moves).scores.tobytes() == expected.tobytes()
