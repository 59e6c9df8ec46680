"""The released address of `import_archive`."""

from ssc_geometry.paper.archive import import_archive

__all__ = ["import_archive"]
