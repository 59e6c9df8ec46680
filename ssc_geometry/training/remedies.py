"""The remedies as small functions, for `harden` and for a training loop of your own.

Inputs are counts [T,F] as arrays. No function changes its arguments.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from ssc_geometry.perturbations.neighborhoods import ADJACENT, NOWHERE, Moves, Neighborhood
from ssc_geometry.perturbations.noise import jittered

Scorer = Callable[[Sequence[Tensor]], Tensor]  # Inputs [T,F], of any horizons, to scores [B,C].


def jitter(counts: np.ndarray, bins: float, rng: np.random.Generator) -> np.ndarray:
    """Shift every event by Gaussian noise of `bins` standard deviation, inside the horizon.

    Counts do not say where in its bin an event lay, so that is drawn uniformly.
    """
    flat = counts.reshape(len(counts), -1).astype(np.int64)
    return jittered(flat, None, bins, rng)[0].reshape(counts.shape).astype(np.float32)


def random_moves(
    counts: np.ndarray, moves: int, rng: np.random.Generator, neighborhood: Neighborhood = ADJACENT
) -> np.ndarray:
    """The input after up to so many moves, drawn uniformly from its neighborhood."""
    offered = neighborhood.moves(counts)
    drawn = rng.choice(len(offered), min(moves, len(offered)), replace=False)
    return _after(counts, offered[drawn], neighborhood)


def worst_moves(
    score: Scorer,
    inputs: Sequence[np.ndarray],
    labels: Tensor,
    moves: int,
    rng: np.random.Generator,
    neighborhood: Neighborhood = ADJACENT,
    tries: int = 3,
) -> list[np.ndarray]:
    """Each input after the most harmful set of up to so many moves that a quick attack finds.

    The margin's gradient ranks all moves. A surrogate gradient only guesses, so the best are dealt
    into `tries` sets, and the model itself says which of these leaves the least margin.
    """
    sets = []
    for counts, slope in zip(inputs, _margin_slopes(score, inputs, labels), strict=True):
        offered = neighborhood.moves(counts)
        move, bins, features, amounts = offered.edits()
        change = np.bincount(move, amounts * slope[bins, features], len(offered))
        shuffled = rng.permutation(len(offered))  # Where the gradient is silent, chance decides.
        best = shuffled[np.argsort(change[shuffled], kind="stable")[: moves * tries]]
        sets.append([_after(counts, offered[best[i::tries]], neighborhood) for i in range(tries)])
    with torch.no_grad():
        left = [
            margins(score([torch.from_numpy(counts) for counts in tried]), labels)
            for tried in zip(*sets, strict=True)
        ]
    worst = torch.stack(left).argmin(0).tolist()
    return [tried[choice] for tried, choice in zip(sets, worst, strict=True)]


def margins(scores: Tensor, labels: Tensor) -> Tensor:
    """The label's score less its best rival's: positive where the label wins alone."""
    own = labels[:, None].to(scores.device)
    return scores.gather(1, own)[:, 0] - scores.scatter(1, own, -torch.inf).amax(1)


def consistency(
    clean_scores: Tensor,
    moved_scores: Tensor,
    clean_states: Sequence[Tensor] = (),
    moved_states: Sequence[Tensor] = (),
) -> Tensor:
    """A penalty that is 0 if the moves changed nothing.

    It is the mean distance between the class probabilities, plus the mean relative change of the
    states. Neither is squared, or the small changes that few moves make would count for nothing.
    """
    penalty = (moved_scores.softmax(1) - clean_scores.softmax(1)).norm(dim=1).mean()
    for clean, moved in zip(clean_states, moved_states, strict=True):
        size = clean.norm().clamp(min=1)  # A silent layer has none to divide by.
        penalty = penalty + (moved - clean).norm() / size / len(clean_states)
    return penalty


def _margin_slopes(score: Scorer, inputs: Sequence[np.ndarray], labels: Tensor) -> list[np.ndarray]:
    """Zero for an input that no gradient reaches."""
    leaves = [torch.tensor(counts, dtype=torch.float32, requires_grad=True) for counts in inputs]
    with torch.enable_grad():
        total = margins(score(leaves), labels).sum()
        return [s.numpy() for s in torch.autograd.grad(total, leaves, materialize_grads=True)]


def _after(counts: np.ndarray, moves: Moves, neighborhood: Neighborhood) -> np.ndarray:
    """Several moves at once. Of those that leave one cell only the first is made, so none fails."""
    origins = moves.from_bin * counts.shape[1] + moves.feature
    made = moves.from_bin == NOWHERE
    made[np.unique(origins, return_index=True)[1]] = True
    _, bins, features, amounts = moves[made].edits()
    moved = counts.astype(np.float32)
    np.add.at(moved, (bins, features), amounts.astype(np.float32))
    return moved.clip(max=1) if neighborhood.saturate else moved
