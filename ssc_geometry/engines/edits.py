"""Edits, as `Moves.edits()` gives them: four rows that hold input, bin, feature and amount."""

from collections.abc import Iterator

import numpy as np


def edit_batches(edits: np.ndarray, inputs: int, size: int) -> Iterator[tuple[int, np.ndarray]]:
    """Up to `size` inputs at a time: their number, and their edits, which count inputs from 0."""
    in_order = edits[:, np.argsort(edits[0], kind="stable")]
    for first in range(0, inputs, size):
        start, end = np.searchsorted(in_order[0], [first, first + size])
        part = in_order[:, start:end].copy()
        part[0] -= first
        yield min(size, inputs - first), part


def dense_changes(
    edits: np.ndarray, inputs: int, size: int, shape: tuple[int, ...]
) -> Iterator[np.ndarray]:
    """Batches [input, T, F] of what the edits add to the counts."""
    for used, (rows, bins, features, amounts) in edit_batches(edits, inputs, size):
        changes = np.zeros((used, *shape), np.int32)
        np.add.at(changes, (rows, bins, features), amounts)
        yield changes
