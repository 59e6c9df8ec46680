"""Random changes to training examples."""

import numpy as np

from ssc_geometry.data.binning import UNITS, Binning


def mask(counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The paper's: blank a tenth of the steps, and a band of 0–9 features, each half the time."""
    counts = counts.copy()
    steps, features = counts.shape
    if rng.random() < 0.5:
        length = steps // 10
        start = rng.integers(steps - length + 1)
        counts[start : start + length] = 0
    if rng.random() < 0.5:
        width = rng.integers(min(10, features))
        start = rng.integers(features - width + 1)
        counts[:, start : start + width] = 0
    return counts


def respeak(
    times: np.ndarray, units: np.ndarray, binning: Binning, steps: int, rng: np.random.Generator
) -> np.ndarray:
    """`steps` bins around the word, as if said at another moment, pace, pitch and loudness."""
    if len(times) == 0:
        return np.zeros((steps, binning.features), np.float32)
    milliseconds = times.astype(np.float64) * 1000
    pace = np.exp(rng.uniform(-0.2, 0.2))
    centre = np.median(milliseconds) + rng.uniform(-100, 100)
    bins = np.floor((milliseconds - centre) * pace / binning.bin_ms + steps / 2).astype(np.int64)
    middle = UNITS / 2
    shifted = (units - middle) * rng.uniform(0.96, 1.04) + middle + rng.uniform(-16, 16)
    kept = (bins >= 0) & (bins < steps) & (shifted >= 0) & (shifted < UNITS)
    cells = bins[kept] * binning.features + shifted[kept].astype(np.int64) // binning.channel_group
    counts = np.bincount(cells, minlength=steps * binning.features).reshape(steps, -1)
    return (counts * pace * np.exp(rng.uniform(-0.15, 0.15))).astype(np.float32)
