"""The forms in which people hold a dataset: its items, its labels, and what it says of itself."""

import random
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np

from ssc_geometry.errors import InputError


class StatedClasses(NamedTuple):
    """How many classes the user or the data say that there are. 0 if only the labels tell."""

    number: int = 0
    by: str = ""


def by_position(inputs: Any) -> Any:
    """pandas would look a number up in its index, which need not be the position."""
    indexed = hasattr(inputs, "__len__") and hasattr(inputs, "__getitem__")
    if not indexed or isinstance(inputs, Mapping) or len(inputs) == 0:
        raise InputError(
            "The inputs must be a sequence, such as a list, of one or more. "
            "Of a DataLoader, pass its dataset."
        )
    return getattr(inputs, "iloc", inputs)


def as_array(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):
        value = value.detach().cpu().to_dense()
        if value.is_floating_point() and value.element_size() < 4:  # NumPy has no bfloat16.
            value = value.float()
    try:
        return np.asarray(value)
    except ValueError as error:
        raise InputError("has rows of unequal length.") from error


def is_whole(values: np.ndarray) -> bool:
    if values.dtype.kind == "f":
        return bool((np.isfinite(values) & (values == np.floor(values))).all())
    return values.dtype.kind in "biu"


def event_fields(value: Any) -> dict[str, np.ndarray] | None:
    """The columns of a record array, a dictionary or a table of events. None for counts."""
    if isinstance(value, Mapping):
        names = list(value)
    elif "t" in list(getattr(value, "columns", ())):
        names = list(value.columns)
    else:
        names = getattr(getattr(value, "dtype", None), "names", None) or []
        if not names:
            return None
    if not {"t", "x"} <= set(names):
        raise InputError(
            f"has the fields {tuple(names)}. Events need t and x, and a camera's also y and p. "
            "Give anything else as an array of counts."
        )
    return {name: as_array(value[name]) for name in "txyp" if name in names}


def is_labelled(item: Any) -> bool:
    """An input, its label, and perhaps more. Rows of counts, or frames in a list, are not that."""
    if not isinstance(item, tuple | list) or len(item) < 2:
        return False
    first, second = item[:2]
    is_events = isinstance(first, Mapping) or getattr(getattr(first, "dtype", 0), "names", None)
    return (bool(is_events) or _axes(first) >= 2) and _axes(second) <= 1


def _axes(value: Any) -> int:
    if isinstance(value, tuple | list):
        return 1 + (_axes(value[0]) if value else 0)
    return getattr(value, "ndim", 0)


def class_number(label: Any, class_names: Sequence[str]) -> int:
    """A label that is a number, a one-hot row, or one of the classes' names."""
    values = as_array(label)
    if values.size == 1 and isinstance(values.item(), str | bytes):
        name = _text(values.item())
        if name not in class_names:
            raise InputError(
                f"has the label {name!r}. Labels must be class numbers, or among class_names, "
                "which lists the names in the order of the model's scores."
            )
        return class_names.index(name)
    if is_whole(values) and values.size == 1 and abs(values.item()) < 2**31:
        return int(values.item())
    if is_whole(values) and values.ndim == 1 and values[values != 0].tolist() == [1]:
        return int(values.argmax())
    raise InputError(
        f"has the label {np.array2string(values, threshold=10)}. Labels must be class numbers, "
        "one-hot rows, or names from class_names."
    )


def _text(name: Any) -> str:
    return name.decode(errors="replace") if isinstance(name, bytes) else str(name)


def layers(dataset: Any) -> Iterator[Any]:
    """A dataset, and all those inside it, if it is a cache, a subset or a concatenation."""
    if not hasattr(dataset, "iloc"):  # pandas would answer for an attribute with a column.
        yield dataset
        for part in _parts(dataset):
            yield from layers(part)


def _parts(dataset: Any) -> list[Any]:
    inner = getattr(dataset, "datasets", [getattr(dataset, "dataset", None)])
    return [part for part in inner if part is not None]


def declared(dataset: Any, attribute: str) -> Any:
    """A dataset's attribute, or that of the dataset inside a cache, a subset or a concatenation."""
    if hasattr(dataset, "iloc"):  # pandas would answer with a column.
        return None
    if (value := getattr(dataset, attribute, None)) is not None:
        return value
    found = [declared(part, attribute) for part in _parts(dataset)]
    return found[0] if len({repr(value) for value in found}) == 1 else None


def declared_classes(dataset: Any) -> list[str]:
    """Tonic gives them as a list, an array of bytes, or a dictionary from name to number."""
    classes = declared(dataset, "classes")
    if classes is None:
        classes = declared(dataset, "class_to_idx")
    if isinstance(classes, Mapping):
        numbered = set(classes.values()) == set(range(len(classes)))
        classes = sorted(classes, key=classes.__getitem__) if numbered else None
    if not isinstance(classes, list | tuple | range | np.ndarray):
        return []
    return [_text(name) for name in classes]


def declared_class_count(dataset: Any) -> int:
    """0 if it declares none."""
    counts = [declared(dataset, name) for name in ("classes", "num_classes", "n_classes")]
    numbers = [int(count) for count in counts if isinstance(count, int | np.integer)]
    return len(declared_classes(dataset)) or max(numbers, default=0)


@contextmanager
def own_random_streams() -> Iterator[None]:
    """A dataset that augments then draws the same on every run, and not from the user's streams."""
    with ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        random.seed(0)
        np.random.seed(0)
        if torch := sys.modules.get("torch"):  # Unless it is imported, no dataset draws from it.
            restore.callback(torch.set_rng_state, torch.get_rng_state())
            torch.default_generator.manual_seed(0)
        yield
