"""Whether an input within a budget breaks each source."""

from ssc_geometry.stages.budgets.stage import STAGE

__all__ = ["STAGE"]
