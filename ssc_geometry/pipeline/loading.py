"""Open a study, in a script or a notebook."""

from os import PathLike
from pathlib import Path
from typing import Any

from ssc_geometry.analysis.summary import summarize
from ssc_geometry.records.study import Study
from ssc_geometry.report.summary import summary_html


class StudyWithSummary(Study):
    """A study that can sum itself up, for a program or for a notebook."""

    def summary(self) -> dict[str, Any]:
        """`robust_accuracy` and its interval, and the counts behind it. See docs/reports.md."""
        return summarize(self)

    def _repr_html_(self) -> str:
        return summary_html(self)


def load(folder: str | PathLike[str]) -> StudyWithSummary:
    """The study in `folder`. `.sources` and `.candidates` are data frames; see `Study.table`.

    Raises CheckError if one of its files is damaged.
    """
    study = StudyWithSummary(Path(folder).expanduser())
    study.check_files()
    return study
