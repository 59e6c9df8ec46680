"""Choose among the readings of a model. It has memory along its time axis, and along no other."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from ssc_geometry.models.adapter import Adapter, ModelError, NoTensorError
from ssc_geometry.models.layouts import takes_frames, takes_steps, with_time_at
from ssc_geometry.subjects.check.batch_sizes import least_batch
from ssc_geometry.subjects.check.reading import Reading, read
from ssc_geometry.subjects.check.runs import differing, traced
from ssc_geometry.subjects.check.state import StateOutOfReach
from ssc_geometry.subjects.check.verdict import Finding, Status

_PROPOSED = {
    "BTF": "takes sequences with the batch first",
    "TBF": "takes sequences with time first",
    "BF": "takes one step a call",
    "BFT": "takes sequences with time last",
    "BTCHW": "takes sequences of frames with the batch first",
    "TBCHW": "takes sequences of frames with time first",
    "BCHW": "takes one frame a call",
    "BCHWT": "takes sequences of frames with time last",
    "BCTHW": "takes sequences of frames with time after the channels",
}


def settle_convention(
    adapter: Adapter, counts: np.ndarray, seed: int, time_axis: int = 0
) -> tuple[Adapter, list[Finding]]:
    """`counts` is one input [T,F], which had time on `time_axis` as the user gave it.

    Raises ModelError if the model gives no scores in any way.
    """
    if time_axis and adapter.convention.layout == "BTF":  # It most likely takes them as they were.
        adapter = adapter.called(layout=with_time_at(time_axis, adapter.convention.frame_shape))
    try:
        chosen = _choose(adapter, counts, seed, time_axis)
    except StateOutOfReach as state:
        if state.lacks_option:
            raise ModelError(f"{state.finding.detail} {state.finding.advice}") from None
        return adapter, [state.finding]
    return chosen.adapter, chosen.findings


def _choose(adapter: Adapter, counts: np.ndarray, seed: int, time_axis: int) -> Reading:
    given = read(adapter, counts, seed)
    if isinstance(given.error, NoTensorError) and adapter.convention.readout is None:
        raise given.error
    adapter = replace(adapter, found=given.adapter.found)

    @cache
    def tried(layout: str) -> Reading:
        return (
            given if layout == given.layout else read(adapter.called(layout=layout), counts, seed)
        )

    def in_a_batch(layout: str) -> Reading:
        reading = tried(layout)
        if reading.error is None or isinstance(reading.error, NoTensorError):
            return reading
        size = least_batch(reading.adapter, counts)
        return (
            read(adapter.called(layout=layout, least_batch=size), counts, seed) if size else reading
        )

    others = _other_layouts(given)
    if takes_steps(given.layout) and not given.error:
        return _of_stepped(given, [tried(name) for name in others if not takes_steps(name)])
    if given.remembers and not takes_steps(given.layout):  # It has memory within a call.
        others = [name for name in others if not takes_steps(name)]
    # A batch of another size is tried only for a model that gives no scores on one input.
    for reading_of, layouts in ((tried, others), (in_a_batch, others[:1] if given.error else [])):
        for reading in map(reading_of, [given.layout, *layouts]):
            if reading.remembers and not reading.error:
                return _switched(given, reading)
            if not (time_axis or reading.remembers) and (refusal := _misplaced(reading, 0)):
                return refusal
        given = reading_of(given.layout)
        if not given.error:
            break
    return _without_memory(given, others, tried, time_axis)


def _other_layouts(given: Reading) -> list[str]:
    """The likeliest first. Frames are tried only if flat input fails, and are never flattened."""
    has_frames = len(given.adapter.convention.frame_shape) > 1
    kinds = {takes_frames(given.layout)} | ({True} if has_frames and given.error else set())
    if not has_frames:
        kinds = {False}
    others = [name for name in _PROPOSED if name != given.layout and takes_frames(name) in kinds]
    return sorted(others, key=lambda name: (takes_steps(name), takes_frames(name)))


def _with_finding(reading: Reading, status: Status, detail: str, advice: str) -> Reading:
    finding = Finding("Layout", status, detail, advice)
    return replace(reading, findings=[finding, *reading.findings])


def _switched(given: Reading, other: Reading) -> Reading:
    if other.layout == given.layout:
        return other
    fault = "gives no scores" if given.error else "has no memory from one step to the next"
    detail = f"The model {_PROPOSED[other.layout]}: as {given.layout} it {fault}."
    return _with_finding(other, "handled", detail, f'It is audited with layout="{other.layout}".')


def _misplaced(reading: Reading, time_axis: int) -> Reading | None:
    if (axis := reading.other_time_axis()) is None:
        return None
    time_axis %= 1 + len(reading.adapter.convention.frame_shape)
    axis -= axis <= time_axis  # As the user counts the axes.
    detail = (
        f"The model has no memory along axis {time_axis} of an input, which was taken for time, "
        f"but has along axis {axis}."
    )
    advice = (
        f"If that one is time, pass time_axis={axis}. Otherwise name the axes that the model "
        'takes, as in layout="BFT".'
    )
    return _with_finding(reading, "failed", detail, advice)


def _refused(given: Reading, other: Reading) -> Reading:
    advice = (
        f'Pass layout="{other.layout}", with the network itself as the model, and turn its outputs '
        'at every step into scores with a readout, such as readout="sum".'
    )
    if given.error:  # Inputs of the wrong size can fit another layout by chance.
        raise ModelError(
            f"{given.error} Check that it was built for steps of the shape "
            f"{list(given.adapter.convention.frame_shape)}. If so, it seems that the network "
            f"{_PROPOSED[other.layout]}. {advice}"
        ) from given.error
    detail = f"The network {_PROPOSED[other.layout]}, so as {given.layout} it is another function."
    return _with_finding(given, "failed", detail, advice)


def _of_stepped(given: Reading, sequences: list[Reading]) -> Reading:
    """A model of sequences often runs on single steps too, and takes another axis for time."""
    for other in sequences:
        if other.loops and other.probe is not None and other.trace.values:
            stepped = traced(given.adapter, other.probe[None]).values[0].ravel()
            whole = other.trace.values[0].ravel()
            if stepped.shape == whole.shape and differing(stepped, whole).any():
                is_certain = not (given.remembers or other.error)
                return _switched(given, other) if is_certain else _refused(given, other)
    if given.remembers:
        return given
    advice = "If the model returns its state, it must also take it: step(x, state=None)."
    return _with_finding(given, "note", "No step depends on an earlier one.", advice)


def _without_memory(
    given: Reading, layouts: list[str], tried: Callable[[str], Reading], time_axis: int
) -> Reading:
    """No reading both gives scores and has memory."""
    others = [tried(layout) for layout in layouts]
    if looping := [other for other in others if other.loops and not given.remembers]:
        return _refused(given, looping[0])
    for reading in [given, *others] if time_axis else []:
        if not reading.remembers and (refusal := _misplaced(reading, time_axis)):
            return refusal
    if given.error is None:
        return given
    working = {other.layout: other for other in others if not other.error}
    if with_frames := working.get(given.layout.replace("F", "CHW")):
        return _switched(given, with_frames)
    if time_axis and "BTF" in working:
        return working["BTF"]
    hint, frame_shape = "", given.adapter.convention.frame_shape
    if working:
        names = " or ".join(f'layout="{name}"' for name in working)
        hint = f" It gives scores with {names}; pass that if it is the model's."
    elif len(frame_shape) > 1 and not takes_frames(given.layout):
        hint = (
            f' The inputs have frames of shape {list(frame_shape)}. layout="BTCHW", "TBCHW" or '
            '"BCHW" hands them to the model unflattened.'
        )
    if not time_axis:
        hint += " If time is not an input's first axis, pass time_axis."
    raise ModelError(f"{given.error}{hint}") from given.error
