"""Choose the kernels for a device, and hold them to the definition."""

from collections.abc import Sequence

import numpy as np

from ssc_geometry.data.neighborhoods import Moves
from ssc_geometry.engines.exact.definition import Dense
from ssc_geometry.engines.exact.kernels import Sparse
from ssc_geometry.engines.exact.probe import ExactProbe
from ssc_geometry.engines.exact.weights import quantise
from ssc_geometry.errors import CheckError
from ssc_geometry.models.spikescr import SpikeSCR

_GUARDED_MOVES = 5


class ExactEngine:
    """With `dense`, the definition itself runs: the same records, many times slower."""

    name = "exact"

    def __init__(self, model: SpikeSCR, device: str = "cpu", dense: bool = False) -> None:
        self.network, self.device, self.dense = quantise(model), device, dense
        self.boundaries: Sequence[str] = list(model.shape.boundaries)
        self.control_boundaries: Sequence[str] = model.shape.control_boundaries

    def open(self, counts: np.ndarray) -> ExactProbe:
        if self.dense:
            return ExactProbe(Dense(self.network, counts, self.device))
        if self.device == "cpu":
            return ExactProbe(Sparse(self.network, counts))
        from ssc_geometry.engines.exact.cuda import Limbs, ShrinkingProbe

        return ShrinkingProbe(Limbs(self.network, counts, self.device))

    def guard(self, counts: np.ndarray, moves: Moves) -> None:
        """Compare a few candidates with the definition, as the CPU computes it."""
        sample = moves[:: len(moves) // _GUARDED_MOVES + 1]

        def bits(probe: ExactProbe) -> list[bytes]:
            found = vars(probe.evaluate(sample, traces=True)).values() if len(sample) else []
            return [values.tobytes() for values in (probe.clean_scores, *found)]

        if bits(self.open(counts)) != bits(ExactProbe(Dense(self.network, counts))):
            way_out = "Use --device cpu" if self.dense else "Add --dense to run the definition"
            raise CheckError(
                f"On this {self.device} the exact engine differs from its dense definition, so it "
                f"wrote no results. {way_out}, and please report the hardware."
            )

    def threads(self, workers: int) -> int:
        return workers if self.device == "cpu" else 1

    def chunk(self) -> int:
        """Moves share work only within a chunk. At 200 steps, this is a second of a core."""
        return 512 if self.device == "cpu" else 16_384
