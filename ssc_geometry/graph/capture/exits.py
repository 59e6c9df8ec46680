"""The ways out of torch that do not pass its dispatcher, such as `.item()` and `.numpy()`."""

import copy
import sys
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

_EXITS = {
    "numpy", "__array__", "tolist", "item", "__bool__", "__float__", "__int__", "__index__",
    "__complex__", "__contains__", "__format__", "__dlpack__", "__reduce_ex__", "__deepcopy__",
    "data_ptr", "storage", "untyped_storage", "apply_", "map_", "map2_",
}  # fmt: skip
# These read the lengths of their results straight from their later arguments.
_SHAPING = {"tensor_split", "_pack_padded_sequence", "_pad_packed_sequence"}
_FROM_LISTS = {"tensor", "as_tensor", "asarray", "new_tensor"}


class ExitWatch(TorchFunctionMode):
    """Tells `report` the name of each such call, and the tensors whose values leave by it."""

    def __init__(self, report: Callable[[str, list[Tensor]], None]) -> None:
        super().__init__()
        self._report = report

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, leaving = getattr(func, "__name__", ""), []
        if name in _EXITS and not _is_for_shallow_copy():
            leaving = tree_leaves(args)
        elif name in _SHAPING:
            leaving = tree_leaves([args[1:], kwargs])
        elif name in _FROM_LISTS:
            given = [*args, *(kwargs or {}).values()]
            leaving = tree_leaves([value for value in given if isinstance(value, list | tuple)])
        if tensors := [value for value in leaving if isinstance(value, Tensor)]:
            self._report(name, tensors)
        return func(*args, **(kwargs or {}))


def _is_for_shallow_copy() -> bool:
    """`copy.copy` takes a tensor's storage only to make another view of it, as Rockpool does."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("torch.", __package__)):
        frame = frame.f_back
    return frame.f_code is copy.copy.__code__
