"""A pickle module for `torch.load` that imports nothing and calls nothing that a file names.

A pickle acts only through the classes and functions that it looks up by name. Here each name gives
a stand-in. Those of tensors and plain containers build these; all others only keep their contents.
"""

import pickle
from collections import OrderedDict
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import IO, Any

import torch


class Unread:
    """Takes the place of an object of the file. `origin` is the name of its class."""

    origin = "an object"
    contents: dict[Any, Any]  # Its arguments, items and attributes: weights may be among them.

    def __new__(cls, *arguments: Any, **_keywords: Any) -> Any:
        if cls.origin in _BUILDERS:
            return _BUILDERS[cls.origin](*arguments)
        unread = super().__new__(cls)
        unread.contents = dict(enumerate(arguments))
        return unread

    def __setstate__(self, state: Any) -> None:
        for part in state if isinstance(state, tuple) else [state]:  # A pair, if it has slots.
            if isinstance(part, dict):
                self.contents.update(part)
            else:
                self.append(part)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.contents[key] = value

    def append(self, value: Any) -> None:
        self.contents[len(self.contents)] = value

    def extend(self, values: Iterable[Any]) -> None:
        for value in values:
            self.append(value)

    def __call__(self, *arguments: Any) -> Any:
        return Unread(*arguments)

    def __repr__(self) -> str:
        return f"an unread {self.origin}"


def _stand_in(origin: str) -> type[Unread]:
    """A new class each time, so that a file can change nothing that outlives its reading."""
    return type("Unread", (Unread,), {"origin": origin})


_TENSORS = ("tensor", "tensor_v2", "tensor_v3", "sparse_tensor", "qtensor")
_BUILDERS: dict[str, Callable[..., Any]] = {
    **{f"torch._utils._rebuild_{x}": getattr(torch._utils, f"_rebuild_{x}") for x in _TENSORS},
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch._utils._rebuild_parameter_with_state": lambda tensor, *_: tensor,
    "torch._tensor._rebuild_from_type_v2": lambda build, _kind, arguments, _: build(*arguments),
    "torch.serialization._get_layout": torch.serialization._get_layout,
    "torch.Size": torch.Size,
    "collections.OrderedDict": OrderedDict,
    "builtins.set": set,
    "builtins.complex": complex,
    "_codecs.encode": lambda text, _: str.encode(text, "latin1"),  # How protocol 2 writes bytes.
    # These give classes, whose instances follow: a nested class, and one that is saved by value.
    "builtins.getattr": lambda _owner, name: _stand_in(str(name)),
    "dill._dill._create_type": lambda _kind, name, *_: _stand_in(str(name)),
    "dill._dill._load_type": lambda name: _stand_in(str(name)),
}


class _WithStandIns(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        constant = vars(torch).get(name) if module == "torch" else None
        if isinstance(constant, torch.dtype | torch.qscheme):
            return constant
        if (module, name) == ("torch.storage", "UntypedStorage"):
            return SimpleNamespace(dtype=torch.uint8)  # All that torch asks of a storage's class.
        return _stand_in(f"{'builtins' if module == '__builtin__' else module}.{name}")


class Unpickler(_WithStandIns):
    def load(self) -> Any:
        read_storage = self.persistent_load  # torch has put its own here.

        def read(saved: tuple[Any, ...]) -> Any:
            # The legacy format keeps a module's source. torch would compare it, and write a patch.
            return saved[1] if saved[0] in ("module", b"module") else read_storage(saved)

        self.persistent_load = read  # type: ignore[method-assign]
        return super().load()


def load(file: IO[bytes], **options: Any) -> Any:
    """For the small pickles around the main one, in the legacy format."""
    return _WithStandIns(file, **options).load()
