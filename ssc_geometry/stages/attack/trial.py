"""What all searches around one source share: the engine, the effort, and the witnesses so far."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ssc_geometry.data.binning import MAX_COUNT
from ssc_geometry.data.corpus import Source
from ssc_geometry.engines.protocol import Differentiable, Engine, Probe
from ssc_geometry.errors import CheckError
from ssc_geometry.graph.gradients import SOFTNESS
from ssc_geometry.perturbations.neighborhoods import NOWHERE, Neighborhood, is_built_in
from ssc_geometry.records.outcomes import class_margin
from ssc_geometry.stages.attack import paths
from ssc_geometry.stages.effort import Effort
from ssc_geometry.stages.model_gradients import ModelGradients

# What other work counts as, in evaluations of one neighbor.
_A_CALL, _A_REBASE, _A_LISTING, _EDITS_TO_ONE = 16, 16, 8, 100
_A_GRAPHS_GRADIENT, _A_MODELS_GRADIENT = 500, 40
_WHOLE_RUNS_A_CHUNK = 200  # However many edits an input has, it costs no more than a whole run.
_SECOND_RIVAL = 0.1  # Its weight beside the first's, so that equal margins can be told apart.
_BREAKS_TRIED = 3


@dataclass(frozen=True, eq=False)
class Position:
    """An attacked input. The engine is rebased on it, so its moves cost what the first did."""

    trial: "Trial"
    path: np.ndarray
    counts: np.ndarray
    probe: Probe

    @cached_property
    def moves(self) -> np.ndarray:
        return self.trial.moves_on(self.counts)

    @cached_property
    def margin(self) -> float:
        return float(class_margin(self.probe.clean_scores, self.trial.label))

    @cached_property
    def height(self) -> float:
        return float(self.trial.heights(self.probe.clean_scores[None])[0])


class Trial:
    """Every input that is evaluated here is looked at, and kept if it is a shorter witness.

    A witness is a path of the neighborhood's moves after which another class beats the label.
    """

    def __init__(
        self,
        engine: Engine,
        neighborhood: Neighborhood,
        source: Source,
        max_moves: int,
        effort: Effort,
        rng: np.random.Generator,
        model_gradients: ModelGradients | None = None,
    ) -> None:
        self.engine, self.neighborhood, self.effort, self.rng = engine, neighborhood, effort, rng
        self.source, self.label, self.features = source, source.label, source.counts.shape[1]
        self.model_gradients = model_gradients
        # Whether a move can always be made if its origin holds a count, whatever else has moved.
        self.moves_freely = is_built_in(neighborhood) and not neighborhood.saturate
        self.limit = max_moves  # Only a witness of at most so many moves is still of use.
        self.witnesses: list[np.ndarray] = []  # Each is shorter than those before it.
        self.least_margin = np.inf  # Of the inputs that were reached within `max_moves`.
        fits = int(source.counts.max()) + max_moves <= MAX_COUNT
        counts = source.counts if fits else source.counts.astype(np.int32)
        self.clean = Position(self, paths.NO_MOVES, counts, engine.open(counts))
        self.closest = self.clean  # The lowest position within the limit since the last witness.

    def moves_on(self, counts: np.ndarray) -> np.ndarray:
        self.effort.spend(_A_LISTING)
        return paths.path_of(self.neighborhood.moves(counts), self.features)

    def heights(self, scores: np.ndarray) -> np.ndarray:
        """What the searches bring down: the label's margin, and a little of that to a second."""
        rivals = np.sort(np.delete(scores, self.label, axis=1), axis=1)[:, -2:].astype(np.float64)
        best = (1 - _SECOND_RIVAL) * rivals[:, -1] + _SECOND_RIVAL * rivals[:, 0]
        return scores[:, self.label] - best

    def scores(self, position: Position, edits: np.ndarray, inputs: int) -> np.ndarray:
        dearest = inputs * (self.engine.chunk() // _WHOLE_RUNS_A_CHUNK)
        self.effort.spend(max(inputs, _A_CALL) + min(edits.shape[1] // _EDITS_TO_ONE, dearest))
        scores = position.probe.edited(edits, inputs)
        if not np.isfinite(scores).all():
            raise CheckError(f"The model gave NaN or infinite scores near source {self.source.id}.")
        return scores

    def outcomes(self, position: Position, steps: Any) -> tuple[np.ndarray, np.ndarray]:
        """The label's margin and the height after each of `steps`, which are paths from here.

        Both are infinite where a step would leave an impossible count.
        """
        margins, heights = np.full((2, len(steps)), np.inf)
        if not len(steps):
            return margins, heights
        edits = paths.edits_of(steps, self.features)
        counts = position.counts[edits[1], edits[2]] + edits[3]
        possible = np.ones(len(steps), bool)
        possible[edits[0, (counts < 0) | (counts > 1) & self.neighborhood.saturate]] = False
        if possible.any():
            edits = edits[:, possible[edits[0]]]
            edits[0] = (np.cumsum(possible) - 1)[edits[0]]
            scores = self.scores(position, edits, int(possible.sum()))
            margins[possible] = class_margin(scores, self.label)
            heights[possible] = self.heights(scores)
        return margins, heights

    def evaluate(self, position: Position, steps: Any, lengths: Any = None) -> np.ndarray:
        """The height after each step. `lengths` are those of the whole paths, if moves cancel."""
        margins, heights = self.outcomes(position, steps)
        broken = np.flatnonzero(margins < 0)
        if len(broken):
            sizes = [len(steps[row]) if lengths is None else lengths[row] for row in broken]
            for row in broken[np.lexsort((margins[broken], np.array(sizes)))][:_BREAKS_TRIED]:
                self.offer(paths.net(np.concatenate([position.path, steps[row]])))
        return heights

    def offer(self, path: np.ndarray) -> None:
        """Keep a path that breaks the label, if it is short enough and its moves can be made."""
        if len(path) <= self.limit and (made := self._made(path)) is not None:
            self.witnesses.append(made)
            self.limit, self.closest = len(made) - 1, self.clean

    def step(self, position: Position, step: np.ndarray) -> Position | None:
        """The position after a step, or None if the neighborhood has no such path."""
        path = paths.net(np.concatenate([position.path, step]))
        if len(path) == len(position.path) + len(step) and not self.moves_freely:
            further = self.in_order(step, position.counts)
            made = None if further is None else np.concatenate([position.path, further])
        else:
            made = self._made(path)
        if made is None:
            return None
        self.effort.spend(_A_REBASE)
        counts = paths.after(self.clean.counts, made)
        reached = Position(self, made, counts, self.engine.open(counts, position.probe))
        if len(made) <= self.limit:
            self.least_margin = min(self.least_margin, reached.margin)
            if reached.height < self.closest.height:
                self.closest = reached
        return reached

    def _made(self, path: np.ndarray) -> np.ndarray | None:
        """Free moves are put in order only at the end: any that leave no count negative can be."""
        return path if self.moves_freely else self.in_order(path, self.clean.counts)

    def in_order(self, path: np.ndarray, counts: np.ndarray) -> np.ndarray | None:
        """The moves in an order in which each is one of the neighborhood's, if one is found."""
        if self.moves_freely:
            return _in_free_order(path, counts)
        made = [paths.NO_MOVES]
        while len(path):
            possible = np.isin(paths.keys(path), paths.keys(self.moves_on(counts)))
            if not possible.any():
                return None
            first = int(possible.argmax())
            now = slice(first, first + self._made_together(path[first:], possible[first:]))
            made.append(path[now])
            counts, path = paths.after(counts, path[now]), np.delete(path, now, axis=0)
        return np.concatenate(made)

    def _made_together(self, path: np.ndarray, possible: np.ndarray) -> int:
        """How many of a path's first moves are sure to stay possible, without a new listing.

        Those of a built-in neighborhood do if they share no cell. But under `saturate` a deletion
        needs a count beside it, which an earlier move may take away.
        """
        if not is_built_in(self.neighborhood):
            return 1
        is_first_use = np.zeros(path.size, bool)
        is_first_use[np.unique(path, return_index=True)[1]] = True
        is_sure = possible & is_first_use.reshape(-1, 2).all(1) & (path != NOWHERE).all(1)
        return 1 + int(np.cumprod(is_sure[1:]).sum())

    def gradient(
        self, position: Position, rival: int | None = None, softness: float = SOFTNESS
    ) -> np.ndarray | None:
        """[T,F], of the label's lead over a rival, or over the nearest. None if there is none."""
        scores = position.probe.clean_scores.astype(np.float64)
        rivals = np.arange(len(scores)) != self.label
        behind = np.where(rivals, scores[rivals].max() - scores, np.inf)
        weights = np.exp(-behind / (_SECOND_RIVAL * self.clean.margin or 1))
        if rival is not None:
            weights = np.eye(1, len(scores), rival)[0]
        mixture = np.where(rivals, -weights / weights.sum(), 1)[None]
        if isinstance(position.probe, Differentiable):
            self.effort.spend(_A_GRAPHS_GRADIENT)
            return position.probe.gradients(mixture, softness)[0]
        if self.model_gradients:
            self.effort.spend(_A_MODELS_GRADIENT)
            return np.nan_to_num(self.model_gradients(position.counts, mixture)[0])
        return None


def _in_free_order(path: np.ndarray, counts: np.ndarray) -> np.ndarray | None:
    """A move whose origin is empty waits for one that fills it."""
    held = Counter({cell: int(counts.flat[cell]) for cell in set(path.ravel().tolist())})
    held[NOWHERE] = len(path)
    waiting: dict[int, list[list[int]]] = {}
    upcoming, made = path.tolist()[::-1], []
    while upcoming:
        move = origin, destination = upcoming.pop()
        if not held[origin]:
            waiting.setdefault(origin, []).append(move)
            continue
        made.append(move)
        held[origin] -= 1
        held[destination] += 1
        if waiting.get(destination):
            upcoming.append(waiting[destination].pop())
    return np.array(made, np.int64).reshape(-1, 2) if len(made) == len(path) else None


def lowest(heights: np.ndarray, count: int) -> Sequence[int]:
    """The positions of the least finite values, least first."""
    order = np.argsort(heights, kind="stable")[:count]
    return order[np.isfinite(heights[order])].tolist()
