"""The generated function: run the kernels from a neighbor's first edit until no change is left."""

from dataclasses import dataclass
from functools import reduce
from operator import or_

from ssc_geometry.engines.graph.kernels.copies import EDIT_FIELDS
from ssc_geometry.engines.graph.kernels.ir import I64, POINTER, Code, Value, Variable
from ssc_geometry.engines.graph.kernels.neurons import TRACE_SUMS
from ssc_geometry.engines.graph.kernels.tiles import (
    TILE,
    TILE_BYTES,
    Kernel,
    Output,
    Step,
    tile_count,
)

FUNCTION = "evaluate"
ARGUMENTS = {
    **dict.fromkeys(("fixed", "varying", "schedule", "clean", "work", "masks"), POINTER),
    "mask_bytes": I64,
    "neighbors": I64,
    "edit_starts": POINTER,  # int32 [neighbors + 1]
    "edits": POINTER,  # int32 [edits + 1, EDIT_FIELDS]
    "replaced": I64,  # The boundary that is held to its clean output, or −1.
    "scores": POINTER,  # float32 [neighbors, classes in whole tiles], filled with the clean ones
    "traces": POINTER,  # float64 [neighbors, taps, TRACE_SUMS, TILE], or null
    "new_clean": POINTER,  # A copy of `clean` that is made the neighbor's own run, or null
    "cycles": POINTER,  # int64 [kernels], if the driver is timed
}


@dataclass(frozen=True)
class Driver:
    kernels: tuple[Kernel, ...]
    scores: Output
    columns: int
    taps: int
    timed: bool = False

    def source(self) -> str:
        """LLVM code. The function returns 0, or 1 if a sum met a term that it cannot hold."""
        code = Code(FUNCTION, ARGUMENTS)
        overflow = code.variable(0)
        with code.count(0, code.arguments["neighbors"]) as neighbor:
            first, end = (code.arguments["edit_starts"].number(neighbor + i) for i in (0, 1))
            with code.when(first < end):
                self._neighbor(code, neighbor, first, end, overflow)
        return code.finish(overflow.value)

    def _neighbor(
        self, code: Code, neighbor: Value, first: Value, end: Value, overflow: Variable
    ) -> None:
        given = code.arguments
        code.clear(given["masks"], given["mask_bytes"])
        trace_bytes = self.taps * TRACE_SUMS * TILE * 8
        traces = given["traces"].at(given["traces"].is_set().where(neighbor * trace_bytes, 0))
        time, next_edit = (
            code.variable(given["edits"].number(first * EDIT_FIELDS)),
            code.variable(first),
        )
        # The last step that an edit, or a value that has changed so far, can still reach.
        last_step = code.variable(given["edits"].number((end - 1) * EDIT_FIELDS))
        with code.repeat_while(lambda: time.value <= last_step.value):
            row = given["schedule"].at(time.value * (4 * self.columns))
            step = Step(code, time.value, row, next_edit, end, traces, overflow)
            for position, kernel in enumerate(self.kernels):
                started = self._clock(code)
                _run_if_reached(step, kernel, last_step)
                if self.timed:
                    spent = given["cycles"].at(8 * position)
                    spent.store(spent.load(I64) + self._clock(code) - started)
            scores = step.open(self.scores.view)
            own_row = given["scores"].at(neighbor * (TILE_BYTES * tile_count(scores.size)))
            with scores.mask.each() as tile:
                own_row.at(tile * TILE_BYTES).store(scores.working(tile))
            time.value += 1

    def _clock(self, code: Code) -> Value:
        return code.call("llvm.readcyclecounter", I64) if self.timed else code.value(0)


def _run_if_reached(step: Step, kernel: Kernel, last_step: Variable) -> None:
    if not kernel.inputs:
        _run(step, kernel, last_step)
        return
    distinct = {view.mask: view for view in kernel.inputs}.values()
    is_reached = reduce(or_, (step.open(view).mask.any() for view in distinct))
    with step.code.either(is_reached) as (reached, left_alone):
        with reached:
            _run(step, kernel, last_step)
        with left_alone:
            for output in kernel.outputs:
                step.open(output.view).mask.clear()


def _run(step: Step, kernel: Kernel, last_step: Variable) -> None:
    kernel.emit(step)
    for output in kernel.outputs:
        if output.read_until is not None:
            read_until = step.row.number(output.read_until)
            reaches_further = step.open(output.view).mask.any() & (read_until > last_step.value)
            last_step.value = reaches_further.where(read_until, last_step.value)
    with step.code.when(step["new_clean"].is_set(), likely=False):
        for output in kernel.outputs:
            tiles, row = step.open(output.view), step.place("new_clean", output.view.clean)
            with tiles.mask.each() as tile:
                row.at(tile * TILE_BYTES).store(tiles.working(tile))
