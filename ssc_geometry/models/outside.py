"""What a model takes from outside itself: the user's functions, and the numbers that these read.

Much research code keeps its threshold and its leak in global variables, and its neuron in a plain
function. Neither is in the model's source, structure or state dict.
"""

import dis
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

import numpy as np
from torch import Tensor

from ssc_geometry.models.authors import Author, author_of_file
from ssc_geometry.models.parts import follow_calls
from ssc_geometry.models.state import members

Variables = dict[str, list[Any]]


def functions_used(run: Callable[[], Any]) -> dict[CodeType, Variables]:
    """The user's functions that `run` calls, each with the outer variables that it reads."""
    used: dict[CodeType, Variables] = {}

    def on_call(frame: FrameType) -> None:
        code = frame.f_code
        if code not in used and author_of_file(code.co_filename) is Author.USER:
            used[code] = dict(_outer_variables(frame))

    follow_calls(run, on_call)
    return used


def replaced_tensors(run: Callable[[], Any]) -> list[str]:
    """The outer variables that hold other tensors after `run` than before, as state does."""
    before, after = functions_used(run), functions_used(run)
    return [
        name
        for code, variables in after.items()
        if code.co_name not in ("<genexpr>", "<listcomp>")  # They read their function's arguments.
        for name, values in variables.items()
        if _tensor_ids(values) != _tensor_ids(before.get(code, {}).get(name, values))
    ]


def _tensor_ids(values: list[Any]) -> list[int]:
    return [id(value) for value in values if isinstance(value, Tensor)]


def _outer_variables(frame: FrameType) -> Iterator[tuple[str, list[Any]]]:
    """Those that hold numbers. Of an object such as `args`, the attributes that the code names."""
    code = frame.f_code
    loaded = (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    outer = {name: frame.f_globals.get(name) for name in loaded}
    outer |= {name: frame.f_locals.get(name) for name in code.co_freevars}
    for name, value in outer.items():
        if hasattr(value, "__dict__") and not isinstance(value, Tensor | dict):
            named = {key: own for key, own in vars(value).items() if key in code.co_names}
            candidates = {f"{name}.{key}": own for key, own in named.items()}
        else:
            candidates = {name: value}
        for path, candidate in candidates.items():
            if numbers := list(filter(_is_numeric, members(candidate))):
                yield path, numbers


def _is_numeric(value: Any) -> bool:
    """Flags and text are left out: most only say what to log, or which device to use."""
    is_number = isinstance(value, int | float | np.number) and not isinstance(value, bool)
    return is_number or isinstance(value, Tensor | np.ndarray)
