"""Shorten a witness: take back the moves that do least, and put better ones in their place."""

from collections.abc import Callable, Iterator

import numpy as np

from ssc_geometry.stages.attack import paths
from ssc_geometry.stages.attack.descent import Leads, expand, price
from ssc_geometry.stages.attack.trial import Position, Trial, lowest

_DROPS_TRIED = 48
_EFFORT = 256
_ROUNDS_BACK = 3


def trades(trial: Trial, leads: Leads) -> Iterator[None]:
    """It works on the latest witness, or without one on the closest position so far."""
    position, witnesses = trial.clean, 0
    while True:
        yield
        if len(trial.witnesses) > witnesses:
            witnesses = len(trial.witnesses)
            there = np.concatenate([paths.reverse(position.path), trial.witnesses[-1]])
            position = trial.step(position, there) or trial.clean
        elif trial.closest.height < position.height and trial.rng.random() < 0.5:
            position = trial.closest
        position = _take_back(trial, position, leads) or position
        for _ in range(_ROUNDS_BACK):
            if len(trial.witnesses) > witnesses or len(position.path) >= trial.limit:
                break
            steps, heights = expand(trial, position, leads, _EFFORT)
            costs = heights + price(trial, position) * np.array([len(step) for step in steps])
            for row in lowest(costs, 1):
                position = trial.step(position, steps[row]) or position


def _take_back(trial: Trial, position: Position, leads: Leads) -> Position | None:
    """Try to do without one move, and without many. Go on from where that costs least."""
    length, rng = len(position.path), trial.rng
    undoing = paths.undoing(position.path, position.counts)
    if not len(undoing):
        return None
    if len(undoing) <= _DROPS_TRIED:
        losses = trial.evaluate(position, undoing[:, None])
    elif leads.gradient is not None:
        losses = paths.gains(leads.gradient, undoing)
    else:
        losses = rng.random(len(undoing))
    ranks = np.argsort(np.argsort(losses, kind="stable")) + 1.0
    most = max(3, len(undoing) // 2)
    sizes = np.geomspace(2 if length > 4 else 1, most, min(_DROPS_TRIED, 2 * length)).astype(int)
    steps = [undoing[np.argsort(ranks * rng.random(len(ranks)))[:size]] for size in sizes]
    lengths = length - np.array([len(step) for step in steps])
    heights = trial.evaluate(position, steps, lengths)
    worth = max(trial.clean.height - position.height, 0) / length
    for row in lowest(heights + 0.5 * worth * lengths, 1):
        return trial.step(position, steps[row])
    return None


def prune(
    trial: Trial, witness: np.ndarray, holds: Callable[[np.ndarray], bool] = lambda path: True
) -> np.ndarray:
    """Drop moves until, without any one of the rest, there would be no witness that `holds`."""
    probe, size = trial.clean.probe, _DROPS_TRIED
    while True:
        counts = paths.after(trial.clean.counts, witness)
        probe = trial.engine.open(counts, probe)
        position, order = (
            Position(trial, witness, counts, probe),
            trial.rng.permutation(len(witness)),
        )
        shorter = (
            trial.in_order(np.delete(witness, row, axis=0), trial.clean.counts)
            for first in range(0, len(order), size)
            for row in _droppable(trial, position, order[first : first + size])
        )
        found = next((path for path in shorter if path is not None and holds(path)), None)
        if found is None:
            return witness
        witness = found


def _droppable(trial: Trial, position: Position, rows: np.ndarray) -> np.ndarray:
    """Those moves without which the label still loses; first that which leaves it furthest back."""
    margins, _ = trial.outcomes(position, paths.reverse(position.path[rows, None]))
    return rows[np.argsort(margins, kind="stable")[: np.count_nonzero(margins < 0)]]
