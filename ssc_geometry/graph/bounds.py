"""How large a node's values can get within the graph's steps, and whether they can be NaN.

`ranges` chooses the grids, so its answers are part of every study's bits. These bounds only decide
where a safeguard can be left out. They count the steps, and know about overflow.
"""

import math
from collections.abc import Callable, Iterable
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from ssc_geometry.graph.editing import ancestors, sources
from ssc_geometry.graph.grids import LARGEST_TERM, WHOLE_LIMIT
from ssc_geometry.graph.nodes import (
    Constant,
    Elementwise,
    FloatSum,
    Gather,
    Graph,
    IntegerSum,
    Node,
    Product,
    Reduce,
)
from ssc_geometry.graph.operations import COMPARISONS, ROUNDINGS

_SLACK = 2.0**-20  # Far more than one operation, or one of the polynomials, rounds away.
_LARGEST = float(np.finfo(np.float32).max)


class Bounds(NamedTuple):
    """Values lie from `low` to `high`, which may be infinite values too. With `nan`, or are NaN."""

    low: float = -math.inf
    high: float = math.inf
    nan: bool = True

    @property
    def size(self) -> float:
        return max(-self.low, self.high)

    @property
    def has_zero(self) -> bool:
        return self.low <= 0 <= self.high

    def is_below(self, limit: float) -> bool:
        return not self.nan and self.size < limit


def node_bounds(
    graph: Graph, wanted: Iterable[int], largest_state: float = math.inf
) -> dict[int, Bounds]:
    """Of the nodes `wanted`. What a step leaves to the next is taken to be within `largest_state`.

    Round n covers the first n steps, so a sum over time gets the bound that its horizon gives it.
    """
    nodes = graph.nodes
    numbers = sorted(ancestors(nodes, wanted, lambda number: not _is_comparison(nodes[number])))
    known: dict[int, Bounds] = {}
    rules = {number: _rule(nodes[number], known, largest_state) for number in numbers}
    readers: dict[int, set[int]] = {number: set() for number in range(len(nodes))}
    for number in numbers:
        for source in sources(nodes[number]):
            readers[source].add(number)
    stale = set(numbers)
    with np.errstate(all="ignore"):
        for _ in range(graph.steps):
            for number in numbers:
                if number in stale:
                    stale.remove(number)
                    found = rules[number]()
                    found = _either(found, known.get(number, found))
                    if found != known.get(number):
                        known[number] = found
                        stale |= readers[number]
    return known


def _is_comparison(node: Node) -> bool:
    return isinstance(node, Elementwise) and node.operation in COMPARISONS


def _rule(node: Node, known: dict[int, Bounds], largest_state: float) -> Callable[[], Bounds]:
    """A function that gives the node's bounds by what is `known` so far."""
    match node:
        case Constant():
            return lambda: _rounded(float(node.rows.min()), float(node.rows.max()), False)
        case Gather():
            filled = np.sum([len(part.targets) * part.steps for part in node.parts], axis=0)
            reads = {(part.source, largest_state if part.lag else math.inf) for part in node.parts}
            if ((filled < node.size) & node.steps).any():
                reads.add((node.otherwise, math.inf))
            return lambda: reduce(
                _either,
                [_within(known[n], limit) for n, limit in reads if n in known]
                or [known[node.otherwise]],
            )
        case Reduce(operation="add"):
            return lambda: _of_sum(known[node.source], node.terms)
        case Reduce():
            return lambda: known[node.source]
        case FloatSum() | IntegerSum():
            weighted = cache(_weighted(node))
            return lambda: weighted(known[node.source])
        case Product():
            return lambda: _of_product(known[node.left], known[node.right], node.terms)
        case Elementwise() if _is_comparison(node):
            return lambda: Bounds(0, 1, False)
        case Elementwise(operation="mul", arguments=(a, b)) if a == b:
            return lambda: _rounded(0, known[a].size * known[a].size, known[a].nan)
        case Elementwise():
            return lambda: _after(node.operation, *(known[n] for n in node.arguments))
    return lambda: Bounds(0, WHOLE_LIMIT - 1, False)  # Counts.


