"""How long work reports on itself, without knowing who listens."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[[int], None]


def ignore(_units: int) -> None:
    """An `Advance` that nobody watches."""


class Progress:
    """Shows nothing. The terminal's subclass draws bars and prints notes."""

    @contextmanager
    def task(self, title: str, total: int, done: int = 0) -> Iterator[Advance]:
        """A job of `total` units, of which an earlier run finished `done`."""
        yield ignore

    def note(self, message: str) -> None:
        """Something that the user should know, in plain text."""


SILENT = Progress()


def duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3_600), ("minutes", 60), ("seconds", 1)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return "a second"
