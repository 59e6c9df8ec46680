"""The paper's execution findings as a short test of any model, run before every audit."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from torch import nn

from ssc_geometry.data.binning import pad
from ssc_geometry.models.adapter import Adapter, ModelError
from ssc_geometry.models.draws import seeded
from ssc_geometry.subjects.check.coupling import check_batches
from ssc_geometry.subjects.check.habits.trials import busy, trial, watch
from ssc_geometry.subjects.check.verdict import ROUNDING, Finding, Verdict, gaps

SAMPLES = 6
_PADDING_STEPS = 7
_CLASSES_LAST = "Put the classes on the output's last axis."


def check_model(
    adapter: Adapter, inputs: Sequence[np.ndarray], habits: Sequence[Finding] = ()
) -> Verdict:
    """`inputs` are a few count arrays [T,F]; shifted copies make up for too few.

    `habits` are the findings with which the adapter was fitted to the model.
    """
    shifted = [np.roll(inputs[i % len(inputs)], i // len(inputs), (0, 1)) for i in range(SAMPLES)]
    batch, _ = pad(shifted)
    findings = [_mode(adapter), *habits]
    if Verdict(findings).failures:
        return Verdict(findings)
    with adapter.evaluating():
        known = {finding.name for finding in habits}
        findings += [f for f in _repeats(adapter, batch) if f.name not in known or f.status != "ok"]
        if Verdict(findings).failures:
            return Verdict(findings)
        of_batches = check_batches(adapter, batch)
        findings += [*of_batches, _padding(adapter, batch[0])]
    rows_draw_apart = adapter.draw is not None and not adapter.draw.tensors
    is_coupled = any(finding.status == "handled" for finding in of_batches)
    return Verdict(findings, not (is_coupled or rows_draw_apart))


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


def _repeats(adapter: Adapter, batch: np.ndarray) -> list[Finding]:
    """Equal seeds take randomness out. What still differs is carried over from earlier calls."""

    def run(row: int, seed: int) -> np.ndarray:
        with seeded(seed):
            return adapter(adapter.tensor(batch[row][None]))

    rows = (0, 0, 1, 2, 0, 1, 2)
    results = []
    for turn, row in enumerate(rows):
        if turn in (1, 5):  # State that dies away in an input's silent end would not be seen.
            with seeded(0), suppress(ModelError):
                adapter(adapter.tensor(busy(batch[:1].shape, turn, turn)))
        results.append(run(row, 0))
    scores = np.concatenate(results)
    if not np.isfinite(scores).all():
        advice = "Look for a division by zero or an overflow; silent steps are a common cause."
        return [Finding("Finite scores", "failed", "Some scores are NaN or infinite.", advice)]
    finite = Finding("Finite scores", "ok", "All scores are finite.")
    first = scores[[rows.index(row) for row in rows]]
    if (drift := gaps(scores, first).max()) > ROUNDING:
        detail = (
            f"An input's scores change by {drift:.2g} of their size from call to call, under "
            "equal seeds: the model keeps state, or has a random generator of its own."
        )
        advice = "Give `reset` a function that returns the model to rest."
        return [finite, Finding("State between calls", "failed", detail, advice)]
    state = Finding("State between calls", "ok", "Earlier calls leave no trace.")
    if adapter.library_resets or adapter.reset or adapter.own_rest.values:
        state = Finding(state.name, "ok", "The model is reset before each call, and that suffices.")
    reseeded = np.concatenate([run(row, seed) for seed, row in enumerate(rows, start=1)])
    if (noise := gaps(reseeded, first).max()) > (ROUNDING if drift else 0):
        detail = f"Identical inputs give scores that differ by {noise:.2g} of their size at random."
        advice = "Start states from zero, and switch off dropout, noise and sampling (eval mode)."
        return [finite, state, Finding("Repeatability", "failed", detail, advice)]
    if drift:
        detail = f"Identical inputs differ by rounding ({drift:.0e} of the scores' size)."
        advice = "torch.use_deterministic_algorithms(True) usually removes that."
        return [finite, state, Finding("Repeatability", "note", detail, advice)]
    return [finite, state, Finding("Repeatability", "ok", "Identical inputs give the same bits.")]


def _padding(adapter: Adapter, counts: np.ndarray) -> Finding:
    native = adapter(adapter.tensor(counts[None]))
    if native.size == len(counts) and _has_time_last(adapter, counts.shape):
        detail = "There is a score for each time step, and not for each class."
        return Finding("Padding", "failed", detail, _CLASSES_LAST)
    try:
        padded = adapter(adapter.tensor(pad([counts], len(counts) + _PADDING_STEPS)[0]))
    except ModelError:
        return Finding("Padding", "ok", "The model takes inputs of one length only.")
    if native.shape != padded.shape:
        detail = "The number of scores grows with the input's length."
        return Finding("Padding", "failed", detail, _CLASSES_LAST)
    if (gap := gaps(native, padded)[0]) <= ROUNDING:
        return Finding("Padding", "ok", "Silent steps at the end leave the scores as they are.")
    return Finding(
        "Padding",
        "note",
        f"{_PADDING_STEPS} silent steps at the end change the scores by {gap:.2g} of their size.",
        "The audit never pads. Results from padded batches may differ from its own.",
    )


def _has_time_last(adapter: Adapter, shape: tuple[int, ...]) -> bool:
    """Time is the axis whose earlier half does not feel the later half of the input."""
    steps, half = shape[0], shape[0] // 2
    if not isinstance(adapter.readout, str) or not half:
        return False
    whole, shortened = busy(shape), busy(shape)
    shortened[half:] = 0
    try:
        with trial(adapter):
            a, b = (watch(adapter, x).outputs["returned 0"] for x in (whole, shortened))
    except ModelError:
        return False
    changed = a != b
    causal = [
        axis
        for axis, length in enumerate(changed.shape)
        if length == steps and not changed.narrow(axis, 0, half).any()
    ]
    return causal == [2] and bool(changed.any())
