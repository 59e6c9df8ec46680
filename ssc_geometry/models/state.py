"""What a model keeps from call to call: find it, put it back, and return it to rest.

State is whatever attribute a call changes, so hand-written layers need no library to be known by.
"""

import inspect
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, is_dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ssc_geometry.models.authors import Author, author_of_class, package_of

# Where torch and spikingjelly keep attributes that are not in an object's own dictionary.
_STORES = ("_parameters", "_buffers", "_memories")
_STRUCTURE = ("_modules", "_forward_hooks", "_forward_pre_hooks")
_BOOKKEEPING = {*vars(nn.Module()), *_STORES, "_trainer"}
_LIBRARY_RESETS = {
    "sinabs": "reset_states",
    "spikingjelly": "reset",
    "snntorch": "reset_mem",
    "rockpool": "reset_state",
}
_HELPER_DEPTH = 2


class Absent:
    """Stands for an attribute that does not exist. A class, since that survives pickling."""


class Slot(NamedTuple):
    """One attribute of one object. `path` names it for people, and in a state dict."""

    path: str
    holder: Any
    store: str | None
    name: str

    def get(self) -> Any:
        return self._dictionary().get(self.name, Absent)

    def put(self, value: Any) -> None:
        if value is Absent:
            self._dictionary().pop(self.name, None)
        else:
            self._dictionary()[self.name] = value

    def _dictionary(self) -> dict[str, Any]:
        return vars(self.holder)[self.store] if self.store else vars(self.holder)


def members(value: Any) -> Iterator[Any]:
    """A value, and all that its lists, tuples and dictionaries hold."""
    yield value
    if isinstance(value, dict | list | tuple | deque):
        for member in value.values() if isinstance(value, dict) else value:
            yield from members(member)


def arrays_in(value: Any) -> list[Any]:
    return [member for member in members(value) if isinstance(member, Tensor | np.ndarray)]


def holders(parts: Iterable[Any]) -> dict[str, Any]:
    """By path: the parts' modules, and the plain objects that these hold, such as settings."""
    found: dict[str, Any] = {}
    seen: set[int] = set()

    def visit(path: str, holder: Any, depth: int) -> None:
        if id(holder) in seen:
            return
        seen.add(id(holder))
        found[path] = holder
        if isinstance(holder, nn.Module):
            for name, child in holder.named_children():
                visit(_joined(path, name), child, depth)
        for slot in slots(path, holder) if depth < _HELPER_DEPTH else ():
            for index, helper in enumerate(filter(_is_helper, members(slot.get()))):
                visit(f"{slot.path}[{index}]" if index else slot.path, helper, depth + 1)

    for index, part in enumerate(parts):
        if isinstance(part, nn.Module) or _is_helper(part):
            visit(f"{type(part).__name__}#{index}" if index else "", part, 0)
    return found


def slots(path: str, holder: Any) -> Iterator[Slot]:
    own = vars(holder)
    for name in list(own):
        if name not in _BOOKKEEPING:
            yield Slot(_joined(path, name), holder, None, name)
    for store in _STORES:
        if isinstance(own.get(store), dict):
            yield from (Slot(_joined(path, name), holder, store, name) for name in list(own[store]))


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _is_helper(value: Any) -> bool:
    """An object of the user's or of a spiking library, and not one of Python's or torch's."""
    if isinstance(value, nn.Module | Tensor | type) or inspect.isroutine(value):
        return False
    package = package_of(type(value))
    foreign = author_of_class(type(value)) is Author.PLUMBING or package in ("numpy", "pandas")
    plain = isinstance(value, SimpleNamespace) or is_dataclass(value) or package == "argparse"
    return hasattr(value, "__dict__") and (plain or not foreign)


