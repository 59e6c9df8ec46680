"""What a stage is, and what it is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ssc_geometry.data.panel import fill_panel
from ssc_geometry.data.splits import Panel, Split
from ssc_geometry.records.writer import StudyWriter
from ssc_geometry.request import Request
from ssc_geometry.subjects.protocol import Subject
from ssc_geometry.support.progress import Progress

_INPUTS_A_SOURCE, _LEAST_POPULATION, _FULL_POPULATION = 3, 16, 300


@dataclass(frozen=True)
class Job:
    """A request with its prepared model and its inputs. It exists before any folder does."""

    request: Request
    subject: Subject
    progress: Progress
    sample: np.ndarray  # The counts of one input.
    split: Callable[[], Split]  # Opened on first use: most stages need only the stored sources.
    panel: Panel | None = None  # None if the study is reopened, or is of a whole split.
    test_split: Split | None = None

    def population(self, writer: StudyWriter) -> Sequence[int]:
        """The positions in the split that the benchmark and the controls take."""
        available, size = len(self.split()), self.request.population
        if isinstance(size, str):
            return range(available)
        panel = list(self.panel.positions) if self.panel else []
        if size is None:
            size = min(_FULL_POPULATION, available)
            # A study whose tables were begun at the full size goes on at that size.
            begun = [
                table.attributes.get("population")
                for table in writer.manifest.tables.values()
                if table.attributes.get("split") == self.split().name
            ]
            if panel and size not in begun:
                size = min(size, max(_LEAST_POPULATION, _INPUTS_A_SOURCE * len(panel)))
        return fill_panel(panel, available, size)


@dataclass(frozen=True)
class Stage:
    """One question about a model. `pipeline.STAGES` lists them all, in the order in which they run.

    Attributes:
        run: Writes the stage's tables, or goes on with them. `pipeline.run` passes on its result.
        needs: The stages whose records it reads. Naming it for a new study runs them too.
        left_out: Why a request that names no stages does not get this one; None if it does.
        validate: Raises InputError if the stage cannot run. Called before a folder is made.
        option: If the stage runs only on request: the option that adds it, and that it needs.
    """

    name: str
    run: Callable[[Job, StudyWriter], Any]
    needs: tuple[str, ...] = ()
    left_out: Callable[[Request], str | None] = lambda request: None
    validate: Callable[[Job], None] = lambda job: None
    option: str | None = None


def unless_verdict_only(request: Request) -> str | None:
    return "verdict_only asks for the robust accuracy alone" if request.verdict_only else None


def demand_engine(job: Job) -> None:
    """Building the engine refuses a network that is past its limits."""
    job.subject.engine(job.subject.device)
