"""What a graph computes, written densely in torch. Every kernel must equal this bit for bit.

It runs on any device, and no result depends on the batch: sums of integers are taken in float64,
which holds them exactly, and all else is one float32 operation at a time.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ssc_geometry.errors import CheckError
from ssc_geometry.graph.editing import sources
from ssc_geometry.graph.grids import LARGEST_TERM, TERM_TOO_LARGE
from ssc_geometry.graph.nodes import (
    Constant,
    Elementwise,
    FloatSum,
    Gather,
    Graph,
    IntegerProduct,
    IntegerSum,
    Node,
    Product,
    Reduce,
)
from ssc_geometry.graph.operations import in_torch
from ssc_geometry.graph.windows import Sliding

_TERMS_AT_ONCE = 2**25

# Is shown a node's number, the step and the value [batch, size]; returns the value to go on with.
Watcher = Callable[[int, int, Tensor], Tensor]


class Definition:
    def __init__(self, graph: Graph, device: str = "cpu", stops: bool = True) -> None:
        """Unless it `stops`, it goes on with values that it cannot hold exactly."""
        self.graph, self.device, self._stops = graph, device, stops
        self._tensors: dict[tuple[int, torch.dtype], Tensor] = {}
        self.whole_sums = torch.empty(0)  # For a watcher: those of the latest node that has any.
        self._is_whole, self._table = cache(graph.is_whole), cache(Reduce.table)
        # A step's values are let go as early as can be: a deep network has hundreds of large ones.
        last = {n: max(n, reader) for reader, node in enumerate(graph.nodes) for n in sources(node)}
        self._last_read_by: list[list[int]] = [[] for _ in graph.nodes]
        for number in range(len(graph.nodes) - 1):
            self._last_read_by[last.get(number, number)].append(number)

    def scores(self, counts: np.ndarray, watch: Watcher | None = None) -> np.ndarray:
        """From counts [batch, horizon, features] to scores [batch, classes]."""
        inputs = torch.tensor(counts, dtype=torch.float32, device=self.device)
        nodes, lags = self.graph.nodes, self.graph.longest_lags
        needed = np.stack([node.steps for node in nodes], axis=1)
        values: list[dict[int, Tensor]] = [{} for _ in nodes]  # By node, then by step.
        for step in range(self.graph.steps):
            for number, is_needed in enumerate(needed[step].tolist()):
                if is_needed:
                    value = self._value(nodes[number], step, values, inputs)
                    values[number][step] = watch(number, step, value) if watch else value
                for spent in self._last_read_by[number]:
                    values[spent].pop(step - lags[spent], None)
        return values[-1][self.graph.steps - 1].cpu().numpy().copy()

    def _integer_sums(self, node: IntegerSum, x: Tensor) -> Tensor:
        """float64 [batch, position, group, channel]."""
        whole = x.double() * node.unit
        if self._stops and not (whole.abs() <= LARGEST_TERM).all():
            raise CheckError(TERM_TOO_LARGE)
        weight, bias = (self._tensor(array, torch.float64) for array in (node.weight, node.bias))
        rows = whole.split(max(1, _TERMS_AT_ONCE // (node.windows * node.terms)))
        each = [torch.einsum("bpgk,gkc->bpgc", self._windows(node.index, x), weight) for x in rows]
        return (torch.cat(each) if len(each) > 1 else each[0]) + bias

    def _integer_products(self, node: IntegerProduct, a: Tensor, b: Tensor) -> Tensor:
        """float64 [batch, group, row, column]."""
        if self._stops and (a.isnan().any() or b.isnan().any()):
            raise CheckError(TERM_TOO_LARGE)
        whole = (a * node.left_unit).round().double(), (b * node.right_unit).round().double()
        return torch.matmul(*self._matrices(node, *whole)) + 0.0  # An integer has no −0.

    def _value(
        self, node: Node, step: int, values: list[dict[int, Tensor]], inputs: Tensor
    ) -> Tensor:
        operands = [values[number].get(step) for number in node.operands]
        match node, operands:
            case Elementwise(), _:
                return in_torch(node.operation, *(values[n][step] for n in node.arguments))
            case Constant(), _:
                return self._tensor(node.rows)[node.row_at[step]].expand(len(inputs), node.size)
            case Gather(parts=[part]), _ if part.steps[step] and self._is_whole(node, part):
                return values[part.source][step - part.lag]
            case Gather(), [Tensor() as otherwise, *_]:
                result = otherwise.clone(memory_format=torch.contiguous_format)
                for part in node.parts:
                    if part.steps[step]:
                        source = values[part.source][step - part.lag]
                        taken = source.index_select(1, self._tensor(part.origins, torch.int64))
                        result.index_copy_(1, self._tensor(part.targets, torch.int64), taken)
                return result
            case Reduce(), [Tensor() as x]:
                result, *others = self._windows(self._table(node), x).unbind(-1)
                for term in others:
                    result = in_torch(node.operation, result, term)
                return result
            case IntegerSum(), [Tensor() as x]:
                self.whole_sums = self._integer_sums(node, x)
                return (self.whole_sums.float() * self._tensor(node.scale)).flatten(1)
            case FloatSum(), [Tensor() as x]:
                terms = self._windows(node.index, x)[..., None].unbind(-2)
                total = x.new_zeros(())
                for term, weights in zip(terms, self._tensor(node.weight).unbind(1), strict=True):
                    total = total + term * weights
                return (total + self._tensor(node.bias)).flatten(1)
            case IntegerProduct(), [Tensor() as a, Tensor() as b]:
                self.whole_sums = self._integer_products(node, a, b)
                return (self.whole_sums / (node.left_unit * node.right_unit)).float().flatten(1)
            case Product(), [Tensor() as a, Tensor() as b]:
                (left, right), total = self._matrices(node, a, b), a.new_zeros(())
                for column, row in zip(left.split(1, 3), right.split(1, 2), strict=True):
                    total = total + column * row
                return total.flatten(1)
        return inputs[:, step]

    def _matrices(self, node: Product, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        left, right = (self._tensor(x, torch.int64) for x in (node.left_index, node.right_index))
        return a[:, left], b[:, right]

    def _windows(self, index: np.ndarray | Sliding, x: Tensor) -> Tensor:
        """x[:, index], where `NO_TERM` finds a zero behind the last element."""
        if isinstance(index, Sliding):
            return _slid(index, x)
        return pad(x, (0, 1))[:, self._tensor(index, torch.int64)]

    def _tensor(self, array: np.ndarray, dtype: torch.dtype = torch.float32) -> Tensor:
        """One of the graph's arrays, kept on the device."""
        key = id(array), dtype
        if key not in self._tensors:
            self._tensors[key] = torch.tensor(array, dtype=dtype, device=self.device)
        return self._tensors[key]


def _slid(index: Sliding, x: Tensor) -> Tensor:
    window = index.window
    images = x.reshape(len(x) * index.images, *index.space, -1)
    windows = pad(images, [0, 0, *(width for ends in window.padding[::-1] for width in ends)])
    for axis, extent in enumerate(window.extents):
        windows = windows.unfold(1 + axis, extent, window.stride[axis])
        windows = windows[..., :: window.dilation[axis]]
    return windows.reshape(len(x), index.positions, index.groups, -1)
