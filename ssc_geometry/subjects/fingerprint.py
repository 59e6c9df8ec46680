"""What a user's model is made of, in hashes, so that a study stays one model's."""

import hashlib
import inspect
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from ssc_geometry.graph.trace import Trace, record
from ssc_geometry.models.adapter import Adapter, ModelError
from ssc_geometry.models.authors import Author, author_of_class, package_of
from ssc_geometry.models.checkpoint import state_sha256
from ssc_geometry.models.draws import seeded
from ssc_geometry.models.outside import functions_used
from ssc_geometry.models.state import members, slots
from ssc_geometry.subjects.check.runs import PROBE_STEPS
from ssc_geometry.support.version import __version__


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
    # Not a library's code: it may be upgraded, and the study still be replayed.
    kinds = dict.fromkeys(map(type, adapter.holders.values()))
    found: dict[str, Any] = {
        f"the code of {kind.__qualname__}": _source(kind)
        for kind in kinds
        if author_of_class(kind) is Author.USER
    }
    for path, holder in adapter.holders.items():
        for slot in slots(path, holder):
            if slot.path not in adapter.state_paths and slot.store != "_memories":
                found[f"the attribute {slot.path}"] = _plain(slot.get())
    if isinstance(adapter.model, partial):
        found["the arguments bound to it"] = _plain([adapter.model.args, adapter.model.keywords])
    found |= _steady_outside(adapter, counts) | _operations(adapter, counts)
    return {name: _digest(repr(value).encode()) for name, value in found.items()}


def _operations(adapter: Adapter, counts: np.ndarray) -> dict[str, Any]:
    """What the model does to its input, however its code says it.

    Other software may do the same by other operations, so the entry's name says where it holds.
    """
    counts = counts[:PROBE_STEPS] if adapter.convention.any_length else counts
    with seeded(0), suppress(ModelError):
        trace = record(adapter.forward, adapter.tensor(counts[None]))
        if trace.is_whole:
            packages = {package_of(k) for h in adapter.holders.values() for k in type(h).__mro__}
            modules = [sys.modules.get(name) for name in sorted(packages | {"torch"})]
            versions = filter(None, (getattr(module, "__version__", None) for module in modules))
            where = [__version__, *map(str, versions), platform.machine(), trace.input.device.type]
            name = f"its operations on {len(counts)} steps ({', '.join(where)})"
            return {name: list(_from_scores_to_input(trace))}
    return {}


def _from_scores_to_input(trace: Trace) -> Iterator[tuple[str, list[Any]]]:
    """`Trace.digest` would also take in logs, and the reset of what an earlier use has left."""
    needed = {place.memory[0] for place in trace.outputs if place} & trace.varying
    for operation in reversed(trace.operations):
        if any(place.memory[0] in needed for place in operation.results):
            needed |= {place.memory[0] for place in operation.reads} & trace.varying
            # A membrane at rest may be the number 0 in one run, and a tensor in another.
            numbers = [x for x in operation.arguments.values() if isinstance(x, int | float) and x]
            yield str(operation.func), numbers


def _steady_outside(adapter: Adapter, counts: np.ndarray) -> dict[str, Any]:
    """What differs after another input is state, a counter or a log."""
    runs = [_outside(adapter, x) for x in (np.ones_like(counts), counts)]
    return {name: value for name, value in runs[0].items() if runs[1].get(name) == value}


def _outside(adapter: Adapter, counts: np.ndarray) -> dict[str, list[str]]:
    def run() -> None:
        with suppress(ModelError):
            adapter(adapter.tensor(counts[None]))

    found: dict[str, list[str]] = {}  # Several functions may have one name, as lambdas do.
    for code, variables in functions_used(run).items():
        if code.co_name.isidentifier():  # A lambda's source is the whole statement around it.
            found.setdefault(f"the code of {code.co_qualname}", []).append(_source(code))
        for name, value in variables.items():
            entry = f"the variable {name} that {code.co_qualname} reads"
            found.setdefault(entry, []).append(repr(_plain(value)))
    return found


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def _source(code: Any) -> str:
    with suppress(OSError, TypeError):  # Built-in, or typed into a prompt.
        return inspect.getsource(code)
    return ""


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
