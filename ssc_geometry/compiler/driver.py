"""The generated function: run the kernels from a neighbor's first edit until no change is left."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import groupby

from ssc_geometry.compiler.code import F32, F64, FLAG, I32, I64, Code, Value, Variable
from ssc_geometry.compiler.kernels import (
    copies,
    float_sums,
    integer_sums,
    neurons,
    products,
    reductions,
)
from ssc_geometry.compiler.kernels.columns import ColumnSum, is_by_column
from ssc_geometry.compiler.kernels.copies import EDIT_FIELDS
from ssc_geometry.compiler.kernels.depthwise import DepthwiseSum, is_depthwise
from ssc_geometry.compiler.kernels.kernel import Description, Kernel
from ssc_geometry.compiler.kernels.linear import Linear, is_linear
from ssc_geometry.compiler.kernels.windows import WindowSum, is_by_window
from ssc_geometry.compiler.layout import Layout
from ssc_geometry.compiler.plan import Group
from ssc_geometry.compiler.tiles import Step
from ssc_geometry.graph import nodes
from ssc_geometry.graph.trace_sums import RUNNING_SUMS, TRACE_TERMS


def _integer_sum(layout: Layout, group: Group, node: nodes.IntegerSum) -> Kernel:
    if is_linear(node):
        return Linear(layout, group, node)
    kind = WindowSum if is_by_window(layout, node) else integer_sums.Convolution
    return kind(layout, group, node)


def _float_sum(layout: Layout, group: Group, node: nodes.FloatSum) -> Kernel:
    if is_by_column(layout, node):
        return ColumnSum(layout, group, node)
    kind = DepthwiseSum if is_depthwise(layout, node) else float_sums.OrderedSum
    return kind(layout, group, node)


# By the type of a group's first node.
_KERNELS: dict[type, Callable[..., Kernel]] = {
    nodes.Input: copies.InputEdits,
    nodes.Gather: copies.Copies,
    nodes.Elementwise: neurons.Neurons,
    nodes.IntegerSum: _integer_sum,
    nodes.FloatSum: _float_sum,
    nodes.Product: products.OrderedProduct,
    nodes.IntegerProduct: products.UpdatedProduct,
    nodes.Reduce: reductions.Reduction,
}


class Driver(Description):
    """Making it completes the layout with what the kernels need."""

    def __init__(self, layout: Layout) -> None:
        graph = layout.graph
        firsts = [(group, graph.nodes[group.nodes[0]]) for group in layout.plan.groups]
        self.kernels = tuple(_KERNELS[type(node)](layout, group, node) for group, node in firsts)
        # For each kernel that some steps do not need, the column that says which do.
        self.turns = tuple(
            None if group.steps.all() else layout.column(group.steps)
            for group in layout.plan.groups
        )
        self.stretches = tuple(layout.stretches)
        self.scores, self.lanes = layout.output(len(graph.nodes) - 1), layout.lanes
        self.columns, self.taps = layout.schedule().shape[1], len(graph.taps)

    def write(self, code: Code, timed: bool) -> Value:
        """The result is 0, or 1 if a sum has met a term that it cannot hold."""
        overflow, starts = code.variable(0), code.arguments["edit_starts"]
        with code.each_neighbor() as neighbor:
            first, end = starts.number(neighbor), starts.number(neighbor + 1)
            with code.when(first < end):
                self._neighbor(neighbor, first, end, overflow, timed)
        return overflow.value

    def _neighbor(
        self, neighbor: Value, first: Value, end: Value, overflow: Variable, timed: bool
    ) -> None:
        code, given = neighbor.code, neighbor.code.arguments
        code.clear(given["masks"], given["mask_bytes"])
        trace_bytes = self.taps * TRACE_TERMS * RUNNING_SUMS * F64.nbytes
        traces = given["traces"].at(neighbor * trace_bytes)
        own_scores = given["scores"].at(neighbor * (self.scores.tiles * self.lanes * F32.nbytes))
        next_edit = code.variable(first)
        first_step = given["edits"].number(first * EDIT_FIELDS)
        # The last step that an edit, or a value that has changed so far, can still reach.
        last_step = code.variable(given["edits"].number((end - 1) * EDIT_FIELDS))
        for stretch, positions in groupby(range(len(self.kernels)), self.stretches.__getitem__):
            time = code.variable(first_step)
            with code.repeat_while(partial(_is_at_most, time, last_step)):
                row = given["schedule"].at(time.value * (self.columns * I32.nbytes))
                step = Step(code, self.lanes, time.value, row, next_edit, end, traces, overflow)
                self._run_kernels(step, positions, last_step, timed)
                if stretch == self.stretches[-1]:
                    scores = step.open(self.scores)
                    with scores.mask.each() as tile:
                        own_scores.store(scores.working(tile), tile)
                time.value += 1

    def _run_kernels(
        self, step: Step, positions: Iterable[int], last_step: Variable, timed: bool
    ) -> None:
        for turn, alike in groupby(positions, self.turns.__getitem__):
            is_needed = None if turn is None else step.row.number(turn).differs(0)
            with nullcontext() if is_needed is None else step.code.when(is_needed):
                for position in alike:
                    with _timing(step.code, position) if timed else nullcontext():
                        _run_if_reached(step, self.kernels[position], last_step)


@contextmanager
def _timing(code: Code, position: int) -> Iterator[None]:
    started = code.apply("clock", I64)
    yield
    spent = code.apply("clock", I64) - started
    code.merge("add", code.arguments["cycles"].at(position * I64.nbytes), spent)


def _run_if_reached(step: Step, kernel: Kernel, last_step: Variable) -> None:
    is_reached = step.code.value(not kernel.inputs, FLAG)
    for view in {view.mask: view for view in kernel.inputs}.values():  # States share a mask.
        is_reached |= step.open(view).mask.any()
    reached, left_alone = step.code.either(is_reached)
    with reached:
        _run(step, kernel, last_step)
    with left_alone:
        for output in kernel.outputs:
            step.open(output).mask.clear()


def _is_at_most(one: Variable, other: Variable) -> Value:
    return one.value <= other.value


def _run(step: Step, kernel: Kernel, last_step: Variable) -> None:
    kernel.emit(step)
    for output in kernel.outputs:
        if output.read_until is not None:
            read_until = step.row.number(output.read_until)
            reaches_further = step.open(output).mask.any() & (read_until > last_step.value)
            last_step.value = reaches_further.where(read_until, last_step.value)
    with step.code.when(step["new_clean"].is_set(), rarely=True):
        for output in kernel.outputs:
            tiles, row = step.open(output), step.place("new_clean", output.clean)
            with tiles.mask.each() as tile:
                row.store(tiles.working(tile), tile)
