"""What the engine benchmarks share."""

import time
from collections.abc import Callable

import torch

from ssc_geometry.networks.spikescr.model import Shape


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """Wall time; of several repeats, the least."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def dense_floor(shape: Shape, steps: float) -> tuple[float, float]:
    """A candidate's multiply-adds in seconds at the rate of a float32 product, and that rate."""
    a, b = torch.rand(200, 256), torch.rand(256, 1024)
    rate = 200 * 256 * 1024 / seconds(lambda: a @ b, repeats=200)
    block = shape.width * (8 * shape.width + 4 * shape.hidden + shape.kernel)
    a_step = shape.width * (3 * shape.features + shape.classes) + shape.depth * block
    return steps * a_step / rate, rate
