"""Replacements whose results are known beforehand, so that a faulty one stops the census."""

import numpy as np

from ssc_geometry.engines.protocol import Engine
from ssc_geometry.records.schemas import TRACE_METRICS

_CHANGE = TRACE_METRICS.index("mean_abs_change")
_TOO_MANY_FOR_CHANCE = 3


def failed_control(
    engine: Engine, clean: np.ndarray, scores: np.ndarray, traces: np.ndarray, replaced: np.ndarray
) -> str | None:
    """What is wrong with the replacements of these class-changing candidates, if anything."""
    restored = (replaced == clean).all(axis=2)  # [candidate, boundary]
    is_control = np.array([name in engine.control_boundaries for name in engine.boundaries])
    beyond_rounding = ~np.isclose(scores, clean, rtol=1e-4).all(axis=1)
    for place, name in enumerate(engine.boundaries):
        if is_control[place] and not restored[:, place].all():
            return f"the clean output of {name} did not give the clean scores"
        untouched = traces[:, place, _CHANGE] == 0
        if (restored[:, place] & untouched & beyond_rounding).any():
            return f"replacing {name} undid a move that had not changed its output"
    # Where an engine names its controls, the other boundaries are branches that a move bypasses.
    has_branches = is_control.any() and not is_control.all()
    if has_branches and len(scores) >= _TOO_MANY_FOR_CHANCE and restored.all():
        return "every replacement gave the clean scores, as if no move had been made"
    return None
