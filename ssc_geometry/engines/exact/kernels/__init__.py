"""The exact arithmetic on a CPU, in compiled kernels that add only what differs within a batch."""

from collections.abc import Iterator

import numpy as np

from ssc_geometry.data.neighborhoods import NOWHERE, Moves
from ssc_geometry.engines.exact.kernels import packing, readout
from ssc_geometry.engines.exact.kernels.attention import attend
from ssc_geometry.engines.exact.kernels.changes import Changes, find_changes
from ssc_geometry.engines.exact.kernels.layers import charge, fire, fire_depthwise
from ssc_geometry.engines.exact.kernels.simd import empty
from ssc_geometry.engines.exact.kernels.stem import clean_sums, fire_stem
from ssc_geometry.engines.exact.weights import MLP, Affine, Attention, Local, Network


class Sparse:
    """An `Arithmetic` on arrays whose width is padded to whole panels."""

    batch = 63  # Odd, so that a spike has a majority and rows do not share cache sets.

    def __init__(self, network: Network, counts: np.ndarray) -> None:
        self.network = network
        self._stem = packing.stem_weights(network.stem)
        self._sums = clean_sums(self._stem, counts.astype(np.int64, "C"))

    def clean_stem(self) -> np.ndarray:
        return _unpack(fire_stem(self._stem, self._sums, np.full((1, 4), NOWHERE)))

    def stems(self, moves: Moves) -> tuple[Iterator[np.ndarray], np.ndarray]:
        """Moves that give the same stem spikes give the same everything, so they run once."""
        words = fire_stem(self._stem, self._sums, moves.ends())
        seen: dict[bytes, int] = {}
        rows = np.array([seen.setdefault(spikes.tobytes(), len(seen)) for spikes in words])
        distinct = words[np.unique(rows, return_index=True)[1]]
        return map(_unpack, np.array_split(distinct, -(-len(distinct) // self.batch))), rows

    def attention(self, part: Attention, x: np.ndarray) -> np.ndarray:
        heads, part = packing.whole_heads(part, self.network.corrected)
        changes = find_changes(x)
        q, k, v = (_fire(layer, x, changes) for layer in (part.q, part.k, part.v))
        mixed = empty(q.shape, np.int8)
        attend(heads, q, k, v, mixed)
        return _unit(part.proj, mixed)

    def mlp(self, part: MLP, x: np.ndarray) -> np.ndarray:
        return _unit(part.fc2, _unit(part.fc1, x))

    def local(self, part: Local, x: np.ndarray) -> np.ndarray:
        z = empty(x.shape, np.int8)
        fire_depthwise(packing.panels(part.depthwise), _unit(part.pointwise, x), z)
        changes = find_changes(z)
        return _fire(part.value, z, changes, gate=_unit(part.proj, _fire(part.gate, z, changes)))

    def scores(self, x: np.ndarray) -> np.ndarray:
        head = packing.panels(self.network.head)
        logits = empty((*x.shape[:2], len(head.bias)), np.float32)
        charge(head, find_changes(x), logits)
        return readout.summed_softmax(logits, self.network.shape.classes)

    def trace_sums(self, outputs: np.ndarray, clean: np.ndarray) -> np.ndarray:
        return readout.trace_sums(outputs, clean)


def _fire(
    layer: Affine, x: np.ndarray, changes: Changes, gate: np.ndarray | None = None
) -> np.ndarray:
    panels = packing.panels(layer)
    spikes = empty((*x.shape[:2], len(panels.bias)), np.int8)
    fire(panels, changes, gate, spikes)
    return spikes


def _unit(layer: Affine, x: np.ndarray) -> np.ndarray:
    return _fire(layer, x, find_changes(x))


def _unpack(words: np.ndarray) -> np.ndarray:
    by_step = np.ascontiguousarray(words.swapaxes(0, 1)).view(np.uint8)
    return np.unpackbits(by_step, axis=2, bitorder="little").view(np.int8)
