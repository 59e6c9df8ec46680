"""What each tensor of a run was computed from, as sets of bits."""

from collections.abc import Iterable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

Value = TypeVar("Value")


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


class ByMemory(Generic[Value]):
    """A value for each tensor's memory, which its views share. It keeps no tensor alive."""

    def __init__(self, default: Value) -> None:
        self._default = default
        self._by_storage: WeakKeyDictionary[Any, Value] = WeakKeyDictionary()
        self._without_storage = WeakIdKeyDictionary()

    def __getitem__(self, tensor: Tensor) -> Value:
        if tensor.layout is torch.strided:
            return self._by_storage.get(tensor.untyped_storage(), self._default)
        return self._without_storage.get(tensor, self._default)

    def __setitem__(self, tensor: Tensor, value: Value) -> None:
        if tensor.layout is torch.strided:
            self._by_storage[tensor.untyped_storage()] = value
        else:
            self._without_storage[tensor] = value


def tensors_in(values: Iterable[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)
