"""Open what `torch.save` wrote, and find the state dicts in it. Nothing in the file is executed."""

import pickle
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import torch
from torch import Tensor

from ssc_geometry.errors import InputError
from ssc_geometry.files import check_readable

SAVE_WEIGHTS = "torch.save(model.state_dict(), 'weights.pt')"
_DEEPEST = 4
_UNREAD_NAMES = (
    "torch.torch_version.TorchVersion",
    "numpy.dtype",
    "numpy.ndarray",
    *(
        f"numpy.{core}.multiarray.{name}"
        for core in ("core", "_core")
        for name in ("scalar", "_reconstruct")
    ),
)


class _Unread:
    """Takes the place of torch's version, or a NumPy value. NumPy never sees the file's bytes."""

    def __init__(self, *_arguments: Any) -> None:
        pass

    def __setstate__(self, _state: Any) -> None:
        pass

    def __repr__(self) -> str:
        return "an unread value"


def read_torch_file(path: Path) -> Any:
    check_readable(path)
    if h5py.is_hdf5(path):
        raise InputError(f"{path} is an HDF5 file, not a torch checkpoint. Is it the data?")
    if torch.__version__ < "2.6":  # torch's version compares as a version, not as text.
        raise InputError(
            f"torch {torch.__version__} cannot open {path} without the risk of running code in "
            "it. Upgrade to 2.6 or later, or load the weights where you build the model."
        )
    stand_ins = torch.serialization.safe_globals([(_Unread, name) for name in _UNREAD_NAMES])
    try:
        with warnings.catch_warnings(), stand_ins:
            warnings.filterwarnings("ignore", message="Detected pickle protocol|.*TorchScript")
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        culprit = re.search(r"GLOBAL ([\w.]+)", str(error))
        holds = f" (it holds {culprit[1]})" if culprit else " in torch's default pickle protocol"
        raise InputError(
            f"{path} is not a checkpoint of plain tensors{holds}, and unpickling anything else "
            f"could run code. If you trust it, load it yourself and save only the weights: "
            f"{SAVE_WEIGHTS}."
        ) from error
    except Exception as error:  # A damaged file fails in whichever part of torch meets the damage.
        if "TorchScript" in str(error):
            raise InputError(
                f"{path} is a TorchScript archive, which holds code. If you trust it, open it with "
                "torch.jit.load and audit that model, with no checkpoint."
            ) from error
        raise InputError(f"{path} is cut short or is not a torch checkpoint.") from error


def state_dicts(content: Any, path: Path) -> dict[tuple[Any, ...], dict[str, Any]]:
    """Every dictionary that holds tensors, by the keys that lead to it."""
    found = dict(_search(content, (), set()))
    if not found:
        raise InputError(
            f"{path} holds a {type(content).__name__} with no state dict. Save one with "
            f"{SAVE_WEIGHTS}."
        )
    return found


def _search(
    value: Any, keys: tuple[Any, ...], seen: set[int]
) -> Iterator[tuple[tuple[Any, ...], dict[str, Any]]]:
    if not isinstance(value, Mapping | list | tuple) or len(keys) > _DEEPEST or id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, Mapping):
        # A module's extra state is part of its state dict, and may be any plain value.
        state = {
            str(name): item
            for name, item in value.items()
            if isinstance(item, Tensor) or str(name).endswith("_extra_state")
        }
        if state:
            yield keys, state
    for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
        yield from _search(item, (*keys, key), seen)
