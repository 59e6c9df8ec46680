"""Keep the ties of spike counts that a model scales, as a voting layer does.

Tenths that are added up round differently in each order, so equal counts would give unequal scores.
Here a node on the way to the scores may have a *unit*: a fraction of which, but for rounding, its
values are whole multiples. Such nodes are computed in whole units, and the unit is applied last.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from fractions import Fraction
from functools import cache

import numpy as np

from ssc_geometry.graph.editing import Draft, Numbering, ancestors, rewired, sources
from ssc_geometry.graph.grids import WHOLE_LIMIT
from ssc_geometry.graph.nodes import (
    Constant,
    Elementwise,
    FloatSum,
    Gather,
    Graph,
    Node,
    Part,
    Reduce,
)
from ssc_geometry.graph.operations import DECISIONS
from ssc_geometry.graph.ranges import node_ranges

_MOST_UNITS = 2**12  # In one weight or constant. With more, any numbers would have a common unit.
_ROUNDING = 2.0**-22  # Of a constant that the model has worked out in a few operations.
_MOST_REFINEMENTS = 4  # A unit that keeps getting finer is that of a leak, and so is none.
_LARGEST_DENOMINATOR = 2**16
_ALIKE = ("copy", "add", "sub", "max", "min")  # Their result has the unit of their arguments.

Units = dict[int, Fraction | None]


def with_whole_sums(graph: Graph, kept: Iterable[int] = ()) -> tuple[Graph, Numbering]:
    """Nothing that decides a spike is changed, and no sum that was exact already."""
    nodes, exact, draft = graph.nodes, _exact_units(graph), Draft(graph)
    scores = len(nodes) - 1
    if scores in exact:
        return draft.finished(kept)
    deciding = ancestors(nodes, [n for n, node in enumerate(nodes) if _decides(node)])
    units = _units(graph, sorted(ancestors(nodes, [scores], lambda n: n not in exact)), exact)

    def is_in_tail(number: int) -> bool:
        """Whether it comes after the counts, as a softmax does. Trained weights keep no ties."""
        is_trained = isinstance(nodes[number], FloatSum)
        return units[number] is None and not is_trained and number not in deciding

    whole = _WholeUnits(graph, draft, units, exact)

    @cache
    def instead(number: int) -> int:
        if not units[number] or number in exact or not whole.rounds_ties(number):
            return number
        return whole.scaled_last(number)

    tail = [n for n in sorted(ancestors(nodes, [scores], is_in_tail)) if is_in_tail(n)]
    for number in tail:
        draft.nodes[number] = rewired(nodes[number], instead)
    if units[scores] and (last := instead(scores)) != scores:
        draft.nodes[scores] = _copy_of(nodes[scores], last, draft.constant(0, scores))
    return draft.finished(kept)


def units_of(graph: Graph, numbers: Iterable[int]) -> Units:
    """Of these nodes at least. One that has no unit has None."""
    exact = _exact_units(graph)
    return _units(graph, sorted(ancestors(graph.nodes, numbers, lambda n: n not in exact)), exact)


def _exact_units(graph: Graph) -> dict[int, Fraction]:
    return {
        number: Fraction(1, 2 ** int(found.places))
        for number, found in enumerate(node_ranges(graph.nodes))
        if found.places < math.inf and not isinstance(graph.nodes[number], Constant)
    }


class _WholeUnits:
    """Adds to the draft, for a node that has a unit, one that holds the number of units."""

    def __init__(self, graph: Graph, draft: Draft, units: Units, exact: dict[int, Fraction]):
        self._graph, self._draft, self._exact = graph, draft, exact
        self._units = {number: unit for number, unit in units.items() if unit is not None}
        self._counted: dict[int, int] = {}
        self._pending: list[int] = []

    def rounds_ties(self, number: int) -> bool:
        """One rounding of a whole sum keeps its ties. A sum of rounded terms does not."""
        nodes = self._graph.nodes
        region = ancestors(nodes, [number], lambda n: n not in self._exact) - self._exact.keys()
        rounded = {n for n in region if not is_dyadic(self._units.get(n, Fraction(1)))}
        return any(
            _mixes(nodes[n], nodes) and rounded & ancestors(nodes, [n], region.__contains__)
            for n in region
        )

    def scaled_last(self, number: int) -> int:
        counted = self._count(number)
        while self._pending:
            original = self._pending.pop()
            self._draft.nodes[self._counted[original]] = self._counting(original)
        return self._times(counted, self._units[number])

    def _count(self, number: int) -> int:
        """Its place is reserved first, since a running sum reads itself."""
        if self._exact.get(number) == 1:
            return number
        if number not in self._counted:
            self._counted[number] = self._draft.add(self._graph.nodes[number])
            self._pending.append(number)
        return self._counted[number]

    def _counting(self, number: int) -> Node:
        node, unit = self._graph.nodes[number], self._units[number]
        if not unit:
            return node
        if number in self._exact or number in self._graph.taps:
            # A boundary keeps the model's own value, and what replaces that must still count.
            operation = "copy" if number in self._exact else "round"
            return Elementwise(node.size, node.steps, operation, (self._times(number, 1 / unit),))
        if isinstance(node, FloatSum):
            given = self._units[node.source] or unit
            weight, bias = _in_units(node.weight, unit / given), _in_units(node.bias, unit)
            return replace(node, source=self._count(node.source), weight=weight, bias=bias)
        if scaling := _scaling(node, self._graph.nodes):
            source, constant, factors = scaling
            rows = _in_units(factors, unit / self._units[source])
            if (rows == 1).all():
                return Elementwise(node.size, node.steps, "copy", (self._count(source),))
            multiples = self._draft.add(replace(constant, rows=rows))
            return Elementwise(node.size, node.steps, "mul", (self._count(source), multiples))
        return rewired(node, cache(lambda source: self._in(source, unit)))

    def _in(self, number: int, unit: Fraction) -> int:
        """A node with the value of this one, in a unit that may be finer than its own."""
        node = self._graph.nodes[number]
        if isinstance(node, Constant):
            return self._draft.add(replace(node, rows=_in_units(node.rows, unit)))
        return self._times(self._count(number), self._units[number] / unit)

    def _times(self, number: int, factor: Fraction) -> int:
        if factor == 1:
            return number
        if factor.numerator == 1 and factor.denominator <= WHOLE_LIMIT:
            return self._draft.apply(
                "div", number, self._draft.constant(factor.denominator, number)
            )
        return self._draft.apply("mul", number, self._draft.constant(float(factor), number))


def _units(graph: Graph, numbers: list[int], exact: dict[int, Fraction]) -> Units:
    """Go round until nothing changes. A node that is always zero has the unit 0."""
    units: Units = dict(exact)
    refinements = dict.fromkeys((number for number in numbers if number not in exact), 0)
    settled = False
    while not settled:
        settled = True
        for number in refinements:
            if number in units and units[number] is None:
                continue
            found = _unit_of(graph.nodes[number], graph.nodes, units)
            if number not in units or found != units[number]:
                refinements[number] += 1
                units[number] = found if refinements[number] <= _MOST_REFINEMENTS else None
                settled = False
    return units


def _unit_of(node: Node, nodes: tuple[Node, ...], units: Units) -> Fraction | None:
    if isinstance(node, Constant):
        return _unit_of_values(node.rows)
    if isinstance(node, FloatSum):
        return _common([_product(units[node.source], node.weight), _unit_of_values(node.bias)])
    if scaling := _scaling(node, nodes):
        return _product(units[scaling[0]], scaling[2])
    if isinstance(node, Gather | Reduce) or _operation(node) in _ALIKE:
        return _common([units[source] for source in sources(node) if source in units])
    return None


def _product(unit: Fraction | None, factors: np.ndarray) -> Fraction | None:
    if unit is None or not np.isfinite(factors).all():
        return None
    factor = _unit_of_values(factors)
    return None if factor is None else unit * factor


def _scaling(node: Node, nodes: tuple[Node, ...]) -> tuple[int, Constant, np.ndarray] | None:
    """If it multiplies or divides by a constant: the other node, the constant, and the factors."""
    if _operation(node) not in ("mul", "div"):
        return None
    first, second = node.operands
    if _operation(node) == "mul" and isinstance(nodes[first], Constant):
        first, second = second, first
    if not isinstance(constant := nodes[second], Constant):
        return None
    factors = constant.rows.astype(np.float64)
    with np.errstate(divide="ignore"):
        return first, constant, factors if _operation(node) == "mul" else 1 / factors


def _unit_of_values(values: np.ndarray) -> Fraction | None:
    """The unit of 0.1 and 0.25 is 1/20. Infinity, with which a maximum starts, fits any."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    if not len(sizes):
        return Fraction(0)
    least, units = float(sizes.min()), 1
    if sizes.max() / _MOST_UNITS > least:
        return None
    for size in map(float, np.unique(sizes)):
        ratio = Fraction(size / least).limit_denominator(_MOST_UNITS)
        units = math.lcm(units, ratio.denominator)
        if units * ratio > _MOST_UNITS or not math.isclose(ratio, size / least, rel_tol=_ROUNDING):
            return None
    return _simplest(least) / units


