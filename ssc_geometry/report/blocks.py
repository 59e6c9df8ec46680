"""What a report is made of. The page, the terminal and the files all show the same sections."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from matplotlib.axes import Axes
from PIL.Image import Image
from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from ssc_geometry.records.manifest import OWN_MODEL
from ssc_geometry.records.study import Study
from ssc_geometry.report.tables import Table

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
COLORS = {
    "preserved": "#b8bec6",
    "changed": "#22272e",
    "adverse": "#d55e00",
    "corrective": "#0072b2",
    "lateral": "#e6b800",
}
OUTCOMES = {
    "preserved": "Class-preserved",
    "changed": "Any class change",
    "adverse": "Adverse",
    "corrective": "Corrective",
    "lateral": "Lateral",
    "total": "All class changes",
}
DEVICES = {"cpu": "CPU", "cuda": "GPU"}
_TERMINAL_ROWS = 20


@dataclass(frozen=True)
class Figure:
    """Each panel draws itself on the axes that it is given."""

    name: str
    caption: str
    panels: list[Callable[[Axes], None]]


def figures_of(name: str, caption: str, panels: Sequence[Callable[[Axes], None]]) -> list[Figure]:
    """Two panels to each. Those after the first are numbered."""
    return [
        Figure(name + f"_{first // 2 + 1}" * bool(first), caption, [*panels[first : first + 2]])
        for first in range(0, len(panels), 2)
    ]


@dataclass(frozen=True)
class NotRun:
    reason: str
    command: str | None = None


@dataclass(frozen=True)
class Spot:
    """The middle of a cell, as shares of the map's width and height from the lower left."""

    x: float
    y: float
    outcome: str


@dataclass(frozen=True)
class Timeline:
    """Class-changing moves over time, as stacked bars that are each `width` bins wide."""

    width: int
    tallest: int
    bars: list[tuple[int, int, int, str]]  # First bin, bottom, height and outcome.


@dataclass(frozen=True)
class SourceMap:
    source_index: int
    title: str
    summary: str
    witness_words: str
    bins: int
    features: int
    image: Image
    png: bytes
    witness: Spot | None
    spots: list[Spot]  # Every class-changing move, if they are so few that one might miss them.
    outcomes: list[str]
    frame_shape: tuple[int, ...] = ()
    timeline: Timeline | None = None  # Only of a camera, whose `image` is y by x.


@dataclass(frozen=True)
class Gallery:
    maps: list[SourceMap]


Block = str | Table | Figure | NotRun | Gallery


@dataclass(frozen=True)
class Section:
    """`blocks` in reading order; a string is a paragraph."""

    name: str
    title: str
    blocks: list[Block] = field(default_factory=list)

    @property
    def is_idle(self) -> bool:
        """Whether all that it has to say is that it was not run."""
        return all(isinstance(block, NotRun) for block in self.blocks)


def not_run(study: Study, stage: str, what: str = "This stage was not run.") -> NotRun:
    """With the reason that `audit` gave for skipping it, and the command that runs it."""
    reason = study.manifest.details.get("skipped", {}).get(stage)
    words = f"{what} Reason: {reason.rstrip('.')}." if reason else what
    if reason and "gradient" in reason:  # No command would supply them.
        return NotRun(words)
    if study.manifest.subject_kind == OWN_MODEL and stage == "controls":
        return NotRun(words if reason else f"{what} That needs a SpikeSCR checkpoint.")
    return NotRun(words, command(study, stage))


def command(study: Study, stage: str, *options: str) -> str:
    if study.manifest.subject_kind == OWN_MODEL and stage != "replicas":
        options = ("--model", "MODULE:FACTORY", *options)
    return shlex.join(["ssc-geometry", stage, "DIR", *options])  # A page may be shared.


def print_blocks(blocks: list[Block], console: Console) -> None:
    """Figures are left to the page."""
    for block in blocks:
        if isinstance(block, str):
            console.print(Text(block))
        elif isinstance(block, NotRun):
            console.print(Text(" ".join(filter(None, [block.reason, block.command])), "dim"))
        elif isinstance(block, Table) and not block.folded:
            _print_table(block, console)


def _print_table(table: Table, console: Console) -> None:
    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for position, heading in enumerate(table.columns):
        words = position < table.labels
        grid.add_column(Text(heading), justify="left" if words else "right", overflow="fold")
    for row in table.rows(_TERMINAL_ROWS):
        grid.add_row(*map(Text, row))
    console.print(Text(f"\n{table.title}", "bold"), grid)
    if (more := len(table.frame) - _TERMINAL_ROWS) > 0:
        console.print(Text(f"... and {more:,} more rows in the files.", "dim"))
    console.print()
