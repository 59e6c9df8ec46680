"""What a user's model is made of, in hashes, so that a study stays one model's."""

import hashlib
import inspect
import re
import sys
import sysconfig
from contextlib import suppress
from functools import partial
from types import CodeType, SimpleNamespace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from ssc_geometry.models.adapter import Adapter, ModelError
from ssc_geometry.models.checkpoint import state_sha256
from ssc_geometry.models.outside import functions_used
from ssc_geometry.models.state import members, slots

# Bytecode differs between versions of Python, so its entries carry the version in their names.
_PYTHON = f"(as compiled by {sys.implementation.cache_tag})"


def model_sha256(adapter: Adapter, leave_out: frozenset[str] = frozenset()) -> str:
    """Its name, source, structure and state dict, without the entries of `leave_out`."""
    model = adapter.model
    module = adapter.owner if isinstance(adapter.owner, nn.Module) else nn.Module()
    structure = re.sub(r"0x[0-9a-f]+", "", repr(module))
    with adapter.evaluating():
        adapter.rest()
        entries = {name: t for name, t in module.state_dict().items() if name not in leave_out}
        weights = state_sha256(cast(nn.Module, SimpleNamespace(state_dict=lambda: entries)))
    source = _source(model if inspect.isroutine(model) else type(model))
    return hashlib.sha256(repr((adapter.name, source, structure, weights)).encode()).hexdigest()


def settings(adapter: Adapter, counts: np.ndarray) -> dict[str, str]:
    """A short hash of each attribute and outer variable that no call changes, and of the code."""
    found: dict[str, Any] = {}
    for path, holder in adapter.holders.items():
        if _is_users(type(holder)) and f"the code of {type(holder).__qualname__}" not in found:
            found[f"the code of {type(holder).__qualname__}"] = _source(type(holder))
        for slot in slots(path, holder):
            value = slot.get()
            if slot.path in adapter.state_paths or slot.store == "_memories":
                continue
            if inspect.isfunction(value):
                found[f"the function {slot.path} {_PYTHON}"] = _function(value)
            else:
                found[f"the attribute {slot.path}"] = _plain(value)
    if callable(adapter.convention.readout):
        found[f"the readout {_PYTHON}"] = _function(adapter.convention.readout)
    if isinstance(adapter.model, partial):
        found["the arguments bound to it"] = _plain([adapter.model.args, adapter.model.keywords])
    found |= _steady_outside(adapter, counts)
    return {name: _digest(repr(value).encode()) for name, value in found.items()}


def _steady_outside(adapter: Adapter, counts: np.ndarray) -> dict[str, Any]:
    """What differs after another input is state, a counter or a log."""
    runs = [_outside(adapter, x) for x in (counts, np.ones_like(counts), counts)]
    return {name: value for name, value in runs[1].items() if runs[2].get(name) == value}


def _outside(adapter: Adapter, counts: np.ndarray) -> dict[str, list[str]]:
    def run() -> None:
        with suppress(ModelError):
            adapter(adapter.tensor(counts[None]))

    found: dict[str, list[str]] = {}  # Several functions may have one name, as lambdas do.
    for code, variables in functions_used(run).items():
        described = {f"the function {code.co_qualname} {_PYTHON}": _bytecode(code)}
        for name, value in variables.items():
            described[f"the variable {name} that {code.co_qualname} reads"] = _plain(value)
        for name, value in described.items():
            found.setdefault(name, []).append(repr(value))
    return found


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def _source(code: Any) -> str:
    with suppress(OSError, TypeError):  # Built-in, or typed into a prompt.
        return inspect.getsource(code)
    return ""


def _is_users(kind: type) -> bool:
    """An installed library's version is recorded with the runtime, and may differ on a replay."""
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    return not file.startswith(sysconfig.get_path("purelib"))


def _plain(value: Any) -> list[Any]:
    """The numbers, text and tensors in a value. Of any other object, only the type."""
    described: list[Any] = []
    for member in members(value):
        if isinstance(member, Tensor):
            flat = member.detach().to_dense().cpu().flatten()
            flat = flat.dequantize() if flat.is_quantized else flat.clone()
            described.append(
                (list(member.shape), _digest(flat.view(torch.uint8).numpy().tobytes()))
            )
        elif isinstance(member, np.ndarray) and not member.dtype.hasobject:
            described.append((member.shape, _digest(member.tobytes())))
        elif isinstance(member, int | float | np.number):
            described.append(complex(member))
        else:
            described.append(member if isinstance(member, str) else type(member).__name__)
    return described


def _function(function: Any) -> Any:
    """Its code, with the numbers and text that it takes from outside."""
    if isinstance(function, partial):
        return _function(function.func), _plain([function.args, function.keywords])
    if not inspect.isfunction(function):
        return getattr(function, "__name__", type(function).__name__)
    outside = inspect.getclosurevars(function)
    taken = [*outside.nonlocals.values(), *outside.globals.values()]
    constants = [value for value in taken if isinstance(value, int | float | str | Tensor)]
    defaults = [function.__defaults__, function.__kwdefaults__]
    return _bytecode(function.__code__), _plain([constants, defaults])


def _bytecode(code: CodeType) -> Any:
    constants = [
        _bytecode(c) if isinstance(c, CodeType) else sorted(map(repr, c)) if _is_set(c) else c
        for c in code.co_consts
    ]
    return code.co_code, code.co_names, constants


def _is_set(constant: Any) -> bool:
    """A set's order differs from process to process."""
    return isinstance(constant, frozenset)
