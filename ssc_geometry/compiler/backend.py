"""What a kind of processor supplies: its tuning, and how to compile, allocate and launch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ssc_geometry.compiler.code import I64, POINTER, Code, Value

Buffer = Any  # An array in the back end's memory.

# Those of the generated function. Buffers never overlap.
ARGUMENTS = {
    # Only read:
    "fixed": POINTER,  # Weights and indices, which are the same for every horizon.
    "varying": POINTER,  # Lists that are not.
    "schedule": POINTER,  # int32 [steps, columns]
    "clean": POINTER,  # The clean run.
    "edit_starts": POINTER,  # int32 [neighbors + 1]
    "edits": POINTER,  # int32 [edits + 1, EDIT_FIELDS]
    "neighbors": I64,
    "replaced": I64,  # The boundary that is held to its clean output, or −1.
    # Each worker's own. The launch is given their sizes, and provides them filled with zeros:
    "work": POINTER,
    "masks": POINTER,
    "work_bytes": I64,
    "mask_bytes": I64,
    # Results. All but the first may be null:
    "scores": POINTER,  # float32 [neighbors, classes in whole tiles], filled with the clean ones
    "traces": POINTER,  # float64 [neighbors, taps, TRACE_TERMS, RUNNING_SUMS]
    "new_clean": POINTER,  # A copy of `clean`, which is made the one neighbor's own run.
    "cycles": POINTER,  # int64 [kernels], if the driver is timed
}


@dataclass(frozen=True)
class Tuning:
    """Choices that change the speed, and never a result.

    Only `lanes` may decide how a clean run is laid out: the CPU makes those of a card.
    """

    lanes: int  # A tile's elements: a power of two, from 2 to 32.
    register_bytes: int  # Of a linear layer's sums that are added up at a time.
    convolution_lanes: tuple[int, ...]  # Channels that may be added at a time, falling to 1.
    cached_bytes: int  # Of weights that a worker can expect to find in its own cache.
    copied_changes: int  # So many of a block's changes are copied to a window's list at once.
    unzipped_terms: int  # Up to so many adjacent terms of a reduction are unzipped, not gathered.


class Backend(Protocol):
    """Any number of threads may use it."""

    def __hash__(self) -> int: ...

    @property
    def tuning(self) -> Tuning: ...

    def compile(self, write: Callable[[Code], Value]) -> Callable[..., bool]:
        """Let `write` fill a function, and return its launch, which takes `ARGUMENTS` by name.

        It is also told each neighbor's first step, as the host's array `first_steps`.
        The launch returns whether the value that `write` gave was other than 0 in any worker.
        """

    def upload(self, array: np.ndarray) -> Buffer:
        """This and `download` may return the same memory."""

    def download(self, array: Buffer) -> np.ndarray: ...

    def repeated(self, row: np.ndarray, times: int) -> Buffer:
        """[times, row], without making it on the host."""
