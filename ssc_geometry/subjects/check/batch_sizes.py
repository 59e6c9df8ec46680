"""Find the sizes of batch that a model takes.

A layer that was built for one size cuts any other batch into that many pieces. At its own size
and its divisors the rows of a batch stay apart. At a multiple they meet, or it fails.
"""

from dataclasses import replace

import numpy as np

from ssc_geometry.graph.facts import depth
from ssc_geometry.models.adapter import Adapter, ModelError
from ssc_geometry.models.state import slots
from ssc_geometry.subjects.check.runs import Cost, differing, reached, scores_of, traced, unlike
from ssc_geometry.subjects.check.verdict import Finding

_USUAL = (*range(2, 17), 20, 24, 25, 30, 32, 40, 48, 50, 64, 100, 128, 200, 250, 256, 512)
_LARGEST, _CELLS_UNTRIED = 1024, 2**22


def least_batch(adapter: Adapter, counts: np.ndarray) -> int | None:
    """For a model that fails on one input. Its cost is unknown, so the guesses stay small."""
    usual = [size for size in _USUAL if size == 2 or size * counts.size <= _CELLS_UNTRIED]
    for size in dict.fromkeys([2, *_declared(adapter), *usual]):
        if scores_of(adapter.called(least_batch=size), counts[None]) is not None:
            return size
    return None


def rows_stay_apart(adapter: Adapter, probe: np.ndarray, size: int) -> bool:
    """Whether no score of every second row depends on the rows between. Raises ModelError."""
    batch = np.resize(np.stack([probe, probe, unlike(probe)]), (size, *probe.shape))
    is_marked = np.arange(size) % 2 == 0
    (scores,) = reached(adapter, batch, is_marked[:, None, None], readout=True)
    return not scores[~is_marked].any()


def with_batch_sizes(adapter: Adapter, probe: np.ndarray) -> tuple[Adapter, list[Finding]]:
    least = adapter.convention.least_batch

    def works(size: int) -> bool:
        try:
            return rows_stay_apart(adapter, probe, size)
        except ModelError:
            return False

    if least > 1 and not works(least):
        detail = f"The model fails on one input, and mixes the inputs of a batch of {least}."
        return adapter, [_unusable(detail)]
    if works(least + 1) and _agree(adapter, probe, least, least + 1):
        return adapter, []
    size = max([least, *(size for size in _declared(adapter) if size > least and works(size))])
    most = max(2 * size, Cost.of(adapter, probe).batch)
    for factor in (2, 3, 5, 7):
        while size * factor <= most and works(size * factor):
            if size * factor > _LARGEST or _agree(adapter, probe, size, size * factor):
                return adapter, []  # No size is special.
            size *= factor
    if size == 1:
        return adapter, []
    if 2 * size > most:
        detail = f"The model is another function at each size of batch up to {size}."
        return adapter, [_unusable(detail)]
    detail = f"The model was built for batches of {size}, and is another function on any other."
    finding = Finding("Fixed batch", "handled", detail, f"The audit fills every batch to {size}.")
    draw = adapter.convention.draw and replace(adapter.convention.draw, tensors=())
    return adapter.called(least_batch=size, most_batch=size, draw=draw), [finding]


def _agree(adapter: Adapter, probe: np.ndarray, *sizes: int) -> bool:
    """Whether an input goes through as many steps in both sizes of batch, to the same scores."""
    a, b = (traced(adapter, np.stack([probe] * size), readout=True) for size in sizes)
    first = np.arange(len(probe))[:, None] == 0
    depths = {depth(x, first & (np.arange(x.input.shape[0]) == 0)[:, None, None]) for x in (a, b)}
    draw = adapter.convention.draw
    draws_differ = draw is not None and not draw.tensors
    return len(depths) == 1 and (
        draws_differ or not differing(a.values[0][0], b.values[0][0]).any()
    )


def _declared(adapter: Adapter) -> list[int]:
    named = (s for item in adapter.holders.items() for s in slots(*item))
    values = [s.get() for s in named if "batch" in s.name.lower() or s.name in ("bs", "B")]
    return sorted({value for value in values if type(value) is int and 1 < value <= _LARGEST})


def _unusable(detail: str) -> Finding:
    advice = "Let its layers take the batch size from their input, or give `reset` if it has state."
    return Finding("Fixed batch", "failed", detail, advice)
