"""The kinds of value that an option can take: how each is read from a flag, and checked."""

import json
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ssc_geometry.data.splits import Panel
from ssc_geometry.errors import InputError
from ssc_geometry.perturbations.budgets import size_of
from ssc_geometry.perturbations.neighborhoods import Neighborhood, check_name
from ssc_geometry.perturbations.noise import Noise
from ssc_geometry.support.importing import import_named


@dataclass(frozen=True)
class Kind:
    """`checked` takes an option's name and value. It returns the value's plain form, or refuses."""

    checked: Callable[[str, Any], Any]
    metavar: str | None = None  # None: the flag is a switch.
    from_text: Callable[[str], Any] = str
    words: int | None = None  # How many words follow the flag, if it takes several.


def _accepting(
    accepts: Callable[[Any], bool], description: str, plain: Callable[[Any], Any] = lambda x: x
) -> Callable[[str, Any], Any]:
    def checked(name: str, value: Any) -> Any:
        if not accepts(value):
            raise InputError(f"{name} must be {description}, not {value!r}.")
        return plain(value)

    return checked


def _number_or_text(text: str, number: type = int) -> Any:
    """What is no number stays text, for the check to accept or to refuse by the option's name."""
    try:
        return number(text)
    except ValueError:
        return text


def _is_count(value: Any) -> bool:
    return isinstance(value, Integral) and int(value) > 0


def _as_written(number: Any) -> int | float:
    """A float32's 0.1 means 0.1, and a clock's nanoseconds are too many for a float."""
    if isinstance(number, Integral):
        return int(number)
    return float(str(number) if isinstance(number, np.float32) else number)


def is_path(value: Any) -> bool:
    return isinstance(value, str | PathLike)


SWITCH = Kind(lambda _, value: bool(value))
TEXT = Kind(lambda _, value: str(value), "NAME")
NAME_OR_FUNCTION = Kind(
    _accepting(lambda value: isinstance(value, str) or callable(value), "a name or a function"),
    "NAME",
)
PATH = Kind(_accepting(is_path, "a path", lambda value: Path(value).expanduser()), "PATH")
COUNT = Kind(_accepting(_is_count, "a positive whole number", int), "N", _number_or_text)
SEED = Kind(
    _accepting(lambda x: isinstance(x, Integral) and int(x) >= 0, "a whole number from 0", int),
    "N",
    _number_or_text,
)
POSITIVE_NUMBER = Kind(
    _accepting(
        lambda x: isinstance(x, Real) and 0 < float(x) < math.inf, "a positive number", _as_written
    ),
    "X",
    lambda text: _number_or_text(text, float),
)
NUMBER = Kind(
    _accepting(lambda x: isinstance(x, Real) and math.isfinite(x), "a number", _as_written),
    "X",
    lambda text: _number_or_text(text, int if text.isdigit() else float),
)
AXIS = Kind(_accepting(lambda x: isinstance(x, Integral), "an axis", int), "N", _number_or_text)
DEVIATION = Kind(
    _accepting(lambda x: isinstance(x, Real) and 0 <= float(x) < math.inf, "from 0 up", float),
    "X",
    lambda text: _number_or_text(text, float),
)


def _row(name: str, value: Any) -> int:
    """Rows often come as elements of an array or a tensor."""
    try:
        return int(value)
    except (TypeError, ValueError):
        raise InputError(f"{name} must hold whole numbers, not {value!r}.") from None


def _count_or_all(name: str, value: Any) -> int | str:
    if isinstance(value, str) and value == "all":
        return value
    return _accepting(_is_count, 'a positive whole number or "all"', int)(name, value)


def _panel(name: str, value: Any) -> int | str | Panel:
    return value if isinstance(value, Panel) else _count_or_all(name, value)


def _neighborhood(name: str, value: Any) -> Any:
    if isinstance(value, str):
        check_name(value)
    elif not (callable(value) or isinstance(value, Neighborhood)):
        raise InputError(f"{name} must be a name or a function, not {value!r}.")
    return value


def _named(check: Callable[[str], object]) -> Kind:
    def checked(_: str, value: Any) -> str:
        check(str(value))
        return str(value)

    return Kind(checked, "KIND:SIZE")


def _target(name: str, value: Any) -> int | str:
    if isinstance(value, str) and value == "random":
        return value
    return _accepting(_is_class, 'a class\'s number or "random"', int)(name, value)


def _is_class(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 0


def _neighborhood_from_text(text: str) -> Any:
    names_a_function = ":" in text and not text.startswith("shift:")
    return import_named(text) if names_a_function else text


def _settings_from_text(text: str) -> dict[str, Any]:
    try:
        if text.lstrip().startswith("{"):
            return json.loads(text)
        pairs = (setting.split("=") for setting in text.split(","))
        return {key.strip(): _number_or_text(value.strip(), float) for key, value in pairs}
    except ValueError:
        raise InputError(f"Write KEY=VALUE,KEY=VALUE or a JSON object, not {text!r}.") from None


SETTINGS = Kind(
    _accepting(lambda value: isinstance(value, Mapping), "a dictionary", dict),
    "KEY=VALUE,...",
    _settings_from_text,
)
BUDGET, NOISE = _named(size_of), _named(Noise.named)
TARGET = Kind(_target, "CLASS", _number_or_text)
ROW = Kind(_row, "N")
COUNT_OR_ALL = Kind(_count_or_all, "N", _number_or_text)
PANEL = Kind(_panel, "N", _number_or_text)
NEIGHBORHOOD = Kind(_neighborhood, "NAME", _neighborhood_from_text)


def one_of(*choices: str) -> Kind:
    checked = _accepting(lambda value: value in choices, f"one of {', '.join(choices)}")
    return Kind(checked, "{" + ",".join(choices) + "}")


def list_of(item: Kind, *, lone_name_ok: bool = False) -> Kind:
    """On the command line, commas separate the items."""

    def checked(name: str, values: Any) -> tuple[Any, ...]:
        if lone_name_ok and isinstance(values, str):
            values = [values]
        if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
            raise InputError(f"{name} must be a list; its type is {type(values).__name__}.")
        return tuple(item.checked(name, value) for value in values)

    def from_text(text: str) -> list[Any]:
        return [item.from_text(word.strip()) for word in text.split(",") if word.strip()]

    return Kind(checked, f"{item.metavar},...", from_text)


TWO_PATHS = Kind(list_of(PATH).checked, "PATH", words=2)
_COUNTS = list_of(COUNT)


def _sensor_size(name: str, value: Any) -> tuple[int, ...]:
    if len(size := _COUNTS.checked(name, value)) != 3:
        raise InputError(f"{name} must be (width, height, polarities), not {value!r}.")
    return size


SENSOR_SIZE = Kind(_sensor_size, "W,H,P", _COUNTS.from_text)
