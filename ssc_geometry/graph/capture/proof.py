"""Hold a captured graph to the model, and tell rounding from a real difference."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ssc_geometry.graph.definition import Definition
from ssc_geometry.graph.nodes import CaptureError, Elementwise, Graph
from ssc_geometry.graph.operations import DECISIONS

SCORE_TOLERANCE = 1e-3  # Of the largest score.
_DISPUTED_SHARE = 1e-5  # Rounding decides about one spike in ten million.
_DISPUTED_ANYWAY = 1
_ON_THRESHOLD = "as happens when membranes often land exactly on their threshold"
_ENOUGH_DECISIONS = 500_000  # So many show a dispute that is far commoner than rounding's.
_MOST_FURTHER_RUNS, _MOST_FURTHER_VALUES = 256, 2**25


def scores_agree(found: np.ndarray, expected: np.ndarray, one_scale: bool = False) -> np.ndarray:
    """For each row, whether two evaluations differ by no more than rounding.

    That is judged by the row's own largest score, or with `one_scale` by that of all rows.
    """
    axis = None if one_scale else -1
    scale = np.abs(expected).max(axis, keepdims=True, initial=0, where=np.isfinite(expected))
    return np.isclose(found, expected, 0, SCORE_TOLERANCE * scale, equal_nan=True).all(-1)


def prove_on_run(
    graph: Graph,
    counts: np.ndarray,
    decisions: dict[tuple[int, int], np.ndarray],
    expected: np.ndarray,
) -> None:
    """Run the graph on the recorded input, but let the model's own spikes stand.

    A spike that rounding has flipped then changes nothing after it. So the scores must agree
    closely however chaotic the network is, and almost no spike may be in dispute.
    """
    disputed = 0

    def follow_the_model(number: int, step: int, value: Tensor) -> Tensor:
        nonlocal disputed
        if (number, step) not in decisions:
            return value
        decided = torch.from_numpy(decisions[number, step].astype(np.float32))[None]
        disputed += int((decided != value).sum())
        return decided

    found = Definition(graph).scores(counts, follow_the_model)
    total = sum(decided.size for decided in decisions.values())
    if disputed > _most_disputed(total):
        raise CaptureError(
            f"decides {disputed:,} of {total:,} spikes otherwise than its graph does, "
            f"{_ON_THRESHOLD}"
        )
    if not scores_agree(found, expected).all():
        raise CaptureError("gives other scores than the graph that was recorded from it")


def prove_on_more(
    graph: Graph, counts: np.ndarray, scores_of: Callable[[np.ndarray], np.ndarray]
) -> None:
    """One run of a small network has too few spikes to show that rounding often decides them.

    So the graph and the model also get the steps of `counts` in other orders. An input on which
    they differ has at least one spike in dispute.
    """
    values = [(node, node.size * int(node.steps.sum())) for node in graph.nodes]
    decisions = sum(
        n for node, n in values if isinstance(node, Elementwise) and node.operation in DECISIONS
    )
    runs = min(
        _ENOUGH_DECISIONS // decisions if decisions else 0,
        _MOST_FURTHER_VALUES // sum(n for _, n in values),
        _MOST_FURTHER_RUNS,
    )
    if runs <= _most_disputed(runs * decisions):
        return
    random = np.random.default_rng(0)
    batch = np.stack([random.permuted(counts, axis=0) for _ in range(runs)])
    found, expected = Definition(graph).scores(batch), scores_of(batch)
    # One scale for all rows, since the scores of a single one may cancel to nearly zero.
    agree = scores_agree(found, expected, one_scale=True)
    if (differing := int((~agree).sum())) > _most_disputed(runs * decisions):
        raise CaptureError(
            f"gives other scores than its graph on {differing} of {runs} inputs, {_ON_THRESHOLD}"
        )


def _most_disputed(decisions: int) -> float:
    return _DISPUTED_ANYWAY + _DISPUTED_SHARE * decisions
