"""A model's graph for each length of its inputs, from as few captures as is safe.

A model may do anything with its length, so no graph is used at a length by guess. The shortest and
the longest input are captured, and one between them, whose graph those two must foretell in every
bit. Another length gets its graph from them only if the model's outline there lies between theirs.
Whatever does not fit is captured in its turn. Either way a length gets the same graph.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from ssc_geometry.graph.capture.capturing import Capture
from ssc_geometry.graph.finishing import finished
from ssc_geometry.graph.horizons.outline import Outline
from ssc_geometry.graph.horizons.stretching import Unlike, stretched
from ssc_geometry.graph.nodes import Graph
from ssc_geometry.graph.storage import graphs_sha256


def graphs_for(
    outlines: Iterable[Outline], capture_at: Callable[[int], Capture]
) -> Iterator[Graph]:
    """One for each outline, the longest first."""
    for longest, *others in _by_form(outlines):
        long = capture_at(longest.horizon)
        yield long.graph
        if others:
            short = capture_at(others[-1].horizon)
            yield short.graph
            yield from _inside([*reversed(others), longest], short, long, capture_at)


def least_captures(outlines: Iterable[Outline]) -> list[int]:
    """The horizons that `graphs_for` captures, if the graphs repeat wherever the outlines do."""
    return [
        horizon
        for alike in _by_form(outlines)
        for horizon in {alike[0].horizon, alike[-1].horizon, *_least_inside(alike[::-1])}
    ]


def _least_inside(outlines: list[Outline]) -> Iterator[int]:
    if len(outlines) < 3:
        return
    (first, *inner, last), half = outlines, len(outlines) // 2
    yield outlines[half].horizon
    if outlines[half].lies_between(first, last):
        yield from (outline.horizon for outline in inner if not outline.lies_between(first, last))
    else:
        yield from (*_least_inside(outlines[: half + 1]), *_least_inside(outlines[half:]))


def _by_form(outlines: Iterable[Outline]) -> list[list[Outline]]:
    alike = defaultdict(list)
    for outline in sorted(outlines, reverse=True):
        alike[outline.form].append(outline)
    return list(alike.values())


def _inside(
    outlines: list[Outline], short: Capture, long: Capture, capture_at: Callable[[int], Capture]
) -> Iterator[Graph]:
    """The outlines rise. Their two ends are captured already."""
    first, *inner, last = outlines
    if not inner:
        return
    half = len(outlines) // 2
    middle = capture_at(outlines[half].horizon)
    yield middle.graph
    if not (outlines[half].lies_between(first, last) and _foretell(short, long, middle)):
        yield from _inside(outlines[: half + 1], short, middle, capture_at)
        yield from _inside(outlines[half:], middle, long, capture_at)
        return
    for outline in inner:
        if outline is outlines[half]:
            continue
        if outline.lies_between(first, last):
            # It is finished anew, since its grids and safeguards may depend on the horizon.
            recorded = stretched(short.recorded, long.recorded, outline.horizon)
            yield finished(recorded, long.limits)[0]
        else:
            yield capture_at(outline.horizon).graph


def _foretell(short: Capture, long: Capture, middle: Capture) -> bool:
    try:
        foretold = stretched(short.recorded, long.recorded, middle.graph.horizon)
    except Unlike:
        return False
    is_same = graphs_sha256({0: foretold}) == graphs_sha256({0: middle.recorded})
    return is_same and short.limits == middle.limits == long.limits
