"""Safeguards appear only where they may be needed, and there they stop the run."""

import numpy as np
import pytest
import torch
from graph_checks import sparse_counts
from torch.nn import functional as F

from ssc_geometry.errors import CheckError
from ssc_geometry.graph.bounds import node_bounds
from ssc_geometry.graph.capture import capture
from ssc_geometry.graph.definition import Definition
from ssc_geometry.graph.editing import Draft

STEPS = 16
WEIGHT = torch.randn(8, 8, generator=torch.Generator().manual_seed(0))


def graph_of(function):
    counts = torch.tensor(sparse_counts(STEPS, 8, 0)[None]).float()
    return capture(lambda x: function(x).reshape(1, -1).float(), counts)


def membranes(x, fire=lambda v: (v > 1).float()):
    v, history = torch.zeros(1, 8), []
    for current in (x @ WEIGHT).unbind(1):
        v = v + (current - v) / 1.2
        history.append(v)
        v = v - fire(v)
    return torch.stack(history, 1)


def straight_through(surrogate):
    return lambda v: (v > 1).float() + (surrogate(v) - surrogate(v).detach())


def refractory(x):
    wait, total = torch.zeros(1, 8, dtype=torch.int64), 0
    for current in (x @ WEIGHT).unbind(1):
        fired = (current > 1) & (wait == 0)
        wait, total = torch.where(fired, 3, (wait - 1).clamp(min=0)), total + fired.long()
    return total


ORDINARY = [
    lambda x: membranes(x).amax(1),
    lambda x: membranes(x).softmax(2).sum(1),
    lambda x: F.max_pool1d(x @ WEIGHT, 2).relu().clamp(max=6).sum(1),
    lambda x: F.max_pool1d((membranes(x) > 1).float(), 2).mean(1),
    lambda x: (membranes(x) > 1).long().sum(1),
    lambda x: (membranes(x) > 1).int().argmax(1),
    lambda x: membranes(F.layer_norm(x, [8]), straight_through(torch.sigmoid)).sum(1),
    lambda x: membranes(x, straight_through(torch.atan)).sum(1),
    lambda x: membranes(x, straight_through(lambda v: v / (1 + v.abs()))).sum(1),
    refractory,
]


@pytest.mark.parametrize("function", ORDINARY)
def test_an_ordinary_network_gets_none(function, monkeypatch):
    added = []
    monkeypatch.setattr(Draft, "add", lambda _, node: added.append(node) or 0)
    graph_of(function)
    assert not added


@pytest.mark.parametrize("function", [*ORDINARY[:3], ORDINARY[6], lambda x: (x / x.sum()).log()])
def test_bounds_hold(function):
    graph = graph_of(function)
    bounds = node_bounds(graph, range(len(graph.nodes)))

    def check(number, step, value):
        low, high, nan = bounds[number]
        assert not ((value < low) | (value > high)).any() and (nan or not value.isnan().any())
        return value

    inputs = [sparse_counts(STEPS, 8, 1, rate) for rate in (0, 0.2, 5, 60_000)]
    Definition(graph).scores(np.stack(inputs), check)


def test_a_whole_state_stops_the_run_before_it_rounds():
    def tripling(x):
        state = torch.zeros(1, 8, dtype=torch.int64)
        for step in x.unbind(1):
            state = torch.where(step > 5, 3 * state + 1, state)
        return state % 2

    definition, counts = Definition(graph_of(tripling)), np.zeros((1, STEPS, 8))
    counts[0, :14] = 6
    assert np.array_equal(definition.scores(counts), tripling(torch.tensor(counts)))
    counts[0, :16] = 6
    with pytest.raises(CheckError, match=r'whole number.*engine="general"'):
        definition.scores(counts)


def test_a_whole_sum_that_cancels_too_late_stops_the_run():
    terms = torch.tensor([2**24 - 1, 2, 1 - 2**24, 0, 0, 0, 0, 0])
    definition = Definition(graph_of(lambda x: ((x > 5) * terms).sum(2)))
    with pytest.raises(CheckError):
        definition.scores(np.full((1, STEPS, 8), 6))
