"""Put sums, maxima and minima on the tape: over features, over a pooling window, or over time."""

import math
from functools import cache, reduce

import numpy as np

from ssc_geometry.graph.capture.names import constant, is_constant
from ssc_geometry.graph.capture.tape import Tape, restore_order
from ssc_geometry.graph.windows import Sliding, Window

_NEUTRAL = {"add": constant(0), "max": constant(-math.inf), "min": constant(math.inf)}
_sliding = cache(Sliding)  # The tape wants equal details to be one object.


def reduce_last_axis(tape: Tape, operation: str, names: np.ndarray) -> np.ndarray:
    if names.shape[-1] == 1:
        return names[..., 0]
    steps = tape.steps_of(names)
    result = np.empty(names.shape[:-1], np.int64)
    for cut in tape.by_step(steps.max(-1)):
        windows = names[cut]
        rows = windows.reshape(-1, names.shape[-1])
        term_steps = steps[cut].reshape(rows.shape).max(0)
        if tape.is_sequence(term_steps):
            reduced = _over_time(tape, operation, rows, term_steps)
        else:
            reduced = _in_one_step(tape, operation, rows)
        result[cut] = reduced.reshape(windows.shape[:-1])
    return result


def pool(tape: Tape, operation: str, names: np.ndarray, window: Window) -> np.ndarray | None:
    """[image, channel, *space] to the same layout. None unless each step is one whole layer with
    its channels last, as a convolution leaves it: any other windows need a table."""
    if names.ndim != 2 + len(window.size) or math.prod(window.size) == 1:
        return None
    channels, space = names.shape[1], names.shape[2:]
    layers = []
    for cut in tape.by_step(tape.steps_of(names.max(tuple(range(1, names.ndim))))):
        images = np.moveaxis(names[cut], 1, -1)
        operand = tape.operand(images.ravel(), images.size)
        if operand.whole is None:
            return None
        step = tape.entries[operand.whole].step
        layers.append((cut, step, operand, _sliding(window, len(images), space, channels, 1)))
    result = np.empty((len(names), *window.positions(space), channels), np.int64)
    for cut, step, operand, index in layers:
        size = index.positions * channels
        pooled = tape.record(f"pool {operation}", step, size, (operand,), index)
        result[cut] = pooled.reshape(-1, *result.shape[1:])
    return np.moveaxis(result, -1, 1)


def _over_time(tape: Tape, operation: str, rows: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """A running result, which is one more state of the network."""
    running = _NEUTRAL[operation]
    for step in np.unique(steps):
        term = _in_one_step(tape, operation, rows[:, steps == step])
        running = tape.elementwise(operation, term, running)
    return running


def _in_one_step(tape: Tape, operation: str, rows: np.ndarray) -> np.ndarray:
    if rows.shape[1] == 1 or is_constant(rows):
        return reduce(lambda a, b: tape.elementwise(operation, a, b), rows.T)
    step = int(tape.steps_of(rows).max())
    order = tape.order_within_entry(rows.max(1))
    ordered = rows if order is None else rows[order.sorting]
    operand = tape.operand(ordered.ravel(), ordered.size)
    names = tape.record(f"reduce {operation} {rows.shape[1]}", step, len(rows), (operand,))
    return restore_order(names, order)