class _Kept:
    """A value with a copy of its contents, so that changes in place can be seen and undone."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self._arrays = [(array, _version(array), fresh(array)) for array in arrays_in(value)]
        containers = (m for m in members(value) if isinstance(m, dict | list | deque))
        self._containers = [(container, container.copy()) for container in containers]

    def is_still(self, value: Any) -> bool:
        return not self.was_written() and self.equals(value)

    def was_written(self) -> bool:
        return any(_version(array) != version for array, version, _ in self._arrays)

    def equals(self, value: Any) -> bool:
        return (
            _same_object(value, self.value)
            and all(_same_contents(*pair) for pair in self._containers)
            and all(_equal(array, copy) for array, _, copy in self._arrays)
        )

    def undo(self) -> None:
        for container, contents in self._containers:
            container.clear()
            (container.update if isinstance(container, dict) else container.extend)(contents)
        for array, _, copy in self._arrays:
            if _equal(array, copy):
                continue
            if isinstance(array, np.ndarray):
                array[...] = copy
            elif array.shape == copy.shape and array.is_contiguous() and not array.is_inference():
                array.data.copy_(copy)  # Other views of its memory stay views of it.
            else:
                array.data = copy.to(array.device, copy=True)


def _version(array: Any) -> int:
    """torch counts writes in place, also those that leave the values as they were."""
    return array._version if isinstance(array, Tensor) and not array.is_inference() else 0


def _equal(array: Any, copy: Any) -> bool:
    if isinstance(array, np.ndarray):
        return array.tobytes() == copy.tobytes()
    now, before = array.detach().to_dense().to(copy.device), copy.to_dense()
    return now.shape == before.shape and bool(((now == before) | before.isnan()).all())


def _same_object(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, int | float | str) and a == b)


def _same_contents(now: Any, before: Any) -> bool:
    if isinstance(now, dict):
        now, before = [*now, *now.values()], [*before, *before.values()]
    return len(now) == len(before) and all(map(_same_object, now, before))


class Snapshot:
    """Every attribute of some objects, as it is now."""

    def __init__(self, objects: dict[str, Any]) -> None:
        self._objects = objects
        self._kept = {(s.path, s.store): (s, _Kept(s.get())) for s in self._slots()}

    def changed(self) -> list[Slot]:
        added = [slot for slot in self._slots() if (slot.path, slot.store) not in self._kept]
        return added + [slot for slot, kept in self._kept.values() if not kept.is_still(slot.get())]

    def rewritten(self) -> list[Slot]:
        """The changed slots that were written in place, but with the values that they had."""
        written = [(slot, kept) for slot, kept in self._kept.values() if kept.was_written()]
        return [slot for slot, kept in written if kept.equals(slot.get())]

    def before(self, slot: Slot) -> Any:
        key = slot.path, slot.store
        return self._kept[key][1].value if key in self._kept else Absent

    def restore(self) -> None:
        for slot in self.changed():
            slot.put(self.before(slot))
            if self.before(slot) is not Absent:
                self._kept[slot.path, slot.store][1].undo()

    def _slots(self) -> Iterator[Slot]:
        return (slot for item in self._objects.items() for slot in slots(*item))


class Structure:
    """The layers and hooks of some modules, as they are now. A `Snapshot` has neither."""

    def __init__(self, objects: dict[str, Any]) -> None:
        self._slots = [
            Slot(path, holder, None, name)
            for path, holder in objects.items()
            for name in _STRUCTURE
            if isinstance(holder, nn.Module)
        ]
        self._kept = [_Kept(slot.get()) for slot in self._slots]

    def is_unchanged(self) -> bool:
        pairs = zip(self._slots, self._kept, strict=True)
        return all(kept.is_still(slot.get()) for slot, kept in pairs)

    def restore(self) -> None:
        for slot, kept in zip(self._slots, self._kept, strict=True):
            if not kept.is_still(slot.get()):
                slot.put(kept.value)
                kept.undo()


def fresh(value: Any, device: str | None = None) -> Any:
    """A copy that shares no tensor, array or container with the value."""
    if isinstance(value, Tensor):
        return value.detach().to(device or value.device, copy=True)
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, dict):
        copy = value.copy()
        copy.update({key: fresh(member, device) for key, member in value.items()})
        return copy
    if not isinstance(value, list | tuple | deque):
        return value
    copies = [fresh(member, device) for member in value]
    if isinstance(value, deque):
        return deque(copies, value.maxlen)
    return getattr(value, "_make", type(value))(copies)


@dataclass(frozen=True)
class Rest:
    """How a model returns to rest: by values that are put back, and by its layers' own methods."""

    values: tuple[tuple[Slot, Any], ...] = ()
    methods: tuple[Callable[[], Any], ...] = ()
    libraries: tuple[str, ...] = ()  # Those whose neurons it has. They are always reset as such.

    def apply(self, device: str | None) -> None:
        for slot, value in self.values:
            slot.put(fresh(value, device))
        for method in self.methods:
            method()


def library_of(holder: Any) -> str | None:
    """The library whose stateful neuron this is. Norse's keep no state."""
    packages = set(map(package_of, type(holder).__mro__))
    for package, method in _LIBRARY_RESETS.items():
        if package in packages and callable(getattr(holder, method, None)):
            return package
    return None


def reset_as_its_library(holder: Any, library: str) -> None:
    if library == "sinabs":
        _empty_buffers(holder)
    else:
        getattr(holder, _LIBRARY_RESETS[library])()


def _empty_buffers(layer: nn.Module) -> None:
    """As sinabs builds them. Its own reset keeps the last batch's shape, and then draws rows."""
    for name, buffer in layer.named_buffers(recurse=False):
        setattr(layer, name, torch.zeros(0, device=buffer.device))
