"""The paper's execution findings as a short test of any model, run before every audit."""

import random
from collections.abc import Sequence

import numpy as np
import torch

from ssc_geometry.data.binning import pad
from ssc_geometry.models.adapter import Adapter, ModelError
from ssc_geometry.stages.check.batches import check_batches
from ssc_geometry.stages.check.findings import ROUNDING, Finding, Verdict, gaps

INPUTS = 6
_PADDING_STEPS = 7


def check_model(adapter: Adapter, inputs: Sequence[np.ndarray]) -> Verdict:
    """`inputs` are a few count arrays [T,F]; shifted copies make up for too few."""
    shifted = [np.roll(inputs[i % len(inputs)], i // len(inputs), (0, 1)) for i in range(INPUTS)]
    batch, _ = pad(shifted)
    findings = [_mode(adapter)]
    with adapter.evaluating():
        findings += _repeats(adapter, batch)
        if Verdict(findings).failures:
            return Verdict(findings)
        of_batches = check_batches(adapter, batch)
        findings += [*of_batches, _padding(adapter, batch[0])]
    return Verdict(findings, all(finding.status != "handled" for finding in of_batches))


def _mode(adapter: Adapter) -> Finding:
    if training := [name for name, module in adapter.module.named_modules() if module.training]:
        return Finding(
            "Training mode",
            "handled",
            f"{training[0] or 'The model'} is in training mode.",
            "The audit switches to evaluation mode and back. Call model.eval() in your own tests.",
        )
    return Finding("Training mode", "ok", "No module that can be seen is in training mode.")


def _repeats(adapter: Adapter, batch: np.ndarray) -> list[Finding]:
    """Equal seeds take randomness out. What still differs is carried over from earlier calls."""

    def run(row: int) -> np.ndarray:
        return adapter(adapter.tensor(batch[row][None]))

    def seeded(row: int, seed: int) -> np.ndarray:
        states = random.getstate(), np.random.get_state()
        with torch.random.fork_rng([adapter.device] if adapter.device != "cpu" else []):
            for reseed in (random.seed, np.random.seed, torch.manual_seed):
                reseed(seed)
            try:
                return run(row)
            finally:
                random.setstate(states[0])
                np.random.set_state(states[1])

    rows = (0, 0, 1, 2, 0, 1, 2)
    scores = np.concatenate([seeded(row, 0) for row in rows])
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
        advice = (
            "Give `reset` a function that returns the model to rest, or pass the module itself."
        )
        return [finite, Finding("State between calls", "failed", detail, advice)]
    state = Finding("State between calls", "ok", "Earlier calls leave no trace.")
    if adapter.library_resets or adapter.reset:
        state = Finding(state.name, "ok", "The model is reset before each call, and that suffices.")
    reseeded = np.concatenate([seeded(row, seed) for seed, row in enumerate(rows, start=1)])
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
    try:
        padded = adapter(adapter.tensor(pad([counts], len(counts) + _PADDING_STEPS)[0]))
    except ModelError:
        return Finding("Padding", "ok", "The model takes inputs of one length only.")
    if native.shape != padded.shape:
        detail = "The number of scores grows with the input's length."
        return Finding("Padding", "failed", detail, "Put the classes on the output's last axis.")
    if (gap := gaps(native, padded)[0]) <= ROUNDING:
        return Finding("Padding", "ok", "Silent steps at the end leave the scores as they are.")
    return Finding(
        "Padding",
        "note",
        f"{_PADDING_STEPS} silent steps at the end change the scores by {gap:.2g} of their size.",
        "The audit never pads. Results from padded batches may differ from its own.",
    )
