"""During a capture every element of a tensor has a *name*: an int64 that says what it is.

A name is an element of a recorded entry, or a constant with its float32 bits, or a *pair* of
names, or *opaque*: the result of something that has no exact form. Whatever only moves elements
around, such as a view or `cat`, is simply run on the names, and so leaves nothing in the graph.
"""

from typing import Any

import numpy as np

ENTRY_SHIFT = 32  # A name's upper half is its entry, or −1 for a constant.
ELEMENT_MASK = 2**ENTRY_SHIFT - 1
PAIR = 2**61  # Plus a place in `Pairs`.
OPAQUE = 2**62  # Plus the number of the reason.


def unspread(names: np.ndarray) -> np.ndarray:
    """Undo a broadcast: an axis that only repeats its first element gets a length of 1."""
    if all(names.strides):
        return names
    return names[tuple(slice(None if stride else 1) for stride in names.strides)]


def entries_among(names: np.ndarray) -> list[int]:
    entries = (names >> ENTRY_SHIFT).ravel("K")
    firsts = entries[:1], entries[1:][entries[1:] != entries[:-1]]  # Runs are long.
    return [entry for entry in np.unique(np.concatenate(firsts)).tolist() if entry >= 0]


def names_of_entry(entry: int, size: int) -> np.ndarray:
    first = entry << ENTRY_SHIFT
    return np.arange(first, first + size)


def constant(values: Any) -> np.ndarray:
    if not (isinstance(values, np.ndarray) and values.dtype == np.float32):
        with np.errstate(over="ignore"):  # A larger number becomes infinite, as in torch.
            values = np.asarray(values, np.float32)
    return np.asarray(np.subtract(values.view(np.uint32), 2**ENTRY_SHIFT, dtype=np.int64))


def constant_values(names: np.ndarray) -> np.ndarray:
    return names.astype(np.uint32).view(np.float32)


def is_constant(names: np.ndarray) -> bool:
    return not names.size or bool(names.max() < 0)


def as_term(names: np.ndarray) -> np.ndarray:
    """Noise that is multiplied by zero, as in Rockpool, has random signs. To add it is to add 0."""
    return (
        np.where(names == _MINUS_ZERO, ZERO, names) if names.size and names.flat[0] < 0 else names
    )


ZERO, _MINUS_ZERO = constant(0), constant(-0.0)
