"""Operations that move elements around, or add them up at given positions."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ssc_geometry.graph.capture import lookups
from ssc_geometry.graph.capture.calls import Call, tensors_among
from ssc_geometry.graph.capture.complex_numbers import parts_of
from ssc_geometry.graph.capture.dtypes import (
    INDEX_TYPES,
    WHOLE_TYPES,
    check_whole_numbers,
    converted,
)
from ssc_geometry.graph.capture.formulas import scaled
from ssc_geometry.graph.capture.names import PAIR, ZERO, constant
from ssc_geometry.graph.capture.shadows import LARGEST_TENSOR
from ssc_geometry.graph.capture.symbols import Context, NoExactForm, Symbol

# They only move the elements of these arguments around.
MOVING = {
    "cat", "stack", "repeat", "roll", "flip", "pixel_shuffle", "embedding",
    "index", "index_select", "gather", "index_put", "index_copy", "index_fill", "fill", "scatter",
    "slice_scatter", "select_scatter", "constant_pad_nd", "pixel_unshuffle", "channel_shuffle",
    *(f"{kind}_pad{n}d" for kind in ("reflection", "replication") for n in (1, 2, 3)),
}  # fmt: skip
_MOVED_ARGUMENTS = {"self", "tensors", "src", "source", "values", "value", "weight"}
ADDING_AT = {"index_add": "source", "scatter_add": "src"}  # Each with what it adds.


def moved(context: Context, call: Call, dtype: torch.dtype) -> np.ndarray:
    """Run the operation itself, on names."""
    steering = (value for key, value in call.arguments.items() if key not in _MOVED_ARGUMENTS)
    if call.arguments.get("accumulate") or call.arguments.get("reduce") or call.outs:
        raise NoExactForm("to add up, or with `out`")
    if any(map(context.varies, tensors_among(steering))):
        return _at_computed_positions(context, call, dtype).names

    def as_names(part: int, key: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [as_names(part, key, member) for member in value]
        if key not in _MOVED_ARGUMENTS:
            return value.cpu() if isinstance(value, Tensor) else value
        if isinstance(value, Tensor):
            found = (
                parts_of(context, value)[part]
                if dtype.is_complex
                else converted(context, value, dtype)
            )
            names = found.names if isinstance(found, Symbol) else np.full(value.shape, ZERO)
            return torch.from_numpy(np.array(names))
        number = complex(
            torch.tensor(value, dtype=torch.complex128 if dtype.is_complex else torch.float64)
            .to(dtype)
            .item()
        )
        return int(constant((number.real, number.imag)[part]))

    parts = [
        call.func(**{key: as_names(part, key, x) for key, x in call.arguments.items()}).numpy()
        for part in range(1 + dtype.is_complex)
    ]
    return np.stack(parts, -1) if dtype.is_complex else parts[0]


def _at_computed_positions(context: Context, call: Call, dtype: torch.dtype) -> Symbol:
    given, symbol = call.arguments, partial(Symbol, context)
    if dtype.is_complex or any(context.names_of(x).max() >= PAIR for x in call.tensors):
        raise NoExactForm("at positions that depend on its input")
    if call.name in ("gather", "index_select") and given["self"].ndim:
        axis, table, index = given["dim"], symbol(given["self"]), symbol(given["index"])
        return lookups.looked_up(table, axis, index, lambda x, i: call.func(x, axis, i), False)
    if call.name == "embedding":
        table, index = symbol(given["weight"]), symbol(given["indices"])
        return lookups.looked_up(table, 0, index, lambda x, i: x[i], False)
    if call.name == "scatter" and given["index"].ndim:
        source = (
            converted(context, given["src"], dtype)
            if "src" in given
            else torch.tensor(given["value"]).to(dtype).item()
        )
        return lookups.scattered(
            symbol(given["self"]), given["dim"], symbol(given["index"]), source
        )
    if call.name == "index":
        return _indexed(context, call)
    return symbol(_masked_assignment(context, call))


def _indexed(context: Context, call: Call) -> Symbol:
    indices = call.arguments["indices"]
    axis, *others = [a for a, x in enumerate(indices) if x is not None and context.varies(x)]
    if others or any(x.dtype not in INDEX_TYPES for x in tensors_among([indices])):
        raise NoExactForm("at several positions that depend on its input")

    def pick(table: Tensor, index: Tensor) -> Tensor:
        fixed = [x if x is None else x.cpu() for x in indices]
        return call.func(table, [*fixed[:axis], index, *fixed[axis + 1 :]])

    table, index = (Symbol(context, x) for x in (call.arguments["self"], indices[axis]))
    return lookups.looked_up(table, axis, index, pick, True)


def added_at(context: Context, call: Call) -> np.ndarray:
    """Terms added at fixed positions, as in pools of neurons or a list of synapses."""
    target, axis, index = (call.arguments[key] for key in ("self", "dim", "index"))
    if context.varies(index):
        raise NoExactForm("at positions that depend on its input")
    if target.dtype == torch.bool:
        raise NoExactForm("on truth values")
    if not target.ndim or not index.numel():
        raise NoExactForm("on a single number, or at no position")
    terms = context.names_of(call.arguments[ADDING_AT[call.name]])
    positions, index = torch.arange(target.numel()).view(target.shape), index.cpu()
    if call.name == "index_add":
        places = positions.index_select(axis, index)
    else:
        places, terms = positions.gather(axis, index), terms[tuple(map(slice, index.shape))]
    windows = _terms_by_place(places.numpy().ravel(), terms.ravel(), target.numel())
    total = Symbol(context, windows.reshape(*target.shape, -1)).reduce("add", -1)
    added = scaled(total.named(total.names[..., 0]), call.arguments.get("alpha", 1))
    return (Symbol(context, target) + added).names


def _terms_by_place(places: np.ndarray, terms: np.ndarray, size: int) -> np.ndarray:
    """[size, the most terms that a place has], filled up with zeros."""
    order = np.argsort(places, kind="stable")
    places, terms = places[order], terms[order]
    turns = np.arange(len(places)) - np.searchsorted(places, places)
    width = int(turns.max(initial=0)) + 1
    if size * width > LARGEST_TENSOR:
        raise NoExactForm("to add too many terms at one position")
    windows = np.full((size, width), ZERO)
    windows[places, turns] = terms
    return windows


def _masked_assignment(context: Context, call: Call) -> np.ndarray:
    """`membrane[fired] = 0`"""
    if call.name == "index_put":
        target, (mask, *others), value = (call.arguments[k] for k in ("self", "indices", "values"))
        if not others and mask.dtype == torch.bool and value.numel() == 1:
            flags = context.names_of(mask).reshape(*mask.shape, *[1] * (target.ndim - mask.ndim))
            if target.dtype in WHOLE_TYPES:
                check_whole_numbers(context, [value], target)
            chosen = Symbol(context, context.names_of(value).reshape(()))
            return Symbol(context, flags).where(chosen, Symbol(context, target)).names
    raise NoExactForm("at positions that depend on its input")
