"""A hash of all that a capture would see of one run, at a fraction of a capture's cost.

It covers every operation with its arguments, which earlier result each tensor is, the bytes of
every tensor that comes from outside the run or from a random draw, and every way out of torch. So
two runs with one fingerprint have one graph, whatever has happened to the model's code in between.
"""

import hashlib
from collections.abc import Callable, Sequence
from functools import cache
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from ssc_geometry.graph.capture.exits import ExitWatch
from ssc_geometry.graph.capture.shadows import ByStorage
from ssc_geometry.models.taps import tapped


def fingerprint(
    scores_of: Callable[[Tensor], Tensor],
    batch: Tensor,
    module: nn.Module | None = None,
    boundaries: Sequence[str] = (),
) -> str:
    """The arguments are `capture`'s."""
    hasher, batch = _Hasher(), batch.clone()
    hasher.note(batch, list(boundaries))
    with (
        tapped(nn.Module() if module is None else module, boundaries, hasher.note),
        torch.no_grad(),
        torch.jit.optimized_execution(False),
        ExitWatch(hasher.note),
        hasher,
    ):
        scores = scores_of(batch)
    hasher.note(scores, scores.clone())
    return hasher.digest.hexdigest()


class _Hasher(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.digest = hashlib.sha256()
        self._numbers, self._counter = ByStorage[int](), count()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def note(self, *values: Any) -> None:
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            self.digest.update(repr(self._described(values)).encode())

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, is_random = _facts(func)
        self.note(name, args, [*(kwargs or {}).items()])
        result = func(*args, **(kwargs or {}))
        with torch._C.DisableTorchFunction():
            for output in result if isinstance(result, list | tuple) else [result]:
                if isinstance(output, Tensor) and output.layout == torch.strided:
                    if is_random:
                        self._add_bytes(output)
                    if self._numbers.get(output) is None:
                        self._numbers.set(output, next(self._counter))
        return result

    def _described(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._described(member) for member in value]
        if isinstance(value, torch.UntypedStorage):
            value = torch.empty(0, dtype=torch.uint8, device=value.device).set_(value)
        if not isinstance(value, Tensor):
            return value
        if value.layout != torch.strided:
            value = value.to_dense()
        if self._numbers.get(value) is None:
            self._numbers.set(value, next(self._counter))
            length = value.untyped_storage().nbytes() // value.element_size()
            self._add_bytes(value.detach().as_strided([length], [1], 0))
        placement = tuple(value.shape), value.stride(), value.storage_offset()
        return self._numbers.get(value), value.dtype, placement

    def _add_bytes(self, tensor: Tensor) -> None:
        flat = tensor.detach().to("cpu", copy=True).contiguous().view(-1)
        self.digest.update(flat.view(torch.uint8).numpy().tobytes() if flat.numel() else b"")


@cache
def _facts(func: Any) -> tuple[str, bool]:
    return str(func), torch.Tag.nondeterministic_seeded in func.tags
