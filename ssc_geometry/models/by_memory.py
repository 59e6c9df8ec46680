"""Keep something about a tensor for as long as its memory lives."""

from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

Value = TypeVar("Value")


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
