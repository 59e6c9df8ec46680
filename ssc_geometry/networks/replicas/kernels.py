"""Evaluate neighbors as updates of the clean run.

The network is causal, so a neighbor starts from the clean state at its move. Its sums are the clean
ones plus the weights of what changed, and it stops once its state is the clean one again.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from ssc_geometry.networks.replicas.definition import Activity, Layer, Network, Run
from ssc_geometry.perturbations.neighborhoods import NOWHERE

_kernel = njit(cache=True, nogil=True, error_model="numpy")


class Effects(NamedTuple):
    """A row for each neighbor: how many entries differ from the clean run's, and its logits."""

    branch_spikes: np.ndarray
    final_spikes: np.ndarray
    counts: np.ndarray
    logits: np.ndarray


def evaluate(network: Network, clean: Run, ends: np.ndarray, *, whole: bool = False) -> Effects:
    """The effects of moves, given as `Moves.ends()`. With `whole`, no step is skipped."""
    shape, head = network.shape, network.head
    spikes = np.zeros((len(ends), 2), np.int64)
    counts = np.zeros(len(ends), np.int64)
    logit_sums = np.tile(clean.logit_sums, (len(ends), 1))
    _evaluate(
        (network.branches, network.recurrent),
        (clean.branches, clean.recurrent),
        np.array(shape.dilations),
        shape.kernel,
        shape.windows,
        head.weight,
        np.ascontiguousarray(ends, np.int64),
        whole,
        spikes,
        counts,
        logit_sums,
    )
    return Effects(spikes[:, 0], spikes[:, 1], counts, logit_sums.astype(np.float32) * head.scale)


@njit(inline="always")
def _add(sums: np.ndarray, row: np.ndarray, positive: bool) -> None:
    if positive:
        for i in range(len(sums)):
            sums[i] += row[i]
    else:
        for i in range(len(sums)):
            sums[i] -= row[i]


@njit(inline="always")
def _copy(target: np.ndarray, source: np.ndarray) -> None:
    for i in range(len(target)):  # Several times faster than numba's slice assignment.
        target[i] = source[i]


@_kernel
def _add_count(
    sums: np.ndarray,
    taps: np.ndarray,
    dilations: np.ndarray,
    lag: int,
    feature: int,
    positive: bool,
) -> None:
    """What one count, `lag` steps ago, gives the branches. `taps` is [tap, feature, unit]."""
    width = len(sums) // len(dilations)
    for branch, dilation in enumerate(dilations):
        if lag >= 0 and lag % dilation == 0 and lag // dilation < len(taps):
            row = taps[len(taps) - 1 - lag // dilation, feature]
            first, end = branch * width, (branch + 1) * width
            _add(sums[first:end], row[first:end], positive)


@_kernel
def _step(
    layer: Layer, clean: Activity, t: int, now: Activity, changed: np.ndarray
) -> tuple[int, bool]:
    """Advance the single step in `now`, and list in `changed` the units whose spike differs.

    Returns their number, and whether spikes and membranes are all the clean ones.
    """
    sums, spikes, membranes = now
    clean_spikes, clean_membranes = clean.spikes[t], clean.membranes[t + 1]
    scale, decay, threshold = layer.scale, layer.decay, layer.threshold
    for i in range(len(sums)):
        charged = membranes[i] * decay[i] + np.float32(sums[i]) * scale[i]
        spikes[i] = charged >= threshold[i]
        membranes[i] = charged - (threshold[i] if charged >= threshold[i] else np.float32(0))
    flipped = displaced = False
    for i in range(len(sums)):
        flipped |= spikes[i] != clean_spikes[i]
        displaced |= membranes[i] != clean_membranes[i]
    found = 0
    if flipped:
        for i in range(len(sums)):
            changed[np.uint64(found)] = i
            found += spikes[i] != clean_spikes[i]
    return found, not (flipped or displaced)


@_kernel
def _one_step_of(clean: Activity) -> Activity:
    return Activity(clean.sums[0].copy(), clean.spikes[0].copy(), clean.membranes[0].copy())


@_kernel
def _evaluate(
    layers: tuple[Layer, Layer],
    clean: tuple[Activity, Activity],
    dilations: np.ndarray,
    kernel: int,
    windows: int,
    head: np.ndarray,
    ends: np.ndarray,
    whole: bool,
    spike_changes: np.ndarray,
    count_changes: np.ndarray,
    logit_sums: np.ndarray,
) -> None:
    steps, width = clean[0].sums.shape
    taps, rows = layers[0].weight.reshape(kernel, -1, width), layers[1].weight
    reach, window = (kernel - 1) * dilations.max(), steps // windows
    early, final = _one_step_of(clean[0]), _one_step_of(clean[1])
    early_changed, final_changed = np.empty(width, np.int32), np.empty(len(final.sums), np.int32)
    for move in range(len(ends)):
        from_bin, feature, to_bin, to_feature = ends[move]
        latest = max(from_bin, to_bin)
        earliest = latest if NOWHERE in (from_bin, to_bin) else min(from_bin, to_bin)
        first, last = (0, steps) if whole else (earliest, latest + reach)
        _copy(early.membranes, clean[0].membranes[first])
        _copy(final.membranes, clean[1].membranes[first])
        gained = np.zeros((1 + windows, len(final.sums)), np.int64)
        final_flips = 0
        for t in range(first, steps):
            _copy(early.sums, clean[0].sums[t])
            if t <= last and from_bin != NOWHERE:
                _add_count(early.sums, taps, dilations, t - from_bin, feature, False)
            if t <= last and to_bin != NOWHERE:
                _add_count(early.sums, taps, dilations, t - to_bin, to_feature, True)
            early_flips, early_clean = _step(layers[0], clean[0], t, early, early_changed)

            _copy(final.sums, clean[1].sums[t])
            for unit in early_changed[:early_flips]:
                _add(final.sums, rows[unit], early.spikes[unit])
            for unit in final_changed[:final_flips]:
                _add(final.sums, rows[width + unit], final.spikes[unit])
            final_flips, final_clean = _step(layers[1], clean[1], t, final, final_changed)

            for unit in final_changed[:final_flips]:
                gained[0, unit] += 1 if final.spikes[unit] else -1
                gained[1 + t // window, unit] += 1 if final.spikes[unit] else -1
            spike_changes[move, 0] += early_flips
            spike_changes[move, 1] += final_flips
            if t >= last and early_clean and final_clean:
                break
        count_changes[move] = _read_out(gained.ravel(), head, logit_sums[move])


@_kernel
def _read_out(gained: np.ndarray, head: np.ndarray, logit_sums: np.ndarray) -> int:
    """Add the changes of the counts to the logits' sums; returns how many counts changed."""
    changed = 0
    for count in range(len(gained)):
        if gained[count]:
            changed += 1
            for i in range(len(logit_sums)):
                logit_sums[i] += gained[count] * head[count, i]
    return changed
