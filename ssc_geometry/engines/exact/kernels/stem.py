"""The stem, whose inputs are counts: sums in 64 bits, which a move changes at six steps at most."""

from typing import Any, NamedTuple

import numpy as np

from ssc_geometry.data.neighborhoods import NOWHERE
from ssc_geometry.engines.exact.kernels.neuron import PANEL, kernel, step
from ssc_geometry.engines.exact.kernels.simd import bits, convert, load, store


class Stem(NamedTuple):
    weight: np.ndarray  # int64 [3, features, width]
    bias: np.ndarray
    scale: np.ndarray


@kernel
def _add_count(weight: np.ndarray, sums: np.ndarray, t: int, feature: int, amount: Any) -> None:
    for tap in range(3):
        if t != NOWHERE and 0 <= t + 1 - tap < len(sums):
            row, weights = sums[t + 1 - tap], weight[tap, feature]
            for n in range(len(row)):
                row[n] += amount * weights[n]


@kernel
def clean_sums(stem: Stem, counts: np.ndarray) -> np.ndarray:
    sums = np.empty((len(counts), len(stem.bias)), np.int64)
    for t in range(len(counts)):
        for n in range(len(stem.bias)):
            sums[t, n] = stem.bias[n]
    for t in range(len(counts)):
        for feature in range(counts.shape[1]):
            if counts[t, feature]:
                _add_count(stem.weight, sums, t, feature, np.int64(counts[t, feature]))
    return sums


@kernel
def fire_stem(stem: Stem, clean: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Each move's spikes as bits, [move, T, width/64]. `ends` is `Moves.ends()`."""
    sums, (steps, width) = clean.copy(), clean.shape
    words = np.empty((len(ends), steps, width // PANEL), np.uint64)
    for move in range(len(ends)):
        from_bin, feature, to_bin, to_feature = ends[move]
        _add_count(stem.weight, sums, from_bin, feature, np.int64(-1))
        _add_count(stem.weight, sums, to_bin, to_feature, np.int64(1))
        membranes = np.zeros(width, np.float32)
        for t in range(steps):
            for n in range(0, width, PANEL):
                current = convert(load(sums, t * width + n, PANEL), np.float32)
                current = current * load(stem.scale, n, PANEL)
                membrane, fired = step(load(membranes, n, PANEL), current)
                store(membranes, n, membrane)
                words[move, t, n // PANEL] = bits(fired != 0)
        _add_count(stem.weight, sums, from_bin, feature, np.int64(1))
        _add_count(stem.weight, sums, to_bin, to_feature, np.int64(-1))
    return words
