"""The ways in which a model that takes one step a call may want its state handed back to it."""

import inspect
import re
from contextlib import suppress
from typing import Any

import numpy as np
from torch import Tensor

from ssc_geometry.models.adapter import Adapter, ModelError
from ssc_geometry.models.layouts import Carry
from ssc_geometry.subjects.check.runs import trial

_STATE = re.compile(
    r"state|mem|hid|carry|syn|spk|spike|prev|cache|volt|potential|current|trace|adapt"
    r"|^(h|hx|c|s|z|u|v|i)(\d+|_\w+)?$"
)
_NO_STATE = re.compile(r"mask|len|label|target|time|record|return|device|dtype|thr|_th$|^(dt|t|y)$")


def carries(adapter: Adapter, probe: np.ndarray, has_own_state: bool) -> list[Carry]:
    """Those that fit the model's parameters and outputs in number, the commonest first.

    A parameter that is not named like state gets it only if the model has no other memory.
    """
    possible = _parameters(adapter.model)
    parameters = tuple(p for p in possible if _STATE.search(p.name))
    if not has_own_state:
        parameters = possible
    if not parameters:
        return []
    output = None
    with trial(adapter), suppress(ModelError):
        handing_back = adapter.called(carry=Carry("whole", parameters))
        output = handing_back.output(adapter.tensor(probe[None, :1]))
    members = len(output) if isinstance(output, tuple | list) else 0
    if any(parameter.kind == parameter.VAR_POSITIONAL for parameter in parameters):
        return [Carry("rest", parameters)] if members > 1 else []
    fits = [
        (Carry("rest", parameters), members == len(parameters) + 1),
        (Carry("all", parameters), members == len(parameters)),
        (Carry("whole", parameters), len(parameters) == 1),
    ]
    return [carry for carry, fitting in fits if fitting]


def surely_takes_state(adapter: Adapter) -> bool:
    return any(_STATE.search(parameter.name) for parameter in _parameters(adapter.model))


def _parameters(model: Any) -> tuple[inspect.Parameter, ...]:
    """Those after the input whose default, if they have one, could stand for rest."""
    try:
        first, *others = inspect.signature(getattr(model, "forward", model)).parameters.values()
    except (TypeError, ValueError):  # It is built in, and has no signature.
        return ()
    if first.kind == first.VAR_POSITIONAL:  # A wrapper, such as torch.compile's.
        return (first,)
    return tuple(
        parameter
        for parameter in others
        if parameter.kind != parameter.VAR_KEYWORD
        and _could_be_rest(parameter.default)
        and not _NO_STATE.search(parameter.name)
    )


def _could_be_rest(default: Any) -> bool:
    if default is None or default is inspect.Parameter.empty:
        return True
    is_zero = type(default) in (int, float) and default == 0
    return is_zero or isinstance(default, dict | list | tuple | Tensor)
