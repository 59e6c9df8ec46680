"""Finish the products of two activations: choose their order, and make them sums of integers."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from ssc_geometry.graph.editing import Draft, Numbering, chained, sources
from ssc_geometry.graph.grids import FINEST_GRID, WHOLE_LIMIT
from ssc_geometry.graph.nodes import (
    Constant,
    Elementwise,
    Gather,
    Graph,
    IntegerProduct,
    IntegerSum,
    Node,
    Part,
    Product,
    Reduce,
)
from ssc_geometry.graph.ranges import Range, node_ranges

# An update adds two sums of differences to the clean sum, so on its way it can pass the result's
# bound five times. float32 and float64 hold every integer below 2²⁴ and 2⁵³.
_LARGEST_NARROW, _LARGEST_WIDE = WHOLE_LIMIT // 8, 2**53 // 8
# Of a sum of spikes that weigh currents. The currents then keep 33 bits below their own bound.
_MOST_SPIKES = 2**16


def with_integer_products(graph: Graph, kept: Sequence[int]) -> tuple[Graph, Numbering]:
    """Also, each product's right factor is laid out as the kernels read it: row by row."""
    if not any(isinstance(node, Product) for node in graph.nodes):
        return graph, {number: number for number in range(len(graph.nodes))}
    graph, first = _regrouped(graph, kept)
    draft, ranges = Draft(graph), node_ranges(graph.nodes)
    for number, node in enumerate(graph.nodes):
        if isinstance(node, Product):
            draft.nodes[number] = _with_adjacent_columns(draft, _on_grids(graph, node, ranges))
    graph, second = draft.finished(first[number] for number in kept)
    return graph, chained(first, second)


def _regrouped(graph: Graph, kept: Sequence[int]) -> tuple[Graph, Numbering]:
    """(Q·Kᵀ)·V as Q·(Kᵀ·V), where that is less work and neither rounds, so that no bit changes.

    The table of all pairs of tokens is then never made. A scale between the two is applied last.
    """
    nodes, ranges, draft = graph.nodes, node_ranges(graph.nodes), Draft(graph)
    readers = Counter([*kept, *(source for node in nodes for source in sources(node))])
    for number, outer in enumerate(nodes):
        if not isinstance(outer, Product):
            continue
        scaling = _uniform_scaling(nodes, outer.left)
        pairs = scaling[1] if scaling else outer.left
        inner = nodes[pairs]
        if not (isinstance(inner, Product) and readers[pairs] == readers[outer.left] == 1):
            continue
        # Nor may Kᵀ·V round, whatever Q is.
        queries = ranges[inner.left] | Range(1, 1, 0)
        unscaled = [queries, ranges[inner.right], ranges[outer.right]]
        sizes = _units(ranges[number]), math.prod(map(_units, unscaled)) * inner.terms * outer.terms
        if max(sizes) < WHOLE_LIMIT and _is_cheaper_regrouped(inner, outer):
            regrouped: Node = _from_the_right(draft, inner, outer)
            if scaling:
                arguments = draft.add(regrouped), draft.constant(scaling[2], number)
                regrouped = Elementwise(outer.size, outer.steps, scaling[0], arguments)
            draft.nodes[number] = regrouped
    return draft.finished(kept)


def _uniform_scaling(nodes: Sequence[Node], number: int) -> tuple[str, int, float] | None:
    """If it scales by one positive number: the operation, the other node, and the number."""
    node = nodes[number]
    if not (isinstance(node, Elementwise) and node.operation in ("mul", "div")):
        return None
    other, factor = node.arguments
    if node.operation == "mul" and isinstance(nodes[other], Constant):
        other, factor = factor, other
    constant = nodes[factor]
    if isinstance(constant, Constant) and constant.rows.size == 1 and constant.rows.item() > 0:
        return node.operation, other, constant.rows.item()
    return None


