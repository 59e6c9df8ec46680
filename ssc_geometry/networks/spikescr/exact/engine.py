"""Choose the kernels for a device, and hold them to the definition."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ssc_geometry.engines.guard import agrees_with_definition, answers_of, disagreement
from ssc_geometry.engines.protocol import Probe
from ssc_geometry.networks.spikescr.exact.definition import Dense
from ssc_geometry.networks.spikescr.exact.kernels.arithmetic import Sparse
from ssc_geometry.networks.spikescr.exact.on_gpu import open_on_gpu
from ssc_geometry.networks.spikescr.exact.probe import ExactProbe
from ssc_geometry.networks.spikescr.exact.weights import quantise
from ssc_geometry.networks.spikescr.model import SpikeSCR
from ssc_geometry.perturbations.neighborhoods import Moves

_GUARDED_MOVES = 3


class ExactEngine:
    """With `dense`, the definition itself runs: the same records, many times slower."""

    name = "exact"
    bit_exact = True

    def __init__(self, model: SpikeSCR, device: str = "cpu", dense: bool = False) -> None:
        self.network, self.device, self.dense = quantise(model), device, dense
        self.boundaries: Sequence[str] = list(model.shape.boundaries)
        self.control_boundaries: Sequence[str] = model.shape.control_boundaries

    def open(self, counts: np.ndarray, near: Probe | None = None) -> ExactProbe:
        if self.device != "cpu":
            return open_on_gpu(self.network, counts, self.device, self.dense)
        return ExactProbe((Dense if self.dense else Sparse)(self.network, counts))

    def guard(self, counts: np.ndarray, moves: Moves) -> None:
        if self.dense and self.device == "cpu":
            return
        probe, definition = self.open(counts), ExactProbe(Dense(self.network, counts))
        call = probe.full_batch(moves) if len(moves) else moves
        define, boundaries = partial(answers_of, definition), range(len(self.boundaries))
        if not agrees_with_definition(probe, call, define, _GUARDED_MOVES, boundaries):
            raise disagreement(self.device)

    def threads(self, workers: int) -> int:
        return workers if self.device == "cpu" else 1

    def chunk(self) -> int:
        """Moves share work only within a chunk. At 200 steps, this is a second of a core."""
        return 512 if self.device == "cpu" else 16_384
