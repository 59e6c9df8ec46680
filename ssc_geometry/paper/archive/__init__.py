"""The layout of the author's archive: import one as a study, and export a study as one."""

from ssc_geometry.paper.archive.exporter import export_archive
from ssc_geometry.paper.archive.importer import import_archive
from ssc_geometry.paper.archive.published import download_archive, published_study

__all__ = ["download_archive", "export_archive", "import_archive", "published_study"]
