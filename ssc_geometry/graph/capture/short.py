"""Whole numbers of 8 and 16 bits, as chips have them. They wrap around, as torch's do."""

from typing import Any

import torch
from torch import Tensor

from ssc_geometry.graph.capture.dtypes import SHORT_TYPES, WHOLE_TYPES
from ssc_geometry.graph.capture.symbols import Context, NoExactForm, Symbol


def check_short_operands(context: Context, given: list[Any]) -> None:
    """Beside a short tensor, torch would first wrap a single number that does not fit its type."""
    tensors = [x for x in given if isinstance(x, Tensor)]
    shaped = [x for x in tensors if x.ndim and x.dtype != torch.bool] or tensors
    if not all(x.dtype in (*SHORT_TYPES, torch.bool) for x in shaped):
        return
    numbers = [x for x in given if isinstance(x, int)]
    for dtype in {x.dtype for x in shaped} - {torch.bool}:
        others = [x for x in tensors if not x.ndim and x.dtype in set(WHOLE_TYPES) - {dtype}]
        ends = torch.iinfo(dtype)
        if any(map(context.varies, others)) or not all(
            ends.min <= x <= ends.max for x in numbers + [int(x) for x in others]
        ):
            raise NoExactForm(f"with a number that {ends.dtype} may not hold")


def wrapped(x: Symbol, dtype: torch.dtype) -> Symbol:
    ends = torch.iinfo(dtype)
    span = 2**ends.bits
    rest = x - (x * (1 / span)).apply("floor") * span
    return (rest > ends.max).where(rest - span, rest) if ends.min else rest
