"""Where the graph's arithmetic could part from torch's, make it follow, or make it stop the run.

Each safeguard is added only where `bounds` cannot rule its case out, so most graphs get none.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ssc_geometry.graph.bounds import Bounds, node_bounds
from ssc_geometry.graph.editing import Draft, Numbering
from ssc_geometry.graph.nodes import Elementwise, Graph, IntegerSum, Product, Reduce

_EXTREMES = ("max", "min")
# Bounds on v + (x − v) / τ grow without end, though v does not. So a straight-through surrogate is
# judged for states up to this size, or every such neuron would have to compute its surrogate.
_LARGEST_STATE = 2.0**40


def with_safeguards(graph: Graph, limits: Mapping[int, float]) -> tuple[Graph, Numbering]:
    """`limits` has nodes that the graph is right about only while they are smaller than that."""
    extremes = {
        number: node.operands[-1]  # The graph's max and min pass on a NaN in their first term only.
        for number, node in enumerate(graph.nodes)
        if isinstance(node, Elementwise | Reduce) and node.operation in _EXTREMES
    }
    finite = [number for number, limit in limits.items() if limit == math.inf]
    whole = {number: limit for number, limit in limits.items() if limit < math.inf}
    bounds = node_bounds(graph, [*extremes.values(), *whole])
    usual = node_bounds(graph, finite, _LARGEST_STATE)
    draft = Draft(graph)
    for number, term in extremes.items():
        if bounds[term].nan:
            _pass_nan_on(draft, number, term)
    stops = [_stop_from(draft, n, math.inf) for n in finite if not usual[n].is_below(math.inf)]
    for number, limit in whole.items():
        if not bounds[number].is_below(limit):
            stops.append(_stop_from(draft, _largest_on_the_way(draft, number, bounds), limit))
    return draft.finished(stops)


def _pass_nan_on(draft: Draft, number: int, term: int) -> None:
    node = draft.nodes[number]
    is_nan, nan = draft.apply("ne", term, term), term
    if isinstance(node, Reduce):
        is_nan = draft.add(replace(node, source=is_nan, operation="max"))
        nan = draft.constant(math.nan, number)
    draft.nodes[number] = Elementwise(
        node.size, node.steps, "where", (is_nan, nan, draft.add(node))
    )


def _largest_on_the_way(draft: Draft, number: int, bounds: Mapping[int, Bounds]) -> int:
    """Terms of both signs may cancel after their sum has already been rounded."""
    node = draft.nodes[number]
    if isinstance(node, Reduce) and bounds[node.source].low < 0:
        return draft.add(replace(node, source=draft.apply("abs", node.source)))
    if isinstance(node, Product) and any(bounds[factor].low < 0 for factor in node.operands):
        left, right = (draft.apply("abs", factor) for factor in node.operands)
        return draft.add(replace(node, left=left, right=right))
    return number


def _stop_from(draft: Draft, number: int, limit: float) -> int:
    """An integer sum stops the run when it is given infinity. Until then this one has no work."""
    node = draft.nodes[number]
    fits = draft.apply("gt", draft.constant(limit, number), draft.apply("abs", number))
    alarm = draft.apply("where", fits, draft.constant(0, number), draft.constant(math.inf, number))
    index = np.arange(node.size, dtype=np.int32).reshape(1, 1, -1)
    weight, bias = np.zeros((1, node.size, 1), np.int32), np.zeros((1, 1), np.int32)
    scale = np.ones((1, 1), np.float32)
    return draft.add(IntegerSum(1, node.steps, alarm, index, weight, bias, scale, 1.0, False))
