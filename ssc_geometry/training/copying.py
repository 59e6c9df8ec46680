"""Copy a user's model so that training the copy cannot touch it."""

import copy
import inspect
from collections.abc import Callable
from functools import partial
from types import CellType, FunctionType
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ssc_geometry.errors import InputError
from ssc_geometry.models.authors import package_of


class Copier:
    """Makes deep copies that share their parts as the originals do: a model, and its reset."""

    def __init__(self) -> None:
        self._copies: dict[int, Any] = {}  # By the original's id, as `deepcopy` keeps them.

    def __call__(self, thing: Any) -> Any:
        if id(thing) in self._copies:
            return self._copies[id(thing)]
        if isinstance(thing, FunctionType):
            return self._function(thing)
        if isinstance(thing, partial):
            keywords = {name: self(value) for name, value in thing.keywords.items()}
            return partial(self(thing.func), *map(self, thing.args), **keywords)
        try:
            with _DetachingCopies():
                copied = copy.deepcopy(thing, self._copies)
        except Exception as error:
            raise InputError(
                f"harden trains a copy, but copy.deepcopy fails on the {type(thing).__name__}: "
                f"{error}. Take out of the model what cannot be copied."
            ) from error
        if isinstance(owner := getattr(copied, "__self__", copied), nn.Module):
            _enlist_snntorch_neurons(owner)
            for _, module in owner.named_modules():
                self._rebind_closures(vars(module))
        return copied

    def made(self, thing: Any) -> bool:
        return any(thing is copied for copied in self._copies.values())

    def _rebind_closures(self, held: dict[Any, Any] | list[Any]) -> None:
        """A copy of `self.encode = lambda x: self.layer(x)`, or of a hook, calls the original."""
        for key, value in list(held.items() if isinstance(held, dict) else enumerate(held)):
            if isinstance(value, FunctionType) and value.__closure__ and not self.made(value):
                held[key] = self(value)
            elif isinstance(value, dict | list):
                self._rebind_closures(value)

    def _function(self, function: FunctionType) -> FunctionType:
        """`deepcopy` leaves a function as it is, and so still bound to the original's modules."""

        def rebound(value: Any) -> Any:
            helper = isinstance(value, FunctionType) and value.__module__ == function.__module__
            holds_model = isinstance(getattr(value, "__self__", value), nn.Module | partial)
            return self(value) if helper or holds_model else self._copies.get(id(value), value)

        names = dict(function.__globals__)
        cells = tuple(CellType() for _ in function.__closure__ or ())
        twin = FunctionType(function.__code__, names, function.__name__, None, cells)
        self._copies[id(function)] = twin  # Before its parts, since it may call itself.
        for name in _names_in(function.__code__) & set(names):
            names[name] = rebound(names[name])
        for cell, original in zip(cells, function.__closure__ or (), strict=True):
            cell.cell_contents = rebound(original.cell_contents)
        twin.__defaults__ = tuple(map(rebound, function.__defaults__ or ()))
        twin.__kwdefaults__ = {k: rebound(v) for k, v in (function.__kwdefaults__ or {}).items()}
        return twin


def _names_in(code: Any) -> set[str]:
    """With those of its comprehensions and inner functions."""
    return set(code.co_names).union(*map(_names_in, filter(inspect.iscode, code.co_consts)))


class _DetachingCopies(TorchFunctionMode):
    """Membranes left from a training step belong to a graph, and torch refuses to copy those."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **kwargs or {})


def _enlist_snntorch_neurons(model: nn.Module) -> None:
    """`snntorch.utils.reset` knows neurons by a list that only their constructor adds to."""
    for _, module in model.named_modules():
        of_snntorch = "snntorch" in map(package_of, type(module).__mro__)
        enlisted = getattr(type(module), "instances", None)
        if of_snntorch and isinstance(enlisted, list) and module not in enlisted:
            enlisted.append(module)
