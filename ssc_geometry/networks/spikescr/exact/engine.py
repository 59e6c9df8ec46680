"""Choose the kernels for a device, and hold them to the definition."""

from collections.abc import Sequence

import numpy as np

from ssc_geometry.engines.protocol import Probe
from ssc_geometry.networks.spikescr.exact.definition import Dense
from ssc_geometry.networks.spikescr.exact.kernels.arithmetic import Sparse
from ssc_geometry.networks.spikescr.exact.on_gpu import open_on_gpu
from ssc_geometry.networks.spikescr.exact.probe import ExactProbe
from ssc_geometry.networks.spikescr.exact.weights import quantise
from ssc_geometry.networks.spikescr.model import SpikeSCR
from ssc_geometry.perturbations.neighborhoods import Moves
from ssc_geometry.support.errors import CheckError

_SMALL_BATCHES = 8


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
        """Compare the kernels with the definition, as the CPU computes it."""
        if self.dense and self.device == "cpu":
            return
        probe, definition = self.open(counts), ExactProbe(Dense(self.network, counts))
        agrees = _same_bits(probe.clean_scores, definition.clean_scores)
        if not agrees or (len(moves) and not _neighbors_agree(probe, definition, moves)):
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


def _neighbors_agree(probe: ExactProbe, definition: ExactProbe, moves: Moves) -> bool:
    """The definition is slow. It checks a few rows of a full batch, and small batches the rest."""
    batch = probe.full_batch(moves)
    found, replaced = probe.evaluate(batch, traces=True), probe.replace(batch)
    for rows in np.array_split(np.arange(len(batch)), min(len(batch), _SMALL_BATCHES)):
        again = probe.evaluate(batch[rows], traces=True)
        if not (
            _same_bits(again.scores, found.scores[rows])
            and _same_bits(again.traces, found.traces[rows])
        ):
            return False
    # A move that changes no score would let a replacement pass that ignores it.
    strongest = np.abs(found.scores - probe.clean_scores).max(axis=1).argmax()
    few = np.unique([0, strongest, len(batch) - 1])
    defined = definition.evaluate(batch[few], traces=True)
    return (
        _same_bits(defined.scores, found.scores[few])
        and _same_bits(defined.traces, found.traces[few])
        and _same_bits(definition.replace(batch[[strongest]]), replaced[[strongest]])
    )


def _same_bits(a: np.ndarray, b: np.ndarray) -> bool:
    return a.tobytes() == b.tobytes()
