"""Test a settled convention on real inputs. These are the paper's execution findings (§3.12)."""

from collections.abc import Sequence

import numpy as np
from torch import nn

from ssc_geometry.data.binning import pad
from ssc_geometry.models.adapter import Adapter, ModelError
from ssc_geometry.models.draws import seeded
from ssc_geometry.subjects.check.coupling import check_batches
from ssc_geometry.subjects.check.runs import Cost, excerpt
from ssc_geometry.subjects.check.state import STATE
from ssc_geometry.subjects.check.verdict import ROUNDING, Finding, Verdict, gaps

SAMPLES = 6
_PADDING_STEPS = 7
_VALUES_A_TEST = 2**27
_CLASSES_LAST = "Put the classes on the output's last axis."


def check_model(
    adapter: Adapter, inputs: Sequence[np.ndarray], habits: Sequence[Finding] = ()
) -> Verdict:
    """`inputs` are a few count arrays [T,F]. `habits` are the findings of `settle_convention`."""
    findings = [_mode(adapter), *habits]
    if Verdict(findings).failures:
        return Verdict(findings)
    short = [excerpt(adapter, counts) for counts in inputs]
    with adapter.evaluating():
        known = {finding.name for finding in habits}
        repeats = _repeats(adapter, inputs[0], short[-1])
        findings += [f for f in repeats if f.name not in known or f.status != "ok"]
        if Verdict(findings).failures:
            return Verdict(findings)
        rows = min(max(2, Cost.of(adapter, short[0]).calls_within(_VALUES_A_TEST)), SAMPLES)
        # Shifted copies make up for too few.
        shifted = [np.roll(short[i % len(short)], i // len(short), (0, 1)) for i in range(rows)]
        of_batches = check_batches(adapter, pad(shifted)[0])
        findings += [*of_batches, _padding(adapter, short[0])]
    draw = adapter.convention.draw
    is_coupled = any(finding.status == "handled" for finding in of_batches)
    return Verdict(findings, not (is_coupled or (draw and not draw.tensors)))


def _mode(adapter: Adapter) -> Finding:
    modules = (item for item in adapter.holders.items() if isinstance(item[1], nn.Module))
    if training := [path for path, module in modules if getattr(module, "training", False)]:
        return Finding(
            "Training mode",
            "handled",
            f"{training[0] or 'The model'} is in training mode.",
            "The audit switches to evaluation mode and back. Call model.eval() in your own tests.",
        )
    return Finding("Training mode", "ok", "No module is in training mode.")


def _repeats(adapter: Adapter, counts: np.ndarray, between: np.ndarray) -> list[Finding]:
    """A whole input twice, under other seeds and with another call between."""
    results = []
    for seed, given in enumerate([counts, between[::-1], counts]):
        with seeded(seed):
            results.append(adapter(adapter.tensor(given[None])))
    first, _, again = results
    if not np.isfinite(first).all():
        advice = "Look for a division by zero or an overflow; silent steps are a common cause."
        return [Finding("Finite scores", "failed", "Some scores are NaN or infinite.", advice)]
    finite = Finding("Finite scores", "ok", "All scores are finite.")
    if (drift := gaps(first, again).max()) > ROUNDING:
        detail = f"Identical inputs give scores that differ by {drift:.2g} of their size."
        advice = "Switch off noise, or give `reset` a function that returns the model to rest."
        return [finite, Finding("Repeatability", "failed", detail, advice)]
    state = Finding(STATE, "ok", "Earlier calls leave no trace.")
    if drift:
        detail = f"Identical inputs differ by rounding ({drift:.0e} of the scores' size)."
        advice = "torch.use_deterministic_algorithms(True) usually removes that."
        return [finite, state, Finding("Repeatability", "note", detail, advice)]
    return [finite, state, Finding("Repeatability", "ok", "Identical inputs give the same bits.")]


def _padding(adapter: Adapter, counts: np.ndarray) -> Finding:
    convention = adapter.convention
    if convention.time_in_outputs == 2 != convention.declared.time_in_outputs:
        detail = "There is a score for each time step, and not for each class."
        return Finding("Scores", "failed", detail, _CLASSES_LAST)
    native = adapter(adapter.tensor(counts[None]))
    try:
        padded = adapter(adapter.tensor(pad([counts], len(counts) + _PADDING_STEPS)[0]))
    except ModelError:
        return Finding("Padding", "ok", "The model takes inputs of one length only.")
    if native.shape != padded.shape:
        detail = "The number of scores grows with the input's length."
        return Finding("Scores", "failed", detail, _CLASSES_LAST)
    if (gap := gaps(native, padded)[0]) <= ROUNDING:
        return Finding("Padding", "ok", "Silent steps at the end leave the scores as they are.")
    return Finding(
        "Padding",
        "note",
        f"{_PADDING_STEPS} silent steps at the end change the scores by {gap:.2g} of their size.",
        "The audit never pads. Results from padded batches may differ from its own.",
    )
