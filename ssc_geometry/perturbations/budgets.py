"""Budgets: how far an attack may change an input. All counts here are signed integers [T,F]."""

import math
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ssc_geometry.errors import InputError
from ssc_geometry.perturbations.assignment import best_retiming
from ssc_geometry.perturbations.neighborhoods import NOWHERE

_FORM = re.compile(r"(total|retimed|flipped|radius):(\d{1,9})|radius:(\d{1,9}(?:\.\d+)?)ms")


@dataclass(frozen=True)
class Budget(ABC):
    """With `whole_cells`, a cell's counts move as one event. With `saturate`, none exceeds 1."""

    limit: int
    whole_cells: bool = False
    saturate: bool = False

    kind: ClassVar[str]
    adds_counts: ClassVar[bool] = False

    @abstractmethod
    def usage(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """[F]: the least that each feature's change uses, given that `stepped` can make it."""

    @abstractmethod
    def project(self, counts: np.ndarray, slope: np.ndarray, crowding: float = 0) -> np.ndarray:
        """The allowed input that lies furthest down a slope [T,F].

        With `crowding`, a count that joins n others in a cell is worth 1 / (1 + n · crowding).
        """

    @abstractmethod
    def stepped(self, columns: np.ndarray, origins: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Features' counts [T,n], each after one smallest change from a bin to a bin."""

    def charges(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """[F]: an input is allowed if these add up to no more than the limit."""
        return self.usage(before, after)


class Retiming(Budget):
    """Events keep their feature, and none is lost. Whole cells never meet."""

    def stepped(self, columns: np.ndarray, origins: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """One count moves, or two whole cells change places."""
        after, each = columns.copy(), np.arange(columns.shape[1])
        leaving, met = columns[origins, each], columns[ends, each]
        amounts = leaving - met if self.whole_cells else np.minimum(leaving, 1)
        after[origins, each] -= amounts
        after[ends, each] += amounts
        return after

    def _shifts(self, before: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each event's feature, and how far it has moved if equal events keep their order."""
        (features, origins), (_, ends) = self._events(before), self._events(after)
        return features, np.abs(ends - origins)

    def _events(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        features, bins = np.nonzero(counts.T)
        held = counts[bins, features]
        if self.whole_cells:
            return features, bins[np.lexsort((held, features))]
        return features.repeat(held), bins.repeat(held)


class Radius(Retiming):
    """No event moves more than `limit` bins."""

    kind = "radius"

    def usage(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        furthest = np.zeros(before.shape[1], np.int64)
        np.maximum.at(furthest, *self._shifts(before, after))
        return furthest

    def charges(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return np.where(self.usage(before, after) > self.limit, self.limit + 1, 0)

    def project(self, counts: np.ndarray, slope: np.ndarray, crowding: float = 0) -> np.ndarray:
        shifts = np.arange(len(counts))
        costs = np.where(shifts > self.limit, np.inf, shifts)
        return best_retiming(counts, slope, costs, np.inf, self.whole_cells, crowding)


class Total(Retiming):
    """All events together move at most `limit` bins."""

    kind = "total"

    def usage(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return np.bincount(*self._shifts(before, after), before.shape[1]).astype(np.int64)

    def project(self, counts: np.ndarray, slope: np.ndarray, crowding: float = 0) -> np.ndarray:
        shifts = np.arange(len(counts))
        costs = np.where(shifts > self.limit, np.inf, shifts)
        return best_retiming(counts, slope, costs, self.limit, self.whole_cells, crowding)


class Retimed(Retiming):
    """At most `limit` events move, however far."""

    kind = "retimed"

    def usage(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        if self.whole_cells:
            return ((before > 0) & (after != before)).sum(0)
        return np.maximum(before - after, 0).sum(0)

    def project(self, counts: np.ndarray, slope: np.ndarray, crowding: float = 0) -> np.ndarray:
        costs = np.arange(len(counts)) > 0
        return best_retiming(counts, slope, costs, self.limit, self.whole_cells, crowding)


class Flipped(Budget):
    """At most `limit` counts are added or removed, one by one also with `whole_cells`."""

    kind, adds_counts = "flipped", True

    def usage(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return np.abs(after - before).sum(0)

    def project(self, counts: np.ndarray, slope: np.ndarray, crowding: float = 0) -> np.ndarray:
        room = np.where(slope > 0, counts, 1 - counts if self.saturate else self.limit)
        gains = np.where(room > 0, np.abs(slope), 0).ravel()
        cells = np.argsort(-gains, kind="stable")[: min(self.limit, np.count_nonzero(gains))]
        # The n-th best cell cannot get more than an n-th of the counts, unless others are full.
        depths = np.minimum(room.flat[cells], -(-self.limit // np.arange(1, len(cells) + 1)))
        places = np.arange(depths.sum()) - (np.cumsum(depths) - depths).repeat(depths)
        cells = cells.repeat(depths)
        cells = cells[np.argsort(-gains[cells] / (1 + crowding * places), kind="stable")]
        after, chosen = counts.copy(), cells[: self.limit]
        np.add.at(after.reshape(-1), chosen, np.where(slope.flat[chosen] > 0, -1, 1))
        return after

    def stepped(self, columns: np.ndarray, origins: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """A count is removed from its origin, or added at its end if it comes from `NOWHERE`."""
        after, each = columns.copy(), np.arange(columns.shape[1])
        adds = origins == NOWHERE
        after[np.where(adds, ends, origins), each] += np.where(adds, 1, -1)
        return np.clip(after, 0, 1 if self.saturate else None)


KINDS = {kind.kind: kind for kind in (Radius, Total, Retimed, Flipped)}


def size_of(name: str) -> float:
    """The number in a budget's name, which is checked."""
    if not (found := _FORM.fullmatch(name)):
        raise InputError(
            f"{name!r} is not a budget. Write radius:N, total:N, retimed:N or flipped:N with a "
            "whole number N, or a radius in time, as radius:10ms."
        )
    return float(found[2] or found[3])


def kind_of(name: str) -> str:
    return name.partition(":")[0]


def is_in_time(name: str) -> bool:
    return name.endswith("ms")


def budget_named(
    name: str, whole_cells: bool = False, saturate: bool = False, bin_ms: float | None = None
) -> Budget:
    """A radius in time allows the whole bins that fit into it."""
    limit = size_of(name)
    if is_in_time(name):
        assert bin_ms
        limit = round(limit / bin_ms, 9)  # 0.3 / 0.1 is just below 3.
    return KINDS[kind_of(name)](math.floor(limit), whole_cells or saturate, saturate)
