"""What a tape holds: computations, each at one time step, that read pieces of earlier ones."""

from typing import Any, NamedTuple

import numpy as np


class Piece(NamedTuple):
    """operand[targets] = entry[origins]"""

    entry: int
    targets: np.ndarray
    origins: np.ndarray


class Operand(NamedTuple):
    size: int
    pieces: tuple[Piece, ...]
    constants: np.ndarray  # For the elements that no piece has; one number if all are equal.
    whole: int | None = None  # The entry that it is, element for element, if there is one.


class Entry(NamedTuple):
    stream: int
    step: int
    size: int
    operation: str
    operands: tuple[Operand, ...]
    details: Any  # What its node needs beside the operands, such as weights.
    layer: int  # The stream of the nearest weighted sum before it.


def outline(entry: Entry) -> tuple:
    """All of an entry but the entries that it reads. Equal arrays are one object."""
    operands = tuple(
        (id(operand.constants), *((id(p.targets), id(p.origins)) for p in operand.pieces))
        for operand in entry.operands
    )
    return entry.operation, entry.step, entry.size, id(entry.details), operands


def entries_read(operands: tuple[Operand, ...]) -> list[int]:
    return [piece.entry for operand in operands for piece in operand.pieces]


def depends_on(entries: list[Entry], read: list[int], earlier: int) -> bool:
    """Whether one of the entries `read` is computed from an `earlier` one."""
    pending, seen = list(read), set()
    while pending and earlier not in seen:
        if (number := pending.pop()) >= earlier and number not in seen:
            seen.add(number)
            pending += entries_read(entries[number].operands)
    return earlier in seen
