"""What a dataset does to its events on their way out, which may outdate what it says of them."""

from collections.abc import Iterator
from typing import Any

from ssc_geometry.data.datasets import layers

_LIBRARIES = ("tonic", "torch")
_TONICS_RESIZERS = ("CenterCrop", "RandomCrop", "EventDownsampling", "MergePolarities")


def may_resize(dataset: Any) -> bool:
    """Whether the events pass through code that is not known to keep the sensor's size."""
    if any(map(_hands_on_events_in_its_own_way, layers(dataset))):
        return True
    return not all(map(_keeps_size, _transforms(dataset)))


def rescales_time(dataset: Any) -> bool:
    """As Tonic's `Downsample(time_factor=1e-3)` does, which leaves whole milliseconds."""
    return any(getattr(step, "time_factor", 1) != 1 for step in _transforms(dataset))


def _transforms(dataset: Any) -> Iterator[Any]:
    """A user's dataset may hold its transform under any name."""
    for layer in layers(dataset):
        held = {"transform": getattr(layer, "transform", None), **getattr(layer, "__dict__", {})}
        for name, value in held.items():
            if name != "target_transform":
                yield from _steps(value)


def _steps(value: Any) -> Iterator[Any]:
    if type(value).__name__ == "Compose":
        value = list(getattr(value, "transforms", ())) or value
    if isinstance(value, list | tuple) and value and callable(value[0]):
        for step in value:
            yield from _steps(step)
    elif callable(value):
        yield value


def _keeps_size(step: Any) -> bool:
    if _library(type(step)) != "tonic" or type(step).__name__ in _TONICS_RESIZERS:
        return False
    scales = getattr(step, "spatial_factor", 1) not in (1, (1, 1))
    return not scales and getattr(step, "target_size", None) is None


def _hands_on_events_in_its_own_way(layer: Any) -> bool:
    """A user's wrapper or subclass, whose `sensor_size` is that of the dataset beneath it."""
    held = getattr(layer, "__dict__", {})
    wraps = any(hasattr(x, "sensor_size") and hasattr(x, "__getitem__") for x in held.values())
    if "sensor_size" in held and not wraps:
        return False
    for kind in type(layer).__mro__:
        if "sensor_size" in vars(kind) and not wraps:
            return False
        if "__getitem__" in vars(kind):
            return _library(kind) not in _LIBRARIES
    return False


def _library(kind: type) -> str:
    return kind.__module__.partition(".")[0]
