"""Put a matrix product of two activations on the tape, as attention has them."""

import numpy as np

from ssc_geometry.graph.capture.names import constant, constant_values
from ssc_geometry.graph.capture.tape import Tape


def product_of_activations(tape: Tape, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Names [group, row, k] and [group, k, column], to [group, row, column]."""
    steps = np.maximum(tape.steps_of(left).max(2)[..., None], tape.steps_of(right).max(1)[:, None])
    if tape.passes.allowed and tape.is_sequence(tape.steps_of(right[0, :, 0])):
        return _in_one_step(tape, int(steps.max()), left, right)  # It sums over time.
    result = np.empty(steps.shape, np.int64)
    for cut in tape.by_step(steps):
        along = [slice(None)] * 3 if cut[0] is ... else [*cut, slice(None), slice(None)]
        groups, rows, columns = along[:3]
        factors = left[groups, rows], right[groups, :, columns]
        result[cut] = _in_one_step(tape, int(steps[cut].max()), *factors)
    return result


def _in_one_step(tape: Tape, step: int, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    if step < 0:
        return constant(constant_values(left).astype(np.float64) @ constant_values(right))
    (groups, rows, terms), columns = left.shape, right.shape[2]
    operands = tuple(tape.operand(names.ravel(), names.size) for names in (left, right))
    operation = f"product {groups} {rows} {terms} {columns}"
    names = tape.record(operation, step, groups * rows * columns, operands)
    return names.reshape(groups, rows, columns)
