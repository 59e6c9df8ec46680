"""A training's folder: the state after its last whole epoch, and the settings that began it."""

from pathlib import Path
from typing import Any, Protocol

import pandas as pd
import torch

from ssc_geometry.errors import InputError
from ssc_geometry.files import atomic

CHECKPOINT, STATE, LOG = "checkpoint.pt", "state.pt", "epochs.csv"


class Resumable(Protocol):
    log: list[Any]  # A dataclass for each finished epoch.

    def state(self) -> dict[str, Any]: ...

    def restore(self, state: dict[str, Any]) -> None: ...


def resume(run: Resumable, out: Path, provenance: dict[str, Any]) -> None:
    if not (out / STATE).exists():
        if (out / CHECKPOINT).exists():
            raise InputError(f"{out} holds a checkpoint already. Choose another folder.")
        save(run, out, provenance)
        return
    try:
        state = torch.load(out / STATE, map_location="cpu", weights_only=True)
        began, log = _settings(state["provenance"]), state["log"]
    except Exception as error:  # A damaged file fails in whichever part of torch meets the damage.
        raise InputError(f"{out / STATE} is damaged, or is not a training's state.") from error
    if not log:  # No epoch was finished, so other settings lose nothing.
        return
    for name, value in _settings(provenance).items():
        if began.get(name) != value:
            raise InputError(
                f"{out} holds a training with other settings: {name} was {began.get(name)}, and is "
                f"now {value}. Repeat the options that began it, or choose another folder."
            )
    run.restore(state)


def _settings(provenance: dict[str, Any]) -> dict[str, Any]:
    return provenance["recipe"] | {k: v for k, v in provenance.items() if k != "recipe"}


def save(run: Resumable, out: Path, provenance: dict[str, Any]) -> None:
    if run.log:
        with atomic(out / LOG) as partial:
            pd.DataFrame(run.log).to_csv(partial, index=False)
    with atomic(out / STATE) as partial, partial.open("wb") as binary:
        torch.save({**run.state(), "provenance": provenance}, binary)
