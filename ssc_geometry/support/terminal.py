"""Progress bars and notes, drawn by rich."""

import io
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console
from rich.text import Text

from ssc_geometry.support.progress import Advance, Progress

_LOG_EVERY_SECONDS = 30


class _Rate(bars.ProgressColumn):
    def render(self, task: bars.Task) -> Text:
        speed = task.finished_speed or task.speed
        return Text(f"{speed:,.{0 if speed >= 10 else 2}f}/s" if speed else "")


def escape_what_cannot_be_printed() -> None:
    """Redirected output on Windows has an encoding that lacks most letters, such as ρ."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding.lower() != "utf-8":
        sys.stdout.reconfigure(errors="backslashreplace")  # As Python does for standard error.


class Terminal(Progress):
    def __init__(self, quiet: bool = False) -> None:
        escape_what_cannot_be_printed()
        # Class names and paths are the user's text, never markup.
        self.console = Console(markup=False, highlight=False, emoji=False, quiet=quiet)
        self._stdout = sys.stdout

    def answer(self, text: str) -> None:
        """Print for a program: on the real standard output, even if all else is diverted."""
        print(text, file=self._stdout, flush=True)

    def note(self, message: str) -> None:
        self.console.print(message, soft_wrap=True)

    @contextmanager
    def task(self, title: str, total: int, done: int = 0) -> Iterator[Advance]:
        display = bars.Progress(
            bars.TextColumn("{task.description:<14}", markup=False),
            bars.BarColumn(24),
            bars.MofNCompleteColumn(),
            _Rate(),
            bars.TimeRemainingColumn(elapsed_when_finished=True),
            console=self.console,
            refresh_per_second=2,
        )
        task = display.add_task(title, total=total, completed=done)
        logged = time.monotonic()

        def advance(units: int) -> None:
            nonlocal logged
            display.advance(task, units)
            # A log file cannot be redrawn, so it gets a line now and then.
            if not self.console.is_terminal and time.monotonic() - logged > _LOG_EVERY_SECONDS:
                logged = time.monotonic()
                self.console.print(display.get_renderable())

        with display:
            yield advance
