"""Call a model in one layout, and see whether it runs, gives scores and remembers."""

from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from ssc_geometry.models.adapter import Adapter, ModelError
from ssc_geometry.models.draws import seeded
from ssc_geometry.models.layouts import Carry, takes_steps
from ssc_geometry.models.parts import borrowed, modules_used
from ssc_geometry.subjects.check.habits.carrying import carries, surely_takes_state
from ssc_geometry.subjects.check.habits.leaks import hidden_state, with_rest
from ssc_geometry.subjects.check.habits.randomness import steadied
from ssc_geometry.subjects.check.habits.trials import (
    PROBE_STEPS,
    Seen,
    busy,
    output_of,
    scores_of,
    trial,
    watch,
)
from ssc_geometry.subjects.check.verdict import ROUNDING, Finding

_FLIPPED = 0.01  # The share of a tensor that may differ because rounding flipped a spike.


@dataclass(frozen=True)
class Attempt:
    adapter: Adapter
    probe: np.ndarray  # A made-up input [T,F] that the model takes, if it takes any.
    error: ModelError | None  # Why it gives no scores.
    remembers: bool = False  # Whether the order of the steps matters anywhere in it.
    has_dynamics: bool = False  # Whether it matters in something that has rows and features.
    findings: list[Finding] = field(default_factory=list)
    hides_state: bool = False  # Then no further trial can be trusted.


def attempt(adapter: Adapter, counts: np.ndarray) -> Attempt:
    if not takes_steps(adapter.layout):
        return _attempt(adapter, counts)
    plain = _attempt(adapter, counts)
    if plain.hides_state:
        return plain
    options = carries(plain.adapter, plain.probe, has_own_state=plain.remembers)
    for carry in options:
        carried = _attempt(replace(adapter, carry=carry), counts)
        if carried.remembers:
            return replace(carried, findings=[_carried(carry), *carried.findings])
    if plain.error or plain.remembers or not surely_takes_state(adapter):
        return plain
    error = ModelError(
        "The model takes a state, but which of its outputs that is cannot be told. Wrap it in a "
        "function step(x, state=None) that returns (output, state)."
    )
    return replace(plain, error=error)


def _carried(carry: Carry) -> Finding:
    names = ", ".join(parameter.name for parameter in carry.parameters)
    return Finding("Carried state", "ok", f"Each step's state goes into the next as {names}.")


def _attempt(adapter: Adapter, counts: np.ndarray) -> Attempt:
    features = counts.shape[1]
    # A model may insist on its own length, or on counts like its own.
    probes = [busy((PROBE_STEPS, features)), busy(counts.shape), counts]
    for probe in probes:
        adapter = steadied(with_modules(adapter, probe), probe)
        try:
            rested, findings = with_rest(adapter, probe)
        except ModelError as error:
            failure = error
            continue
        rested = _with_output_axes(_with_stack_axis(rested, probe), probe)
        error_of_scores = _error_of_scores(rested, counts)
        if not error_of_scores and probe is not counts and scores_of(rested, probe[None]) is None:
            continue  # Its readout insists on the length.
        if not error_of_scores and (hidden := hidden_state(rested, probe)):
            return Attempt(rested, probe, None, findings=hidden, hides_state=True)
        return Attempt(rested, probe, error_of_scores, *_memory(rested, probe), findings)
    return Attempt(adapter, counts, failure)


def with_modules(adapter: Adapter, probe: np.ndarray) -> Adapter:
    """With the modules that the model, its reset and its readout use."""

    def run() -> None:
        with suppress(ModelError), borrowed(adapter.owner, everything=True), seeded(0):
            adapter(adapter.tensor(probe[None]))

    known = {id(holder) for holder in adapter.holders.values()}
    used = [module for module in modules_used(run) if id(module) not in known]
    return replace(adapter, found=(*adapter.found, *used)) if used else adapter


