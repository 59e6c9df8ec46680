"""An *outline* is a trace with its loops rolled up: a form, and the whole numbers that fill it.

The numbers are sizes, offsets, whole arguments and counts of turns. All else is form: the
operations, their order, their other arguments, and what each constant was made from. Nothing that
reaches the scores is left out, so if a model's outlines have one form, and numbers that are linear
in the horizon, then it does the same at each of these horizons, only for more steps.
"""

import hashlib
from collections import Counter
from collections.abc import Hashable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ssc_geometry.graph.capture.calls import IGNORING_VALUES
from ssc_geometry.graph.grids import WHOLE_LIMIT
from ssc_geometry.graph.trace import Operation, Place, Trace

_FILLING = {"zeros", "ones", "full", "empty", "empty_strided"}
_MOST_PERIODS = 64

Line = tuple[Hashable, list[int]]  # An operation, or one tensor of a list: its form and numbers.


class Outline(NamedTuple):
    horizon: int
    form: str  # A hash.
    numbers: tuple[int, ...]

    def lies_between(self, short: "Outline", long: "Outline") -> bool:
        if not short.form == self.form == long.form:
            return False
        gone, span = self.horizon - short.horizon, long.horizon - short.horizon
        # A number that grows by halves is a stride, whose steps do not all repeat.
        return 0 < gone < span and all(
            (last - first) % span == 0 and number == first + (last - first) // span * gone
            for first, number, last in zip(short.numbers, self.numbers, long.numbers, strict=True)
        )


def outline(trace: Trace) -> Outline:
    horizon, lines = trace.input.shape[1], _Listing(trace).lines
    forms: list[Hashable] = [horizon] if trace.exits else []  # It hides what Python does then.
    numbers: list[int] = []
    for form, filling in _rolled(lines, horizon):
        forms.append(form)
        numbers += filling
    return Outline(horizon, _hash(tuple(forms)), tuple(numbers))


class _Listing:
    """A line for each operation that the input reaches. Constants are known by their making."""

    def __init__(self, trace: Trace) -> None:
        self.lines: list[Line] = []
        self._reached = {trace.input.memory[0]: 0}  # Each such storage, with its turn.
        self._making = {memory[0]: content for memory, content in trace.outside.items()}
        self._uniform: set[int] = set()  # All their elements are equal, so any size is as good.
        self._named = cache(_hash)
        self._add_line("input", [trace.input])
        for operation in trace.operations:
            self._add(operation)
        self._add_line("outputs", trace.outputs)

    def _add(self, operation: Operation) -> None:
        given, results = list(operation.arguments.values()), operation.results
        written = [place.memory[0] for place in results or _places(given)]
        read = [] if _ignores_values(operation.func) else [p.memory[0] for p in _places(given)]
        if self._reached.keys().isdisjoint(read + written):
            self._add_constant(operation, written)
            return
        self._add_line((operation.func, *operation.arguments, operation.chance), given)
        for storage in written:
            self._reached.setdefault(storage, len(self._reached))
        self._add_line("results", list(results))

    def _add_constant(self, operation: Operation, written: list[int]) -> None:
        func, arguments = operation.func, operation.arguments
        if _fills(func) and "out" not in arguments:
            making = func, repr(arguments.get("fill_value")), operation.results[0].dtype
            self._making[written[0]] = self._named(making)
            self._uniform.update(written)
            return
        made = func, *arguments, self._literal(list(arguments.values())), operation.chance
        layout = self._literal(list(operation.results))
        for position, storage in enumerate(written):
            self._making[storage] = self._named((made, layout, position))
        self._uniform.difference_update(written)

    def _add_line(self, head: Hashable, values: list[Any]) -> None:
        numbers: list[int] = []
        form = head, *[self._form(value, numbers) for value in values]
        self.lines.append((form, numbers))

    def _form(self, value: Any, numbers: list[int]) -> Hashable:
        """What may grow with the step or the horizon goes to `numbers`."""
        if isinstance(value, Place):
            storage = value.memory[0]
            if storage not in self._reached and storage not in self._uniform:
                return self._literal(value)
            numbers += self._reached.get(storage, 0), value.offset, *value.shape, *value.stride
            making = None if storage in self._reached else self._making[storage]
            return making, len(value.shape), value.dtype, value.device
        if isinstance(value, list) and any(isinstance(member, Place) for member in value):
            for member in value:  # As in `stack`, where they are a loop of their own.
                self._add_line("member", [member])
            numbers.append(len(value))
            return "members"
        if isinstance(value, list):
            return tuple(self._form(member, numbers) for member in value)
        if _is_whole(value):
            numbers.append(int(value))
            return type(value).__name__
        return repr(value)

    def _literal(self, value: Any) -> Hashable:
        if isinstance(value, list):
            return tuple(map(self._literal, value))
        if isinstance(value, Place):
            return self._making.get(value.memory[0]), *value[1:]
        return repr(value)


def _rolled(lines: list[Line], horizon: int) -> Iterator[Line]:
    """The same lines, less those that go on as the two turns before them did.

    A stretch of such lines becomes one, with the length of a turn and that of the stretch.
    """
    known: dict[Hashable, int] = {}
    forms = np.array([known.setdefault(form, len(known)) for form, _ in lines])
    numbers = np.zeros((len(lines), max(len(filling) for _, filling in lines)), np.int64)
    for row, (_, filling) in zip(numbers, lines, strict=True):
        row[: len(filling)] = filling
    stretches = {period: _stretches(forms, numbers, period) for period in _periods(forms, horizon)}
    at = 0
    while at < len(lines):
        length, period = max(
            ((int(ahead[at]), p) for p, ahead in stretches.items()), default=(0, 0)
        )
        yield (("again", period), [length]) if length else lines[at]
        at += length or 1


def _periods(forms: np.ndarray, horizon: int) -> list[int]:
    """The distances after which a form comes again at most steps. A bad guess only rolls less."""
    order = np.argsort(forms, kind="stable")
    gaps = Counter(np.diff(order)[np.diff(forms[order]) == 0].tolist())
    frequent = [gap for gap, count in gaps.items() if 2 * count >= horizon]
    return sorted(frequent)[-_MOST_PERIODS:]


def _stretches(forms: np.ndarray, numbers: np.ndarray, period: int) -> np.ndarray:
    """For each line: how many lines from there on follow from those one and two periods before."""
    every = np.arange(len(forms))
    at = every[2 * period :]
    at = at[(forms[at] == forms[at - period]) & (forms[at] == forms[at - 2 * period])]
    at = at[(numbers[at] == 2 * numbers[at - period] - numbers[at - 2 * period]).all(1)]
    ends = every.copy()
    ends[at] = len(forms)
    return np.minimum.accumulate(ends[::-1])[::-1] - every


def _places(values: list[Any]) -> Iterator[Place]:
    for value in values:
        if isinstance(value, Place):
            yield value
        elif isinstance(value, list):
            yield from _places(value)


def _is_whole(value: Any) -> bool:
    if type(value) is float:  # Zero has a sign.
        return value.is_integer() and 0 < abs(value) < WHOLE_LIMIT
    return type(value) is int and abs(value) < WHOLE_LIMIT


@cache
def _ignores_values(func: Any) -> bool:
    return _name(func) in IGNORING_VALUES


@cache
def _fills(func: Any) -> bool:
    return _name(func).removeprefix("new_").removesuffix("_like") in _FILLING


def _name(func: Any) -> str:
    return str(getattr(func, "overloadpacket", func)).removeprefix("aten.").removesuffix("_")


def _hash(value: Hashable) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()
