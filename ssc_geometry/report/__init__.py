"""Tables, figures and pages, and the comparison with the printed values."""

from ssc_geometry.report.page import write_report

__all__ = ["write_report"]
