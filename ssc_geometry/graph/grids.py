"""Put weights on a power-of-two grid, so that a weighted sum of spikes is a sum of integers.

Each output channel gets the finest grid on which no possible input can overflow its sum.
"""

import numpy as np

from ssc_geometry.errors import InputError

FINEST_GRID = 40  # 2⁻⁴⁰: no current is closer to zero than this without being zero.
SUM_LIMIT = 2**31 - 2**24  # Fits an int32, and leaves each weight four signed 8-bit limbs.
_LARGEST_CURRENT = 2.0**60
WHOLE_LIMIT = 2**24  # A whole result that float32 shows as smaller has not been rounded.

# Where no bound on a sum's inputs is known, its grid is that for inputs of 0 and 1, and it is
# taken in 64 bits. Inputs up to this size then keep it exact.
LARGEST_TERM = 2**20
TERM_TOO_LARGE = (
    f"A layer of the model was given NaN, infinity, more than {LARGEST_TERM:,} spikes in one step, "
    f"or a whole number or quotient that reaches {WHOLE_LIMIT:,}, which the exact engine does not "
    'hold. If that is meant, use engine="general".'
)


def round_to_grid(
    weight: np.ndarray, bias: np.ndarray, largest: int, limit: int = SUM_LIMIT
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Integer weights [inputs, outputs], integer biases, and each output's float32 scale.

    Inputs from 0 to `largest` keep every finished sum within ±`limit`.
    """
    # cumsum adds in one fixed order, so that every machine chooses the same grid.
    reach = np.maximum(*(np.cumsum(np.maximum(w, 0), axis=0)[-1] for w in (weight, -weight)))
    bound = largest * reach + np.abs(bias)
    if bound.max() > _LARGEST_CURRENT:
        raise InputError(f"A layer's weighted sum can reach {bound.max():.3g}; the limit is 2^60.")
    room = limit - largest * len(weight) - 1  # What rounding each term can add.
    exponent = np.frexp(room / np.maximum(bound, 2.0**-FINEST_GRID))[1] - 1
    exponent = np.minimum(exponent, FINEST_GRID)
    weight, bias = (np.rint(np.ldexp(x, exponent)).astype(np.int64, "C") for x in (weight, bias))
    return weight, bias, np.ldexp(np.float32(1), -exponent)
