"""Checkpoints in the author's format: a `torch.save` dictionary with `model_state_dict`."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ssc_geometry.models.torch_files import read_torch_file, state_dicts, whole_model_error
from ssc_geometry.models.weight_sets import USUAL_PLACES
from ssc_geometry.models.weights import check_sound
from ssc_geometry.support.files import atomic

CHECKPOINT_FORMAT = 1

State = dict[str, Tensor]


def save_checkpoint(path: Path, state: State, **facts: Any) -> None:
    with atomic(path) as partial, partial.open("wb") as stream:
        torch.save(
            {"model_state_dict": state, "format_version": CHECKPOINT_FORMAT, **facts}, stream
        )


def read_checkpoint(path: Path) -> tuple[State, dict[str, Any]]:
    """The tensors of one of our own checkpoints, and whatever else it records.

    `load_weights` is for a user's model, which tells the readings of a file apart.
    """
    content = read_torch_file(path)
    found = state_dicts(content, path)
    saved = next((saved for saved in found if saved.place in USUAL_PLACES), found[0])
    if saved.whole_model:
        raise whole_model_error(saved, path)
    check_sound(saved.state, path)
    state = {name.removeprefix("module."): tensor for name, tensor in saved.state.items()}
    return state, recorded_facts(content)


def recorded_facts(content: Any) -> dict[str, Any]:
    if not isinstance(content, Mapping):
        return {}
    return {
        key: value
        for key, value in content.items()
        if (key,) not in USUAL_PLACES and not isinstance(value, Tensor)
    }


def state_sha256(model: nn.Module) -> str:
    """The author's hash of a state dict. Unlike the file's, it survives saving again."""
    digest = hashlib.sha256()
    for name, tensor in sorted(model.state_dict().items()):
        if isinstance(tensor, Tensor):
            digest.update(f"{name}{tensor.dtype}".encode())
            digest.update(np.array(tensor.shape, "<i8").tobytes())
            flat = tensor.cpu().to_dense().contiguous().view(-1)
            digest.update(flat.view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
