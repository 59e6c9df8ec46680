"""Find the grid to which a layer's weights were quantised, if there is one."""

import numpy as np

from ssc_geometry.graph.nodes import FloatSum, IntegerSum

# The largest weight is at most so many steps. A few weights fit some fine grid by chance.
_MOST_STEPS, _MOST_STEPS_OF_FEW, _FEW = 2**16, 2**9, 8
_WEIGHTS_TESTED, _CHANNELS_TESTED, _LAYER_SAMPLE = 24, 8, 4096
_FLOAT_ERROR = 2.0**-21  # Of the largest weight: a few roundings, as a folded batch norm leaves.
_EXACT_BITS = 20  # A float32 sum of terms with so few bits is not rounded.


def real_weights(node: FloatSum | IntegerSum) -> tuple[np.ndarray, np.ndarray]:
    """Weights [channel, term], and for each channel the error that its own rounding has added."""
    weight = node.weight.transpose(0, 2, 1).reshape(node.bias.size, -1)
    if isinstance(node, FloatSum):
        return weight, np.zeros(len(weight))
    scale = node.scale.ravel().astype(np.float64)
    return weight * scale[:, None], scale


def grid_steps(node: FloatSum | IntegerSum) -> np.ndarray | None:
    """For each channel, the number of which its weights are whole multiples; NaN if none is.

    None if the layer is not quantised.
    """
    weights, errors = real_weights(node)
    mixing = np.flatnonzero(np.count_nonzero(weights, axis=1) > 1)  # One term has no order.
    if not len(mixing):
        return None
    nonzero = weights[weights != 0]
    shared = _step(nonzero[:: len(nonzero) // _LAYER_SAMPLE + 1], errors[mixing].max())
    tested = mixing[:: len(mixing) // _CHANNELS_TESTED + 1]
    if np.isnan(shared) and np.isnan([_step(weights[c], errors[c]) for c in tested]).all():
        return None
    steps = np.full(len(weights), shared)
    for channel in mixing if np.isnan(shared) else ():
        steps[channel] = _step(weights[channel], errors[channel])
    return steps


def is_exact_in_floats(node: FloatSum | IntegerSum) -> bool:
    """Whether float32 gives its sums in any order, as it does for whole weights or eighths."""
    if isinstance(node, FloatSum):
        return False
    terms = np.concatenate([node.weight, node.bias[:, None]], axis=1).astype(np.int64)
    bits = np.bitwise_or.reduce(np.abs(terms), axis=1)
    return bool((np.abs(terms).sum(1) <= (bits & -bits) << _EXACT_BITS).all())


def _step(weights: np.ndarray, error: float) -> float:
    sizes = np.unique(np.abs(weights[weights != 0])).astype(np.float64)
    if not len(sizes):
        return np.nan
    largest = sizes[-1]
    tolerance = largest * _FLOAT_ERROR + error
    distinct = sizes[np.diff(sizes, prepend=0) > tolerance]
    most = _MOST_STEPS if len(distinct) > _FEW else _MOST_STEPS_OF_FEW
    steps = largest / np.arange(1, min(most, largest / tolerance / 32) + 1)
    for size in np.random.default_rng(0).permutation(distinct)[:_WEIGHTS_TESTED]:
        steps = steps[np.abs(size - np.rint(size / steps) * steps) <= tolerance]
    return float(steps[0]) if len(steps) else np.nan
