"""Put sums, maxima and minima on the tape: over features, over a pooling window, or over time."""

import math
from functools import reduce

import numpy as np

from ssc_geometry.graph.capture.names import constant, is_constant
from ssc_geometry.graph.capture.tape import Tape, order_within_entry, restore_order

_NEUTRAL = {"add": constant(0), "max": constant(-math.inf), "min": constant(math.inf)}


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
    order = order_within_entry(rows.max(1))
    ordered = rows if order is None else rows[order]
    operand = tape.operand(ordered.ravel(), ordered.size)
    names = tape.record(f"reduce {operation} {rows.shape[1]}", step, len(rows), (operand,))
    return restore_order(names, order)
