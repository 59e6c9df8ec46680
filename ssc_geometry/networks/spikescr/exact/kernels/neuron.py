"""One step of a vector of neurons, and how kernels are compiled."""

from typing import Any

import numpy as np
from numba import njit

from ssc_geometry.networks.spikescr.exact.kernels.simd import where

WORD = 64  # Spikes are bits, uint64 [N/WORD,T,B], so widths are padded with silent channels.
PANEL = 32  # Outputs summed at a time. With more, the rows in use outgrow the first-level cache.

kernel = njit(cache=True, nogil=True, error_model="numpy")
inlined = njit(inline="always")

# A membrane that gets no current halves until it is subnormal, which some processors take a
# hundred times longer over. This trickle holds it at 2⁻¹¹⁹. It changes no spike: any other current
# is at least 2⁻⁶³, and rounding then loses both the trickle and a membrane small enough to feel it.
_TRICKLE = np.float32(2.0**-120)


@inlined
def step(membrane: Any, current: Any) -> tuple[Any, Any]:
    """The next membranes, and the spikes as flags."""
    charged = membrane * 0.5 + (current + _TRICKLE)
    fired = charged >= 1
    return where(fired, 0, charged), fired
