"""Hold a captured graph to the model, and tell rounding from a real difference."""

import numpy as np
import torch
from torch import Tensor

from ssc_geometry.graph.definition import Definition
from ssc_geometry.graph.nodes import CaptureError, Elementwise, Graph
from ssc_geometry.graph.operations import in_torch
from ssc_geometry.graph.rounding import distance, rounding_decides, tolerances

SCORE_TOLERANCE = 1e-3  # Of the largest score.
_DISPUTED_SHARE = 1e-5  # Rounding decides about one spike in ten million.
_DISPUTED_ANYWAY = 1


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
    closely however chaotic the network is, and almost no spike may be in dispute. Where rounding
    decides many, any number may be, if each lies within rounding of its threshold.
    """
    latest: dict[int, Tensor] = {}
    disputes: list[tuple[int, np.ndarray, np.ndarray]] = []  # A node, its elements, how far off.

    def follow_the_model(number: int, step: int, value: Tensor) -> Tensor:
        node = graph.nodes[number]
        if (number, step) in decisions and isinstance(node, Elementwise):
            decided = torch.from_numpy(decisions[number, step].astype(np.float32))[None]
            if len(elements := np.flatnonzero((decided != value).numpy())):
                away = distance(in_torch, node.operation, *(latest[n] for n in node.arguments))
                disputes.append((number, elements, away[0].numpy()[elements]))
            value = decided
        latest[number] = value
        return value

    found = Definition(graph).scores(counts, follow_the_model)
    total = sum(decided.size for decided in decisions.values())
    near = tolerances(graph) if disputes and rounding_decides(graph) else {}
    beyond_rounding = sum(
        np.count_nonzero(~(away <= near[number][elements]))
        for number, elements, away in disputes
        if number in near
    )
    others = sum(len(elements) for number, elements, _ in disputes if number not in near)
    if beyond_rounding or others > _DISPUTED_ANYWAY + _DISPUTED_SHARE * total:
        raise CaptureError(
            f"decides {beyond_rounding + others:,} of {total:,} spikes otherwise than its graph "
            "does, which rounding does not explain"
        )
    if not scores_agree(found, expected).all():
        raise CaptureError("gives other scores than the graph that was recorded from it")
