"""Products of two activations: against torch, against the definition, and in whole networks."""

from functools import partial

import numpy as np
import pytest
import torch
from attention_networks import Transformer, transformer
from graph_checks import hold_to_the_card, hold_to_the_model, sparse_counts
from random_networks import random_moves

from ssc_geometry.engines.graph.engine import GraphEngine
from ssc_geometry.errors import CheckError
from ssc_geometry.graph.bounds import node_bounds
from ssc_geometry.graph.capture import capture
from ssc_geometry.graph.definition import Definition
from ssc_geometry.graph.nodes import IntegerProduct, Product
from ssc_geometry.graph.rounding import rounding_decides
from ssc_geometry.models.adapter import Adapter

STEPS, FEATURES = 4, 32
COUNTS = sparse_counts(STEPS, FEATURES, 0, 0.5)
slow = pytest.mark.slow


def graph_of(model, counts=COUNTS):
    return capture(model, torch.tensor(counts[None]).float())


def products(graph):
    return [node for node in graph.nodes if isinstance(node, Product)]


def arithmetic(node):
    return ("wide" if node.wide else "narrow") if isinstance(node, IntegerProduct) else "ordered"


def spikes(x):
    return (x > 0).to(x.dtype)


# Each factor is made of counts x and of weights w, which are eighths.
FACTORS = {
    "spikes": lambda x, w: spikes(x @ w),
    "signed": lambda x, w: (x @ w).round().clamp(-2, 3) / 2,
    "large": lambda x, w: (x @ w * 4096).round().clamp(-5000, 5000),
    "currents": lambda x, w: spikes(x) @ w * 0.3 + 0.1,
    "counts": lambda x, w: x @ w,
    "delayed": lambda x, w: torch.cat([torch.ones_like(x[:, :1]), x[:, :-1]], 1) @ w > 0,
}
PAIRS = {
    ("spikes", "signed"): "narrow",
    ("currents", "spikes"): "wide",
    ("counts", "currents"): "ordered",
    ("signed", "currents"): "wide",
    ("large", "large"): "wide",
    ("delayed", "spikes"): "narrow",
    ("currents", "currents"): "ordered",
}


def random_product(seed, kinds):
    """Its factors lie in memory in any order, and one may serve all heads. All steps are scores."""
    rng = np.random.default_rng(seed)
    heads, (rows, terms, columns) = rng.integers(1, 4), rng.choice([1, 2, 5, 8, 16, 37, 70], 3)
    shapes = [(heads, rows, terms), (rng.choice([1, heads]), terms, columns)]
    orders = [rng.permutation(3) for _ in shapes]
    weights = [torch.tensor(rng.integers(-4, 5, (FEATURES, np.prod(s))) / 8) for s in shapes]

    def model(x):
        factors = []
        for kind, shape, order, weight in zip(kinds, shapes, orders, weights, strict=True):
            flat = FACTORS[kind](x, weight.to(x.dtype)).to(x.dtype)
            stored = flat.unflatten(2, [shape[axis] for axis in order])
            factors.append(stored.permute(0, 1, *(2 + np.argsort(order))))
        return torch.matmul(*factors).flatten(1)

    return model


@pytest.mark.parametrize("seed", [0, 1, 2, *(pytest.param(n, marks=slow) for n in range(3, 21))])
def test_a_product_is_torchs(seed):
    kinds, expected_arithmetic = list(PAIRS.items())[seed % len(PAIRS)]
    model = random_product(seed, kinds)
    graph, counts = graph_of(model), sparse_counts(STEPS, FEATURES, seed + 1, 0.5)
    assert set(map(arithmetic, products(graph))) == {expected_arithmetic}
    moves = random_moves(counts, 12, seed)
    found, defined = (
        GraphEngine({STEPS: graph}, dense=dense).open(counts).evaluate(moves).scores
        for dense in (False, True)
    )
    assert found.tobytes() == defined.tobytes() and np.ptp(found, axis=0).any()
    expected = model(torch.tensor(moves.apply(counts)).double()).float().numpy()
    tolerance = 1e-6 * np.abs(expected).max() if "currents" in kinds else 0
    np.testing.assert_allclose(found, expected, 0, tolerance)
    (number,) = (n for n, node in enumerate(graph.nodes) if node is products(graph)[-1])
    low, high, _ = node_bounds(graph, [number])[number]
    assert low <= found.min() and found.max() <= high
    if seed in range(3, 3 + len(PAIRS)):
        hold_to_the_card(graph, counts)


OTHERS = ("keys_first", "mask_of_channels", "mask_of_tokens", "resformer")


