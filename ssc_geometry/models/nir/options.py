"""What a NIR file leaves unsaid: how its equations in continuous time become steps."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any

from ssc_geometry.errors import InputError

LIBRARIES = ("snntorch", "norse", "sinabs", "rockpool", "spikingjelly", "none")
CHOICES = {
    "reset": ("zero", "subtract", "subtract_plain", "subtract_late", "zero_late", "none"),
    "spikes": ("single", "multiple"),
    "leak": ("euler", "exponential"),
    "synapse": ("filter", "jump", "decayed"),
    "membrane": ("filter", "jump", "decayed"),
    "fires": ("above", "at"),
}
OF_A_NODE = ("dt", "floor", "max_spikes", *CHOICES)
OF_THE_GRAPH = ("library", *OF_A_NODE, "nodes", "output", "feedback", "input_shape")

QUESTIONS = {
    "dt": (
        '"dt", the time step in the unit of the file\'s time constants. That need not be the width '
        "of a bin: snnTorch always writes for 1e-4, and sinabs for 1"
    ),
    "reset": (
        '"reset", which is "zero" or "subtract" in the step of the spike, "zero_late" or '
        '"subtract_late" in the next step (as in snnTorch by default), or "none"'
    ),
    "spikes": '"spikes" in one step, which is "single" or "multiple" (the default of sinabs)',
}


@dataclass(frozen=True)
class Options:
    """The keys of `nir_options`. None means that the user has not said."""

    library: str | None = None
    dt: float | None = None
    reset: str | None = None
    spikes: str | None = None
    floor: float | None = None
    max_spikes: int | None = None
    leak: str = "euler"
    synapse: str = "filter"
    membrane: str = "filter"
    fires: str = "above"
    nodes: dict[str, dict[str, Any]] = field(default_factory=dict)
    output: str | None = None
    feedback: list[list[str]] = field(default_factory=list)
    input_shape: list[int] | None = None

    def of_node(self, name: str) -> "Options":
        return replace(self, **self.nodes.get(name, {}))


def checked_options(given: Any, known: tuple[str, ...] = OF_THE_GRAPH) -> dict[str, Any]:
    """`nir_options` in plain JSON values, so that equal options are recorded alike."""
    if not isinstance(given, Mapping):
        raise InputError(
            f'nir_options must be a dictionary, such as {{"dt": 1e-4, "reset": "zero"}}, not '
            f"{given!r}."
        )
    for key in given:
        if key not in known:
            raise InputError(f"nir_options has no key {key!r} here. It takes {', '.join(known)}.")
    return {key: _checked(key, given[key]) for key in known if given.get(key) is not None}


def _checked(key: str, value: Any) -> Any:
    def require(holds: bool, wanted: str) -> None:
        if not holds:
            raise InputError(f'In nir_options, "{key}" must be {wanted}, not {value!r}.')

    if key in CHOICES:
        require(isinstance(value, str) and value in CHOICES[key], " or ".join(CHOICES[key]))
        return value
    if key == "library":
        require(isinstance(value, str) and value.lower() in LIBRARIES, " or ".join(LIBRARIES))
        return value.lower()
    if key == "max_spikes":
        require(_is_number(value) and value >= 1 and value % 1 == 0, "a whole number above 0")
        return int(value)
    if key == "dt":
        require(_is_number(value) and value > 0, "a positive number")
        return float(value)
    if key == "floor":
        require(_is_number(value), "a number")
        return float(value)
    if key == "output":
        require(isinstance(value, str), "the name of a node")
        return value
    if key == "input_shape":
        require(_is_list_of(Integral, value) and min(value, default=0) > 0, "a list of sizes")
        return [int(size) for size in value]
    if key == "feedback":
        pairs = isinstance(value, list | tuple) and all(
            _is_list_of(str, edge) and len(edge) == 2 for edge in value
        )
        require(pairs, 'a list of edges, such as [["lif2", "fc"]]')
        return sorted(list(edge) for edge in value)
    require(isinstance(value, Mapping), 'options by node, such as {"lif2": {"reset": "none"}}')
    return {str(name): checked_options(own, OF_A_NODE) for name, own in value.items()}


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _is_list_of(kind: type, value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, kind) for item in value)
