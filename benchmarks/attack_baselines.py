"""Four simpler attacks on adjacent moves, for benchmarks/attacks.py.

They get the same engine and the same gradients as the stage. Each goes on until its time is up, and
after a success looks only for shorter witnesses.
"""

from itertools import count, cycle

import numpy as np

from ssc_geometry.stages.attack import paths
from ssc_geometry.stages.attack.trial import Position, Trial

GREEDY_SAMPLE = 252
RADII, ITERATIONS = (8, 2, 24), 5
PREFIXES = 16


def random_moves(trial: Trial) -> None:
    """Random walks, of lengths that are spread evenly on a logarithmic scale."""
    events, rng = events_of(trial), trial.rng
    while trial.limit:
        walks = []
        for length in np.exp(rng.uniform(0, np.log(trial.limit + 1), 32)).astype(int):
            movers, mover_of = np.unique(
                rng.integers(len(events), size=length), return_inverse=True
            )
            shifts = np.bincount(mover_of, rng.choice([-1, 1], length)).astype(int)
            walks.append(shifted(trial, events[movers], shifts))
        trial.evaluate(trial.clean, walks)


def greedy_sampling(trial: Trial) -> None:
    """Take the best of a random sample of moves, round after round."""
    while trial.limit:
        position = trial.clean
        while position and len(position.path) < trial.limit:
            sample = np.sort(trial.rng.permutation(len(position.moves))[:GREEDY_SAMPLE])
            steps = position.moves[sample, None]
            position = trial.step(position, steps[trial.evaluate(position, steps).argmin()])


def gradient_steps(trial: Trial) -> None:
    """Take the moves of the steepest gradient. Steps grow until a success, and then get finer."""
    for attempt in count():
        position = trial.clean
        while position and (room := trial.limit - len(position.path)) > 0:
            moves = position.moves[
                np.argsort(paths.gains(trial.gradient(position), position.moves))
            ]
            moves = moves[np.sort(np.unique(moves[:, 0], return_index=True)[1])]
            fine = 1 + trial.limit // (4 * attempt) if trial.witnesses and attempt else None
            step = moves[: min(room, fine or max(8, 3 * len(position.path)))]
            try_prefixes(trial, position, step)
            position = trial.step(position, step)
        if not trial.limit:
            return


def projected_retiming(trial: Trial) -> None:
    """Projected-in-the-loop retiming, after the idea of Yu et al. (2026).

    Each event has logits over its shifts, up to a radius. The forward pass sees their projection
    on whole shifts within a total of moves, and its gradient updates the logits. As in our threat
    model, and not in theirs, a cell may hold several events.
    """
    events = events_of(trial)
    for radius in cycle(RADII):
        shifts = np.arange(-radius, radius + 1)
        cells = events[:, None] + shifts * trial.features
        inside = (cells >= 0) & (cells < trial.clean.counts.size)
        logits, position = np.where(inside, 0, -np.inf).astype(np.float32), trial.clean
        for _ in range(ITERATIONS):
            if not trial.limit:
                return
            losses = trial.gradient(position).reshape(-1).take(cells, mode="clip")
            losses -= losses[:, [radius]]
            logits -= losses / (np.abs(losses).mean() or 1)  # Mirror descent on the simplex.
            best = shifts[logits.argmax(1)]
            order = np.argsort(-logits.max(1) / np.maximum(np.abs(best), 1))
            order = order[logits.max(1)[order] > 0]
            projection = shifted(trial, events[order], best[order])[: trial.limit]
            try_prefixes(trial, trial.clean, projection)
            position = trial.step(trial.clean, projection[: trial.limit]) or trial.clean


def try_prefixes(trial: Trial, position: Position, step: np.ndarray) -> None:
    """So that a coarse step is not held against a baseline."""
    if len(step):
        even, geometric = (f(1, len(step), PREFIXES) for f in (np.linspace, np.geomspace))
        lengths = np.unique(np.concatenate([even, geometric]).round().astype(int))
        trial.evaluate(position, [step[:length] for length in lengths])


def events_of(trial: Trial) -> np.ndarray:
    cells = np.flatnonzero(trial.clean.counts)
    return cells.repeat(trial.clean.counts.flat[cells])


def shifted(trial: Trial, events: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """The adjacent moves that shift each event by so many bins, or as far as the input goes."""
    bins = events // trial.features
    shifts = np.clip(bins + shifts, 0, len(trial.clean.counts) - 1) - bins
    lengths = np.abs(shifts)
    strides = (np.sign(shifts) * trial.features).repeat(lengths)
    made_before = np.arange(lengths.sum()) - (np.cumsum(lengths) - lengths).repeat(lengths)
    origins = events.repeat(lengths) + made_before * strides
    return np.stack([origins, origins + strides], axis=1)


BASELINES = {
    "random": random_moves,
    "greedy": greedy_sampling,
    "gradient": gradient_steps,
    "projected": projected_retiming,
}
