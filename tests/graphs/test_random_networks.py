"""Seeded networks of hand-written parts: kernels = definition in every bit, definition ≈ model."""

import pytest
import torch
from graph_checks import graph_of, hold_to_the_card, hold_to_the_model, sparse_counts
from spiking_parts import (
    FEATURES,
    NEURONS,
    Neurons,
    random_network_in_passes,
    random_spiking_network,
    strong,
)
from torch import nn

from ssc_geometry.graph.nodes import FloatSum, IntegerSum
from ssc_geometry.models.adapter import Adapter
from ssc_geometry.models.convention import Convention

SLOW_SEEDS = [*range(3, 8), *range(31, 55)]
SEEDS = [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in SLOW_SEEDS)]
ON_A_CARD = {1, *SLOW_SEEDS[::3]}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_network(seed):
    model = random_spiking_network(seed)
    spiking = [name for name, module in model.named_modules() if isinstance(module, Neurons)]
    boundaries = [spiking[0], str(len(model) - 2)] if seed % 2 else []
    graph = hold_to_the_model(Adapter(model), 24 + seed % 5, FEATURES, boundaries, seed)
    if seed in ON_A_CARD:
        hold_to_the_card(graph)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_a_random_network_that_looks_across_time(seed):
    graph = hold_to_the_model(
        Adapter(random_network_in_passes(seed)), 17 + seed, FEATURES, ["1"], seed
    )
    if seed % 4 == 0:
        hold_to_the_card(graph)


@pytest.mark.parametrize("neurons", NEURONS)
def test_time_is_rolled_up_and_sums_of_spikes_are_integers(neurons):
    torch.manual_seed(0)
    model = nn.Sequential(strong(nn.Linear(6, 9)), neurons((9,), True), nn.Linear(9, 3))
    adapter = Adapter(model.eval(), Convention(readout="mean"))
    short, long = (graph_of(adapter, sparse_counts(steps, 6, 0)) for steps in (12, 30))
    assert len(short.nodes) == len(long.nodes) < 70
    kinds = {type(node) for node in long.nodes}
    assert IntegerSum in kinds and FloatSum not in kinds
