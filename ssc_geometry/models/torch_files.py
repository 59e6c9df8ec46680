"""Open what `torch.save` wrote, and find the state dicts in it. Nothing in the file is executed."""

import pickle
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import torch
from torch import Tensor

from ssc_geometry.errors import InputError
from ssc_geometry.models import unpickling
from ssc_geometry.models.unpickling import Unread
from ssc_geometry.support.files import check_readable

SAVE_WEIGHTS = "torch.save(model.state_dict(), 'weights.pt')"


@dataclass(frozen=True)
class Saved:
    """Tensors that lie together in a file. In a list, their names are their positions."""

    place: tuple[str, ...]  # The keys that lead to them.
    state: dict[str, Any]
    is_list: bool = False
    whole_model: str | None = None  # The class of the pickled module that they are the weights of.


def read_torch_file(path: Path) -> Any:
    """Its tensors and plain values. Any other object is an `Unread`."""
    check_readable(path)
    if h5py.is_hdf5(path):
        raise InputError(f"{path} is an HDF5 file, not a torch checkpoint. Is it the data?")
    if torch.__version__ < "2.6":  # torch's version compares as a version, not as text.
        raise InputError(
            f"torch {torch.__version__} cannot open {path} without the risk of running code in "
            "it. Upgrade to 2.6 or later, or load the weights where you build the model."
        )
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message="Detected pickle protocol|.*TorchScript")
            return _load(path)
    except Exception as error:  # A damaged file fails in whichever part of torch meets the damage.
        if "TorchScript" in str(error):
            raise InputError(
                f"{path} is a TorchScript archive, which holds code. If you trust it, open it with "
                "torch.jit.load and audit that model, with no checkpoint."
            ) from error
        if "explicit pickle_module" in str(error):
            raise InputError(
                f"{path} holds objects beside the weights, and TORCH_FORCE_WEIGHTS_ONLY_LOAD "
                f"forbids passing over them. Save only the weights: {SAVE_WEIGHTS}."
            ) from error
        raise InputError(f"{path} is cut short or is not a torch checkpoint.") from error


def _load(path: Path) -> Any:
    """torch's own safe reading comes first: only that turns away TorchScript and tar archives."""
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        return torch.load(path, map_location="cpu", weights_only=False, pickle_module=unpickling)


def state_dicts(content: Any, path: Path) -> list[Saved]:
    """Every dictionary, object and list that holds tensors."""
    found = list(_search(content, (), set()))
    if not found:
        kind = content.origin if isinstance(content, Unread) else type(content).__name__
        raise InputError(f"{path} holds a {kind} with no state dict. Save one with {SAVE_WEIGHTS}.")
    return found


def whole_model_error(saved: Saved, path: Path) -> InputError:
    """Its weights could be read, but a leak or a threshold may be among its other attributes."""
    return InputError(
        f"{path} holds {saved.whole_model}, a whole model, and unpickling that could run code. If "
        f"you trust it, load it yourself and save only the weights: {SAVE_WEIGHTS}."
    )


def unread_in(value: Any) -> Unread | None:
    if isinstance(value, Unread):
        return value
    return next(filter(None, map(unread_in, _entries(value).values())), None)


def _entries(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, Unread):
        return value.contents
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return value if isinstance(value, Mapping) else {}


def _search(value: Any, place: tuple[str, ...], seen: set[int]) -> Iterator[Saved]:
    if not (entries := _entries(value)):
        return
    if isinstance(value, Unread) and isinstance(entries.get("_modules"), dict):
        yield Saved(place, dict(_module_tensors(value, "", set())), whole_model=value.origin)
        return
    # A module's extra state is part of its state dict, and may be any plain value.
    state = {
        str(name): item
        for name, item in entries.items()
        if isinstance(name, str | int)
        and (isinstance(item, Tensor) or str(name).endswith("_extra_state"))
    }
    if state:
        yield Saved(place, state, is_list=isinstance(value, list | tuple))
    if id(value) not in seen:
        seen.add(id(value))
        for position, (key, item) in enumerate(entries.items()):
            name = key if isinstance(key, str | int) else position
            yield from _search(item, (*place, str(name)), seen)


def _module_tensors(module: Any, prefix: str, above: set[int]) -> Iterator[tuple[str, Tensor]]:
    """What `state_dict` would give, from the attributes of a pickled module."""
    own = _entries(module)
    unsaved = own.get("_non_persistent_buffers_set", ())
    for store in ("_parameters", "_buffers"):
        for name, tensor in _entries(own.get(store)).items():
            if isinstance(tensor, Tensor) and name not in unsaved:
                yield f"{prefix}{name}", tensor
    for name, child in _entries(own.get("_modules")).items():
        if id(child) not in above:
            yield from _module_tensors(child, f"{prefix}{name}.", above | {id(module)})
