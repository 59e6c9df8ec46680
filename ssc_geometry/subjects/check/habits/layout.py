"""Whether the given layout is the model's.

A model has memory along its time axis and along no other. One that takes a step a call has none
within a call, and has it from call to call.
"""

from dataclasses import replace
from functools import cache

import numpy as np
import torch

from ssc_geometry.models.adapter import Adapter, ModelError
from ssc_geometry.models.layouts import LAYOUTS, takes_frames, takes_steps
from ssc_geometry.subjects.check.habits.attempt import Attempt, attempt
from ssc_geometry.subjects.check.habits.batch_size import (
    ignores_batch_size,
    sizes_to_try,
    with_fixed_batch,
)
from ssc_geometry.subjects.check.habits.trials import scores_of, trial, watch
from ssc_geometry.subjects.check.verdict import Finding

_MEANING = {
    "BTF": "takes sequences with the batch first",
    "TBF": "takes sequences with time first",
    "BF": "takes one step a call",
    "BTCHW": "takes sequences of frames with the batch first",
    "TBCHW": "takes sequences of frames with time first",
    "BCHW": "takes one frame a call",
}


def find_layout(adapter: Adapter, counts: np.ndarray) -> tuple[Attempt, list[Finding]]:
    given = attempt(adapter, counts)
    if given.hides_state:
        return given, []

    @cache
    def tried(layout: str) -> Attempt:
        return attempt(replace(adapter, layout=layout, found=given.adapter.found), counts)

    sequences, steps = _other_layouts(adapter, given)
    if takes_steps(adapter.layout) and not given.error:
        return _of_stepped(given, [tried(layout) for layout in sequences])
    if not given.error and not ignores_batch_size(given.adapter, given.probe):
        # A layer built for one batch size cuts a lone input up in either order of the axes.
        swapped = tried(sequences[0])
        if not swapped.error and _has_own_size(swapped) and not _has_own_size(given):
            return _switched(given, swapped, "mixes the inputs of a batch")
    if given.remembers and not given.error:
        return given, []
    if given.remembers and not takes_steps(adapter.layout):
        steps = []  # It has memory within a call.
    for layout in sequences + steps:
        other = tried(layout)
        if other.hides_state:
            return other, []
        if other.has_dynamics and not other.error:
            return _switched(given, other)
        if other.has_dynamics and not given.remembers:
            return _refused(given, other)
    if given.error is None:
        return given, []
    return _without_memory(given, [tried(layout) for layout in sequences + steps], counts)


def _has_own_size(tried: Attempt) -> bool:
    return with_fixed_batch(tried.adapter, tried.probe)[0].fixed_batch is not None


def _other_layouts(adapter: Adapter, given: Attempt) -> tuple[list[str], list[str]]:
    """Of sequences and of steps. Frames are tried only if flat input fails, and never flattened."""
    has_frames = len(adapter.frame_shape) > 1
    kinds = {takes_frames(adapter.layout)} | ({True} if has_frames and given.error else set())
    others = [name for name in LAYOUTS if name != adapter.layout and takes_frames(name) in kinds]
    others.sort(key=lambda name: (takes_frames(name), name[:2] != adapter.layout[:2]))
    return [n for n in others if not takes_steps(n)], [n for n in others if takes_steps(n)]


def _switched(
    given: Attempt, other: Attempt, fault: str = "has no memory from one step to the next"
) -> tuple[Attempt, list[Finding]]:
    layout, was = other.adapter.layout, given.adapter.layout
    fault = "gives no scores" if given.error else fault
    detail = f"The model {_MEANING[layout]}: as {was} it {fault}."
    return other, [Finding("Layout", "handled", detail, f'It is audited with layout="{layout}".')]


def _refused(given: Attempt, other: Attempt) -> tuple[Attempt, list[Finding]]:
    layout, was = other.adapter.layout, given.adapter.layout
    detail = f"The network {_MEANING[layout]}, so as {was} it would be another function."
    advice = (
        f'Pass layout="{layout}", with the network itself as the model, and turn its outputs at '
        'every step into scores with a readout, such as readout="sum".'
    )
    if given.error:
        # Inputs of the wrong size can fit another layout by chance, so this is no certainty.
        raise ModelError(
            f"{given.error} Check that it was built for steps of the shape "
            f"{list(given.adapter.frame_shape)}. If so, it seems that the network "
            f"{_MEANING[layout]}. {advice}"
        ) from given.error
    return given, [Finding("Layout", "failed", detail, advice)]


def _of_stepped(given: Attempt, sequences: list[Attempt]) -> tuple[Attempt, list[Finding]]:
    """A model of sequences often runs on single steps too, and takes another axis for time."""
    for other in sequences:
        if other.has_dynamics and _outputs_conflict(given, other):
            is_certain = not (given.remembers or other.error)
            return _switched(given, other) if is_certain else _refused(given, other)
    if given.remembers:
        return given, []
    detail = "No step depends on an earlier one."
    advice = "If the model returns its state, it must also take it: step(x, state=None)."
    return given, [Finding("Layout", "note", detail, advice)]


def _outputs_conflict(stepped: Attempt, whole: Attempt) -> bool:
    """Whether both give an output for every step, and these are not the same."""
    outputs = []
    for adapter in (stepped.adapter, whole.adapter):
        with trial(adapter):
            outputs.append(watch(adapter, whole.probe).outputs.get("returned 0", torch.empty(0)))
    a, b = (output.flatten() for output in outputs)
    return a.shape == b.shape and not torch.allclose(a, b, 1e-3, 1e-4)


def _without_memory(
    given: Attempt, others: list[Attempt], counts: np.ndarray
) -> tuple[Attempt, list[Finding]]:
    """The given layout gives no scores, and memory points to no other."""
    assert given.error is not None
    adapter = given.adapter
    for size in sizes_to_try(adapter, counts):
        padded = replace(adapter, fixed_batch=size)
        if scores_of(padded, counts[None]) is not None:
            return attempt(padded, counts), []
    working = [other for other in others if not other.error]
    for other in working:
        if other.adapter.layout == adapter.layout.replace("F", "CHW"):
            return _switched(given, other)
    hint = ""
    if working:
        names = " or ".join(f'layout="{other.adapter.layout}"' for other in working)
        hint = f" It gives scores with {names}; pass that if it is the model's."
    elif len(adapter.frame_shape) > 1 and not takes_frames(adapter.layout):
        hint = (
            f' The inputs have frames of shape {list(adapter.frame_shape)}. layout="BTCHW", '
            '"TBCHW" or "BCHW" hands them to the model unflattened.'
        )
    raise ModelError(f"{given.error}{hint}") from given.error
