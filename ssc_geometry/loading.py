"""Open a study, in a script or a notebook."""

from os import PathLike
from pathlib import Path

from ssc_geometry.records.study import Study
from ssc_geometry.report.summary import summary_html


class ShownStudy(Study):
    """A study that a notebook shows as its summary."""

    def _repr_html_(self) -> str:
        return summary_html(self)


def load(folder: str | PathLike[str]) -> Study:
    """The study in `folder`. `.sources` and `.candidates` are data frames; see `Study.table`."""
    return ShownStudy(Path(folder).expanduser())
