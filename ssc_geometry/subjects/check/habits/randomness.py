"""Tell a random initial state, which one draw can stand for, from noise, which none can.

An initial state takes as many numbers for a long input as for a short one, and the steps come
after it. Noise takes numbers at every step, or comes after the steps.
"""

import random
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from ssc_geometry.models.adapter import Adapter, ModelError
from ssc_geometry.models.draws import Draw, Drawing, seeded
from ssc_geometry.subjects.check.habits.trials import differing, output_of, scores_of, trial, watch
from ssc_geometry.subjects.check.verdict import Finding


class _Metered(Drawing):
    """Also follows Python's and NumPy's streams, and counts the values made after a first draw."""

    def __init__(self) -> None:
        super().__init__()
        self.start = self.end = _other_streams()
        self.values_after = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        has_begun = self.values_after or self.drawn or _other_streams() != self.start
        result = super().__torch_dispatch__(func, types, args, kwargs)
        first = result[0] if isinstance(result, tuple | list) and result else result
        if has_begun and isinstance(first, Tensor):
            self.values_after += first.numel()
        return result

    @property
    def amount(self) -> tuple[int, int]:
        return sum(tensor.numel() for tensor in self.drawn), self.end


def _other_streams() -> int:
    _, keys, *position = np.random.get_state()
    return hash((random.getstate(), np.asarray(keys).tobytes(), *position))


class _Levelled(Drawing):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = super().__torch_dispatch__(func, types, args, kwargs)
        if self.drawn and self.drawn.pop().numel():
            result.fill_(0.5 if result.is_floating_point() else result.flatten()[0].clone())
        return result


class _Steady(Draw):
    """Every random tensor holds one value, so that chance cannot pass for memory or coupling."""

    @contextmanager
    def held(self) -> Iterator[None]:
        with seeded(self.seed), _Levelled():
            yield


def steadied(adapter: Adapter, probe: np.ndarray) -> Adapter:
    """Without chance, for as long as its other habits are being learned."""
    if adapter.draw:
        return adapter
    with trial(adapter), suppress(ModelError):
        start = _other_streams()
        with Drawing() as drawing:
            output_of(adapter, probe[None])
        if not drawing.drawn and _other_streams() == start:
            return adapter
    return replace(adapter, draw=_Steady(0))


def with_draw(
    adapter: Adapter, probe: np.ndarray, counts: np.ndarray, seed: int
) -> tuple[Adapter, list[Finding]]:
    if adapter.draw is None and not callable(adapter.readout):
        return adapter, []
    adapter = replace(adapter, draw=None)
    meter = _meter(adapter, probe, seed)
    if meter is None or (not meter.drawn and meter.end == meter.start):
        return adapter, []
    if _is_initial_state(meter, _meter(adapter, np.concatenate([probe, probe]), seed), len(probe)):
        # What Python or NumPy draws cannot be given to every row.
        shared = meter.end == meter.start and not adapter.fixed_batch
        draw = Draw(seed, tuple(meter.drawn) if shared else ())
        advice = (
            f"An input and its neighbors share one draw: that for one input alone after seeding "
            f"with {seed}. The option seed gives another."
        )
        finding = Finding("Random start", "handled", "The initial state is random.", advice)
        return replace(adapter, draw=draw), [finding]
    return _with_noise(adapter, [probe, counts], seed)


def _meter(adapter: Adapter, counts: np.ndarray, seed: int) -> _Metered | None:
    with trial(adapter), seeded(seed), suppress(ModelError):
        with _Metered() as meter:
            adapter(adapter.tensor(counts[None]))
        meter.end = _other_streams()
        return meter
    return None


def _is_initial_state(meter: _Metered, of_longer: _Metered | None, steps: int) -> bool:
    if of_longer:
        return meter.amount == of_longer.amount and meter.values_after < of_longer.values_after
    # The model takes one length only, so the draws' number and shapes must tell.
    sizes = [tensor.numel() for tensor in meter.drawn]
    has_time = any(tensor.ndim > 2 and steps in tensor.shape[:2] for tensor in meter.drawn)
    return len(sizes) < steps and not has_time and meter.values_after >= steps * max([1, *sizes])


def _with_noise(
    adapter: Adapter, inputs: list[np.ndarray], seed: int
) -> tuple[Adapter, list[Finding]]:
    """Some libraries draw noise and multiply it by zero. That is no reason to refuse."""
    one, other = (replace(adapter, draw=Draw(number)) for number in (seed, seed + 1))
    is_felt = False
    for counts in inputs:
        a, b = (scores_of(held, counts[None]) for held in (one, other))
        if a is not None and b is not None and not np.array_equal(a, b, equal_nan=True):
            detail = "Identical inputs give scores that differ at random, and not by their start."
            advice = (
                "Switch off dropout, noise and sampling in evaluation mode. If only the initial "
                f"state is random, the layout is not {adapter.layout}: pass the model's own."
            )
            return adapter, [Finding("Repeatability", "failed", detail, advice)]
        seen = []
        for held in (one, other):
            with trial(held):
                seen.append(watch(held, counts))
        is_felt |= bool(differing(seen[0].outputs, seen[1].outputs))
        is_felt |= bool(differing(seen[0].state, seen[1].state))
    if not is_felt:
        return adapter, []
    detail = "There is noise inside the model, which did not reach the scores that were tried."
    advice = f"Each input is evaluated alone, after seeding with {seed}."
    return one, [Finding("Noise", "handled", detail, advice)]
