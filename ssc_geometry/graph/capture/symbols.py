"""A tensor of names with arithmetic, so that torch's operations can be written as formulas."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from ssc_geometry.graph.capture.limits import Limits
from ssc_geometry.graph.capture.names import (
    ENTRY_SHIFT,
    as_term,
    constant,
    constant_values,
    is_constant,
)
from ssc_geometry.graph.capture.pairs import Pairs
from ssc_geometry.graph.capture.reductions import reduce_last_axis
from ssc_geometry.graph.capture.sums import Sums
from ssc_geometry.graph.capture.tape import Tape


class NoExactForm(Exception):
    """An operation was used in a way that has no formula. The message says in which."""


@dataclass(frozen=True)
class Context:
    tape: Tape
    sums: Sums
    names_of: Callable[[Tensor], np.ndarray]
    varies: Callable[[Tensor], bool]  # Whether a tensor depends on the input.
    is_followed: Callable[[Tensor], bool]  # Whether its memory has names.
    pairs: Pairs
    limits: Limits = field(default_factory=Limits)


def _binary(operation: str, reflected: bool = False) -> Callable[["Symbol", Any], "Symbol"]:
    def method(self: "Symbol", other: Any) -> "Symbol":
        return self.apply(operation, *((other, self) if reflected else (self, other)))

    return method


class Symbol:
    """A tensor's names are looked up only when needed, since weights are wanted as numbers."""

    __array_priority__ = 1  # An array on the left leaves the operator to this class.

    def __init__(self, context: Context, content: Tensor | np.ndarray) -> None:
        self.context, self._content = context, content
        self.shape = tuple(content.shape)

    @property
    def names(self) -> np.ndarray:
        if isinstance(self._content, Tensor):
            return self.context.names_of(self._content)
        return self._content

    @property
    def varies(self) -> bool:
        if isinstance(self._content, Tensor):
            return self.context.varies(self._content)
        return not is_constant(self._content)

    @property
    def values(self) -> np.ndarray:
        """The numbers of a constant tensor."""
        if self.varies:
            raise NoExactForm("with parameters that depend on the input")
        if not isinstance(self._content, Tensor):
            return constant_values(self._content)
        return self._content.detach().to_dense().float().cpu().numpy()

    def named(self, names: np.ndarray) -> "Symbol":
        return Symbol(self.context, np.asarray(names))

    def apply(self, operation: str, *arguments: Any) -> "Symbol":
        """An elementwise operation on symbols and numbers; without arguments, on this symbol."""
        names = [x.names if isinstance(x, Symbol) else constant(x) for x in arguments or [self]]
        if operation in ("add", "sub"):
            return self.named(self._sum(operation, *map(as_term, names)))
        return self.named(self.context.tape.elementwise(operation, *names))

    def _sum(self, operation: str, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The tape records nothing for a term that is taken away again, so that must be finite."""
        tape = self.context.tape
        next_name = len(tape.entries) << ENTRY_SHIFT
        result = tape.elementwise(operation, first, second)
        if result.min(initial=next_name) < next_name:
            cut_short = np.broadcast_to(first, result.shape)[result < next_name]
            self.context.limits.demand_finite(cut_short)
        return result

    def where(self, chosen: Any, otherwise: Any) -> "Symbol":
        return self.apply("where", self, chosen, otherwise)

    def reduce(self, operation: str, axes: int | Sequence[int] | None) -> "Symbol":
        """The axes are kept, with a length of 1. None, or no axis, stands for all."""
        names = np.atleast_1d(self.names)
        listed = [axes] if isinstance(axes, int) else axes or range(names.ndim)
        chosen = sorted(axis % names.ndim for axis in listed)
        kept = [1 if axis in chosen else length for axis, length in enumerate(names.shape)]
        last = np.moveaxis(names, chosen, range(-len(chosen), 0))
        windows = last.reshape(*last.shape[: -len(chosen)], -1)
        return self.named(reduce_last_axis(self.context.tape, operation, windows).reshape(kept))

    def mean(self, axes: int | Sequence[int] | None) -> "Symbol":
        total = self.reduce("add", axes)
        return total / (np.prod(self.shape) / np.prod(total.shape))

    __add__, __radd__ = _binary("add"), _binary("add", reflected=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", reflected=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", reflected=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", reflected=True)
    __gt__, __lt__ = _binary("gt"), _binary("gt", reflected=True)
    __ge__, __le__ = _binary("ge"), _binary("ge", reflected=True)
    equals, differs = _binary("eq"), _binary("ne")
    at_least, at_most = _binary("max"), _binary("min")

    def __neg__(self) -> "Symbol":
        return self * -1
