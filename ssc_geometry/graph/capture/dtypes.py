"""torch's types in a graph that has only float32: which of them it can hold, and their casts."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ssc_geometry.graph.capture.names import constant_values
from ssc_geometry.graph.capture.symbols import Context, NoExactForm, Symbol
from ssc_geometry.graph.grids import WHOLE_LIMIT

INDEX_TYPES = (torch.int32, torch.int64)
SHORT_TYPES = (torch.int8, torch.uint8, torch.int16)
WHOLE_TYPES = (*INDEX_TYPES, *SHORT_TYPES)
PRODUCTS = {"mm", "bmm", "addmm", "baddbmm", "mv", "convolution", "_convolution"}
_COMPARING = {"gt", "ge", "lt", "le", "eq", "ne"}
# A whole number that they only compare with may be rounded: it stays beyond all that the graph has.
_BOUNDING = {*_COMPARING, "clamp", "clamp_min", "clamp_max", "hardtanh"}
# A model that comes this close on one input would stop the run on another, so it is not captured.
_LARGEST_SEEN = WHOLE_LIMIT // 4
_LARGEST_REACH = 2**29  # Of one output's whole weights. Larger ones would be put on a coarse grid.
_TOO_LARGE = f"on whole numbers that near or pass {WHOLE_LIMIT:,}, where the graph's float32 rounds"


def check_type(dtype: torch.dtype) -> None:
    if dtype not in (torch.float32, torch.bool, *WHOLE_TYPES):
        raise NoExactForm(f"in {str(dtype).removeprefix('torch.')}, where the graph has float32")


def converted(context: Context, tensor: Tensor, wanted: torch.dtype) -> Symbol:
    symbol, given = Symbol(context, tensor), tensor.dtype
    if given in (wanted, torch.bool):
        return symbol
    check_type(wanted)
    if wanted == torch.bool:
        return symbol.differs(0)
    if not (given.is_floating_point and wanted in WHOLE_TYPES):
        return symbol
    if not (tensor.abs() < _LARGEST_SEEN).all():
        raise NoExactForm(_TOO_LARGE)
    whole = symbol.apply("trunc")
    if wanted in SHORT_TYPES:  # torch leaves open what becomes of a real number that does not fit.
        ends = torch.iinfo(wanted)
        whole = ((whole < ends.min) + (whole > ends.max)).where(WHOLE_LIMIT, whole)
    context.limits.demand_whole(whole.names)
    return whole + 0  # A whole number has no −0.


def check_operands(
    context: Context, name: str, given: list[Any], result: Tensor, has_out: bool
) -> None:
    """Refuse an operation whose arithmetic is neither float32's nor that of small whole numbers."""
    tensors = [value for value in given if isinstance(value, Tensor)]
    is_real = any(tensor.is_floating_point() for tensor in tensors)
    if has_out and result.is_floating_point() and not is_real and name not in _COMPARING:
        raise NoExactForm("from whole numbers into an `out` of real numbers")
    if name in _COMPARING:
        _check_comparison(context, given[0], given[1])
    if result.dtype not in WHOLE_TYPES:
        return
    check_whole_numbers(context, tensors, result)
    numbers = [value for value in given if isinstance(value, int | float)]
    if any(number % 1 for number in numbers):
        raise NoExactForm("on whole numbers, with a fraction")
    if name not in _BOUNDING and any(abs(number) >= WHOLE_LIMIT for number in numbers):
        raise NoExactForm(_TOO_LARGE)
    weights = [tensor for tensor in tensors if name in PRODUCTS and not context.varies(tensor)]
    if any(_reach(tensor) >= _LARGEST_REACH for tensor in weights):
        raise NoExactForm(_TOO_LARGE)


def check_whole_numbers(context: Context, tensors: list[Tensor], result: Tensor) -> None:
    """The constants among the operands must be exact, and the result far from being rounded."""
    for tensor in tensors:
        if tensor.dtype in WHOLE_TYPES and has_large_constant(context, tensor):
            raise NoExactForm(_TOO_LARGE)
    if (result.double().abs() >= _LARGEST_SEEN).any():
        raise NoExactForm(_TOO_LARGE)


def _check_comparison(context: Context, first: Tensor, second: Any) -> None:
    """torch compares in the wider type, in which a constant may have bits that the graph lacks."""
    common = torch.result_type(first, second)
    if common in WHOLE_TYPES:
        is_tensor = isinstance(second, Tensor)
        if is_tensor and all(has_large_constant(context, side) for side in (first, second)):
            raise NoExactForm(_TOO_LARGE)
        if not is_tensor and abs(second) > torch.iinfo(common).max:
            raise NoExactForm(_TOO_LARGE)
    elif common.is_floating_point and common != torch.float32:
        sides = [torch.as_tensor(side, dtype=torch.float64) for side in (first, second)]
        if not all(torch.equal(side.to(common).double(), side.float().double()) for side in sides):
            check_type(common)


def has_large_constant(context: Context, tensor: Tensor) -> bool:
    """By its names, since an operation in place has already overwritten its values."""
    names = context.names_of(tensor)
    return bool((np.abs(constant_values(names[names < 0])) >= WHOLE_LIMIT).any())


def _reach(weight: Tensor) -> float:
    """No less than the sum of the sizes of one output's weights, along whichever axes they lie."""
    sizes = torch.atleast_2d(weight.to_dense().double().abs())
    return max(float(sums.max()) for sums in (sizes.flatten(1).sum(1), sizes.sum(-2)))
