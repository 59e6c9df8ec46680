import numpy as np
import pytest
import torch
from random_networks import all_bits, random_counts, random_moves, random_network

from ssc_geometry.data.binning import MAX_COUNT
from ssc_geometry.engines.traces import trace_metrics, trace_sums
from ssc_geometry.errors import CheckError, InputError
from ssc_geometry.networks.spikescr.exact.definition import summed_softmax
from ssc_geometry.networks.spikescr.exact.engine import ExactEngine
from ssc_geometry.networks.spikescr.exact.kernels import arithmetic
from ssc_geometry.networks.spikescr.exact.rotary_table import rotary_table
from ssc_geometry.networks.spikescr.exact.weights import on_grid
from ssc_geometry.networks.spikescr.model import Shape
from ssc_geometry.networks.spikescr.rotary import standard_frequencies


def random_shape(rng, depth):
    size = int(rng.choice([2, 6, 16, 20, 32]))
    features, classes, heads, hidden = rng.integers(1, [12, 70, 6, 200]).tolist()
    return Shape(features, classes, heads * size, hidden, depth, size, int(rng.choice([1, 5, 31])))


@pytest.mark.parametrize(
    ("seed", "steps", "largest", "gain"),
    [
        *((seed, steps, 3, 1) for seed, steps in enumerate([1, 2, 3, 7, 16, 33, 40, 400])),
        (8, 12, MAX_COUNT, 1),
        (9, 12, 3, 1e4),
        (10, 12, MAX_COUNT, 1e7),
        (11, 12, 3, 1e-9),
    ],
)
def test_kernels_equal_the_definition(seed, steps, largest, gain):
    shape = random_shape(np.random.default_rng(seed), depth=1 if steps > 99 else 1 + seed % 3)
    model = random_network(shape, seed, gain, "corrected" if seed % 4 == 2 else "public")
    counts = random_counts(steps, shape.features, seed, largest)
    moves = random_moves(counts, 70 if steps < 99 else 5, seed)
    fast, dense = (ExactEngine(model, dense=dense).open(counts) for dense in (False, True))
    assert all_bits(fast, moves) == all_bits(dense, moves)


def test_membranes_that_decay_for_long(tiny):
    """A burst, then 300 silent steps: the definition's membranes go subnormal, and then zero."""
    counts = np.zeros((320, 140), np.uint16)
    counts[:8], counts[-8:] = random_counts(8, 140, 0), random_counts(8, 140, 1)
    moves = random_moves(counts, 3, 0)
    fast, dense = (ExactEngine(tiny, dense=dense).open(counts) for dense in (False, True))
    assert fast.evaluate(moves).scores.tobytes() == dense.evaluate(moves).scores.tobytes()


@pytest.mark.parametrize("size", [1e-3, 1, 1e6])
def test_no_input_can_overflow_a_sum(size):
    rng = np.random.default_rng(0)
    weight, bias = rng.normal(0, size, (300, 50)), rng.normal(0, size, 50)
    layer = on_grid(weight, bias, largest=9)
    extremes = [9 * layer.weight.clip(*ends).sum(0) + layer.bias for ends in ((0, None), (None, 0))]
    assert np.abs(extremes).max(0).min() > 2**29, "the grid should be nearly the finest that fits"
    assert np.abs(extremes).max() < 2**31
    assert (np.abs(layer.weight * layer.scale.astype(float) - weight) <= layer.scale / 2).all()


def test_absurd_weights_are_refused():
    with pytest.raises(InputError, match="limit"):
        on_grid(np.full((2, 2), 1e30), np.zeros(2), 1)


def test_the_softmax_is_torchs_to_float32_precision():
    logits = torch.randn(50, 3, 35, generator=torch.Generator().manual_seed(0)) * 12
    expected = logits.double().softmax(-1).sum(0).float()
    torch.testing.assert_close(summed_softmax(logits), expected, rtol=2e-7, atol=1e-9)


@pytest.mark.parametrize("size", [16, 6])
def test_rotary_tables(size):
    frequencies = standard_frequencies(size)
    angles = (torch.arange(2000.0)[:, None] * frequencies).double()
    expected = torch.stack([angles.cos(), angles.sin()])
    np.testing.assert_allclose(rotary_table(frequencies.numpy(), 2000), expected, atol=1e-7)


def test_trace_metrics_are_the_papers():
    a, c = torch.randint(4, (2, 1, 500), generator=torch.Generator().manual_seed(0)).float()
    change = a - c
    expected = [
        change.abs().mean(),
        change.square().mean().sqrt(),
        change.norm() / c.norm(),
        1 - torch.cosine_similarity(a, c)[0],
        ((a > 0.5) != (c > 0.5)).float().mean(),
        change.mean(),
    ]
    found = trace_metrics(trace_sums(a, c), float(c.square().sum()), 500)[0]
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_the_guard_stops_a_wrong_kernel(tiny, tiny_inputs, monkeypatch):
    moves = random_moves(tiny_inputs[0], 9, 0)
    ExactEngine(tiny).guard(tiny_inputs[0], moves)
    monkeypatch.setattr(arithmetic, "attend", lambda heads, q, k, v, spikes: spikes.fill(0))
    with pytest.raises(CheckError, match="--dense"):
        ExactEngine(tiny).guard(tiny_inputs[0], moves)
