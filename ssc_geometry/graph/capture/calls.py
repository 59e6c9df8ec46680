"""One call of a torch operation, with its arguments by name."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor

from ssc_geometry.graph.capture.dtypes import INDEX_TYPES
from ssc_geometry.graph.capture.shadows import Shadows

# Their results depend on a tensor's shape at most.
IGNORING_VALUES = {
    *(f"{kind}_like" for kind in ("zeros", "ones", "full", "empty", "rand", "randn", "randint")),
    *(f"new_{kind}" for kind in ("zeros", "ones", "full", "empty", "empty_strided")),
    "zero", "uniform", "is_same_size",
}  # fmt: skip
_OTHER_NAMES = {
    f"__{in_place}{side[0]}shift_": f"bitwise_{side}_shift"
    for side in ("left", "right")
    for in_place in ("", "i")
}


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
        self.tensors = tensors_among(self.arguments.values())
        self.written = tensors_among(self.arguments[name] for name in schema.written)
        self.outs = [name for name in schema.written if name != "self"]

    @property
    def ignores_values(self) -> bool:
        return self.name in IGNORING_VALUES

    def shapes_by(self, shadows: Shadows) -> bool:
        """Whether the shape of its result depends on the input."""
        if self.name == "index":
            indices = tensors_among([self.arguments["indices"]])
            return any(
                index.dtype not in INDEX_TYPES and shadows.varies(index) for index in indices
            )
        return torch.Tag.dynamic_output_shape in self.func.tags


@cache
def _schema(func: Any) -> _Schema:
    arguments = func._schema.arguments
    name = func.overloadpacket.__name__.removesuffix("_")
    return _Schema(
        _OTHER_NAMES.get(name, name) if func.namespace == "aten" else f"{func.namespace}.{name}",
        {argument.name: argument.default_value for argument in arguments},
        tuple(a.name for a in arguments if a.alias_info is not None and a.alias_info.is_write),
        func.is_view or torch.Tag.inplace_view in func.tags,
    )


def tensors_among(values: Any) -> list[Tensor]:
    tensors = []
    for value in values:
        if isinstance(value, Tensor):
            tensors.append(value)
        elif isinstance(value, list | tuple):
            tensors += [member for member in value if isinstance(member, Tensor)]
    return tensors
