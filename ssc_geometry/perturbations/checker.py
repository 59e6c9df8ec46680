"""What a changed input has used of a budget, event by event and with none of the attack's code."""

import math

import numpy as np


def used(
    kind: str, before: np.ndarray, after: np.ndarray, whole_cells: bool, saturate: bool
) -> float:
    """The least limit of this kind that allows `after` [T,F]. Infinite if none does."""
    if after.shape != before.shape or after.min() < 0 or (saturate and after.max() > 1):
        return math.inf
    changed = np.flatnonzero((before != after).any(axis=0))
    amounts = []
    for old, new in zip(before.T[changed].tolist(), after.T[changed].tolist(), strict=True):
        if kind == "flipped":
            amounts.append(sum(abs(a - b) for a, b in zip(old, new, strict=True)))
        else:
            amounts.append(_retiming(kind, old, new, whole_cells or saturate))
    return max(amounts, default=0) if kind == "radius" else sum(amounts)


def _retiming(kind: str, old: list[int], new: list[int], whole_cells: bool) -> float:
    """Of one feature. On a line, pairing equal events in their order moves them least."""
    were, are = _events(old, whole_cells), _events(new, whole_cells)
    if [size for size, _ in were] != [size for size, _ in are]:
        return math.inf
    if kind == "retimed" and whole_cells:
        return len(set(were) - set(are))
    if kind == "retimed":
        return sum(a - b for a, b in zip(old, new, strict=True) if a > b)
    shifts = [abs(start - end) for (_, start), (_, end) in zip(were, are, strict=True)]
    return max(shifts) if kind == "radius" else sum(shifts)


def _events(counts: list[int], whole_cells: bool) -> list[tuple[int, int]]:
    """Each event's size and bin, in order."""
    if whole_cells:
        return sorted((count, time) for time, count in enumerate(counts) if count)
    return [(1, time) for time, count in enumerate(counts) for _ in range(count)]
