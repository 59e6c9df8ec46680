"""Random changes to all of an input's events."""

import re
from dataclasses import dataclass

import numpy as np

from ssc_geometry.data.binning import Events
from ssc_geometry.errors import InputError

_FORM = re.compile(r"(drop|background|hot):((?:\d+\.?\d*|\.\d+)(?:e-?\d+)?)(Hz)?")
_MOST = {("drop", ""): 1, ("background", ""): 100, ("background", "Hz"): 1e5, ("hot", ""): 2**25}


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


@dataclass(frozen=True)
class Noise:
    """A sensor's fault. A `background` may have the unit Hz, and is then each feature's rate."""

    kind: str
    level: float
    unit: str = ""

    @classmethod
    def named(cls, name: str) -> "Noise":
        found = _FORM.fullmatch(name)
        noise = cls(found[1], float(found[2]), found[3] or "") if found else None
        if (
            noise is None
            or noise.level > _MOST.get((noise.kind, noise.unit), -1)
            or (noise.kind == "hot" and not noise.level.is_integer())
        ):
            raise InputError(
                f"{name!r} is not a noise. Write drop:P with a chance from 0 to 1, background:M "
                "with a mean of up to 100 counts a cell, background:RHz with a rate for each "
                "feature, or hot:N with a whole number of features."
            )
        return noise

    def applied(
        self,
        counts: np.ndarray,
        events: Events | None,
        bin_ms: float | None,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """The counts [T,F] afterwards. `events` are those behind them, if they are known.

        From one seed, a higher level loses the same events, or heats the same features, and more.
        """
        if self.kind == "drop":
            occupied = np.flatnonzero(counts)
            each = occupied.repeat(counts.flat[occupied])
            cells = each if events is None else events.cells(counts.shape[1])
            kept = cells[rng.random(len(cells)) >= self.level]
            return np.bincount(kept, minlength=counts.size).reshape(counts.shape)
        after = counts.astype(np.int64)
        if self.kind == "hot":
            after[:, rng.permutation(counts.shape[1])[: int(self.level)]] += 1
            return after
        mean = self.level * (bin_ms or 0) / 1000 if self.unit else self.level
        return after + rng.poisson(mean, counts.shape)
