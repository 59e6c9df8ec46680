"""Whether rounding can decide many of a graph's spikes, and how near a threshold it does so.

Sums of quantised weights lie on a grid. If a threshold lies on that grid too, membranes often land
on it but for rounding, and the order of a float sum decides the spike. Whatever lies between a sum
and its threshold, such as a batch norm or a time constant, is measured by a pulse: the graph runs
on silence with one sum raised for one step.
"""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ssc_geometry.graph.definition import Definition
from ssc_geometry.graph.editing import descendants, doing
from ssc_geometry.graph.nodes import (
    Elementwise,
    FloatSum,
    Graph,
    IntegerSum,
    Product,
)
from ssc_geometry.graph.operations import COMPARISONS, DECISIONS, Apply
from ssc_geometry.graph.quantisation import grid_steps, is_exact_in_floats, real_weights
from ssc_geometry.graph.rounded_wholes import (
    comparisons_behind_scales,
    decisions_behind_curves,
    is_short,
)
from ssc_geometry.graph.ties import is_dyadic, units_of

_WITHIN_ROUNDING = 2.0**-18  # Of a membrane's size: some fifty units of float32's last place.
_ON_GRID = 2.0**-20
_PULSE = 256  # In largest weights. A large pulse measures a slope to float32's precision.
# A leak, a bias or a pooling can bring a membrane to such a fraction of a step.
_FRACTIONS = np.array([6, 7, 9, 16, 20])
# Any threshold lies on a grid by chance in a few channels. Rounding is then as rare as in floats.
_SHARE_ON_STEPS, _SHARE_ON_FRACTIONS = 0.02, 0.25
_FORCED_STEPS = 2


@dataclass(frozen=True)
class _Grid:
    """A quantised sum."""

    steps: np.ndarray  # For each element; NaN where it has no grid.
    levels: int  # The largest weight, in steps.
    is_exact: bool
    decisions: frozenset[int]  # Those that it reaches before any other decision.


@dataclass
class _Response:
    """How a decision's elements first answer the pulse of one sum."""

    gap: np.ndarray  # To the threshold, without the pulse.
    slope: np.ndarray  # What one step of the grid adds to that.
    is_linear: bool
    energy: np.ndarray  # The squared slopes of all steps, which say how long an error lasts.


def rounding_decides(graph: Graph) -> bool:
    """True also where the graph does not show the opposite."""
    if decisions_behind_curves(graph):
        return True
    grids = _grids(graph)
    if any(isinstance(graph.nodes[number], FloatSum) for number in grids):
        return True  # The grid of its terms is not known.
    scaled = comparisons_behind_scales(graph) if grids else set()
    for after_spike in (False, True) if grids else ():
        responses = _responses(graph, grids, after_spike)
        for number, grid in grids.items():
            for decision in grid.decisions:
                response = responses.get((number, decision))
                if response is None or not response.is_linear:
                    if not after_spike and (not grid.is_exact or decision in scaled):
                        return True
                elif _can_round(graph, grid, decision, response) and _lies_on(grid, response):
                    return True
    return False


def tolerances(graph: Graph) -> dict[int, np.ndarray]:
    """For each decision that rounding may take: what is within rounding, for each element."""
    grids = _grids(graph)
    responses = _responses(graph, grids, after_spike=False) if grids else {}
    found, curved = {}, decisions_behind_curves(graph)
    for decision in sorted(curved.union(*(grid.decisions for grid in grids.values()))):
        # Where no pulse measures the values' size, as behind a norm or a clamp, it is at least 1.
        size, memory = np.full(graph.nodes[decision].size, float(decision in curved)), 1.0
        for number, grid in grids.items():
            if response := responses.get((number, decision)):
                size = np.fmax(size, np.abs(response.gap) + np.abs(response.slope) * grid.levels)
                size = size if response.is_linear else np.fmax(size, 1)
                answering = response.slope != 0
                lasting = response.energy[answering] / response.slope[answering] ** 2
                memory = max(memory, min(np.nanmax(lasting, initial=1), graph.steps))
        size = np.fmax(size, np.median(size)) if np.median(size) else size + (size.max() or 1)
        found[decision] = (_WITHIN_ROUNDING * np.sqrt(memory) * size).astype(np.float32)
    return found


def distance(do: Apply, operation: str, *arguments: Any) -> Any:
    """How far a decision is from going another way, in whichever arithmetic `do` provides."""
    if operation in COMPARISONS:
        return do("abs", do("sub", *arguments))
    size = do("abs", *arguments)
    if operation == "round":
        return do("abs", do("sub", do("sub", size, do("floor", size)), 0.5))
    nearest = do("round", size)
    return do("abs", do("sub", size, do("max", nearest, 1.0) if operation == "trunc" else nearest))


