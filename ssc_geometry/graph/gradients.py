"""A graph's surrogate gradient: reverse differentiation of a run that has been made already.

A spike has no derivative. Here a comparison of a with b counts as a soft step, whose slope is that
of a fast sigmoid at a − b, and a rounding counts as no operation. So the gradient says how an
input would bring membranes nearer to their thresholds, also where no spike changes yet.

Gradients only propose moves. They are float32 sums in any order, and no record is exact by them.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy import sparse

from ssc_geometry.graph.nodes import (
    Constant,
    Elementwise,
    FloatSum,
    Gather,
    Graph,
    Input,
    IntegerSum,
    Product,
    Reduce,
    Windowed,
)
from ssc_geometry.graph.operations import ROUNDINGS, in_torch
from ssc_geometry.graph.windows import NO_TERM, Sliding

# A node's value at a step of the run, or None. A run must keep all that `kept_nodes` lists.
Recall = Callable[[int, int], np.ndarray | None]

SOFTNESS = 0.15  # A soft step's width, as a share of the usual distance from the threshold.
_DAMPING = 0.3  # A soft step's height. At 1, gradients explode in recurrent layers.
_STEPS_SAMPLED = 12
_THRESHOLDS = ("gt", "ge")

# For each argument, its derivative: 0, ±1, or a function of `x`, where x(i) is argument i.
DERIVATIVES: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("copy", *ROUNDINGS), (1,)),
    **dict.fromkeys(("eq", "ne"), (0, 0)),
    "power_of_two": (lambda x: np.exp2(x(0)) * np.float32(np.log(2)),),
    "exponent": (0,),
    "add": (1, 1),
    "sub": (1, -1),
    "mul": (lambda x: x(1), lambda x: x(0)),
    "div": (lambda x: 1 / x(1), lambda x: -x(0) / x(1) ** 2),
    "abs": (lambda x: np.sign(x(0)),),
    "sqrt": (lambda x: np.where(x(0) > 0, 0.5 / np.sqrt(x(0)), 0),),
    "max": (lambda x: x(0) >= x(1), lambda x: x(0) < x(1)),
    "min": (lambda x: x(0) <= x(1), lambda x: x(0) > x(1)),
    "where": (lambda x: x(1) - x(2), lambda x: x(0) != 0, lambda x: x(0) == 0),
    "exp": (lambda x: np.exp(x(0)),),
    "log": (lambda x: 1 / x(0),),
    "tanh": (lambda x: 1 - np.tanh(x(0)) ** 2,),
}


def kept_nodes(graph: Graph) -> set[int]:
    """From these, the rest of any step can be worked out without the steps before it."""
    return {
        number
        for number, node in enumerate(graph.nodes)
        if graph.longest_lags[number] or isinstance(node, Input | Windowed | Product)
    }


class Surrogate:
    """It goes back one step at a time, so its memory does not grow with the horizon."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._varies = [not isinstance(node, Constant) for node in graph.nodes]
        windowed = {n: node for n, node in enumerate(graph.nodes) if isinstance(node, Windowed)}
        self._tables = {n: node.table() for n, node in windowed.items() if isinstance(node, Reduce)}
        self._scatters = {
            number: _scatter(self._tables.get(number, node.index), graph.nodes[node.source].size)
            for number, node in windowed.items()
        }
        self._weights = {
            number: _real_weights(node)
            for number, node in windowed.items()
            if isinstance(node, IntegerSum | FloatSum)
        }
        self._whole = {
            part
            for node in graph.nodes
            if isinstance(node, Gather)
            for part in node.parts
            if graph.is_whole(node, part)
        }

    def gradients(
        self, recall: Recall, mixtures: np.ndarray, softness: float = SOFTNESS
    ) -> np.ndarray:
        """[mixture, T, F]: the gradient of each weighted sum of the scores, [mixture, class]."""
        graph = self.graph
        result = np.zeros((len(mixtures), graph.horizon, graph.nodes[0].size), np.float32)
        # By step, then by node: the gradients that wait to be passed on.
        waiting: list[dict[int, np.ndarray]] = [{} for _ in range(graph.steps)]
        waiting[-1][len(graph.nodes) - 1] = mixtures.astype(np.float32)
        with np.errstate(all="ignore"):
            widths = {n: softness * usual for n, usual in self._usual_distances(recall).items()}
            for step in reversed(range(graph.steps)):
                values, now = _Values(graph, recall, step), waiting[step]
                for number in range(len(graph.nodes) - 1, 0, -1):
                    if (gradient := now.pop(number, None)) is None:
                        continue
                    for source, lag, share in self._shares(number, gradient, values, widths):
                        earlier = waiting[step - lag]
                        earlier[source] = earlier[source] + share if source in earlier else share
                if 0 in now and step < graph.horizon:
                    result[:, step] = now.pop(0)
        return np.nan_to_num(result, copy=False, posinf=0, neginf=0)

    def _shares(
        self, number: int, gradient: np.ndarray, values: "_Values", widths: dict[int, float]
    ) -> list[tuple[int, int, np.ndarray]]:
        """What a node passes back: to which node, how many steps earlier, and the gradient."""
        node = self.graph.nodes[number]
        if isinstance(node, Elementwise):
            if number in widths:
                gradient = gradient * _soft_slope(values.distance(node), widths[number])
            derivatives = (1, -1) if number in widths else DERIVATIVES[node.operation]
            return [
                (argument, 0, _times(gradient, derivative, node, values))
                for argument, derivative in zip(node.arguments, derivatives, strict=True)
                if derivative and self._varies[argument]
            ]
        if isinstance(node, Gather):
            shares = []
            for part in node.parts:
                if not part.steps[values.step]:
                    continue
                share = gradient
                if part not in self._whole:
                    size = self.graph.nodes[part.source].size
                    share = np.zeros((len(gradient), size), np.float32)
                    np.add.at(share.T, part.origins, gradient.T[part.targets])
                shares.append((part.source, part.lag, share))
            return shares
        if isinstance(node, Product):
            return _shares_of_factors(node, gradient, values)
        if isinstance(node, Windowed):
            terms = self._by_term(number, node, gradient, values).reshape(len(gradient), -1)
            return [(node.source, 0, self._scatters[number](terms))]
        return []

    def _by_term(
        self, number: int, node: Windowed, gradient: np.ndarray, values: "_Values"
    ) -> np.ndarray:
        """The gradient of each entry of `node.index`. Equal extremes share theirs."""
        if not isinstance(node, Reduce):
            weights = self._weights[number]  # [group, channel, term]
            by_group = gradient.reshape(-1, *weights.shape[:2]).swapaxes(0, 1)
            return (by_group @ weights).swapaxes(0, 1)
        if node.operation == "add":
            return np.repeat(gradient, node.terms, axis=1)
        chosen = values[node.source][self._tables[number]] == values[number][:, None]
        return gradient[:, :, None] * (chosen / chosen.sum(1, keepdims=True, dtype=np.float32))

    def _usual_distances(self, recall: Recall) -> dict[int, float]:
        """For each comparison, the median |a − b|: the scale of its membranes."""
        usual = {}
        for number, node in enumerate(self.graph.nodes):
            if isinstance(node, Elementwise) and node.operation in _THRESHOLDS:
                steps = np.flatnonzero(node.steps)
                sampled = steps[:: len(steps) // _STEPS_SAMPLED + 1].tolist()
                rows = [_Values(self.graph, recall, step).distance(node) for step in sampled]
                distances = np.abs(np.concatenate([[], *rows]))
                distances = distances[np.isfinite(distances) & (distances > 0)]
                usual[number] = float(np.median(distances)) if len(distances) else 1.0
        return usual


class _Values(dict[int, np.ndarray]):
    """The nodes' values at one step, each recalled or worked out when it is first wanted."""

    def __init__(self, graph: Graph, recall: Recall, step: int) -> None:
        self._graph, self._recall, self.step = graph, recall, step

    def __missing__(self, number: int) -> np.ndarray:
        value = self._recall(number, self.step)
        self[number] = self._worked_out(number) if value is None else value
        return self[number]

    def distance(self, comparison: Elementwise) -> np.ndarray:
        a, b = comparison.arguments
        return self[a] - self[b]

    def _worked_out(self, number: int) -> np.ndarray:
        node = self._graph.nodes[number]
        if isinstance(node, Constant):
            row = node.rows[node.row_at[self.step]]
            return row if len(row) == node.size else row.repeat(node.size)
        if isinstance(node, Elementwise):
            arguments = (torch.from_numpy(self[argument]) for argument in node.arguments)
            return in_torch(node.operation, *arguments).numpy()
        assert isinstance(node, Gather)
        result = self[node.otherwise].copy()
        for part in node.parts:
            if part.steps[self.step]:
                then = _Values(self._graph, self._recall, self.step - part.lag)
                result[part.targets] = (then if part.lag else self)[part.source][part.origins]
        return result


def _shares_of_factors(
    node: Product, gradient: np.ndarray, values: _Values
) -> list[tuple[int, int, np.ndarray]]:
    left, right = values[node.left][node.left_index], values[node.right][node.right_index]
    matrices, shares = gradient.reshape(-1, *node.shape), []
    for factor, index, by_term in (
        (node.left, node.left_index, matrices @ right.mT),
        (node.right, node.right_index, left.mT @ matrices),
    ):
        rows = [np.bincount(index.ravel(), row.ravel(), len(values[factor])) for row in by_term]
        shares.append((factor, 0, np.array(rows, np.float32)))
    return shares


def _soft_slope(distance: np.ndarray, width: float) -> np.ndarray:
    """Its tails are long, so no neuron is out of reach."""
    return (0.5 * _DAMPING * width) / np.square(width + np.abs(distance))


def _times(gradient: np.ndarray, derivative: Any, node: Elementwise, values: _Values) -> np.ndarray:
    if not callable(derivative):
        return gradient if derivative == 1 else -gradient
    return gradient * derivative(lambda position: values[node.arguments[position]])


def _real_weights(node: IntegerSum | FloatSum) -> np.ndarray:
    weight = node.weight.astype(np.float32)
    if isinstance(node, IntegerSum):
        weight *= np.float32(node.unit) * node.scale.reshape(len(weight), 1, -1)
    return np.ascontiguousarray(weight.swapaxes(1, 2))


def _scatter(index: np.ndarray | Sliding, size: int) -> Callable[[np.ndarray], np.ndarray]:
    """Adds the gradients [mixture, term] to the elements that the terms read."""
    if isinstance(index, Sliding):
        by_block = _scatter(index.blocks(), size // index.width)

        def channel_by_channel(terms: np.ndarray) -> np.ndarray:
            apart = terms.reshape(len(terms), -1, index.width, index.taps).swapaxes(1, 2)
            blocks = by_block(apart.reshape(len(terms) * index.width, -1))
            return blocks.reshape(len(terms), index.width, -1).swapaxes(1, 2).reshape(-1, size)

        return channel_by_channel
    elements = index.ravel()
    if np.array_equal(elements, np.arange(size)):
        return lambda terms: terms
    used = np.flatnonzero(elements != NO_TERM)
    ones = np.ones(len(used), np.float32)
    matrix = sparse.csr_array((ones, (elements[used], used)), shape=(size, len(elements)))
    return lambda terms: (matrix @ terms.T).T