def _with_stack_axis(adapter: Adapter, probe: np.ndarray) -> Adapter:
    """A readout function was written for [T,B,C] or for [B,T,C]. Only one of them gives scores."""
    if not (takes_steps(adapter.layout) and callable(adapter.readout)):
        return adapter
    options = [adapter, replace(adapter, stack_axis=1)]
    for batch in (np.stack([probe, probe]), probe[None]):
        for option in options:
            if scores_of(option, batch) is not None:
                return option
    return adapter


def _with_output_axes(adapter: Adapter, probe: np.ndarray) -> Adapter:
    """A loop over x[:, t] that ends in torch.stack takes the batch first, and gives time first."""
    if takes_steps(adapter.layout) or not isinstance(adapter.readout, str):
        return adapter
    if scores_of(adapter, probe[None]) is not None:
        return adapter
    swapped = replace(adapter, swaps_axes=True)
    fits = all(scores_of(swapped, np.stack([probe] * rows)) is not None for rows in (1, 2))
    return swapped if fits else adapter


def _error_of_scores(adapter: Adapter, counts: np.ndarray) -> ModelError | None:
    """One step alone would hide swapped axes, so such an input is also tried at another length."""
    try:
        with trial(adapter):
            adapter(adapter.tensor(counts[None]))
        if len(counts) == 1 and _runs(adapter, longer := np.repeat(counts, PROBE_STEPS, 0)):
            return _error_of_scores(adapter, longer)
    except ModelError as error:
        return error
    return None


def _runs(adapter: Adapter, counts: np.ndarray) -> bool:
    with trial(adapter), suppress(ModelError):
        output_of(adapter, counts[None])
        return True
    return False


def _memory(adapter: Adapter, probe: np.ndarray) -> tuple[bool, bool]:
    """Reorder the steps. Without memory, each tensor stays as it is or is reordered likewise.

    The last step keeps its place, since to pick it out takes no memory.
    """
    order = np.arange(len(probe))
    order[:-1] = order[:-1][::-1]
    with trial(adapter):
        before = watch(adapter, probe)
    with trial(adapter):
        after = watch(adapter, probe[order])
    local = _local_to_a_step(adapter, probe, before) if adapter.draw else set()

    def ranks(a: dict[str, Tensor], b: dict[str, Tensor]) -> list[int]:
        names = (a.keys() & b.keys()) - local
        return [a[name].ndim for name in names if not _follows(a[name], b[name], order)]

    of_outputs, of_state = ranks(before.outputs, after.outputs), ranks(before.state, after.state)
    has_dynamics = max(of_outputs, default=0) >= 3 or max(of_state, default=0) >= 2
    return bool(of_outputs) or has_dynamics, has_dynamics


def _local_to_a_step(adapter: Adapter, probe: np.ndarray, before: Seen) -> set[str]:
    """The tensors that a change of every second step leaves as they were at all other steps.

    Random numbers stay in their places when steps are reordered, and would pass for memory.
    """
    changed = probe.copy()
    changed[::2] = np.roll(probe, 1, axis=0)[::2]
    with trial(adapter):
        after = watch(adapter, changed)
    a, b = before.outputs | before.state, after.outputs | after.state
    return {
        name
        for name in a.keys() & b.keys()
        for axis, size in enumerate(a[name].shape)
        if size == len(probe)
        and torch.equal(a[name].movedim(axis, 0)[1::2], b[name].movedim(axis, 0)[1::2])
    }


def _follows(before: Tensor, after: Tensor, order: np.ndarray) -> bool:
    if before.shape != after.shape or not before.numel():
        return before.shape == after.shape
    steps, index = len(order), torch.from_numpy(order)
    expected = [before]
    for axis, size in enumerate(before.shape):
        if size == steps:
            expected.append(before.index_select(axis, index))
    if before.ndim and len(before) % steps == 0:  # A module that is called several times a step.
        expected.append(before.unflatten(0, (steps, -1))[index].flatten(0, 1))
    tolerance = ROUNDING * float(before.abs().max())
    # Spikes are sparse, so differences are counted against the values that are not zero.
    allowed = _FLIPPED * int(before.count_nonzero())
    return any(int(((after - option).abs() > tolerance).sum()) <= allowed for option in expected)
