"""A training's folder: the state after its last whole epoch, and the settings that began it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
import torch

from ssc_geometry.errors import InputError
from ssc_geometry.models.torch_files import read_torch_file
from ssc_geometry.support.files import atomic

CHECKPOINT, STATE, LOG = "checkpoint.pt", "state.pt", "epochs.csv"
# Entries of a provenance that describe a user's model: hashes by name, and numbers by device.
MODEL_SETTINGS, RESPONSES = "model_settings", "model_responses"
_ROUNDING = 1e-4  # Of a response, relative to its largest number.


class Resumable(Protocol):
    log: list[Any]  # A dataclass for each finished epoch.

    def state(self) -> dict[str, Any]: ...

    def restore(self, state: dict[str, Any]) -> None: ...


def resume(run: Resumable, out: Path, provenance: dict[str, Any]) -> None:
    """Go on with the folder's training if it is this one. Nothing else in it is replaced."""
    if not (out / STATE).exists():
        if (out / CHECKPOINT).exists():
            raise InputError(f"{out} holds a checkpoint already. Choose another folder.")
        if (out / LOG).exists():
            raise InputError(f"{out} holds another {LOG} already. Choose another folder.")
        save(run, out, provenance)
        return
    try:
        state = torch.load(out / STATE, map_location="cpu", weights_only=True)
        began, log = state["provenance"], state["log"]
        difference = next(_differences(began, provenance), None)
    except Exception as error:  # A damaged file fails in whichever part of torch meets the damage.
        raise InputError(f"{out / STATE} is damaged, or is not a training's state.") from error
    _demand_own_checkpoint(out, began, is_due=any(row["selected"] for row in log))
    if not log and not (difference and (out / CHECKPOINT).exists()):
        save(run, out, provenance)  # No epoch was finished, so other settings lose nothing.
        return
    if MODEL_SETTINGS in provenance and MODEL_SETTINGS not in began:
        raise InputError(
            f"{out} holds a training that does not record its model's code and attributes, so "
            "this may be another. Choose another folder."
        )
    if difference:
        raise InputError(
            f"{out} holds a training with other settings: {difference}. Repeat what began it, or "
            "choose another folder."
        )
    run.restore(state)


def _demand_own_checkpoint(out: Path, began: dict[str, Any], is_due: bool) -> None:
    path = out / CHECKPOINT
    if not path.exists():
        if is_due:
            raise InputError(f"{path} is gone. Put it back, or choose another folder.")
        return
    content = read_torch_file(path)
    recorded = content.get("provenance") if isinstance(content, dict) else None
    if not isinstance(recorded, dict) or any(_differences(recorded, began)):
        raise InputError(f"{path} is not of the training in {out}. Choose another folder.")


def _differences(began: dict[str, Any], now: dict[str, Any]) -> Iterator[str]:
    before, after = _options(began), _options(now)
    changed = [name for name in after if before.get(name) != after[name]]
    for name in (name for name in changed if name != "model_sha256"):
        yield f"{name} was {before.get(name)}, and is now {after[name]}"
    before, after = began.get(MODEL_SETTINGS, {}), now.get(MODEL_SETTINGS, {})
    if parts := [name for name in after if before.get(name, after[name]) != after[name]]:
        yield f"the model differs in {', '.join(parts[:3])}"
    if "model_sha256" in changed:
        yield "the model differs in its name, source, layers or weights"
    # Another kind of device rounds differently, and draws other numbers.
    for device in began.get(RESPONSES, {}).keys() & now.get(RESPONSES, {}).keys():
        before, after = began[RESPONSES][device], now[RESPONSES][device]
        for name in after | before:
            old, new = np.array(before.get(name, 0)), np.array(after.get(name, 0))
            if np.abs(old - new).max() > _ROUNDING * np.abs(old).max():
                yield f"the model differs in {name}"


def _options(provenance: dict[str, Any]) -> dict[str, Any]:
    nested = ("recipe", MODEL_SETTINGS, RESPONSES)
    return provenance.get("recipe", {}) | {k: v for k, v in provenance.items() if k not in nested}


def save(run: Resumable, out: Path, provenance: dict[str, Any]) -> None:
    if run.log:
        with atomic(out / LOG) as partial:
            pd.DataFrame(run.log).to_csv(partial, index=False)
    with atomic(out / STATE) as partial, partial.open("wb") as binary:
        torch.save({**run.state(), "provenance": provenance}, binary)