@pytest.mark.parametrize("name", ["pairs_first", *(pytest.param(n, marks=slow) for n in OTHERS)])
def test_a_transformer_follows_its_model(name):
    graph = hold_to_the_model(Adapter(transformer(name)), 6, FEATURES, ["second", "last"])
    expected = [] if "mask" in name else ["wide" if name == "resformer" else "narrow"] * 2
    assert list(map(arithmetic, products(graph))) == expected
    if name in OTHERS:
        hold_to_the_card(graph)


def attention(x, between=lambda pairs: pairs, make=spikes):
    q, k, v = (make(x.roll(shift, 2)).unflatten(2, (16, 2)) for shift in range(3))
    return (between(q @ k.mT) @ v).flatten(1)


@pytest.mark.parametrize(
    ("options", "is_regrouped"),
    [
        ({}, True),
        ({"between": lambda pairs: pairs / 4}, True),
        ({"between": lambda pairs: pairs * 0.3}, False),
        ({"between": lambda pairs: pairs.mT}, False),
        ({"between": lambda pairs: pairs.tril()}, False),
        ({"between": lambda pairs: pairs * 2 ** torch.arange(16.0)}, False),
        ({"make": lambda x: x.clamp(max=500)}, False),
    ],
)
def test_pairs_of_tokens_are_left_out_only_where_no_bit_changes(options, is_regrouped):
    model, counts = partial(attention, **options), sparse_counts(STEPS, FEATURES, 1, 2)[None]
    graph = graph_of(model)
    assert (max(node.size for node in products(graph)) < 16 * 16) == is_regrouped
    expected = model(torch.tensor(counts).float()).numpy()
    tolerance = 0 if is_regrouped else 1e-6
    np.testing.assert_allclose(Definition(graph).scores(counts), expected, tolerance)


@pytest.mark.parametrize(
    "model",
    [
        lambda x: (x.mT @ x).flatten(1),
        lambda x: (x @ x.mT).softmax(-1).bmm(x).flatten(1),
        lambda x: (x @ x[:, :1].mT).flatten(1),
        lambda x: (x[:, :1] @ x.mT).flatten(1),
    ],
)
def test_time_may_be_any_axis_of_a_product(model):
    counts = sparse_counts(STEPS, FEATURES, 1)[None]
    expected = model(torch.tensor(counts).float()).numpy()
    np.testing.assert_allclose(Definition(graph_of(model)).scores(counts), expected, 1e-5)


def test_a_product_of_many_terms_is_no_larger_than_its_matrices():
    def model(x):
        matrix = spikes(x).unflatten(2, (200, 200))
        return (matrix @ matrix).sum((1, 2))

    graph = graph_of(model, sparse_counts(2, 200 * 200, 0))
    assert products(graph) and max(node.size for node in graph.nodes) == 200 * 200


def test_gradients_pass_through_both_factors():
    def model(x):
        q, k = (x / 4).tanh().unflatten(2, (2, 4, 4)), x[..., :12].unflatten(2, (1, 3, 4))
        return (q @ k.mT @ k).sum(1).flatten(1)

    mixtures, x = np.random.default_rng(0).normal(size=(2, 32)), torch.tensor(COUNTS).float()
    jacobian = torch.autograd.functional.jacobian(lambda x: model(x[None])[0], x).numpy()
    found = GraphEngine({STEPS: graph_of(model)}, dense=True).open(COUNTS).gradients(mixtures)
    np.testing.assert_allclose(found, np.tensordot(mixtures, jacobian, 1), atol=1e-4)


@pytest.mark.parametrize(("scale", "decides"), [(1 / 8, False), (1 / 6, True), (32**-0.5, False)])
def test_rounding_decides_where_scaled_pairs_add_up_to_the_threshold(scale, decides):
    torch.manual_seed(0)
    model = Transformer(lambda q, k, v, fire: fire((q @ k.mT * scale) @ v)).requires_grad_(False)
    assert rounding_decides(graph_of(model)) == decides


@pytest.mark.parametrize("dense", [True, pytest.param(False, marks=slow)])
@pytest.mark.parametrize("side", [1, -1])
def test_nan_in_an_integer_product_stops_the_run(side, dense):
    def model(x):
        factors = (5 - x).sqrt().floor().clamp(0, 2), spikes(x)
        left, right = (factor.unflatten(2, (4, 8)) for factor in factors[::side])
        return (left @ right.mT).flatten(1)

    engine = GraphEngine({STEPS: graph_of(model)}, dense=dense)
    with pytest.raises(CheckError, match="NaN"):
        engine.open(COUNTS + 5)


def test_a_whole_product_that_cancels_too_late_stops_the_run():
    def model(x):
        whole = x.long().unflatten(2, (16, 2))
        return (whole @ (whole * torch.tensor([1, -1])).mT).flatten(1).float()

    definition = Definition(graph_of(model))
    assert not definition.scores(np.full((1, STEPS, FEATURES), 2000)).any()
    with pytest.raises(CheckError, match="whole number"):
        definition.scores(np.full((1, STEPS, FEATURES), 5001))
