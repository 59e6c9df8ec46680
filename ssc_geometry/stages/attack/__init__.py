"""The fewest moves that break a source, between two bounds."""

from ssc_geometry.stages.attack.stage import STAGE

__all__ = ["STAGE"]
