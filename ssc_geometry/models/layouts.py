"""How a model meets time: the axes of its input, and the loop for one that takes a step a call."""

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from ssc_geometry.errors import InputError


def checked_layout(text: str) -> str:
    layout = re.sub(r"\W", "", text).upper()
    others = layout.replace("B", "", 1).replace("T", "", 1)
    if (
        "B" not in layout
        or others not in ("F", "CHW")
        or (takes_steps(layout) and layout[0] != "B")
    ):
        raise InputError(
            "The layout must name the batch B, time T, and either features F or frames CHW, as in "
            f"BTF, TBF, BFT or BCTHW; or be BF or BCHW for one step a call. It is {layout}."
        )
    return layout


def takes_steps(layout: str) -> bool:
    return "T" not in layout


def takes_frames(layout: str) -> bool:
    return "C" in layout


def with_time_at(axis: int, frame_shape: Sequence[int]) -> str:
    """The layout of a batch of inputs whose own time axis is `axis`."""
    letters = "CHW" if len(frame_shape) > 1 else "F"
    position = axis % (len(frame_shape) + 1)
    position = len(letters) if position == len(frame_shape) else min(position, 2)
    return f"B{letters[:position]}T{letters[position:]}"


def arranged(batch: Tensor, layout: str, frame_shape: Sequence[int]) -> Tensor:
    """Counts [B,T,F] in a layout's order. Time is first for a model that takes steps."""
    if takes_frames(layout) and len(frame_shape) > 1:
        batch = batch.unflatten(2, frame_shape)
    if layout.startswith("BT"):
        return batch
    order = "T" + layout if takes_steps(layout) else layout
    # CHW stands for frames of any number of axes, so what comes after H is counted from the end.
    places = [order.index(letter) for letter in "BT"]
    places = [at - len(order) if "H" in order[:at] else at for at in places]
    return batch.movedim((0, 1), tuple(places)).contiguous()


@dataclass(frozen=True)
class Carry:
    """Which part of one step's output goes into the next call, and under which parameters.

    `rest`: all members but the first, as in `out, state = cell(x, state)`.
    `all`: every member, as in `spikes, v = cell(x, spikes, v)`.
    `whole`: the output as one, as in `h = cell(x, h)`.
    """

    part: Literal["rest", "all", "whole"]
    parameters: tuple[inspect.Parameter, ...]

    def call(self, model: Callable[..., Any], step: Tensor, last: Any) -> Any:
        if last is None:
            required = [p for p in self.parameters if p.default is p.empty and _is_named(p)]
            return model(step, **{parameter.name: None for parameter in required})
        state = [last] if self.part == "whole" else last[1:] if self.part == "rest" else last
        if not all(map(_is_named, self.parameters)):
            return model(step, *state)
        return model(step, **{p.name: s for p, s in zip(self.parameters, state, strict=True)})


def _is_named(parameter: inspect.Parameter) -> bool:
    return parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)


def stepped(model: Callable[..., Any], steps: Tensor, carry: Carry | None, axis: int) -> Any:
    """Call the model on each of `steps` [T,B,...], and stack its outputs along `axis`."""
    output, outputs = None, []
    for step in steps.unbind(0):
        output = carry.call(model, step, output) if carry else model(step)
        outputs.append(_each_member(output, lambda member: _kept(member, steps.shape[1])))
    return _stacked(outputs, output, axis)


def _each_member(output: Any, function: Callable[[Any], Any]) -> Any:
    if isinstance(output, dict):
        return {key: function(member) for key, member in output.items()}
    if isinstance(output, tuple | list):
        return dict(enumerate(map(function, output)))
    return function(output)


def _kept(member: Any, batch: int) -> Tensor | None:
    """A copy, since a layer may return the very tensor that its next step overwrites."""
    if not isinstance(member, Tensor | np.ndarray):
        return None
    copy = torch.as_tensor(member).clone()
    return copy[None] if batch == 1 and copy.ndim == 1 else copy  # squeeze() took the batch axis.


def _stacked(outputs: list[Any], last: Any, axis: int) -> Any:
    """In the form of one step's output. A member that is no tensor has its last value."""

    def stack(steps: list[Any], otherwise: Any) -> Any:
        return otherwise if steps[-1] is None else torch.stack(steps, min(axis, steps[-1].ndim))

    if isinstance(last, dict):
        return {key: stack([step[key] for step in outputs], last[key]) for key in last}
    if isinstance(last, tuple | list):
        stacks = [stack([step[i] for step in outputs], member) for i, member in enumerate(last)]
        return getattr(last, "_make", type(last))(stacks)
    return stack(outputs, last)
