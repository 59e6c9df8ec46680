"""Learn by running a model how it must be called: its layout, state, batch size and draws.

No library is asked, so hand-written layers are treated like any others. Where the answer is
certain, the adapter is changed and a finding says so. Where it is not, the finding is a failure.
"""

from dataclasses import replace

import numpy as np

from ssc_geometry.models.adapter import Adapter, ModelError
from ssc_geometry.models.outside import replaced_tensors
from ssc_geometry.subjects.check.habits.batch_size import with_fixed_batch
from ssc_geometry.subjects.check.habits.layout import find_layout
from ssc_geometry.subjects.check.habits.randomness import with_draw
from ssc_geometry.subjects.check.habits.trials import scores_of
from ssc_geometry.subjects.check.verdict import Finding, Verdict


def learn_habits(adapter: Adapter, counts: np.ndarray, seed: int) -> tuple[Adapter, list[Finding]]:
    """`counts` is one input [T,F]. Raises ModelError if the model gives no scores in any way."""
    try:
        attempt, findings = find_layout(adapter, counts)
    except ModelError as error:
        # Such state keeps the shape of the last batch, and so makes any layout look wrong.
        if names := replaced_tensors(lambda: scores_of(adapter, counts[None])):
            raise ModelError(
                f"{error} Each call changes the variable {names[0]}, which lies outside the "
                "model. If that is state, give `reset` a function that returns it to rest."
            ) from error
        raise
    adapter = attempt.adapter
    findings += attempt.findings
    if Verdict(findings).failures:
        return replace(adapter, draw=None), findings
    adapter, of_batch = with_fixed_batch(adapter, attempt.probe)
    adapter, of_draws = with_draw(adapter, attempt.probe, counts, seed)
    return adapter, findings + of_batch + of_draws
