"""Random changes to all of an input's events."""

import numpy as np

from ssc_geometry.data.binning import Events


def jittered(
    counts: np.ndarray, times: Events | None, deviation: float, rng: np.random.Generator
) -> tuple[np.ndarray, int]:
    """The counts after Gaussian noise on each event's time, and how many events changed their bin.

    The standard `deviation` is in bins. Without true `times`, each event lies anywhere in its bin.
    None leaves the horizon.
    """
    if times is None:
        occupied = np.flatnonzero(counts)
        bins, features = np.divmod(occupied.repeat(counts.flat[occupied]), counts.shape[1])
        within = rng.random(len(bins))
    else:
        bins, features = times.positions.astype(np.int64), times.features
        within = times.positions - bins
    shifts = np.floor(within + deviation * rng.standard_normal(len(bins)))
    reached = np.clip(bins + shifts, 0, len(counts) - 1).astype(np.int64)
    after = np.bincount(reached * counts.shape[1] + features, minlength=counts.size)
    return after.reshape(counts.shape), int(np.count_nonzero(reached != bins))
