"""Walk through SpikeSCR from boundary to boundary, in whichever arithmetic is given."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from ssc_geometry.engines.edits import dense_changes
from ssc_geometry.engines.protocol import Evaluation
from ssc_geometry.engines.traces import no_traces, trace_metrics
from ssc_geometry.networks.spikescr.exact.weights import MLP, Attention, Local, Network
from ssc_geometry.perturbations.neighborhoods import Moves

Activations = Any  # int8 [T,B,N], as an array or a tensor.


class Arithmetic(Protocol):
    """The parts of the network around one clean input: the definition, or kernels that equal it."""

    network: Network
    batch: int  # The most stems that run side by side.

    def clean_stem(self) -> Activations: ...

    def changed_stems(self, changes: np.ndarray) -> Activations:
        """The stem spikes of the counts plus each of `changes`, [B,T,F]."""

    def stems(self, moves: Moves) -> tuple[Iterator[Activations], np.ndarray]:
        """Batches of stem spikes, and each move's row among them. Equal ones may share a row."""

    def attention(self, part: Attention, x: Activations) -> Activations: ...

    def mlp(self, part: MLP, x: Activations) -> Activations: ...

    def local(self, part: Local, x: Activations) -> Activations: ...

    def scores(self, x: Activations) -> np.ndarray: ...

    def trace_sums(self, outputs: Activations, clean: Activations) -> np.ndarray: ...


class ExactProbe:
    def __init__(self, arithmetic: Arithmetic) -> None:
        self._arithmetic = arithmetic
        self._clean = [output for _, output in self._walk(arithmetic.clean_stem())]
        self._energies = [arithmetic.trace_sums(clean, clean)[0, 3] for clean in self._clean]
        self._size = len(self._clean[0]) * arithmetic.network.shape.width
        self.clean_scores = arithmetic.scores(self._clean[-1])[0]

    def evaluate(self, moves: Moves, traces: bool = False) -> Evaluation:
        batches, rows = self._arithmetic.stems(moves)
        scores, metrics = zip(*(self._evaluate(stem, traces) for stem in batches), strict=True)
        return Evaluation(np.concatenate(scores)[rows], np.concatenate(metrics)[rows])

    def edited(self, edits: np.ndarray, inputs: int) -> np.ndarray:
        arithmetic = self._arithmetic
        shape = len(self._clean[0]), arithmetic.network.shape.features
        stems = map(arithmetic.changed_stems, dense_changes(edits, inputs, arithmetic.batch, shape))
        return np.concatenate([self._evaluate(stem, traces=False)[0] for stem in stems])

    def replace(self, moves: Moves) -> np.ndarray:
        batches, rows = self._arithmetic.stems(moves)
        return np.concatenate([self._replace(stem) for stem in batches])[rows]

    def full_batch(self, moves: Moves) -> Moves:
        """Moves from all over `moves` that fill one batch, if there are enough."""
        size = self._arithmetic.batch
        spread = moves[:: max(1, len(moves) // (4 * size))]
        _, rows = self._arithmetic.stems(spread)
        distinct = np.unique(rows, return_index=True)[1]
        places = np.linspace(0, len(distinct) - 1, min(size, len(distinct))).round().astype(int)
        return spread[distinct[places]]

    def _walk(self, x: Activations, after: int = -1) -> Iterator[tuple[Activations, Activations]]:
        """From the stream `x` that leaves boundary `after`, each later one's bypass and output.

        The bypass is the residual stream that a branch's output is added to, or None.
        """
        arithmetic, blocks = self._arithmetic, self._arithmetic.network.blocks
        for boundary in range(after + 1, 1 + 3 * len(blocks)):
            block = blocks[(boundary - 1) // 3]
            if boundary % 3 == 1:
                bypass, output = x, arithmetic.attention(block.attention, x)
            elif boundary % 3 == 2:
                bypass = x + arithmetic.mlp(block.mlp1, x)
                output = arithmetic.local(block.local, bypass)
            else:
                bypass, output = None, x + arithmetic.mlp(block.mlp2, x) if boundary else x
            yield bypass, output
            x = _join(bypass, output)

    def _evaluate(self, stem: Activations, traces: bool) -> tuple[np.ndarray, np.ndarray]:
        metrics = []
        for boundary, (_, output) in enumerate(self._walk(stem)):
            if traces:
                sums = self._arithmetic.trace_sums(output, self._clean[boundary])
                metrics.append(trace_metrics(sums, self._energies[boundary], self._size))
        scores = self._arithmetic.scores(output)
        return scores, np.stack(metrics, axis=1) if traces else no_traces(len(scores))

    def _replace(self, stem: Activations) -> np.ndarray:
        """Each replacement starts at its boundary. With no bypass, one run serves the batch."""
        scores = np.empty((stem.shape[1], len(self._clean), len(self.clean_scores)), np.float32)
        walk = self._walk(stem)
        for boundary, clean in enumerate(self._clean):
            # The last block's own output is about to be replaced, so it is never computed.
            x = _join(next(walk)[0] if clean is not self._clean[-1] else None, clean)
            for _, output in self._walk(x, after=boundary):
                x = output
            scores[:, boundary] = self._arithmetic.scores(x)
        return scores


def _join(bypass: Activations | None, output: Activations) -> Activations:
    return output if bypass is None else bypass + output
