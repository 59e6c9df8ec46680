"""One run of a model becomes its graph."""

from ssc_geometry.graph.capture.capturing import capture

__all__ = ["capture"]
