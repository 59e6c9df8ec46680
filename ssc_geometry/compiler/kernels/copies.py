"""The kernels that compute nothing: the input's edits, and gathers."""

from contextlib import nullcontext

import numpy as np

from ssc_geometry.compiler.code import F32, I32, Value
from ssc_geometry.compiler.kernels.kernel import Kernel
from ssc_geometry.compiler.layout import Layout, lists
from ssc_geometry.compiler.plan import Group
from ssc_geometry.compiler.tiles import WORD_BITS, Mask, Step, Tiles, listed, pieces
from ssc_geometry.graph.nodes import Gather, Input, Part

EDIT_FIELDS = 3  # Step, feature and amount.
_BY_TILE, _PULLED, _SPREAD = 1, 2, 4  # The bits of a job's way.
# A part that is so thin a slice of its source, such as one step of a sequence, looks for its own
# changes. For any other, those of the source are looked up.
_LEAST_SLICES = 6
_JOB_FIELDS = 6
_JOB_BYTES = _JOB_FIELDS * I32.nbytes


class InputEdits(Kernel):
    """A neighbor's edits come in the order of their steps."""

    def __init__(self, layout: Layout, group: Group, node: Input) -> None:
        super().__init__(layout, group)

    def emit(self, step: Step) -> None:
        result = step.open(self.outputs[0])
        result.mask.clear()

        def field(number: int) -> Value:
            return step["edits"].number(step.next_edit.value * EDIT_FIELDS + number)

        def is_due() -> Value:
            return (step.next_edit.value < step.end_of_edits) & field(0).equals(step.time)

        with step.code.repeat_while(is_due):
            feature, amount = field(1), field(2)
            result.claim(feature // step.lanes)
            result.work.store(result.work.load(F32, feature) + amount.to(F32), feature)
            step.next_edit.value += 1


class Copies(Kernel):
    """Pass each change of a source on. A job is one part at one step."""

    def __init__(self, layout: Layout, group: Group, node: Gather) -> None:
        super().__init__(layout, group)
        steps, jobs = [np.empty(0, int)], [np.empty((0, _JOB_FIELDS), int)]
        ways = set()
        for part in node.parts:
            place = layout.places[part.source]
            tiles = layout.tiles(layout.graph.nodes[part.source].size)
            steps.append(np.flatnonzero(part.steps))
            read_at = steps[-1] - part.lag
            way, targets = _targets(part, tiles, node.size, layout.lanes)
            ways.add(way)
            fields = [place.mask[read_at], place.work[read_at], place.clean[read_at]]
            fields += [pieces(tiles, WORD_BITS), layout.varying.add(targets), way]
            jobs.append(np.stack(np.broadcast_arrays(*fields), axis=1))
        self.ways = tuple(sorted(ways))
        at_step = np.concatenate(steps)
        in_order = np.concatenate(jobs)[np.argsort(at_step, kind="stable")].astype(np.int32)
        starts = np.cumsum(np.bincount(at_step + 1, minlength=layout.graph.steps + 1))
        offsets = layout.varying.add(in_order) + _JOB_BYTES * starts
        self.first_job, self.end_of_jobs = layout.column(offsets[:-1]), layout.column(offsets[1:])

    def emit(self, step: Step) -> None:
        code, result, lanes = step.code, step.open(self.outputs[0]), step.lanes
        result.mask.clear()
        offset = code.variable(step.row.number(self.first_job))
        with code.repeat_while(lambda: offset.value < step.row.number(self.end_of_jobs)):
            job = step["varying"].at(offset.value)
            mask, work, clean, words, listing, way = map(job.number, range(_JOB_FIELDS))
            offset.value += _JOB_BYTES
            changed, targets = Mask(step["masks"].at(mask), words), step["varying"].at(listing)
            # Its size may be left at one tile, since padding is copied nowhere.
            source = Tiles(changed, step["work"].at(work), step["clean"].at(clean), lanes, lanes)
            for own in self.ways:
                with code.when(way.equals(own)) if len(self.ways) > 1 else nullcontext():
                    (_pull if own & _PULLED else _push)(source, result, targets, own)


def _push(source: Tiles, result: Tiles, targets: Value, way: int) -> None:
    """`targets` has a list for each tile or element of the source."""
    code, lanes = targets.code, result.lanes
    with source.mask.each() as tile:
        if way == _BY_TILE:
            with listed(targets, tile) as target:
                _copy_tile(source, result, tile, target)
            return
        changes = code.set_bits(source.differing(tile, source.working(tile)))
        with changes as lane, listed(targets, origin := tile * lanes + lane) as target:
            if way == _SPREAD:
                value = code.value(source.work.load(F32, origin), F32.times(lanes))
                result.work.store(value, target)
                result.mask.mark(target)
            else:
                _copy_element(source, result, origin, target)


def _pull(source: Tiles, result: Tiles, pairs: Value, way: int) -> None:
    """`pairs` has their number, and then each origin with its target."""
    code = pairs.code
    with code.count(0, pairs.number(0)) as pair:
        origin, target = pairs.number(pair * 2 + 1), pairs.number(pair * 2 + 2)
        if way & _BY_TILE:
            with code.when(source.mask.has(origin)):
                _copy_tile(source, result, origin, target)
            return
        differs = source.work.load(I32, origin).differs(source.clean.load(I32, origin))
        with code.when(source.mask.has(origin // result.lanes) & differs):
            _copy_element(source, result, origin, target)


def _copy_tile(source: Tiles, result: Tiles, origin: Value, target: Value) -> None:
    result.work.store(source.working(origin), target)
    result.mask.mark(target)


def _copy_element(source: Tiles, result: Tiles, origin: Value, target: Value) -> None:
    result.claim(target // result.lanes)
    result.work.store(source.work.load(I32, origin), target)


def _targets(part: Part, source_tiles: int, size: int, lanes: int) -> tuple[int, np.ndarray]:
    """The way in which it is copied, and the list for that way."""
    leads = part.targets % lanes == 0
    targets, origins = part.targets[leads], part.origins[leads]
    whole_targets = np.add.outer(targets, range(lanes)).ravel()
    whole_origins = np.add.outer(origins, range(lanes)).ravel()
    inside = whole_targets < size
    by_tile = (
        not (origins % lanes).any()
        and np.array_equal(whole_targets[inside], part.targets)
        and np.array_equal(whole_origins[inside], part.origins)
    )
    by_element = source_tiles * lanes
    is_spread = np.array_equal(origins.repeat(lanes), part.origins)  # One element fills each tile.
    if is_spread and np.array_equal(whole_targets, part.targets):
        return _SPREAD, lists(origins, by_element, targets // lanes)
    way, ends = _BY_TILE, (origins // lanes, targets // lanes)
    if not by_tile:
        way, ends = 0, (part.origins, part.targets)
    if len(part.origins) * _LEAST_SLICES <= by_element - lanes:
        pairs = np.stack(ends, axis=1).ravel()
        return way | _PULLED, np.concatenate([[len(ends[0])], pairs]).astype(np.int32)
    return way, lists(ends[0], source_tiles if by_tile else by_element, ends[1])
