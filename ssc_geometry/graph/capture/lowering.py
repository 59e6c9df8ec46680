"""From one call of a torch operation to the names of its result."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ssc_geometry.graph.capture import lookups
from ssc_geometry.graph.capture.calls import Call, tensors_among
from ssc_geometry.graph.capture.complex_numbers import complex_names
from ssc_geometry.graph.capture.dtypes import (
    PRODUCTS,
    SHORT_TYPES,
    WHOLE_TYPES,
    check_operands,
    check_type,
    check_whole_numbers,
    converted,
    has_large_constant,
)
from ssc_geometry.graph.capture.formulas import ELEMENTWISE, ON_WHOLE_NUMBERS
from ssc_geometry.graph.capture.layers import LAYERS
from ssc_geometry.graph.capture.moves import ADDING_AT, MOVING, added_at, moved
from ssc_geometry.graph.capture.names import PAIR
from ssc_geometry.graph.capture.short import check_short_operands, wrapped
from ssc_geometry.graph.capture.spectra import TRANSFORMS, Spectra
from ssc_geometry.graph.capture.symbols import Context, NoExactForm, Symbol
from ssc_geometry.graph.capture.wide import BITWISE, Pair, wide_names

_COPYING = {"clone": "self", "_to_copy": "self", "copy": "src"}
_CHOOSING = {"where", "clamp", "clamp_min", "clamp_max", "maximum", "minimum", "relu", "sign"}
_CONVERTING_FIRST = {"sum", "cumsum", "cumprod"}  # To the type of their result.
_LEAVING_TRUTH = {"add", "sum", "cumsum", "masked_fill"}  # Their formulas may give more than 1.
_SIGNING_ZERO = {"mul", "neg", "div", "floor_divide", "pow", "cumprod", "dot", "mv", "mm", "bmm"}


def result_names(
    context: Context, spectra: Spectra, call: Call, results: list[Tensor]
) -> list[np.ndarray]:
    """Of its first result, or its first two. Raises NoExactForm for what the graph cannot say."""
    result = results[0]
    if any(tensor.is_complex() for tensor in (*call.tensors, result)):
        return [_of_complex_numbers(context, spectra, call, result)]
    if (call.name in ELEMENTWISE or call.name in BITWISE) and not result.is_floating_point():
        check_short_operands(context, list(_given(call).values()))
    if _is_wide(context, call, result):
        return [_in_its_type(context, call, result, _of_wide_numbers(context, call, result))]
    if call.name in ("max", "min", "topk") and len(results) == 2 and call.arguments["self"].ndim:
        check_type(result.dtype)
        given = _as_symbols(context, list(_given(call).values()))
        if call.name == "topk":
            both = lookups.winners(*given)
        else:
            both = lookups.extreme_and_position(call.name, *given)
        return [x.names.reshape(result.shape) for x in both]
    return [_in_its_type(context, call, result, _of_real_numbers(context, call, result))]


def _in_its_type(context: Context, call: Call, result: Tensor, names: np.ndarray) -> np.ndarray:
    if result.dtype not in SHORT_TYPES:
        return names
    if call.name in MOVING or call.name in _COPYING or call.name in _CHOOSING:
        operands = tensors_among(_given(call).values())
        if all(x.dtype in (result.dtype, torch.bool, torch.float32) for x in operands):
            return names
    return wrapped(Symbol(context, names), result.dtype).names


def _given(call: Call) -> dict[str, Any]:
    if call.name in _COPYING:
        return {"self": call.arguments[_COPYING[call.name]]}
    return {key: x for key, x in call.arguments.items() if key not in (*call.outs, "dtype")}


def _of_complex_numbers(
    context: Context, spectra: Spectra, call: Call, result: Tensor
) -> np.ndarray:
    given = list(_given(call).values())
    if call.name in MOVING and result.dtype == torch.complex64:
        return moved(context, call, result.dtype)
    if call.name in TRANSFORMS and not call.outs:
        return spectra.transformed(context, call.func, given[0], given[1:])
    names = complex_names(context, "copy" if call.name in _COPYING else call.name, given, result)
    if call.name == "mul" and all(isinstance(x, Tensor) and not x.is_conj() for x in given):
        factor, spectrum = sorted(given, key=context.varies)
        if factor.is_complex() and spectrum.is_complex():
            spectra.multiplied(context.names_of(spectrum), context.names_of(factor), names)
    return names


def _is_wide(context: Context, call: Call, result: Tensor) -> bool:
    if call.name in BITWISE and result.dtype in WHOLE_TYPES:
        return True
    if not context.pairs.sites:
        return False
    has_pair = any(
        context.names_of(x).max(initial=0) >= PAIR for x in call.tensors if context.is_followed(x)
    )
    return has_pair or (context.tape.site, call.name) in context.pairs.sites


def _of_wide_numbers(context: Context, call: Call, result: Tensor) -> np.ndarray:
    check_type(result.dtype)
    given, name = _given(call), "copy" if call.name in _COPYING else call.name
    tensors = tensors_among(given.values())
    if call.name in MOVING:
        is_alike = all(x.dtype == result.dtype or not context.varies(x) for x in tensors)
        if not is_alike or any(has_large_constant(context, x) for x in tensors):
            raise NoExactForm("on large whole numbers, among other values")
        return moved(context, call, result.dtype)
    stays_wide = (context.tape.site, call.name) in context.pairs.sites
    are_whole = not any(x.is_floating_point() for x in (*tensors, result))
    if are_whole and not (name == "copy" and result.dtype == torch.bool):
        return wide_names(context, name, given, result, stays_wide)
    # As in torch, a whole number that meets a real one becomes the nearest float32.
    nearest = [
        Symbol(context, context.pairs.parts(context.names_of(x))[0]) if isinstance(x, Tensor) else x
        for x in given.values()
    ]
    if name == "copy" and result.dtype in WHOLE_TYPES:
        given = {"self": Pair(nearest[0].apply("trunc"))}
        return wide_names(context, name, given, result, stays_wide)
    if name == "copy":
        return (nearest[0].differs(0) if result.dtype == torch.bool else nearest[0]).names
    if name not in ELEMENTWISE or any(x.dtype == torch.float64 for x in tensors):
        raise NoExactForm("on large whole numbers")
    return np.broadcast_to(ELEMENTWISE[name](*nearest).names, result.shape)


def _of_real_numbers(context: Context, call: Call, result: Tensor) -> np.ndarray:
    """Also of truth values, and of whole numbers that float32 holds."""
    if call.name in _COPYING:
        source = call.arguments[_COPYING[call.name]]
        if source.dtype in WHOLE_TYPES and result.dtype in WHOLE_TYPES:
            check_whole_numbers(context, [source], result)
        return converted(context, source, result.dtype).names
    check_type(result.dtype)
    if call.name in MOVING:
        if result.dtype in WHOLE_TYPES:
            check_whole_numbers(context, [], result)
        return moved(context, call, result.dtype)
    name = call.name.replace("bitwise", "logical") if result.dtype == torch.bool else call.name
    if name not in ELEMENTWISE and name not in LAYERS and name not in ADDING_AT:
        raise NoExactForm
    given = list(_given(call).values())
    is_whole, first = result.dtype in WHOLE_TYPES, len(context.tape.entries)
    check_operands(context, name, given, result, has_out=bool(call.outs))
    if name in ADDING_AT:
        names = added_at(context, call)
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
    if not all(tensor.numel() for tensor in tensors_among(given)):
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
