"""The released address of `ssc_geometry.paper.archive`."""

from ssc_geometry.paper.archive import (
    download_archive,
    export_archive,
    import_archive,
    published_study,
)

__all__ = ["download_archive", "export_archive", "import_archive", "published_study"]