def _grids(graph: Graph) -> dict[int, _Grid]:
    grids = {}
    for number, node in enumerate(graph.nodes):
        if not isinstance(node, FloatSum | IntegerSum):
            continue
        decisions = _decisions_reached(graph, number)
        if decisions and (steps := grid_steps(node)) is not None:
            levels = np.nanmax(np.abs(real_weights(node)[0]).max(1) / steps)
            by_element = np.tile(steps, node.size // len(steps))
            grids[number] = _Grid(by_element, round(levels), is_exact_in_floats(node), decisions)
    return grids | _grids_of_products(graph)


def _grids_of_products(graph: Graph) -> dict[int, _Grid]:
    """Spikes that are scaled before a product, as in (Q·Kᵀ / 6)·V, are quantised terms too."""
    products = {n: node for n, node in enumerate(graph.nodes) if isinstance(node, Product)}
    factors = [factor for node in products.values() for factor in node.operands]
    units, grids = units_of(graph, factors) if factors else {}, {}
    for number, node in products.items():
        step = (units[node.left] or 0) * (units[node.right] or 0)
        if not is_dyadic(Fraction(step)):
            decisions = _decisions_reached(graph, number)
            grids[number] = _Grid(np.full(node.size, float(step)), node.terms, False, decisions)
    return grids


def _decisions_reached(graph: Graph, start: int) -> frozenset[int]:
    decisions = doing(graph.nodes, *DECISIONS)
    return frozenset(decisions & descendants(graph.nodes, {start}, ends=decisions))


def _responses(
    graph: Graph, grids: dict[int, _Grid], after_spike: bool
) -> dict[tuple[int, int], _Response]:
    """By sum and decision. Row 0 of the run is silence; each sum has a row for one pulse, and one
    for a pulse of twice that. With `after_spike` every neuron has just fired, since a state may
    start off the grid and be reset onto it.
    """
    first_step = _FORCED_STEPS if after_spike else 0
    if first_step >= graph.steps:
        return {}
    rows = {number: 1 + 2 * position for position, number in enumerate(grids)}
    pulse_at = {n: first_step + graph.nodes[n].steps[first_step:].argmax() for n in grids}
    decisions = {decision for grid in grids.values() for decision in grid.decisions}
    latest: dict[int, Tensor] = {}
    responses: dict[tuple[int, int], _Response] = {}

    def measure(decision: int, gaps: np.ndarray) -> None:
        for number, grid in grids.items():
            once, twice = gaps[rows[number] : rows[number] + 2] - gaps[0]
            slope = once / (_PULSE * grid.levels)
            if known := responses.get((number, decision)):
                known.energy += slope**2
            elif slope.any():
                is_linear = np.allclose(twice, 2 * once, 1e-4, 0)
                responses[number, decision] = _Response(gaps[0], slope, is_linear, slope**2)

    def watch(number: int, step: int, value: Tensor) -> Tensor:
        node = graph.nodes[number]
        if after_spike and isinstance(node, IntegerSum):  # The forced spikes only reset.
            bias = torch.from_numpy((node.bias * node.scale).astype(np.float32).ravel())
            value = bias.repeat(len(value), node.size // len(bias))
        if pulse_at.get(number) == step:
            pulse = np.nan_to_num(_PULSE * grids[number].levels * grids[number].steps)
            value = value.clone()
            value[rows[number] : rows[number] + 2] += torch.tensor(np.outer([1, 2], pulse))
        if number in decisions and isinstance(node, Elementwise):
            measure(number, _gaps(node, latest))
            value = value[:1].expand_as(value)  # No pulse gets past a decision.
            if step < first_step and node.operation in COMPARISONS:
                value = 1 - value
        latest[number] = value
        return value

    silence = np.zeros((1 + 2 * len(grids), graph.horizon, graph.nodes[0].size), np.float32)
    with np.errstate(all="ignore"):
        Definition(graph, stops=False).scores(silence, watch)
    return responses


def _gaps(decision: Elementwise, values: dict[int, Tensor]) -> np.ndarray:
    first, *others = (values[number].double().numpy() for number in decision.arguments)
    return first - (others[0] if others else 0.5 if decision.operation == "round" else 1)


def _can_round(graph: Graph, grid: _Grid, decision: int, response: _Response) -> bool:
    """A sum that is exact is rounded only by a scale behind it, such as a batch norm's."""
    node = graph.nodes[decision]
    if not grid.is_exact:
        return True
    is_scaled = not is_short(response.slope)
    return is_scaled and isinstance(node, Elementwise) and node.operation in COMPARISONS


def _lies_on(grid: _Grid, response: _Response) -> bool:
    answering = response.slope != 0
    steps = response.gap[answering] / response.slope[answering]  # From rest to the threshold.
    error = _ON_GRID * (np.abs(steps) + grid.levels)
    parts = np.outer(_FRACTIONS, steps)
    on_steps = np.abs(steps - np.rint(steps)) <= error
    on_fractions = (np.abs(parts - np.rint(parts)) <= np.outer(_FRACTIONS, error)).any(0)
    return bool(on_steps.mean() >= _SHARE_ON_STEPS or on_fractions.mean() >= _SHARE_ON_FRACTIONS)
