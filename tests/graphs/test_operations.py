"""torch's functions as models write them, on ordinary values. `test_edges` has each operation."""

import numpy as np
import pytest
import torch
from graph_checks import sparse_counts
from torch import nn
from torch.nn import functional as F

from ssc_geometry.engines.graph.engine import GraphEngine
from ssc_geometry.graph.capture import capture
from ssc_geometry.graph.definition import Definition
from ssc_geometry.graph.nodes import IntegerSum
from ssc_geometry.graph.operations import in_torch

torch.manual_seed(0)
WEIGHT, VECTOR, KERNEL = torch.randn(24, 24), torch.randn(24), torch.randn(4, 1, 2, 2, 2)
POOLS = torch.randint(8, (24,))


def frames(x):
    return x.reshape(-1, 2, 3, 4)


def in_place(x):
    y = x.clone()
    y[..., :5] *= 2
    y.transpose(1, 2)[:, 7].add_(y[..., 0], alpha=3).clamp_(max=1)
    return torch.mul(y, x, out=torch.empty(0))


def inferring(x):
    with torch.inference_mode():
        return F.linear(x, WEIGHT).reshape(x.shape).softmax(-1)


FUNCTIONS = [
    *(torch.abs, torch.floor, torch.ceil, torch.round, torch.trunc, torch.frac, torch.sign),
    *(torch.exp, torch.exp2, torch.expm1, torch.tanh, torch.sigmoid, torch.erf, torch.square),
    *(F.relu, F.relu6, F.leaky_relu, F.elu, F.selu, F.gelu, F.silu, F.softplus, F.hardtanh),
    *(F.hardsigmoid, F.hardswish, nn.PReLU(), nn.LayerNorm(24), nn.Threshold(0.1, -3)),
    *(torch.atan, in_place, inferring),
    lambda x: F.gelu(x, approximate="tanh"),
    lambda x: x.abs().log1p() + x.abs().log2() + x.abs().log10() + x.abs() ** 1.5,
    lambda x: x.abs().sqrt() + x.abs().rsqrt() + x**-2 + 3**x + 1 / x - (2 - x),
    lambda x: x % 0.7 + x.fmod(0.7) + x // 0.7 + x.div(0.7, rounding_mode="trunc"),
    lambda x: torch.lerp(x, VECTOR, 0.3) + x.addcdiv(VECTOR, x, value=2),
    lambda x: torch.heaviside(x.round(), torch.tensor(0.5)) + torch.max(x, VECTOR),
    lambda x: ((x > 0) & (x <= 1) | ~(x != 0) ^ (x < -1)).float() + ((x > 0) + (x > 1)),
    lambda x: x.long() * 3 + x.int().bool() + torch.minimum(x, x.roll(1, 2)),
    lambda x: x.log().nan_to_num(2.0),
    lambda x: (x > 0).float() + (2 * x).sigmoid() - (3 * x).sigmoid(),
    lambda x: torch.sparse.mm(WEIGHT.relu().to_sparse(), x[0].T),
    lambda x: x.flip(1) + x[..., torch.arange(24) * 5 % 24] + x.repeat(1, 1, 2)[..., ::2],
    lambda x: F.pad(x, (2, 1, 1, 0), value=0.5) + F.pad(x, (2, 1, 1, 0), "replicate"),
    lambda x: x.sum(1) + x.amin(1) + x.std(1) + x.logsumexp(1) + x.norm(dim=1),
    lambda x: x.cumsum(1) + x.cummax(1).values + x.cumprod(2) + (x > 1).any(2, True),
    lambda x: (WEIGHT @ x.mT).mT + (x @ VECTOR)[..., None] + WEIGHT @ x[0, 0],
    lambda x: torch.einsum("btij,btkj->btik", *[x.unflatten(2, (4, 6))] * 2),
    lambda x: F.linear(x.flatten(1), WEIGHT.repeat(1, x.shape[1])),
    lambda x: F.conv3d(frames(x).transpose(0, 1)[None], KERNEL, padding=1, groups=2),
    lambda x: F.conv1d(x.mT, WEIGHT[:, None, :3], VECTOR, stride=2, padding=2, groups=24),
    lambda x: F.group_norm(frames(x), 2) + F.instance_norm(frames(x)),
    lambda x: F.max_pool1d(x, 3, 2, ceil_mode=True),
    lambda x: F.avg_pool2d(frames(x), 2, 1, 1) + F.adaptive_max_pool2d(frames(x), 1),
    lambda x: nn.functional.normalize(x, dim=2),
    lambda x: x.gather(1, ((torch.arange(6)[:, None] - POOLS) % 6)[None]),
    lambda x: torch.ones(1, 6, 9).index_add(2, POOLS, x, alpha=2),
    lambda x: torch.zeros(1, 2, 24).index_add_(1, torch.arange(6) // 3, (x > 0).float()),
    lambda x: x.scatter_add(2, POOLS[:20].expand(1, 5, 20), x * x),
    lambda x: x.tril(1) + 2 * x.triu(3) + (x @ x.mT).tril() @ x,
    lambda x: (x > 0.5).float().argmax(1) + x.argmin(-1, True) + x.argmax(),
    F.glu,
    lambda x: F.scaled_dot_product_attention(*[x.view(1, 1, 6, 24) / 4] * 3, is_causal=True),
    nn.TransformerEncoderLayer(24, 4, 16, batch_first=True).eval(),
]


def scores_of(function):
    return lambda counts: function(0.4 * counts @ WEIGHT + VECTOR).reshape(1, -1).float()


@pytest.mark.parametrize("function", FUNCTIONS)
def test_an_operation_follows_torch(function):
    first, second = (sparse_counts(6, 24, seed)[None] for seed in (0, 1))
    graph = capture(scores_of(function), torch.tensor(first).float())
    with torch.no_grad():
        expected = scores_of(function)(torch.tensor(second).float())
    np.testing.assert_allclose(Definition(graph).scores(second), expected, 2e-3, 2e-5)


@pytest.mark.slow
@pytest.mark.parametrize("function", FUNCTIONS)
def test_an_operations_kernel_equals_its_definition(function):
    counts = sparse_counts(6, 24, 0)
    graph = capture(scores_of(function), torch.tensor(counts[None]).float())
    found = GraphEngine({6: graph}).open(counts).clean_scores
    assert np.array_equal(found, Definition(graph).scores(counts[None])[0], equal_nan=True)


@pytest.mark.parametrize(
    "passed_through",
    [
        lambda spike, s: spike + s() - s().detach(),
        lambda spike, s: s() + spike - s().detach(),
        lambda spike, s: s() + (spike - s()).detach(),
        lambda spike, s: spike + (s() - s().detach()),
    ],
)
def test_a_straight_through_spike_is_a_spike(passed_through):
    def graph_of(spiking):
        counts = torch.tensor(sparse_counts(6, 24, 0)[None]).float()
        return capture(scores_of(lambda v: spiking(v) @ WEIGHT), counts)

    graph = graph_of(lambda v: passed_through((v > 0).float(), lambda: torch.atan(3 * v) / 3))
    assert len(graph.nodes) <= len(graph_of(lambda v: (v > 0).float() + 0).nodes)
    assert sum(isinstance(node, IntegerSum) for node in graph.nodes) == 1


@pytest.mark.parametrize("name", ["exp", "log", "tanh"])
def test_functions_are_within_a_few_units_of_the_last_place(name):
    sizes = 10 ** np.random.default_rng(0).uniform(-44, 38, 20_000)
    special = [0, np.inf, -np.inf, np.nan]
    x = torch.tensor([*sizes, *-sizes, *np.linspace(-86, 88.7, 20_000), *special]).float()
    expected = getattr(torch, name)(x.double()).float()
    np.testing.assert_allclose(in_torch(name, x), expected, 3e-7, 3e-38)
