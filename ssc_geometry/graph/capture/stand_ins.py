"""Follow a value that leaves torch, to show that it never comes back.

`.item()` returns a stand-in for its number, and `x[mask]` one for its tensor, whose length depends
on the input. A stand-in allows plain arithmetic. Any other use is reported, so that a branch on it
is caught, and then goes on with the true value.
"""

import gc
import operator
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from ssc_geometry.graph.capture.exits import ExitWatch

_ARITHMETIC = ("add", "sub", "mul", "truediv")
_OTHER_BINARY = ("floordiv", "mod", "pow", "and_", "or_", "xor", "lshift", "rshift", "matmul")
_COMPARING = ("lt", "le", "gt", "ge", "eq", "ne")
_REVEALING: dict[str, Callable[..., Any]] = {
    **{kind.__name__: kind for kind in (bool, int, float, complex, str, repr, format, hash, round)},
    **{kind.__name__: kind for kind in (len, iter)},
    **{name: getattr(operator, name) for name in ("index", "getitem", "setitem", "invert")},
}


class StandIn:
    def __init__(self, watch: "StandInWatch", true: Callable[[], Any], kind: type) -> None:
        self._watch, self._true, self._kind = watch, true, kind
        watch.made.append(weakref.ref(self))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._kind  # So that `isinstance` takes the way that it would without a capture.

    def revealed(self) -> Any:
        self._watch.reveal("item" if self._kind is not Tensor else "index")
        return self._true()

    def combined(self, operation: Callable[..., Any], *operands: Any) -> Any:
        """One of the operands is itself."""
        return operation(*map(_revealed, operands))

    def __getattr__(self, name: str) -> Any:
        getattr(self._kind, name)  # To ask for what its type lacks reveals nothing.
        return getattr(self.revealed(), name)

    def __neg__(self) -> Any:
        return self.combined(operator.neg, self)

    def __abs__(self) -> Any:
        return self.combined(abs, self)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*tree_map(_revealed, args), **tree_map(_revealed, kwargs or {}))


class Number(StandIn):
    def __init__(self, watch: "StandInWatch", value: float) -> None:
        super().__init__(watch, lambda: value, type(value))

    def combined(self, operation: Callable[..., Any], *operands: Any) -> Any:
        may_raise = operation is operator.truediv and type(operands[1]) is Number
        if may_raise or not all(type(x) in (int, float, bool, Number) for x in operands):
            return super().combined(operation, *operands)
        value = operation(*(x._true() if type(x) is Number else x for x in operands))
        return Number(self._watch, value) if self._watch.is_watching else value


class Selection(StandIn):
    """It computes with all of the tensor, so `x[mask] -= 1` is elementwise."""

    def __init__(self, watch: "StandInWatch", whole: Tensor, mask: Tensor) -> None:
        super().__init__(watch, lambda: whole[mask], Tensor)
        self._whole, self._mask, self._version = whole, mask, mask._version

    def is_by(self, mask: Any) -> bool:
        return mask is self._mask and mask._version == self._version

    def combined(self, operation: Callable[..., Any], *operands: Any) -> Any:
        def fits(x: Any) -> bool:
            if type(x) is Selection:
                return x.is_by(self._mask) and x._whole.shape == self._whole.shape
            return type(x) in (int, float) or (issubclass(type(x), Tensor) and not x.ndim)

        if not (self._watch.is_watching and all(map(fits, operands))):
            return super().combined(operation, *operands)
        wholes = (x._whole if type(x) is Selection else x for x in operands)
        return Selection(self._watch, operation(*wholes), self._mask)


def _revealed(value: Any) -> Any:
    return value.revealed() if type(value) in (Number, Selection) else value


def _give_operators() -> None:
    def revealing(function: Callable[..., Any], order: int = 1) -> Callable[..., Any]:
        return lambda *operands: function(*map(_revealed, operands[::order]))

    def combining(function: Callable[..., Any], order: int = 1) -> Callable[..., Any]:
        return lambda self, other: self.combined(function, *(self, other)[::order])

    for name, function in _REVEALING.items():
        setattr(StandIn, f"__{name}__", revealing(function))
    for name in (*_ARITHMETIC, *_OTHER_BINARY, *_COMPARING):
        method, function = combining if name in _ARITHMETIC else revealing, getattr(operator, name)
        setattr(StandIn, f"__{name.rstrip('_')}__", method(function))
        if name not in _COMPARING:
            setattr(StandIn, f"__r{name.rstrip('_')}__", method(function, -1))


_give_operators()


class StandInWatch(ExitWatch):
    """`varies` tells whether a tensor depends on the input. `reveal` is told of each other use."""

    def __init__(
        self,
        report: Callable[[str, list[Tensor]], None],
        varies: Callable[[Tensor], bool],
        reveal: Callable[[str], None],
    ) -> None:
        super().__init__(report)
        self._varies, self._reveal = varies, reveal
        self.is_watching, self.made = True, list[weakref.ref]()

    def reveal(self, name: str) -> None:
        if self.is_watching:
            self._reveal(name)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        match getattr(func, "__name__", ""), args:
            case "item", [tensor] if self._varies(tensor):
                with torch._C._DisableTorchDispatch():
                    return Number(self, func(tensor))
            case "__getitem__", [tensor, mask] if self._is_mask(mask, tensor):
                return Selection(self, tensor.clone(), mask)
            case "__setitem__", [tensor, mask, part] if type(part) is Selection and part.is_by(
                mask
            ):
                if part._whole.shape == tensor.shape and part._whole.dtype == tensor.dtype:
                    tensor.copy_(torch.where(mask, part._whole, tensor))
                    return None
            case "one_hot", [index, *rest] if self._varies(index):
                # Torch's own takes the largest index out, to check it.
                if (classes := rest[0] if rest else (kwargs or {}).get("num_classes", -1)) > 0:
                    return index.new_zeros(*index.shape, classes).scatter(-1, index[..., None], 1)
        if self.made:
            args, kwargs = tree_map(_revealed, (args, kwargs))
        return super().__torch_function__(func, types, args, kwargs)

    def _is_mask(self, mask: Any, tensor: Tensor) -> bool:
        is_mask = type(mask) is Tensor and mask.dtype == torch.bool and mask.shape == tensor.shape
        return is_mask and bool(mask.ndim) and self._varies(mask)

    def withdraw(self) -> None:
        """Put the true values wherever the model has kept a stand-in, as in a log."""
        self.is_watching = False
        kept = tuple(x for ref in self.made if (x := ref()) is not None)
        values = {id(x): x._true() for x in kept}
        for holder in gc.get_referrers(*kept) if kept else ():
            store = holder if isinstance(holder, list | dict) else getattr(holder, "__dict__", {})
            for key, value in list(enumerate(store) if isinstance(store, list) else store.items()):
                if id(value) in values:
                    store[key] = values[id(value)]