def _simplest(value: float) -> Fraction:
    """1/10 for the float32 that is nearest to it."""
    for largest in (2**4, 2**8, 2**12, _LARGEST_DENOMINATOR):
        simple = Fraction(value).limit_denominator(largest)
        if math.isclose(simple, value, rel_tol=_ROUNDING):
            return simple
    return Fraction(value)


def _common(units: list[Fraction | None]) -> Fraction | None:
    """The largest unit of which all of these are small multiples."""
    given = [unit for unit in units if unit is not None]
    if len(given) < len(units):
        return None
    numerator = math.gcd(*(unit.numerator for unit in given))
    common = Fraction(numerator, math.lcm(*(unit.denominator for unit in given)))
    return common if max(given) <= common * _LARGEST_DENOMINATOR else None


def _in_units(values: np.ndarray, unit: Fraction) -> np.ndarray:
    return np.rint(values.astype(np.float64) / float(unit)).astype(np.float32)


def is_dyadic(unit: Fraction) -> bool:
    """Whether float32 holds small multiples of it exactly."""
    return unit.denominator.bit_count() == 1 and unit.numerator <= _MOST_UNITS


def _mixes(node: Node, nodes: tuple[Node, ...]) -> bool:
    """Whether two of its elements can reach one value by different roundings."""
    if scaling := _scaling(node, nodes):
        return bool((scaling[2] != scaling[2][:, :1]).any())
    if isinstance(node, Gather):
        return len({part.source for part in node.parts}) > 1
    return isinstance(node, FloatSum) or _operation(node) in ("add", "sub")


def _copy_of(like: Node, source: int, otherwise: int) -> Gather:
    every = np.arange(like.size, dtype=np.int32)
    return Gather(like.size, like.steps, (Part(source, 0, like.steps, every, every),), otherwise)


def _decides(node: Node) -> bool:
    return _operation(node) in DECISIONS


def _operation(node: Node) -> str | None:
    return node.operation if isinstance(node, Elementwise | Reduce) else None
