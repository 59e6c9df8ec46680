"""What values each node can take, for any input. It decides which sums are sums of integers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from ssc_geometry.graph.grids import round_to_grid
from ssc_geometry.graph.nodes import (
    Constant,
    Elementwise,
    FloatSum,
    Gather,
    Graph,
    Input,
    IntegerSum,
    Node,
    Product,
    Reduce,
)
from ssc_geometry.graph.operations import COMPARISONS, ROUNDINGS

_MOST_PLACES = 8
_WIDEST_NARROW_RANGE = 2  # Any wider, and an int32 would force a visibly coarser grid.


@dataclass(frozen=True)
class Range:
    """Values lie from `low` to `high`. They are multiples of 2^−`places`, unless that is ∞."""

    low: float = -math.inf
    high: float = math.inf
    places: float = math.inf

    def __or__(self, other: "Range") -> "Range":
        low, high = min(self.low, other.low), max(self.high, other.high)
        return Range(low, high, max(self.places, other.places))

    def __add__(self, other: "Range") -> "Range":
        return Range(self.low + other.low, self.high + other.high, max(self.places, other.places))

    def __mul__(self, other: "Range") -> "Range":
        ends = [a * b if a and b else 0 for a in self.ends for b in other.ends]
        return Range(min(ends), max(ends), self.places + other.places)

    def __neg__(self) -> "Range":
        return Range(-self.high, -self.low, self.places)

    @property
    def ends(self) -> tuple[float, float]:
        return self.low, self.high


def with_integer_sums(graph: Graph) -> Graph:
    """The graph with every weighted sum of spikes, or of other whole amounts, put on a grid."""
    ranges = node_ranges(graph.nodes)
    nodes = [
        _on_grid(node, ranges[node.source]) if isinstance(node, FloatSum) else node
        for node in graph.nodes
    ]
    return replace(graph, nodes=tuple(nodes))


def node_ranges(nodes: Sequence[Node]) -> list[Range]:
    """Go round until nothing changes. What still grows after a few rounds has no bound."""
    ranges: dict[int, Range] = {}
    growths = [0] * len(nodes)
    settled = False
    while not settled:
        settled = True
        for number, node in enumerate(nodes):
            before = ranges.get(number)
            found = before if before and isinstance(node, Constant) else _range_of(node, ranges)
            if before is not None and found | before == before:
                continue
            if before is not None:
                found = found | before if growths[number] < 3 else _widened(before, found)
            ranges[number], settled = found, False
            growths[number] += 1
    return [ranges[number] for number in range(len(nodes))]


def _widened(before: Range, now: Range) -> Range:
    return Range(
        before.low if now.low >= before.low else -math.inf,
        before.high if now.high <= before.high else math.inf,
        before.places if now.places <= before.places else math.inf,
    )


def _range_of(node: Node, known: dict[int, Range]) -> Range:
    match node:
        case Input():
            return Range(0, math.inf, 0)
        case Constant():
            return _range_of_values(node.rows)
        case Gather():
            sources = [node.otherwise, *(part.source for part in node.parts)]
            return reduce(Range.__or__, [known[source] for source in sources if source in known])
        case Reduce():
            terms = node.terms if node.operation == "add" else 1
            return known[node.source] * Range(terms, terms, 0)
        case Product():
            return known[node.left] * known[node.right] * Range(node.terms, node.terms, 0)
        case Elementwise():
            return _range_after(node.operation, *(known[number] for number in node.arguments))
    return Range()


def _range_of_values(values: np.ndarray) -> Range:
    if not np.isfinite(values).all():
        return Range()
    wide = np.unique(values).astype(np.float64)
    fitting = (n for n in range(_MOST_PLACES + 1) if not (np.ldexp(wide, n) % 1).any())
    return Range(float(wide.min()), float(wide.max()), next(fitting, math.inf))


def _range_after(operation: str, *arguments: Range) -> Range:
    """float32 rounds a multiple of a power of two to another multiple, so `places` holds."""
    if operation in COMPARISONS:
        return Range(0, 1, 0)
    match operation, arguments:
        case "copy", [a]:
            return a
        case "add", [a, b]:
            return a + b
        case "sub", [a, b]:
            return a + -b
        case "mul", [a, b]:
            return a * b
        case "div", [a, b] if b.low == b.high and math.frexp(b.low)[0] == 0.5:
            return a * _range_of_values(np.array(1 / b.low))
        case "abs", [a]:
            return Range(0, max(-a.low, a.high), a.places)
        case "max", [a, b]:
            return replace(a | b, low=max(a.low, b.low))
        case "min", [a, b]:
            return replace(a | b, high=min(a.high, b.high))
        case "where", [_, a, b]:
            return a | b
        case _, [a] if operation in ROUNDINGS:
            return Range(float(np.floor(a.low)), float(np.ceil(a.high)), 0)
    return Range()


def _on_grid(node: FloatSum, inputs: Range) -> Node:
    if inputs.places > _MOST_PLACES:
        return node
    unit = 2.0**inputs.places
    span = max(inputs.high, 0) - min(inputs.low, 0)
    wide = span > _WIDEST_NARROW_RANGE
    groups, terms, channels = node.weight.shape
    by_channel = node.weight.astype(np.float64).transpose(1, 0, 2).reshape(terms, -1) / unit
    largest = 1 if wide else max(1, math.ceil(span * unit))
    weight, bias, scale = round_to_grid(by_channel, node.bias.astype(np.float64).ravel(), largest)
    return IntegerSum(
        node.size,
        node.steps,
        node.source,
        node.index,
        weight.reshape(terms, groups, channels).transpose(1, 0, 2).astype(np.int32, "C"),
        bias.reshape(groups, channels).astype(np.int32),
        scale.reshape(groups, channels),
        unit,
        wide,
    )
