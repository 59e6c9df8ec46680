"""Take out of a tape what a model computes only to carry a surrogate gradient."""

from typing import Any

import numpy as np

from ssc_geometry.graph.capture.entries import Entry, Operand, outline
from ssc_geometry.graph.capture.names import ZERO, names_of_entry
from ssc_geometry.graph.operations import DECISIONS


def without_surrogate(
    tape: list[Entry], operation: str, operands: tuple[Operand, ...]
) -> np.ndarray | None:
    """To add a surrogate and take it away again, in any order, only carries a gradient."""
    entries = [operand.whole for operand in operands if operand.whole is not None]
    if len(entries) != 2 or operation not in ("add", "sub"):
        return None
    if operation == "sub" and _are_alike(tape, *entries):
        return np.full(operands[0].size, ZERO)
    undone = "sub" if operation == "add" else "add"
    for earlier, surrogate in _readings(operation, entries):
        inner = tape[earlier]
        terms = [operand.whole for operand in inner.operands]
        for spike, other in _readings(undone, terms) if inner.operation == undone else ():
            is_spike = spike is not None and tape[spike].operation in DECISIONS
            if is_spike and other is not None and _are_alike(tape, other, surrogate):
                return names_of_entry(spike, inner.size)
    return None


def _are_alike(tape: list[Entry], first: int, second: int) -> bool:
    """Whether two entries are one formula of the same values, as two calls of it give."""
    step, pending, seen = tape[first].step, [(first, second)], set()
    while pending:
        pair = pending.pop()
        if pair[0] == pair[1] or pair in seen:
            continue
        seen.add(pair)
        a, b = (tape[number] for number in pair)
        if a.step != step or outline(a) != outline(b):
            return False
        for ours, theirs in zip(a.operands, b.operands, strict=True):
            pieces = zip(ours.pieces, theirs.pieces, strict=True)
            pending += [(p.entry, q.entry) for p, q in pieces]
    return True


def _readings(operation: str, terms: list[Any]) -> list[list[Any]]:
    """The orders in which two terms give the same result."""
    return [terms, terms[::-1]] if operation == "add" else [terms]
