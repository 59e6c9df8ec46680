"""A large input is stored as its occupied cells, and its row of `inputs` then has null counts."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

SPARSE_INPUTS = "sparse_inputs"
MOST_DENSE_CELLS = 2_000_000  # The largest input of format 1, whose tables must keep their hashes.


def is_large(counts: np.ndarray) -> bool:
    return counts.size > MOST_DENSE_CELLS


def sparse_row(source_index: int, counts: np.ndarray) -> dict[str, Any]:
    cells = np.flatnonzero(counts)
    return {"source_index": source_index, "cells": cells, "counts": counts.flat[cells]}


def stored_counts(row: pa.Table, sparse: Callable[[], pa.Table]) -> np.ndarray:
    """Counts [T,F] from a row of `inputs`. `sparse` reads the source's row of `sparse_inputs`."""
    features = row["features"][0].as_py()
    if row["counts"][0].is_valid:
        return row["counts"][0].values.to_numpy().reshape(-1, features)
    occupied = sparse()
    counts = np.zeros((row["horizon_steps"][0].as_py(), features), np.uint16)
    counts.flat[occupied["cells"][0].values.to_numpy()] = occupied["counts"][0].values.to_numpy()
    return counts
