"""Tables, figures and pages."""

from ssc_geometry.report.page import write_report

__all__ = ["write_report"]
