"""Steepest descent on exact evaluations, with a beam, and with several good moves at once."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from ssc_geometry.stages.attack import paths
from ssc_geometry.stages.attack.trial import Position, Trial, lowest

_FIRST_EFFORT = 256
_BUNDLE_SIZES = (2, 2, 2, 3, 3, 4, 6, 8)
_REMEMBERED = 512
_PATIENCE = 3


@dataclass
class Leads:
    """Moves that are worth trying again: those that helped before, and those of a gradient."""

    helped: np.ndarray = field(default_factory=lambda: paths.NO_MOVES)  # The best and latest first.
    gradient: np.ndarray | None = None

    def remember(self, moves: np.ndarray) -> None:
        both = np.concatenate([moves, self.helped])
        firsts = np.unique(paths.keys(both), return_index=True)[1]
        self.helped = both[np.sort(firsts)[:_REMEMBERED]]

    def choose(self, moves: np.ndarray, effort: int, rng: np.random.Generator) -> np.ndarray:
        """A quarter by memory, a quarter by the gradient, and the rest by chance."""
        if len(moves) <= effort:
            return moves
        priority = rng.random(len(moves))
        if self.gradient is not None:
            promising = np.argpartition(paths.gains(self.gradient, moves), effort - 1)[:effort]
            priority[rng.permutation(np.sort(promising))[: effort // 4]] = -1
        priority[np.isin(paths.keys(moves), paths.keys(self.helped[: effort // 4]))] = -1
        return moves[np.sort(np.argpartition(priority, effort)[:effort])]


def expand(
    trial: Trial, position: Position, leads: Leads, effort: int
) -> tuple[list[np.ndarray], np.ndarray]:
    """Promising steps, with their heights: the best single moves, and bundles of them."""
    moves = position.moves
    moves = moves[~np.isin(paths.keys(moves), paths.keys(paths.reverse(position.path)))]
    moves = leads.choose(moves, effort, trial.rng)
    # Among equal heights, as on a plateau, the gradient decides, or else chance.
    ties = trial.rng.random(len(moves))
    if leads.gradient is not None:
        ties = paths.gains(leads.gradient, moves)
    heights = trial.evaluate(position, moves[:, None])
    best = np.lexsort((ties, heights))[: max(8, int(len(moves) ** 0.5))]
    leads.remember(moves[best[heights[best] < position.height]])

    room = min(trial.limit - len(position.path), len(best))
    sizes = [size for size in _BUNDLE_SIZES if size <= room]
    chosen = {tuple(range(size)) for size in range(2, room + 1)}
    for draw in range(len(moves) // 4 if sizes else 0):
        favoured = np.argsort(trial.rng.random(len(best)) * np.arange(2, len(best) + 2))
        chosen.add(tuple(sorted(favoured[: sizes[draw % len(sizes)]].tolist())))
    bundles = [moves[best[list(members)]] for members in sorted(chosen)]
    steps = [*moves[best, None], *bundles]
    return steps, np.concatenate([heights[best], trial.evaluate(position, bundles)])


def descents(trial: Trial, leads: Leads) -> Iterator[None]:
    """Descend from the clean input again and again, each time with more care."""
    for attempt in count():
        effort = int(_FIRST_EFFORT * 1.5 ** min(attempt, 8))
        yield from _descend(trial, leads, effort, width=1 + attempt // 3)
        yield


def _descend(trial: Trial, leads: Leads, effort: int, width: int) -> Iterator[None]:
    beam, record, stalled = [trial.clean], trial.clean.height, 0
    while beam and stalled < _PATIENCE:
        options = []
        for position in beam:
            if len(position.path) < trial.limit:
                steps, heights = expand(trial, position, leads, effort)
                options += [(position, *option) for option in zip(steps, heights, strict=True)]
                yield
        lengths = np.array([len(position.path) + len(step) for position, step, _ in options])
        heights = np.array([height for _, _, height in options])
        costs = np.where(lengths < trial.limit, heights + price(trial, beam[0]) * lengths, np.inf)
        reached = (trial.step(*options[row][:2]) for row in lowest(costs, width))
        beam = [position for position in reached if position]
        stalled = 0 if beam and beam[0].height < record else stalled + 1
        record = min([record, *(position.height for position in beam)])


def price(trial: Trial, position: Position) -> float:
    """What a move must gain from here on, if the label is to lose within the limit."""
    return max(position.margin, 0) / max(1, trial.limit - len(position.path))
