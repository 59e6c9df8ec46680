"""The census: every neighbor of every source."""

from ssc_geometry.stages.census.stage import STAGE

__all__ = ["STAGE"]
