"""Keep the names of a tensor's elements beside its memory.

Names lie in an array as long as the tensor's storage, and are read through the tensor's own
strides. So views and operations in place need no rules: they alias just as the real ones do.
"""

import numpy as np
import torch
from torch import Tensor

from ssc_geometry.graph.capture.names import constant, is_constant
from ssc_geometry.graph.nodes import CaptureError
from ssc_geometry.models.by_memory import ByMemory

LARGEST_TENSOR = 2**26


class Shadows:
    def __init__(self) -> None:
        self._by_storage = ByMemory[np.ndarray | None](None)

    def has(self, tensor: Tensor) -> bool:
        return tensor.layout == torch.strided and self._by_storage[tensor] is not None

    def varies(self, tensor: Tensor) -> bool:
        """Whether any of its elements depends on the input."""
        return self.has(tensor) and not is_constant(self._view(tensor))

    def names(self, tensor: Tensor) -> np.ndarray:
        return self._view(tensor) if self.has(tensor) else constant_names(tensor)

    def assign(self, tensor: Tensor, names: np.ndarray) -> None:
        if not self.has(tensor) and _storage_length(tensor) == _parts(tensor).numel():
            self._by_storage[tensor] = np.empty(_storage_length(tensor), np.int64)
        self.follow(tensor)
        self._view(tensor)[...] = names

    def follow(self, tensor: Tensor) -> None:
        """Give its storage names, if it has none: those of the constants that it holds."""
        if not self.has(tensor):
            self._by_storage[tensor] = _names_of_storage(tensor)

    def forget(self) -> None:
        self._by_storage = ByMemory(None)

    def _view(self, tensor: Tensor) -> np.ndarray:
        storage, names = tensor.untyped_storage(), self._by_storage[tensor]
        if names is None or not len(names):  # An empty `out`, which its operation has resized.
            names = _names_of_storage(tensor)
            self._by_storage[tensor] = names
        tensor = _parts(tensor)
        if len(names) * tensor.element_size() != storage.nbytes() or tensor.is_neg():
            raise CaptureError("resizes a tensor, or reads its memory as another type")
        if not tensor.numel():
            return np.empty(tensor.shape, np.int64)
        strides = [stride * names.itemsize for stride in tensor.stride()]
        offset = int(tensor.storage_offset()) * names.itemsize
        return np.ndarray(tensor.shape, np.int64, names, offset, strides)


def constant_names(tensor: Tensor) -> np.ndarray:
    dense = _parts(tensor.resolve_conj() if tensor.layout == torch.strided else tensor.to_dense())
    # A copy, since a tensor that NumPy has seen can no longer be resized.
    return constant(dense.to("cpu", torch.float32, copy=True).numpy(force=True))


def _parts(tensor: Tensor) -> Tensor:
    """A complex tensor's memory, as real numbers."""
    if not tensor.is_complex():
        return tensor
    return torch.view_as_real(tensor.conj() if tensor.is_conj() else tensor)


def _storage_length(tensor: Tensor) -> int:
    length = tensor.untyped_storage().nbytes() // _parts(tensor).element_size()
    if length > LARGEST_TENSOR:
        raise CaptureError(f"has an activation of more than {LARGEST_TENSOR:,} elements")
    return length


def _names_of_storage(tensor: Tensor) -> np.ndarray:
    return constant_names(_parts(tensor.detach()).as_strided([_storage_length(tensor)], [1], 0))
