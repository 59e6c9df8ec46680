"""The general engine: any model, in its own floating-point arithmetic.

Rounding can depend on a batch's shape. So every batch has the same size, the clean input runs in
such a batch too, and each batch carries a copy of it that must keep its class.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from ssc_geometry.engines.edits import edit_batches
from ssc_geometry.engines.near_ties import NearTies
from ssc_geometry.engines.protocol import Evaluation, Probe
from ssc_geometry.engines.traces import no_traces, trace_metrics, trace_sums
from ssc_geometry.errors import CheckError, InputError
from ssc_geometry.models.adapter import Adapter
from ssc_geometry.models.taps import Calls, batch_axes, recorded, tapped
from ssc_geometry.perturbations.neighborhoods import Moves


class GeneralEngine:
    """`modules` maps each boundary's name to the module whose output it is."""

    name = "general"
    bit_exact = False
    control_boundaries: Sequence[str] = ()

    def __init__(self, adapter: Adapter, modules: Mapping[str, str], batch_size: int = 1) -> None:
        self._adapter, self.modules, self.batch_size = adapter, modules, batch_size
        self.boundaries: Sequence[str] = list(modules)
        self.device = str(adapter.device)

    def adapter(self) -> Adapter:
        return self._adapter

    def open(self, counts: np.ndarray, near: Probe | None = None) -> "GeneralProbe":
        modules = list(self.modules.values())
        restores_ties = self.name == GeneralEngine.name  # The paper's path keeps its bits.
        return GeneralProbe(self.adapter, modules, self.batch_size, counts, restores_ties)

    def guard(self, counts: np.ndarray, moves: Moves) -> None:
        """The model is its own definition. `check` tests that it is a sound one."""

    def threads(self, workers: int) -> int:
        return 1

    def chunk(self) -> int:
        return 8 * max(1, self.batch_size - 1)


class GeneralProbe:
    def __init__(
        self,
        adapter: Callable[[], Adapter],
        modules: list[str],
        size: int,
        counts: np.ndarray,
        restores_ties: bool,
    ) -> None:
        self._adapter, self._modules, self._size = adapter, modules, size
        self._counts = adapter().tensor(counts)
        ties = NearTies(len(counts), lambda: adapter()(adapter().tensor(counts[None])))
        self._tied = ties.restored if restores_ties else lambda scores: scores
        scores, calls = self._record(self._counts.repeat(size, 1, 1), modules)
        if silent := [name for name in modules if name not in calls]:
            raise InputError(f"The module {silent[0]} outputs no tensor during a forward pass.")
        self._axes: dict[str, int] = {}
        if modules and size > 1:
            self._axes = batch_axes(
                self._record(self._counts[None].clone(), modules)[1], calls, size
            )
            if hidden := [name for name in modules if name not in self._axes]:
                raise InputError(f"{hidden[0]}'s output has no batch axis. Use a batch size of 1.")
            calls = {
                name: [output.narrow_copy(axis, 0, 1) for output in calls[name]]
                for name, axis in self._axes.items()
            }
        self.clean_scores, self._clean = scores[0], calls

    def evaluate(self, moves: Moves, traces: bool = False) -> Evaluation:
        scores, metrics = [], []
        modules = self._modules if traces else []
        for used, batch in self._batches(moves.edits(), len(moves)):
            found, calls = self._record(batch, modules)
            scores.append(self._checked(found, used))
            traced = [self._trace(name, calls[name])[:used] for name in modules]
            metrics.append(np.stack(traced, axis=1) if traced else no_traces(used))
        return Evaluation(np.concatenate(scores), np.concatenate(metrics))

    def edited(self, edits: np.ndarray, inputs: int) -> np.ndarray:
        adapter, batches = self._adapter(), self._batches(edits, inputs)
        scores = [self._checked(self._tied(adapter(batch)), used) for used, batch in batches]
        return np.concatenate(scores)

    def _checked(self, scores: np.ndarray, used: int) -> np.ndarray:
        """The neighbors' rows of a batch, once its clean copies are seen to keep their class."""
        if (scores[used:].argmax(1) != self.clean_scores.argmax()).any():
            raise CheckError(
                "An unchanged copy of an input changed its class, so noise would pass for "
                "vulnerability. Make the model deterministic, or use a batch size of 1."
            )
        return scores[:used]

    def replace(self, moves: Moves) -> np.ndarray:
        return np.stack([self._replace(moves, name) for name in self._modules], axis=1)

    def _replace(self, moves: Moves, name: str) -> np.ndarray:
        adapter, scores = self._adapter(), []
        unused: list[Tensor] = []
        with tapped(adapter.module, [name], lambda _, out: unused.pop().expand_as(out).clone()):
            for used, batch in self._batches(moves.edits(), len(moves)):
                unused[:] = reversed(self._clean[name])
                scores.append(adapter(batch)[:used])
        return self._tied(np.concatenate(scores))

    def _batches(self, edits: np.ndarray, inputs: int) -> Iterator[tuple[int, Tensor]]:
        """Each batch with its number of neighbors. Clean copies fill the rest."""
        room = max(1, self._size - 1)
        for used, part in edit_batches(edits, inputs, room):
            batch = self._counts.repeat(self._size, 1, 1)
            rows, bins, features, amounts = torch.from_numpy(part).to(batch.device)
            batch.index_put_((rows, bins, features), amounts.to(batch.dtype), accumulate=True)
            yield used, batch

    def _record(self, batch: Tensor, modules: list[str]) -> tuple[np.ndarray, Calls]:
        adapter = self._adapter()
        with recorded(adapter.module, modules) as calls:
            scores = adapter(batch)
        return self._tied(scores), calls

    def _trace(self, name: str, calls: list[Tensor]) -> np.ndarray:
        def by_input(outputs: list[Tensor], inputs: int) -> Tensor:
            axis = self._axes.get(name, 0)
            return torch.cat([out.movedim(axis, 0).reshape(inputs, -1) for out in outputs], dim=1)

        clean = by_input(self._clean[name], 1)
        sums = trace_sums(by_input(calls, self._size), clean)
        return trace_metrics(sums, float(clean.double().square().sum()), clean.numel())
