"""Cosines and sines that are the same bits on every machine.

torch's float32 values are not all correctly rounded, and the difference flips spikes. So for the
standard frequencies (heads of 2, 4, ... 64 channels) `rotary_table.npz` keeps what torch 2.13
gives on x86-64. Any other frequency gets a Taylor series in plain float64 operations.
"""

from functools import cache
from pathlib import Path

import numpy as np

from ssc_geometry.data.binning import MAX_HORIZON
from ssc_geometry.graph.grids import FINEST_GRID

_STORED = Path(__file__).with_suffix(".npz")


def rotary_table(frequencies: np.ndarray, steps: int) -> np.ndarray:
    """The cosines, then the sines: float32 [2, steps, len(frequencies)]."""
    return np.stack([_column(float(frequency))[:, :steps] for frequency in frequencies], axis=-1)


def has_torchs_bits(frequencies: np.ndarray) -> bool:
    with np.load(_STORED) as stored:
        return bool(np.isin(frequencies, stored["frequencies"]).all())


@cache
def _column(frequency: float) -> np.ndarray:
    with np.load(_STORED) as stored:
        (found,) = np.nonzero(stored["frequencies"] == frequency)
        if len(found):
            return stored["table"][found[0]]
    angles = (np.arange(MAX_HORIZON, dtype=np.float32) * np.float32(frequency)).astype(np.float64)
    angles = np.fmod(angles, 2 * np.pi)
    table, term = np.zeros((2, MAX_HORIZON)), np.ones(MAX_HORIZON)
    for power in range(48):
        table[power % 2] += term if power % 4 < 2 else -term
        term = term * angles / (power + 1)
    return np.where(np.abs(table) < 2.0**-FINEST_GRID, 0, table).astype(np.float32)
