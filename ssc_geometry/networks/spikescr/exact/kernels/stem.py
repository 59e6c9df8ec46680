"""The stem, whose inputs are counts: sums in 64 bits, which a move changes at six steps at most."""

from typing import Any, NamedTuple

import numpy as np

from ssc_geometry.networks.spikescr.exact.kernels.neuron import WORD, inlined, kernel, step
from ssc_geometry.networks.spikescr.exact.kernels.simd import bits, convert, load, store
from ssc_geometry.perturbations.neighborhoods import NOWHERE


class Stem(NamedTuple):
    weight: np.ndarray  # int64 [3, features, width]
    bias: np.ndarray
    scale: np.ndarray


class CleanStem(NamedTuple):
    sums: np.ndarray  # int64 [T, width]
    membranes: np.ndarray  # float32 [T + 1, width]: before each step, and after the last
    spikes: np.ndarray  # uint64 [T, width/WORD]


@kernel
def _add_count(weight: np.ndarray, sums: np.ndarray, t: int, feature: int, amount: Any) -> None:
    for tap in range(3):
        if t != NOWHERE and 0 <= t + 1 - tap < len(sums):
            row, weights = sums[t + 1 - tap], weight[tap, feature]
            for n in range(len(row)):
                row[n] += amount * weights[n]


@kernel
def run_clean(stem: Stem, counts: np.ndarray) -> CleanStem:
    steps, width = len(counts), len(stem.bias)
    sums = np.empty((steps, width), np.int64)
    for t in range(steps):
        for n in range(width):
            sums[t, n] = stem.bias[n]
    return run_with(stem, sums, counts)


@kernel
def run_with(stem: Stem, sums: np.ndarray, counts: np.ndarray) -> CleanStem:
    """The run once `counts`, which may be negative, have been added into `sums`."""
    steps, width = sums.shape
    for t in range(steps):
        for feature in range(counts.shape[1]):
            if counts[t, feature]:
                _add_count(stem.weight, sums, t, feature, np.int64(counts[t, feature]))
    membranes = np.zeros((steps + 1, width), np.float32)
    spikes = np.empty((steps, width // WORD), np.uint64)
    for t in range(steps):
        for n in range(0, width, WORD):
            membrane, fired = _step(stem, sums, t, n, load(membranes, t * width + n, WORD))
            store(membranes, (t + 1) * width + n, membrane)
            spikes[t, n // WORD] = bits(fired)
    return CleanStem(sums, membranes, spikes)


@kernel
def fire_stem(stem: Stem, clean: CleanStem, ends: np.ndarray) -> np.ndarray:
    """Each move's spikes as bits, [move, T, width/WORD]. `ends` is `Moves.ends()`.

    Neurons start just before the move, and stop once their membranes are the clean run's again.
    """
    sums, (steps, width) = clean.sums.copy(), clean.sums.shape
    spikes = np.empty((len(ends), steps, width // WORD), np.uint64)
    for move in range(len(ends)):
        from_bin, feature, to_bin, to_feature = ends[move]
        _add_count(stem.weight, sums, from_bin, feature, np.int64(-1))
        _add_count(stem.weight, sums, to_bin, to_feature, np.int64(1))
        one = to_bin if from_bin == NOWHERE else from_bin
        other = from_bin if to_bin == NOWHERE else to_bin
        first, last = max(0, min(one, other) - 1), max(one, other) + 1
        for n in range(0, width, WORD):
            own = spikes[move, :, n // WORD]
            for t in range(steps):
                own[t] = clean.spikes[t, n // WORD]
            membrane = load(clean.membranes, first * width + n, WORD)
            for t in range(first, steps):
                membrane, fired = _step(stem, sums, t, n, membrane)
                own[t] = bits(fired)
                differ = bits(membrane != load(clean.membranes, (t + 1) * width + n, WORD))
                if t >= last and not differ:
                    break
        _add_count(stem.weight, sums, from_bin, feature, np.int64(1))
        _add_count(stem.weight, sums, to_bin, to_feature, np.int64(-1))
    return spikes


@inlined
def _step(stem: Stem, sums: np.ndarray, t: int, n: int, membrane: Any) -> tuple[Any, Any]:
    current = convert(load(sums, t * sums.shape[1] + n, WORD), np.float32)
    return step(membrane, current * load(stem.scale, n, WORD))
