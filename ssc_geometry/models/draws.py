"""Random streams: keep the user's as they were, and hold a model to one draw."""

import random
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_STREAMS = threading.RLock()  # They belong to the process, so one thread seeds them at a time.


@contextmanager
def kept_streams() -> Iterator[None]:
    """The streams of Python, NumPy and torch are afterwards as they were."""
    of_python, of_numpy = random.getstate(), np.random.get_state()
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(gpus):
            yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    with _STREAMS, kept_streams():
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed_all(seed)
        yield


def other_streams() -> int:
    """Where Python's and NumPy's streams stand."""
    _, keys, *position = np.random.get_state()
    return hash((random.getstate(), np.asarray(keys).tobytes(), *position))


class DispatchMode(TorchDispatchMode):
    """The base of all that watches or changes the operations of a run."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or torch imports its compiler, which takes seconds.


class _Drawing(DispatchMode):
    """The tensors of `given` take the places of torch's random ones, in order."""

    supports_higher_order_operators = True  # Such as `torch.cond`. They have no tags.

    def __init__(self, given: Sequence[Tensor] = ()) -> None:
        super().__init__()
        self._given = iter(given)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_random = torch.Tag.nondeterministic_seeded in getattr(func, "tags", ())
        kwargs = dict(kwargs or {})
        if is_random and is_composite(func):  # Such as dropout, which may draw nothing.
            with self:
                return func._op_dk(COMPOSITE, *args, **kwargs)
        if is_random and "generator" in kwargs:
            kwargs["generator"] = None  # A model's own generator would go on from call to call.
        result = func(*args, **kwargs)
        if is_random and isinstance(result, Tensor):
            given = next(self._given, None)
            if given is not None and _broadcasts(given.shape, result.shape):
                result.copy_(given)
        return result


@cache
def is_composite(func: Any) -> bool:
    """Whether an operation is made of others. Inference mode leaves it to a mode to take apart."""
    is_dispatched = torch._C._dispatch_has_kernel(func.name())
    return is_dispatched and torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), COMPOSITE)


def _broadcasts(small: torch.Size, large: torch.Size) -> bool:
    return len(small) == len(large) and all(a in (1, b) for a, b in zip(small, large, strict=True))


@dataclass(frozen=True)
class Draw:
    """What a model draws for one input alone, after all streams were given `seed`.

    Every row of a batch gets `tensors`. Without them only the seed is held, and the rows of a
    batch would get different numbers.
    """

    seed: int
    tensors: tuple[Tensor, ...] = ()

    @contextmanager
    def held(self) -> Iterator[None]:
        with seeded(self.seed), _Drawing(self.tensors):
            yield
