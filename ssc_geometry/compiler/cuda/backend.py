"""Keep a card full: the calls that wait, from any threads and sources, share the next launch."""

import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ssc_geometry.compiler.backend import Tuning
from ssc_geometry.compiler.code import Code, Value
from ssc_geometry.compiler.cuda import frame
from ssc_geometry.compiler.cuda.card import Card
from ssc_geometry.compiler.cuda.code import WARP, CudaCode

TUNING = Tuning(
    lanes=WARP,
    register_bytes=1024,  # Eight registers in each lane.
    convolution_lanes=(1,),  # The lanes share out the channels.
    cached_bytes=2**25,  # All warps share the card's.
    copied_changes=WARP,
    unzipped_terms=0,
)

_LAUNCHES_AT_ONCE = 2  # The second takes the room that the first leaves as it runs out.
_MEMORY_A_LAUNCH = 1 / 3  # Of what is free. It bounds the warps of a large network.
_CACHE_LINE = 128

Arguments = dict[str, Any]
Sizes = tuple[int, int]  # Of a worker's rows, and of its masks.


class Cuda:
    tuning = TUNING

    def __init__(self, card: Card) -> None:
        self.card, self.launcher = card, ThreadPoolExecutor(_LAUNCHES_AT_ONCE)

    def compile(self, write: Callable[[Code], Value]) -> "Launch":
        code = CudaCode()
        return Launch(self, code.body(write(code)))

    def upload(self, array: np.ndarray) -> Tensor:
        """Torch returns once the copy is whole, so any stream may read it."""
        return torch.tensor(np.ascontiguousarray(array), device=self.card.device)

    def download(self, array: Tensor) -> np.ndarray:
        return array.cpu().numpy()

    def repeated(self, row: np.ndarray, times: int) -> Tensor:
        return self.upload(row).repeat(times, 1)


class Launch:
    """Calls can share one if their workers need the same memory."""

    def __init__(self, backend: Cuda, body: str) -> None:
        self._backend, self._card = backend, backend.card
        self._function = cache(lambda mask_bytes: self._card.load(frame.source(body, mask_bytes)))
        self._waiting: dict[Sizes, list[tuple[Arguments, Future[bool]]]] = defaultdict(list)
        self._lock = threading.Lock()

    def __call__(self, **arguments: Any) -> bool:
        if not arguments["neighbors"]:
            return False
        sizes = arguments["work_bytes"], arguments["mask_bytes"]
        result: Future[bool] = Future()
        with self._lock:
            self._function(arguments["mask_bytes"])  # One thread compiles, and the others wait.
            self._waiting[sizes].append((arguments, result))
        self._backend.launcher.submit(self._serve, sizes)
        return result.result()

    def _serve(self, sizes: Sizes) -> None:
        """Run all that wait by now. An earlier turn may have taken them."""
        with self._lock:
            waiting = self._waiting.pop(sizes, [])
        try:
            flags = self._run([call for call, _ in waiting], *sizes) if waiting else []
        except Exception as error:
            for _, result in waiting:
                result.set_exception(error)
        else:
            for (_, result), flag in zip(waiting, flags, strict=True):
                result.set_result(bool(flag))

    def _run(self, calls: list[Arguments], work_bytes: int, mask_bytes: int) -> list[int]:
        card, backend, function = self._card, self._backend, self._function(mask_bytes)
        own_bytes = work_bytes + mask_bytes + -(work_bytes + mask_bytes) % _CACHE_LINE
        fitting = max(1, int(card.free_bytes() * _MEMORY_A_LAUNCH) // own_bytes)
        warps = min(function.warps, fitting, sum(call["neighbors"] for call in calls))
        rows = backend.upload(np.array([_row(call) for call in calls], np.int64))
        queue = backend.upload(longest_first([call["first_steps"] for call in calls]))
        memory = torch.empty(warps * own_bytes, dtype=torch.uint8, device=card.device)
        card.run(function, warps, rows.data_ptr(), queue.data_ptr(), memory.data_ptr(), own_bytes)
        return backend.download(rows)[:, -1].tolist()


def longest_first(first_steps: list[np.ndarray]) -> np.ndarray:
    """The frame's queue. A neighbor that starts early runs long, and would hold up the end."""
    sizes = [len(steps) for steps in first_steps]
    calls = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    numbers = np.concatenate([np.arange(size, dtype=np.int32) for size in sizes])
    steps = np.concatenate(first_steps).clip(max=2**16 - 1).astype(np.uint16)  # These sort quickly.
    order = np.argsort(steps, kind="stable")
    queue = np.empty((1 + len(order), 2), np.int32)
    queue[0], queue[1:, 0], queue[1:, 1] = (0, len(order)), calls[order], numbers[order]
    return queue


def _row(call: Arguments) -> list[int]:
    given = (call[name] for name in frame.CALL_FIELDS)
    return [*(x.data_ptr() if isinstance(x, Tensor) else x or 0 for x in given), 0]
