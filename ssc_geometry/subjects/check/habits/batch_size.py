"""Find a layer that was built for one batch size, and would cut an input into that many pieces.

At its own size the rows of a batch are independent. At a multiple of it they mix, or it fails.
"""

from dataclasses import replace

import numpy as np

from ssc_geometry.models.adapter import Adapter
from ssc_geometry.models.state import slots
from ssc_geometry.subjects.check.habits.trials import busy, scores_of
from ssc_geometry.subjects.check.verdict import ROUNDING, Finding, gaps

_USUAL = (*range(2, 17), 20, 24, 25, 30, 32, 40, 48, 50, 64, 100, 128, 200, 250, 256, 512)
_LARGEST, _CELLS = 1024, 2**24


def sizes_to_try(adapter: Adapter, counts: np.ndarray) -> list[int]:
    """Those that the model's attributes name, and then the usual ones that fit into memory."""
    usual = [size for size in _USUAL if size * counts.size <= _CELLS]
    return list(dict.fromkeys(_declared(adapter) + usual))


def _declared(adapter: Adapter) -> list[int]:
    named = (s for item in adapter.holders.items() for s in slots(*item))
    values = [s.get() for s in named if "batch" in s.name.lower() or s.name in ("bs", "B")]
    return sorted({value for value in values if type(value) is int and 1 < value <= _LARGEST})


def ignores_batch_size(adapter: Adapter, probe: np.ndarray) -> bool:
    return _is_as_alone(adapter, probe, 3) and _is_independent(adapter, probe, 2)


def with_fixed_batch(adapter: Adapter, probe: np.ndarray) -> tuple[Adapter, list[Finding]]:
    """If the adapter has a size already, that is the first at which the model ran at all."""
    free, start = replace(adapter, fixed_batch=None), adapter.fixed_batch or 1
    if start == 1 and ignores_batch_size(free, probe):
        return adapter, []
    size = _own_size(free, probe, start)
    if start == 1 and size in (None, 1):
        return adapter, []
    if size is None:
        detail = f"The model fails on one input, and mixes the inputs of a batch of {start}."
        advice = (
            "If it keeps state, give `reset` a function that returns it to rest. Else let its "
            "layers take the batch size from their input."
        )
        return adapter, [Finding("Fixed batch", "failed", detail, advice)]
    detail = f"The model was built for batches of {size}, and is another function on any other."
    advice = f"The audit fills every batch to {size}."
    return replace(free, fixed_batch=size), [Finding("Fixed batch", "handled", detail, advice)]


def _own_size(adapter: Adapter, probe: np.ndarray, start: int) -> int | None:
    """The size whose rows are independent, while those of its multiples are not."""
    declared = [size for size in _declared(adapter) if _is_independent(adapter, probe, size)]
    size = max([start, *declared])
    if size > 1 and not _is_independent(adapter, probe, size):
        return None
    for factor in (2, 3, 5, 7):
        while _is_independent(adapter, probe, size * factor):
            size *= factor
            if size > _LARGEST or size * probe.size > _CELLS:
                return None  # No size is special.
    return size


def _rows(probe: np.ndarray, size: int) -> np.ndarray:
    """Weak and strong inputs. A strong step may make every neuron fire, and so forget."""
    largest = max(1, int(probe.max()))
    kinds = [probe, *(busy(probe.shape, limit, min(limit, largest)) for limit in (1, 2))]
    return np.resize(np.stack(kinds), (size, *probe.shape)).astype(np.float32)


def _is_as_alone(adapter: Adapter, probe: np.ndarray, size: int) -> bool:
    batch = _rows(probe, size)
    together = scores_of(adapter, batch)
    return together is not None and all(
        _agree(scores_of(adapter, batch[[row]]), together[[row]]) for row in range(min(size, 3))
    )


def _is_independent(adapter: Adapter, probe: np.ndarray, size: int) -> bool:
    """Whether every second row keeps its scores when the rows between are exchanged.

    They are exchanged for NaN, which no neuron forgets, unless the model rejects that.
    """
    batch = _rows(probe, size)
    batch[1::4] = probe  # A row that makes no neuron fire could not show that it was disturbed.
    scores = scores_of(adapter, batch)
    if scores is None:
        return False
    for stranger in (np.nan, probe[::-1]):
        batch[::2] = stranger
        if (changed := scores_of(adapter, batch)) is not None:
            return _agree(scores[1::2], changed[1::2])
    return False


def _agree(a: np.ndarray | None, b: np.ndarray | None) -> bool:
    if a is None or b is None or a.shape != b.shape:
        return False
    return bool(gaps(np.nan_to_num(a), np.nan_to_num(b)).max() <= ROUNDING)
