"""A GPU's arithmetic: the Triton kernels where they can run, and the definition where not."""

from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from typing import TypeVar

import numpy as np
import torch

from ssc_geometry.engines.protocol import Evaluation
from ssc_geometry.models import gpu
from ssc_geometry.networks.spikescr.exact.definition import Dense
from ssc_geometry.networks.spikescr.exact.probe import ExactProbe
from ssc_geometry.networks.spikescr.exact.weights import Network
from ssc_geometry.perturbations.neighborhoods import Moves

Result = TypeVar("Result")

_LARGEST_BATCH = 2048
_LARGEST_PRODUCT = 2**31 - 2**24  # Elements, with room for padding: 32-bit offsets reach them all.
_LEAST_CAPABILITY = (8, 0)


def open_on_gpu(network: Network, counts: np.ndarray, device: str, dense: bool) -> ExactProbe:
    if dense or not has_kernels(device):
        arithmetic = Dense(network, counts, device)
    else:
        from ssc_geometry.networks.spikescr.exact.cuda.arithmetic import Limbs  # Needs Triton.

        arithmetic = Limbs(network, counts, device)
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    arithmetic.batch = batch_for(network, len(counts), torch.cuda.mem_get_info(device)[0] + unused)
    return ShrinkingProbe(arithmetic)


@cache
def has_kernels(device: str) -> bool:
    if obstacle := _obstacle(device):
        gpu.warn_once(
            f"The exact engine runs its dense definition on {device}: the same records, more "
            f"slowly. {obstacle}"
        )
    return obstacle is None


def _obstacle(device: str) -> str | None:
    if torch.cuda.get_device_capability(device) < _LEAST_CAPABILITY:
        return "Its kernels need a card of compute capability 8.0 or later."
    if find_spec("triton") is None:
        return "Its kernels need Triton. Install the extra [cuda]."
    try:
        from ssc_geometry.networks.spikescr.exact.cuda.arithmetic import try_kernels

        try_kernels(device)
    except Exception as error:  # Triton, the C compiler and cuBLAS each fail in their own way.
        return f"A trial of its kernels failed: {gpu.first_line(error)}"
    return None


class ShrinkingProbe(ExactProbe):
    """When memory runs out, halve the batch and go on. No result depends on the batch."""

    def __init__(self, arithmetic: Dense) -> None:
        super().__init__(arithmetic)
        self._dense = arithmetic

    def evaluate(self, moves: Moves, traces: bool = False) -> Evaluation:
        return self._retry(partial(super().evaluate, moves, traces))

    def edited(self, edits: np.ndarray, inputs: int) -> np.ndarray:
        return self._retry(partial(super().edited, edits, inputs))

    def replace(self, moves: Moves) -> np.ndarray:
        return self._retry(partial(super().replace, moves))

    def _retry(self, run: Callable[[], Result]) -> Result:
        while self._dense.batch:
            try:
                return run()
            except torch.OutOfMemoryError:
                self._dense.batch //= 2
        raise MemoryError("The GPU has no memory for even one candidate. Use --device cpu")


def batch_for(network: Network, steps: int, free_bytes: int) -> int:
    """As many candidates as fill half the free memory, going by the widest parts' temporaries."""
    shape = network.shape
    each = steps * (20 * shape.hidden + 100 * shape.width + 64 * (shape.features + shape.classes))
    product = steps * 4 * max(shape.hidden, shape.width, shape.classes)  # Four limbs an output.
    return max(1, min(_LARGEST_BATCH, free_bytes // 2 // each, _LARGEST_PRODUCT // product))
