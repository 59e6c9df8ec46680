"""The exact arithmetic on a CPU, in compiled kernels that add only what differs within a batch."""

from collections.abc import Iterator

import numpy as np

from ssc_geometry.networks.spikescr.exact.kernels import packing, readout
from ssc_geometry.networks.spikescr.exact.kernels.attention import attend
from ssc_geometry.networks.spikescr.exact.kernels.changes import spike_changes, stream_changes
from ssc_geometry.networks.spikescr.exact.kernels.layers import (
    as_bytes,
    charge,
    fire,
    fire_depthwise,
)
from ssc_geometry.networks.spikescr.exact.kernels.neuron import WORD
from ssc_geometry.networks.spikescr.exact.kernels.simd import empty
from ssc_geometry.networks.spikescr.exact.kernels.stem import fire_stem, run_clean, run_with
from ssc_geometry.networks.spikescr.exact.weights import MLP, Affine, Attention, Local, Network
from ssc_geometry.perturbations.neighborhoods import Moves


class Sparse:
    """An `Arithmetic` on arrays that are padded to whole words. Inside a part, spikes are bits."""

    batch = 63  # Odd, so that a spike has a majority. Its votes must fit in an int8.

    def __init__(self, network: Network, counts: np.ndarray) -> None:
        # glibc hands freed memory back until it has seen a block this large freed. Each layer's
        # arrays would be paged in afresh, which takes a tenth of the time. It is never touched.
        np.empty(30 * 2**20, np.uint8)
        self.network = network
        self._stem = packing.stem_weights(network.stem)
        self._clean = run_clean(self._stem, counts.astype(np.int64, "C"))

    def clean_stem(self) -> np.ndarray:
        return _unpack(self._clean.spikes[None])

    def changed_stems(self, changes: np.ndarray) -> np.ndarray:
        runs = (run_with(self._stem, self._clean.sums.copy(), x.astype(np.int64)) for x in changes)
        return _unpack(np.stack([run.spikes for run in runs]))

    def stems(self, moves: Moves) -> tuple[Iterator[np.ndarray], np.ndarray]:
        """Moves that give the same stem spikes give the same everything, so they run once."""
        words = fire_stem(self._stem, self._clean, moves.ends())
        seen: dict[bytes, int] = {}
        rows = np.array([seen.setdefault(spikes.tobytes(), len(seen)) for spikes in words])
        distinct = words[np.unique(rows, return_index=True)[1]]
        return map(_unpack, np.array_split(distinct, -(-len(distinct) // self.batch))), rows

    def attention(self, part: Attention, x: np.ndarray) -> np.ndarray:
        heads, part = packing.whole_heads(part, self.network.corrected)
        changes = stream_changes(x)
        q, k, v = (_fire(layer, changes, x.shape[:2]) for layer in (part.q, part.k, part.v))
        mixed = np.empty_like(q)
        attend(heads, q, k, v, mixed)
        return as_bytes(_unit(part.proj, mixed))

    def mlp(self, part: MLP, x: np.ndarray) -> np.ndarray:
        hidden = _fire(part.fc1, stream_changes(x), x.shape[:2])
        return as_bytes(_unit(part.fc2, hidden))

    def local(self, part: Local, x: np.ndarray) -> np.ndarray:
        pointwise = _fire(part.pointwise, stream_changes(x), x.shape[:2])
        z = np.empty_like(pointwise)
        fire_depthwise(packing.tap_panels(part.depthwise), pointwise, z)
        changes = spike_changes(z)
        gate = _unit(part.proj, _fire(part.gate, changes, x.shape[:2]))
        return as_bytes(_fire(part.value, changes, x.shape[:2], gate))

    def scores(self, x: np.ndarray) -> np.ndarray:
        head = packing.panels(self.network.head)
        logits = empty((*x.shape[:2], len(head.bias)), np.float32)
        charge(head, stream_changes(x), logits)
        return readout.summed_softmax(logits, self.network.shape.classes)

    def trace_sums(self, outputs: np.ndarray, clean: np.ndarray) -> np.ndarray:
        return readout.trace_sums(outputs, clean)


def _fire(
    layer: Affine,
    changes: np.ndarray,
    steps_and_batch: tuple[int, ...],
    gate: np.ndarray | None = None,
) -> np.ndarray:
    panels = packing.panels(layer)
    spikes = np.empty((len(panels.bias) // WORD, *steps_and_batch), np.uint64)
    fire(panels, changes, gate, spikes)
    return spikes


def _unit(layer: Affine, spikes: np.ndarray) -> np.ndarray:
    return _fire(layer, spike_changes(spikes), spikes.shape[1:])


def _unpack(words: np.ndarray) -> np.ndarray:
    by_step = np.ascontiguousarray(words.swapaxes(0, 1)).view(np.uint8)
    return np.unpackbits(by_step, axis=2, bitorder="little").view(np.int8)
