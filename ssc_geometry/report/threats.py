"""The rules of each budget and each noise, in the words of a methods paragraph."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from ssc_geometry.perturbations.budgets import budget_named, is_in_time, kind_of
from ssc_geometry.perturbations.noise import Noise
from ssc_geometry.report.tables import plural

_BUDGETS = {
    "radius": "radius:N lets every event move by up to N bins",
    "total": "total:N lets all events together move by N bins",
    "retimed": "retimed:N lets N events move, however far",
    "flipped": "flipped:N lets N counts be added or removed",
}
_NOISES = {
    ("drop", ""): "drop:P loses each event with the chance P",
    ("background", ""): "background:M adds a Poisson count of mean M to every feature in every bin",
    ("background", "Hz"): "background:RHz adds Poisson events to every feature, R a second",
    ("hot", ""): "hot:N adds one count in every bin to N features, drawn at random",
}
# The axis along which each kind grows.
SIZES = {
    "radius": "Bins that an event may move",
    "radius ms": "Milliseconds that an event may move",
    "total": "Bins that all events may move",
    "retimed": "Events that may move",
    "flipped": "Counts that may be added or removed",
    "drop": "Chance that an event is lost",
    "background": "Mean count added to each cell",
    "background Hz": "Events added to each feature a second",
    "hot": "Hot features",
}


def _family_and_size(name: str) -> tuple[str, float]:
    """Of a budget or a noise: its key in `SIZES`, and its place on that axis."""
    kind, _, size = name.partition(":")
    number = size.removesuffix("ms").removesuffix("Hz")
    return f"{kind} {size.removeprefix(number)}".strip(), float(number)


def budget_rules(made: Mapping[str, Any], judge: str, names: Iterable[str] | None = None) -> str:
    """`made` holds the attributes of the table `budgets`."""
    names = list(made["budgets"] if names is None else names)
    kinds = dict.fromkeys(map(kind_of, names))
    sentences = [f"The budget {'; '.join(_BUDGETS[kind] for kind in kinds)}."]
    if any(map(is_in_time, names)):
        sentences.append("A radius in milliseconds allows the whole bins that fit into it.")
    if kinds.keys() - {"flipped"}:
        sentences.append("An event that moves keeps its feature, and none is lost.")
        sentences.append(
            "A cell's counts move together, as one event, and no two events share a cell."
            if made["whole_cells"]
            else "Each count is an event, and several may share a cell."
        )
    if made["saturate"]:
        sentences.append("No cell holds more than one count.")
    goal = "any other class beats the label"
    if made["target"] is not None:
        target = "a class drawn at random" if made["target"] == "random" else "the class {target}"
        goal = f"{target.format_map(made)} beats every other"
    sentences.append(
        f"The attack succeeds if {goal}. It combined gradients with trials of single changes, for "
        f"up to {made['attack_budget']:,} evaluations for each input and budget. Every success was "
        f"checked against its budget, and confirmed on {judge}. A failure proves nothing."
    )
    return " ".join(sentences)


def in_bins(name: str, bin_ms: float | None) -> str:
    if not is_in_time(name):
        return name
    return f"{name} ({plural(budget_named(name, bin_ms=bin_ms).limit, 'bin')})"


def noise_rules(names: Iterable[str], draws: int, saturate: bool) -> str:
    kinds = dict.fromkeys((noise.kind, noise.unit) for noise in map(Noise.named, names))
    return (
        f"The noise {'; '.join(_NOISES[kind] for kind in kinds)}. "
        + "Cells were then capped at one count. " * saturate
        + f"Each input had {plural(draws, 'draw')} of each."
    )


def on_axes(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """With the `family` and the `size` of the name in that column."""
    families, sizes = zip(*map(_family_and_size, rows[column]), strict=True)
    return rows.assign(family=families, size=sizes)
