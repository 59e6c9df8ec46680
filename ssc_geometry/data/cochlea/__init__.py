"""The inner-ear model that turns sound into SSC's events."""

from ssc_geometry.data.cochlea.hearing import hear

__all__ = ["hear"]
