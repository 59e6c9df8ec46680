"""The order in which to try a source's moves, learned from the margins of those tried so far.

It needs no gradient, so it serves every engine. It decides how soon a break is met, never whether:
`likeliest` and then `remaining` give every move once. An untried move has an infinite margin.
"""

from collections.abc import Iterator

import numpy as np

from ssc_geometry.perturbations.neighborhoods import Moves

_CALLS_A_CHUNK = 8  # An eighth of the general engine's chunk is one batch.
_LARGEST_CALL = 128
# Scattered moves share no work, and cost SpikeSCR five times as much. A robust source pays for it.
_SCOUTED_SHARE = 1 / 64
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def likeliest(moves: Moves, margins: np.ndarray, chunk: int) -> Iterator[np.ndarray]:
    """Small calls: an even spread, and by turns the moves most like those that did most harm.

    The caller fills in `margins` after each call.
    """
    size = min(max(1, chunk // _CALLS_A_CHUNK), _LARGEST_CALL)
    spread = np.argsort(np.arange(len(moves)) * _GOLDEN_RATIO % 1)
    traits = _traits(moves)
    taken, exploring = 0, True
    while taken < _SCOUTED_SHARE * len(moves) or (not exploring and taken < len(moves)):
        order = spread if exploring else np.argsort(_expected(traits, margins), kind="stable")
        untried = order[np.isposinf(margins[order])]
        # Rounds grow, so that ordering stays cheap beside the evaluations.
        chosen = untried[: size * max(1, taken // (2 * size))]
        for first in range(0, len(chosen), size):
            yield np.sort(chosen[first : first + size])
        taken, exploring = taken + len(chosen), not exploring


def remaining(margins: np.ndarray, chunk: int) -> list[np.ndarray]:
    """Whole chunks of consecutive moves, which share work; first those with the least margins."""
    untried = np.flatnonzero(np.isposinf(margins))
    calls = [untried[first : first + chunk] for first in range(0, len(untried), chunk)]
    return sorted(calls, key=lambda rows: margins[rows[0] : rows[-1] + 1].min())


def _traits(moves: Moves) -> list[np.ndarray]:
    """Each move's group by time and by feature, both with its direction. Groups count from 0."""
    direction = np.sign(moves.to_bin - moves.from_bin) + 1
    bins = np.maximum(moves.from_bin, moves.to_bin)
    features = np.maximum(moves.feature, moves.to_feature)
    return [3 * bins + direction, 3 * features + direction]


def _expected(traits: list[np.ndarray], margins: np.ndarray) -> np.ndarray:
    """How far each move's groups have fallen below the typical margin, as a negative number."""
    tried = np.isfinite(margins)
    expected = np.zeros(len(margins))
    if tried.any():
        falls = np.minimum(margins[tried] - np.median(margins[tried]), 0)
        for groups in traits:
            total = np.bincount(groups[tried], falls, groups.max() + 1)
            seen = np.bincount(groups[tried], minlength=len(total))
            expected += (total / (seen + 1))[groups]  # The 1 distrusts a group that is little seen.
    return expected
