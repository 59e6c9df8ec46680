"""What each tensor of a run was computed from, as sets of bits."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from torch import Tensor


class Origin(NamedTuple):
    """`drives` and `lines` look back only to the last weights or comparison on each path."""

    has_input: bool = False
    drives: int = 0  # A bit for the input, and one for each layer of weights.
    lines: int = 0  # A bit for each line of the model that decides.
    is_graded: bool = False  # False for spikes and counts that were only copied or rearranged.


CONSTANT = Origin()


def joined(origins: Iterable[Origin]) -> Origin:
    has_input, drives, lines, is_graded = CONSTANT
    for origin in origins:
        has_input |= origin.has_input
        drives |= origin.drives
        lines |= origin.lines
        is_graded |= origin.is_graded
    return Origin(has_input, drives, lines, is_graded)


def tensors_in(values: Iterable[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)
