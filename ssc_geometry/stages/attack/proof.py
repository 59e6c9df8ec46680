"""The lower bound: evaluate every input that so many moves can reach, level by level.

An input belongs to the first level that reaches it, so paths that give equal inputs are merged.
"""

from bisect import insort
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ssc_geometry.perturbations.neighborhoods import NOWHERE
from ssc_geometry.stages.attack import paths
from ssc_geometry.stages.attack.trial import Trial
from ssc_geometry.stages.census.second_opinion import Opinion

# What an input has gained and lost, sorted: cell + 1 for a count more, its negative for one less.
Change = tuple[int, ...]
Path = tuple[tuple[int, int], ...]
# The model's own word on the paths of one level, given the engine's margins. None if it has none.
AskModel = Callable[[np.ndarray, np.ndarray], Opinion | None]


@dataclass
class Proof:
    """No input within `levels` moves makes the label lose."""

    levels: int = 0
    first_tie: int | None = None  # The fewest moves with which another class equals the label.
    inputs: int = 0  # Those evaluated beyond the census.
    lost: np.ndarray | None = None  # A path of the next level that only the model itself loses.
    is_over: bool = False  # The model does not bear out the next level.

    def put_to_model(self, steps: np.ndarray, margins: np.ndarray, ask: AskModel) -> None:
        """Take in the next level, in which the engine finds no loss, if the model finds none."""
        level = self.levels + 1
        if (opinion := ask(steps, margins)) is not None:
            if opinion.clean_margin <= 0:
                self.first_tie = 0
            if opinion.least_margin < 0:
                self.lost = steps[opinion.worst]
            self.is_over = self.lost is not None or not opinion.is_complete
            margins = np.append(margins, opinion.least_margin)
        if not self.is_over:
            self.take_in(level, margins)

    def take_in(self, level: int, margins: np.ndarray) -> None:
        """Take in a whole level, in none of whose inputs the label loses."""
        self.levels = level
        if self.first_tie is None and (margins == 0).any():
            self.first_tie = level


def deepen(trial: Trial, proof: Proof, most_inputs: float, ask: AskModel) -> None:
    """Go on from the census while a whole level fits, and a shorter witness could lie in it."""
    if proof.is_over:
        return
    seen: set[Change] = {()}
    frontier: dict[Change, Path] | None = {(): ()}
    for level in range(1, trial.limit + 1):
        room = np.inf if level <= proof.levels else most_inputs - proof.inputs
        if proof.levels >= trial.limit or not frontier:
            break
        if (frontier := _next_level(trial, frontier, seen, room)) is None:
            return
        if level > proof.levels:
            steps = np.array(list(frontier.values()), np.int64).reshape(-1, level, 2)
            margins = margins_until_broken(trial, steps)
            proof.inputs += len(margins)
            if (margins < 0).any():
                return
            proof.put_to_model(steps, margins, ask)
            if proof.is_over:
                return
    proof.levels = max(proof.levels, trial.limit)  # Also if there is no further input at all.


def margins_until_broken(trial: Trial, steps: np.ndarray) -> np.ndarray:
    """The margins after paths of one length. It stops with the first chunk that has a witness."""
    margins, size = [np.empty(0)], trial.engine.chunk()
    for first in range(0, len(steps), size):
        margins.append(trial.outcomes(trial.clean, steps[first : first + size])[0])
        if (margins[-1] < 0).any():
            break
    found = np.concatenate(margins)
    keep_witnesses(trial, steps, found)
    return found


def keep_witnesses(trial: Trial, steps: np.ndarray, margins: np.ndarray, most: int = 5) -> None:
    """The most decisive last. The others are there in case the model itself disagrees."""
    decisive = np.argsort(margins, kind="stable")[:most]
    for row in decisive[margins[decisive] < 0][::-1]:
        trial.witnesses.append(steps[row])
        trial.limit = len(steps[row]) - 1


def _next_level(
    trial: Trial, frontier: dict[Change, Path], seen: set[Change], room: float
) -> dict[Change, Path] | None:
    """The inputs that one more move reaches for the first time. None if there are too many."""
    level: dict[Change, Path] = {}
    for change, path in frontier.items():
        counts = paths.after(trial.clean.counts, np.array(path, np.int64).reshape(-1, 2))
        for origin, destination in trial.moves_on(counts).tolist():
            reached = _changed(change, origin, destination)
            if reached not in seen:
                seen.add(reached)
                level[reached] = (*path, (origin, destination))
        if len(level) > room:
            return None
    return level


def _changed(change: Change, origin: int, destination: int) -> Change:
    entries = list(change)
    for cell, sign in ((origin, -1), (destination, 1)):
        if cell == NOWHERE:
            continue
        entry = sign * (cell + 1)
        if -entry in entries:
            entries.remove(-entry)
        else:
            insort(entries, entry)
    return tuple(entries)
