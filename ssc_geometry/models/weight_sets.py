"""Of several sets of weights that fit a model, the one that `checkpoint_key` names."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from ssc_geometry.errors import InputError
from ssc_geometry.models.readings import Reading, unwrapped

USUAL_PLACES = (("model_state_dict",), ("state_dict",))
# The key of a stored study that records none. It was made from the set that `usual` gives.
UNRECORDED = "(unrecorded)"


def choose(fitting: Sequence[Reading], key: str | None, path: Path) -> Reading:
    if key == UNRECORDED:
        return usual(fitting)
    meant = fitting if key is None else named(fitting, key)
    if not meant:
        raise InputError(
            f"checkpoint_key {key!r} names no set of weights in {path} that fits the model. "
            f"These do: {_listed(distinct(fitting))}."
        )
    chosen, *others = sets = distinct(meant)
    if others:
        raise InputError(
            f"{path} holds several sets of weights that fit the model, and they differ: "
            f"{_listed(sets)}. Name the one that you mean with checkpoint_key, as in "
            f"--checkpoint-key {chosen.key}"
        )
    return chosen


def usual(fitting: Sequence[Reading]) -> Reading:
    for place in USUAL_PLACES:
        if there := [reading for reading in fitting if reading.saved.place == place]:
            return there[0]
    return min(fitting, key=lambda reading: reading.is_average)


def distinct(readings: Sequence[Reading]) -> list[Reading]:
    """One of each group of equal sets: if possible, not that of a whole model."""
    kept: list[Reading] = []
    for reading in sorted(readings, key=lambda reading: bool(reading.saved.whole_model)):
        if not any(same_weights(reading, other) for other in kept):
            kept.append(reading)
    return kept


def same_weights(first: Reading, second: Reading) -> bool:
    try:
        torch.testing.assert_close(
            _deciding(first), _deciding(second), rtol=0, atol=0, equal_nan=True
        )
    except (AssertionError, TypeError):
        return False
    return True


def named(readings: Sequence[Reading], key: str | None) -> list[Reading]:
    """Those of that very name; else those that lie under it; else those with it in their names."""
    if key is None:
        return []
    exact = [reading for reading in readings if _dotted(reading.key) == _dotted(key)]
    unwrapped_alike = [reading for reading in readings if is_named(reading, key)]
    if exact or unwrapped_alike or _dotted(key) == ".":
        return exact or unwrapped_alike
    part = _without_wrappers(key)
    inside = [reading for reading in readings if _dotted(reading.key).startswith(part)]
    return inside or [reading for reading in readings if f".{part}" in f".{_dotted(reading.key)}"]


def is_named(reading: Reading, key: str) -> bool:
    return _dotted(reading.key) in (_dotted(key), _without_wrappers(key))


def _without_wrappers(key: str) -> str:
    """A key may spell out `module.`, which the prefix of a reading leaves out."""
    (short,) = unwrapped([_dotted(key)])
    return short or _dotted(key)


def _dotted(key: str) -> str:
    return key.replace("/", ".").strip(".") + "."


def _deciding(reading: Reading) -> dict[str, Any]:
    """How many batches a normalisation has seen changes no score."""
    return {k: v for k, v in reading.values.items() if not k.endswith("num_batches_tracked")}


def _listed(sets: Sequence[Reading]) -> str:
    return ", ".join(
        repr(reading.key) + (" (the top of the file)" if reading.key == "." else "")
        for reading in sets
    )
