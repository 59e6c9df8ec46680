"""From one call of a torch operation to the names of its result."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ssc_geometry.graph.capture.dtypes import (
    PRODUCTS,
    WHOLE_TYPES,
    check_operands,
    check_type,
    check_whole_numbers,
    converted,
)
from ssc_geometry.graph.capture.formulas import ELEMENTWISE, ON_WHOLE_NUMBERS, scaled
from ssc_geometry.graph.capture.layers import LAYERS
from ssc_geometry.graph.capture.names import ZERO, constant
from ssc_geometry.graph.capture.shadows import LARGEST_TENSOR, Shadows
from ssc_geometry.graph.capture.symbols import Context, NoExactForm, Symbol

# Their results depend on a tensor's shape at most.
IGNORING_VALUES = {
    *(f"{kind}_like" for kind in ("zeros", "ones", "full", "empty", "rand", "randn", "randint")),
    *(f"new_{kind}" for kind in ("zeros", "ones", "full", "empty", "empty_strided")),
    "zero", "uniform", "is_same_size",
}  # fmt: skip
# They only move the elements of these arguments around.
_MOVING = {
    "cat", "stack", "repeat", "roll", "flip", "pixel_shuffle",
    "index", "index_select", "gather", "index_put", "index_copy", "index_fill", "fill",
    "slice_scatter", "select_scatter", "constant_pad_nd", "pixel_unshuffle", "channel_shuffle",
    *(f"{kind}_pad{n}d" for kind in ("reflection", "replication") for n in (1, 2, 3)),
}  # fmt: skip
_MOVED_ARGUMENTS = {"self", "tensors", "src", "source", "values", "value"}
_ADDING_AT = {"index_add": "source", "scatter_add": "src"}  # Each with what it adds.
_COPYING = {"clone": "self", "_to_copy": "self", "copy": "src"}
_CONVERTING_FIRST = {"sum", "cumsum", "cumprod"}  # To the type of their result.
_LEAVING_TRUTH = {"add", "sum", "cumsum", "masked_fill"}  # Their formulas may give more than 1.
_SIGNING_ZERO = {"mul", "neg", "div", "floor_divide", "pow", "cumprod", "dot", "mv", "mm", "bmm"}


@dataclass(frozen=True)
class _Schema:
    name: str  # Without the underscore of an operation in place.
    defaults: dict[str, Any]  # Every argument, in order.
    written: tuple[str, ...]
    is_view: bool


class Call:
    def __init__(self, func: Any, args: Any, kwargs: dict[str, Any]) -> None:
        schema = _schema(func)
        self.func, self.name, self.is_view = func, schema.name, schema.is_view
        self.arguments = schema.defaults | dict(zip(schema.defaults, args, strict=False)) | kwargs
        self.tensors = _tensors_among(self.arguments.values())
        self.written = _tensors_among(self.arguments[name] for name in schema.written)
        self.outs = [name for name in schema.written if name != "self"]

    @property
    def ignores_values(self) -> bool:
        return self.name in IGNORING_VALUES

    def shapes_by(self, shadows: Shadows) -> bool:
        """Whether the shape of its result depends on the input."""
        if self.name == "index":
            indices = _tensors_among([self.arguments["indices"]])
            return any(
                index.dtype not in WHOLE_TYPES and shadows.varies(index) for index in indices
            )
        return torch.Tag.dynamic_output_shape in self.func.tags


def result_names(context: Context, call: Call, result: Tensor) -> np.ndarray:
    """Raises NoExactForm for what the graph cannot say."""
    if call.name in _COPYING:
        source = call.arguments[_COPYING[call.name]]
        if source.dtype in WHOLE_TYPES and result.dtype in WHOLE_TYPES:
            check_whole_numbers(context, [source], result)
        return converted(context, source, result.dtype).names
    check_type(result.dtype)
    if call.name in _MOVING:
        if result.dtype in WHOLE_TYPES:
            check_whole_numbers(context, [], result)
        return _moved(context, call, result.dtype)
    name = call.name.replace("bitwise", "logical") if result.dtype == torch.bool else call.name
    if name not in ELEMENTWISE and name not in LAYERS and name not in _ADDING_AT:
        raise NoExactForm
    given = [value for key, value in call.arguments.items() if key not in (*call.outs, "dtype")]
    is_whole, first = result.dtype in WHOLE_TYPES, len(context.tape.entries)
    check_operands(context, name, given, result, has_out=bool(call.outs))
    if name in _ADDING_AT:
        names = _added_at(context, call)
    elif name in LAYERS:
        names = _of_layer(context, name, given, result)
    else:
        names = _of_formula(context, name, given, result)
    if is_whole:
        context.limits.demand_whole_since(context.tape, first)
    symbol = Symbol(context, names)
    if result.dtype == torch.bool and name in _LEAVING_TRUTH:
        return symbol.differs(0).names
    # A whole number has no −0, which a later division would turn into −∞.
    return (symbol + 0).names if is_whole and name in _SIGNING_ZERO else names


def _of_layer(context: Context, name: str, given: list[Any], result: Tensor) -> np.ndarray:
    if not all(tensor.numel() for tensor in _tensors_among(given)):
        raise NoExactForm("on an empty tensor")
    arguments = _as_symbols(context, given)
    if name in _CONVERTING_FIRST:
        arguments[0] = converted(context, given[0], result.dtype)
    if not arguments[0].shape:
        arguments[0] = arguments[0].named(arguments[0].names.reshape(1))
    if result.dtype in WHOLE_TYPES and name in PRODUCTS:
        # It changes no value, and tells `ranges` to sum in integers, where nothing rounds.
        arguments = [x.apply("trunc") if _varies(x) else x for x in arguments]
    return LAYERS[name](*arguments).names.reshape(result.shape)


def _of_formula(context: Context, name: str, given: list[Any], result: Tensor) -> np.ndarray:
    formulas = ON_WHOLE_NUMBERS if result.dtype in WHOLE_TYPES else {}
    symbol = formulas.get(name, ELEMENTWISE[name])(*_as_symbols(context, given))
    names = symbol.names
    if names.shape != result.shape:
        names = np.broadcast_to(names, result.shape)
    context.tape.observe(names, result)
    return names


def _as_symbols(context: Context, values: list[Any]) -> list[Any]:
    return [Symbol(context, value) if isinstance(value, Tensor) else value for value in values]


def _varies(value: Any) -> bool:
    return isinstance(value, Symbol) and value.varies


def _moved(context: Context, call: Call, dtype: torch.dtype) -> np.ndarray:
    """Run the operation itself, on names."""
    steering = (value for key, value in call.arguments.items() if key not in _MOVED_ARGUMENTS)
    if call.arguments.get("accumulate") or call.outs:
        raise NoExactForm("to add up, or with `out`")
    if any(map(context.varies, _tensors_among(steering))):
        return _masked_assignment(context, call)

    def as_names(key: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [as_names(key, member) for member in value]
        if key not in _MOVED_ARGUMENTS:
            return value.cpu() if isinstance(value, Tensor) else value
        if isinstance(value, Tensor):
            return torch.from_numpy(np.array(converted(context, value, dtype).names))
        return int(constant(torch.tensor(value, dtype=torch.float64).to(dtype).item()))

    return call.func(**{key: as_names(key, value) for key, value in call.arguments.items()}).numpy()


def _added_at(context: Context, call: Call) -> np.ndarray:
    """Terms added at fixed positions, as in pools of neurons or a list of synapses."""
    target, axis, index = (call.arguments[key] for key in ("self", "dim", "index"))
    if context.varies(index):
        raise NoExactForm("at positions that depend on its input")
    if target.dtype == torch.bool:
        raise NoExactForm("on truth values")
    if not target.ndim or not index.numel():
        raise NoExactForm("on a single number, or at no position")
    terms = context.names_of(call.arguments[_ADDING_AT[call.name]])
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
    """`membrane[fired] = 0`, the one use of computed positions that is elementwise."""
    if call.name == "index_put":
        target, (mask, *others), value = (call.arguments[k] for k in ("self", "indices", "values"))
        if not others and mask.dtype == torch.bool and value.numel() == 1:
            flags = context.names_of(mask).reshape(*mask.shape, *[1] * (target.ndim - mask.ndim))
            if target.dtype in WHOLE_TYPES:
                check_whole_numbers(context, [value], target)
            chosen = Symbol(context, context.names_of(value).reshape(()))
            return Symbol(context, flags).where(chosen, Symbol(context, target)).names
    raise NoExactForm("at positions that depend on its input")


@cache
def _schema(func: Any) -> _Schema:
    arguments = func._schema.arguments
    name = func.overloadpacket.__name__.removesuffix("_")
    return _Schema(
        name if func.namespace == "aten" else f"{func.namespace}.{name}",
        {argument.name: argument.default_value for argument in arguments},
        tuple(a.name for a in arguments if a.alias_info is not None and a.alias_info.is_write),
        func.is_view or torch.Tag.inplace_view in func.tags,
    )


def _tensors_among(values: Any) -> list[Tensor]:
    tensors = []
    for value in values:
        if isinstance(value, Tensor):
            tensors.append(value)
        elif isinstance(value, list | tuple):
            tensors += [member for member in value if isinstance(member, Tensor)]
    return tensors