def _either(a: Bounds, b: Bounds) -> Bounds:
    return Bounds(min(a.low, b.low), max(a.high, b.high), a.nan or b.nan)


def _within(x: Bounds, limit: float) -> Bounds:
    return Bounds(min(max(x.low, -limit), limit), max(min(x.high, limit), -limit), x.nan)


def _rounded(low: float, high: float, nan: bool, slack: float = 0.0) -> Bounds:
    """Rounding keeps the order of numbers, so the ends round as the values between them do."""
    low, high = low * (1 - math.copysign(slack, low)), high * (1 + math.copysign(slack, high))
    if math.isnan(low) or math.isnan(high):
        return Bounds()
    return Bounds(float(np.float32(low)), float(np.float32(high)), nan)


def _of_sum(x: Bounds, terms: int) -> Bounds:
    slack = min(terms * 2.0**-23, 0.5)
    nan = x.nan or (x.low < 0 < x.high and x.size == math.inf)
    return _rounded(terms * x.low, terms * x.high, nan, slack)


def _of_product(a: Bounds, b: Bounds, terms: int) -> Bounds:
    """A grid may round a small term to zero."""
    return _of_sum(_either(_after("mul", a, b), Bounds(0, 0, False)), terms)


def _weighted(node: FloatSum | IntegerSum) -> Callable[[Bounds], Bounds]:
    reach, bias = np.abs(node.weight).sum(1, np.float64), np.abs(node.bias)
    if isinstance(node, IntegerSum):
        reach, bias = reach * node.unit * node.scale, bias * node.scale
    gain, offset, slack = float(reach.max()), float(bias.max()), node.weight.shape[1] * _SLACK

    def after(x: Bounds) -> Bounds:
        if isinstance(node, IntegerSum):  # It stops the run at NaN, and at what is larger.
            x = _within(x._replace(nan=False), LARGEST_TERM / node.unit)
        size = (gain * x.size + offset) * (1 + slack)
        return _rounded(-size, size, x.nan or not size <= _LARGEST)

    return after


def _after(operation: str, *arguments: Bounds) -> Bounds:
    nan = any(x.nan for x in arguments)
    match operation, arguments:
        case "copy", [a]:
            return a
        case "add", [a, b]:
            opposed = a.high == -b.low == math.inf or b.high == -a.low == math.inf
            return _rounded(a.low + b.low, a.high + b.high, nan or opposed)
        case "sub", [a, b]:
            return _after("add", a, Bounds(-b.high, -b.low, b.nan))
        case "mul", [a, b]:
            ends = [p * q if p and q else 0.0 for p in (a.low, a.high) for q in (b.low, b.high)]
            undefined = (a.has_zero and b.size == math.inf) or (b.has_zero and a.size == math.inf)
            return _rounded(min(ends), max(ends), nan or undefined)
        case "div", [a, b] if a.size < math.inf or b.size < math.inf:
            if b.has_zero:
                return Bounds(nan=nan or a.has_zero)
            ends = [p / q for p in (a.low, a.high) for q in (b.low, b.high)]
            return _rounded(min(ends), max(ends), nan)
        case "abs", [a]:
            return Bounds(0, a.size, nan)
        case "max", [a, b]:
            return Bounds(max(a.low, b.low), max(a.high, b.high), nan)
        case "min", [a, b]:
            return Bounds(min(a.low, b.low), min(a.high, b.high), nan)
        case "where", [_, a, b]:
            return _either(a, b)
        case "tanh", [_]:
            return Bounds(-1, 1, nan)
        case "exp", [a]:
            return _rounded(0, float(np.exp(a.high)), nan, _SLACK)
        case "sqrt" | "log", [a] if a.low >= 0:
            function = getattr(np, operation)
            return _rounded(float(function(a.low)), float(function(a.high)), nan, _SLACK)
        case _, [a] if operation in ROUNDINGS:
            return Bounds(float(np.floor(a.low)), float(np.ceil(a.high)), nan)
    return Bounds()
