"""Whether rounding can decide spikes is read from a graph, and such spikes are found."""

import numpy as np
import pytest
import torch
from graph_checks import sparse_counts
from torch.nn.functional import layer_norm

from ssc_geometry.engines.graph.engine import GraphEngine
from ssc_geometry.graph.capture import capture
from ssc_geometry.graph.capture.proof import prove_on_run
from ssc_geometry.graph.definition import Definition
from ssc_geometry.graph.nodes import CaptureError, Elementwise
from ssc_geometry.graph.rounding import rounding_decides
from ssc_geometry.perturbations.neighborhoods import ADJACENT

SEEDED = torch.Generator().manual_seed(0)
WEIGHTS, OUT = 0.4 * torch.randn(10, 40, generator=SEEDED), torch.randn(40, 3, generator=SEEDED)
RANDOM = 0.5 + torch.rand(40, generator=SEEDED)
BY_CHANNEL = WEIGHTS.abs().amax(0) / 127
WHOLE = (10 * WEIGHTS).round()
COUNTS = sparse_counts(8, 10, 1)


def on_grid(step):
    return (WEIGHTS / step).round() * step


def layer(weights, threshold=1.0, after=lambda x: x, leak=0.9, start=0.0, seen=None):
    def model(x):
        v, total = start, 0
        for step in x.unbind(1):
            v = leak * v + after(step @ weights.to(x.dtype))
            if seen is not None:
                seen.append(v - threshold)
            spikes = (v - threshold >= 0).to(x.dtype)
            v, total = v * (1 - spikes), total + spikes
        return total @ OUT.to(x.dtype)

    return model


def graph_of(model, counts=COUNTS):
    return capture(model, torch.tensor(counts[None], dtype=torch.float32))


DECIDED = {
    "int8": layer(on_grid(1 / 127)),
    "tenths": layer(on_grid(0.1), leak=1.0),
    "thousandths": layer(on_grid(0.001)),
    "signs": layer(WEIGHTS.sign() * 0.3, 0.9),
    "by channel": layer(on_grid(BY_CHANNEL), 100 * BY_CHANNEL),
    "behind a scale and a shift": layer(on_grid(0.1), RANDOM + 0.37, lambda x: x * RANDOM + 0.37),
    "whole, then scaled": layer(WHOLE, after=lambda x: x * 0.1),
    "half a step, by its leak": layer(on_grid(0.4), leak=0.5),
    "clamped": layer(on_grid(0.1), after=lambda x: x.clamp(-2, 2)),
    "whole, then a norm": layer(WHOLE, 0.0, lambda x: layer_norm(x, [40]), leak=0.0),
    "whole, then a softmax": layer(WHOLE, 0.025, lambda x: x.softmax(1)),
    "whole, then tanh": layer(WHOLE, 0.0, torch.tanh, leak=1.0),
    "whole, scaled and clamped": layer(WHOLE, after=lambda x: (x * 0.1).clamp(-2, 2)),
    "whole, less their mean": layer(WHOLE, after=lambda x: x - x.mean(1, keepdim=True)),
    "a norm of counts": lambda x: (layer_norm(x, [10]) > 0).float().sum(1) @ OUT[:10],
    "only after a reset": layer(on_grid(0.1), start=RANDOM - 0.5),
}
UNDECIDED = {
    "float": layer(WEIGHTS),
    "float, then a norm": layer(WEIGHTS, after=lambda x: layer_norm(x, [40])),
    "a norm of counts, then float": lambda x: layer(WEIGHTS)(layer_norm(x, [10])),
    "eighths": layer(on_grid(1 / 8)),
    "whole and clamped": layer(WHOLE, 8.0, lambda x: x.clamp(-16, 16)),
    "threshold off the grid": layer(on_grid(WEIGHTS.abs().max() / 127)),
    "off each channel's grid": layer(on_grid(BY_CHANNEL)),
    "shifted off the grid": layer(on_grid(0.1), after=lambda x: x + RANDOM / 7),
}


@pytest.mark.parametrize("name", [*DECIDED, *UNDECIDED])
def test_the_graph_shows_whether_rounding_decides(name):
    assert rounding_decides(graph_of((DECIDED | UNDECIDED)[name])) == (name in DECIDED)


@pytest.mark.parametrize("dense", [True, False])
def test_decisions_near_the_threshold_are_those_that_float64_finds(dense):
    seen, weights = [], on_grid(0.05)
    engine = GraphEngine({len(COUNTS): graph_of(layer(weights))}, dense=dense)
    moves = ADJACENT.moves(COUNTS)
    found = engine.open_counting(COUNTS).evaluate(moves).scores
    assert np.array_equal(found[:, :-1], engine.open(COUNTS).evaluate(moves).scores)
    # Past a first such decision, a neuron's spikes depend on who does the rounding.
    layer(weights, seen=seen)(torch.tensor(moves.apply(COUNTS)).double())
    neurons_near = (torch.stack(seen).abs() < 1e-6).any(0).sum(1).numpy()
    assert len(set(neurons_near)) > 1
    assert (found[:, -1] >= neurons_near).all() and np.mean(found[:, -1] == neurons_near) > 0.5


def test_values_that_equal_their_mean_count_as_near_behind_a_norm():
    weights = WEIGHTS[:, :6].sign()

    def model(x):
        return (layer_norm(x @ weights, [6]) > 0).float().sum(1) @ OUT[:6]

    moves = ADJACENT.moves(COUNTS)
    probe = GraphEngine({len(COUNTS): graph_of(model)}, dense=True).open_counting(COUNTS)
    sums = moves.apply(COUNTS).astype(int) @ weights.int().numpy()
    at_the_mean = (6 * sums == sums.sum(2, keepdims=True)).sum((1, 2))
    assert len(set(at_the_mean)) > 1
    assert np.array_equal(probe.evaluate(moves).scores[:, -1], at_the_mean)


def test_a_proof_excuses_disputes_within_rounding_and_no_other():
    counts = sparse_counts(30, 10, 2)[None]
    graph = graph_of(layer(on_grid(0.1), leak=1.0), counts[0])

    def prove_with(flips):
        decisions, latest, flipped = {}, {}, []

        def flip(number, step, value):
            node = graph.nodes[number]
            if isinstance(node, Elementwise) and node.operation == "ge":
                chosen = flips(latest[node.arguments[0]].abs(), step)
                flipped.append(int(chosen.sum()))
                value = torch.where(chosen, 1 - value, value)
                decisions[number, step] = value[0].numpy()
            latest[number] = value
            return value

        prove_on_run(graph, counts, decisions, Definition(graph).scores(counts, flip))
        return sum(flipped)

    assert prove_with(lambda away, step: away < 1e-6) > 5
    with pytest.raises(CaptureError, match="decides 1 of"):
        prove_with(lambda away, step: (step == 9) & (torch.arange(40) == away.argmax()))
