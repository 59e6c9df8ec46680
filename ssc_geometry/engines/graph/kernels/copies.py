"""The kernels that compute nothing: the input's edits, and gathers."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ssc_geometry.engines.graph.kernels.ir import F32, I32, Value
from ssc_geometry.engines.graph.kernels.layout import Layout, lists
from ssc_geometry.engines.graph.kernels.tiles import (
    TILE,
    Mask,
    Output,
    Step,
    Tiles,
    listed,
    tile_count,
    word_count,
)
from ssc_geometry.graph.nodes import Gather, Part

EDIT_FIELDS = 3  # Step, feature and amount.
_JOB_FIELDS = 6


@dataclass(frozen=True)
class _Copying:
    output: Output

    part = "moving elements"
    inputs = ()

    @property
    def outputs(self) -> tuple[Output, ...]:
        return (self.output,)


@dataclass(frozen=True)
class InputEdits(_Copying):
    """A neighbor's edits come in the order of their steps."""

    def emit(self, step: Step) -> None:
        result = step.open(self.output.view)
        result.mask.clear()

        def field(number: int) -> Value:
            return step["edits"].number(step.next_edit.value * EDIT_FIELDS + number)

        def is_due() -> Value:
            return (step.next_edit.value < step.last_edit) & field(0).equals(step.time)

        with step.code.repeat_while(is_due):
            count = result.edit(field(1))
            count.store(count.load(F32) + field(2).to(F32))
            step.next_edit.value += 1


@dataclass(frozen=True)
class Copies(_Copying):
    """Pass each change of a source on. A job is one part at one step."""

    first_job: int  # Columns with offsets in the buffer of lists that vary with the horizon.
    end_of_jobs: int

    @classmethod
    def plan(cls, layout: Layout, number: int, node: Gather) -> Self:
        steps, jobs = [np.empty(0, int)], [np.empty((0, _JOB_FIELDS), int)]
        for part in node.parts:
            place, size = layout.places[part.source], layout.graph.nodes[part.source].size
            steps.append(np.flatnonzero(part.steps))
            read_at = steps[-1] - part.lag
            by_tile, destinations = _destinations(part, size, node.size)
            fields = [place.mask[read_at], place.work[read_at], place.clean[read_at]]
            fields += [word_count(size), layout.varying.add(destinations), by_tile]
            jobs.append(np.stack(np.broadcast_arrays(*fields), axis=1))
        at_step = np.concatenate(steps)
        in_order = np.concatenate(jobs)[np.argsort(at_step, kind="stable")].astype(np.int32)
        starts = np.cumsum(np.bincount(at_step + 1, minlength=layout.graph.steps + 1))
        offsets = layout.varying.add(in_order) + 4 * _JOB_FIELDS * starts
        return cls(layout.output(number), layout.column(offsets[:-1]), layout.column(offsets[1:]))

    def emit(self, step: Step) -> None:
        code, result = step.code, step.open(self.output.view)
        result.mask.clear()
        offset = code.variable(step.row.number(self.first_job))
        with code.repeat_while(lambda: offset.value < step.row.number(self.end_of_jobs)):
            job = step["varying"].at(offset.value)
            mask, work, clean, words, listing, by_tile = map(job.number, range(_JOB_FIELDS))
            offset.value += 4 * _JOB_FIELDS
            changed = Mask(step["masks"].at(mask), words)
            source = Tiles(changed, step["work"].at(work), step["clean"].at(clean), TILE)
            destinations = step["varying"].at(listing)
            with changed.each() as tile, code.either(by_tile.differs(0)) as (tiles, elements):
                with tiles, listed(destinations, tile) as position:
                    result.write(destinations.number(position), source.working(tile))
                    result.mask.mark(destinations.number(position))
                with elements, code.set_bits(source.differing(tile, source.working(tile))) as lane:
                    value = source.work.at((tile * TILE + lane) * 4).load(I32)
                    with listed(destinations, tile * TILE + lane) as position:
                        result.edit(destinations.number(position)).store(value)


def _destinations(part: Part, source_size: int, size: int) -> tuple[bool, np.ndarray]:
    """Whether it copies whole tiles, and for each of its source's tiles or elements, where to."""
    leads = part.targets % TILE == 0
    targets, origins = part.targets[leads], part.origins[leads]
    whole_targets, whole_origins = (
        np.add.outer(x, range(TILE)).ravel() for x in (targets, origins)
    )
    inside = whole_targets < size
    if (
        not (origins % TILE).any()
        and np.array_equal(whole_targets[inside], part.targets)
        and np.array_equal(whole_origins[inside], part.origins)
    ):
        return True, lists(origins // TILE, tile_count(source_size), targets // TILE)
    return False, lists(part.origins, TILE * tile_count(source_size), part.targets)