def _is_cheaper_regrouped(inner: Product, outer: Product) -> bool:
    groups, rows, columns = inner.shape
    if not np.array_equal(outer.left_index, _counting(groups, rows, columns)):
        return False
    width = outer.shape[2]
    return inner.terms * width * (rows + columns) <= rows * columns * (inner.terms + width)


def _from_the_right(draft: Draft, inner: Product, outer: Product) -> Product:
    index = _counting(len(inner.left_index), inner.terms, outer.shape[2])
    summary = replace(outer, size=index.size, left=inner.right, left_index=inner.right_index)
    right = draft.add(summary)
    return Product(outer.size, outer.steps, inner.left, right, inner.left_index, index)


def _on_grids(graph: Graph, node: Product, ranges: Sequence[Range]) -> Product:
    """Whole factors keep their values. A current that meets spikes gets the finest grid it can."""
    factors = [ranges[number] for number in node.operands]
    units = [2.0**factor.places for factor in factors]
    largest = node.terms * math.prod(map(_units, factors))
    if largest > _LARGEST_WIDE:
        side = int(_units(factors[0]) < _units(factors[1]))  # That of the current.
        spikes = node.terms * _units(factors[1 - side])
        bound = _bound_of_current(graph, node.operands[side], ranges)
        if spikes > _MOST_SPIKES or not bound < 2.0**FINEST_GRID:  # Nor NaN.
            return node
        room = _LARGEST_WIDE / spikes / max(bound, 2.0**-FINEST_GRID)
        units[side] = 2.0 ** (math.frexp(room)[1] - 1)
    return IntegerProduct(
        **vars(node), left_unit=units[0], right_unit=units[1], wide=largest > _LARGEST_NARROW
    )


def _bound_of_current(graph: Graph, current: int, ranges: Sequence[Range]) -> float:
    """Of weighted spikes of this step, scaled and shifted at most. For all else, infinity.

    The bound of a state or of an exponential can be so loose that its grid would lose the values.
    """

    @cache
    def bound(number: int) -> float:
        if _units(ranges[number]) <= _MOST_SPIKES:
            return max(-ranges[number].low, ranges[number].high)
        match node := graph.nodes[number]:
            case Constant():
                return float(np.abs(node.rows).max())
            case IntegerSum():
                reach = np.abs(node.weight).sum(1, np.float64) * node.unit * bound(node.source)
                return float(((reach + np.abs(node.bias)) * node.scale).max())
            case Reduce():
                return bound(node.source) * (node.terms if node.operation == "add" else 1)
            case Gather() if not any(part.lag for part in node.parts):
                return float(np.max([bound(source) for source in node.operands]))
            case Elementwise(operation="copy" | "add" | "sub"):
                return sum(map(bound, node.arguments))
            case Elementwise(operation="mul", arguments=(a, b)):
                if isinstance(graph.nodes[a], Constant) or isinstance(graph.nodes[b], Constant):
                    return bound(a) * bound(b)
            case Elementwise(operation="div", arguments=(a, b)):
                if isinstance(divisor := graph.nodes[b], Constant):
                    return float(bound(a) / np.abs(divisor.rows).min())
        return math.inf

    with np.errstate(all="ignore"):
        return bound(current)


def _with_adjacent_columns(draft: Draft, node: Product) -> Product:
    if (np.diff(node.right_index) == 1).all():
        return node
    index, zero = _counting(*node.right_index.shape), draft.constant(0, node.right)
    draft.nodes[zero] = replace(draft.nodes[zero], size=index.size, steps=node.steps)
    part = Part(node.right, 0, node.steps, index.ravel(), node.right_index.ravel())
    transposed = draft.add(Gather(index.size, node.steps, (part,), zero))
    return replace(node, right=transposed, right_index=index)


def _units(values: Range) -> float:
    """How many of its units a value can be, and at least one."""
    return max(1, -values.low, values.high) * 2.0**values.places


def _counting(*shape: int) -> np.ndarray:
    return np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
