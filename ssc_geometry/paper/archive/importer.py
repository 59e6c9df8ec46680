"""Turn an archive into an ordinary study. Missing files give missing tables."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq

from ssc_geometry.data.binding import Binding
from ssc_geometry.paper.archive import import_census, import_runs, layout
from ssc_geometry.paper.archive.published import pins
from ssc_geometry.paper.archive.source import Archive, open_archive
from ssc_geometry.records.manifest import MANIFEST, Manifest
from ssc_geometry.records.study import Study
from ssc_geometry.records.writer import StudyWriter, write_verified_study
from ssc_geometry.support.files import atomic
from ssc_geometry.support.progress import SILENT, Progress

_CHECKPOINT = "checkpoint.pt"
_EXPORTED_MANIFEST = f"{layout.SUPPLEMENT}/{MANIFEST}"


def import_archive(path: Path, out: Path, progress: Progress = SILENT) -> Study:
    """Import a zip or a folder into `out`. A second call only verifies what the first wrote."""
    with open_archive(path) as archive:
        return convert(archive, out, progress)


def convert(archive: Archive, out: Path, progress: Progress) -> Study:
    with write_verified_study(out, _manifest(archive)) as writer:
        if writer.manifest.details.get("archive"):
            return writer.study
        runs = [_supplement] if _EXPORTED_MANIFEST in archive else import_runs.STEPS
        steps = [_checkpoint, *import_census.STEPS, *runs]
        with progress.task("Import", len(steps)) as advance:
            for step in steps:
                step(archive, writer)
                advance(1)
        # Written last, so it also says that the import is complete.
        origin = {"authors": not archive.foreign_files, "files": archive.hashes}
        writer.manifest.details["archive"] = origin
        writer.save()
        return writer.study


def _manifest(archive: Archive) -> Manifest:
    manifest = _exported(archive) if _EXPORTED_MANIFEST in archive else _described(archive)
    manifest.options["archive"] = archive.sha256
    if layout.CHECKPOINT in archive:
        details = manifest.checkpoint.details if manifest.checkpoint else {}
        digest = archive.hashes[layout.CHECKPOINT]
        manifest.checkpoint = Binding(_CHECKPOINT, digest, _CHECKPOINT, details)
    if foreign := archive.foreign_files:
        manifest.notes.append(
            f"This is not the author's archive: {len(foreign)} of its {len(archive.hashes)} record "
            f"files, such as {foreign[0]}, are not the ones that he published."
        )
    else:
        manifest.data = Binding("ssc_valid.h5", pins().validation_split_sha256, "ssc_valid.h5")
        manifest.notes.append(
            f"These are the author's records, from {len(archive.hashes)} of his "
            f"{len(pins().files)} files. {pins().credit}"
        )
    return manifest


def _described(archive: Archive) -> Manifest:
    boundaries = list(layout.BOUNDARIES)
    if layout.INTERNAL in archive:
        with archive.arrays(layout.INTERNAL, "stage_names") as arrays:
            boundaries = arrays["stage_names"].astype(str).tolist()
    return Manifest(
        "reference",
        options=dict(layout.OPTIONS),
        boundaries=boundaries,
        control_boundaries=[name for name in boundaries if name.startswith(("stem", "block_"))],
    )


def _exported(archive: Archive) -> Manifest:
    manifest = Manifest.read(archive.root / layout.SUPPLEMENT)
    not_exported = ("archive", "attachments")
    details = {key: value for key, value in manifest.details.items() if key not in not_exported}
    notes = [] if "archive" in manifest.details else manifest.notes
    return replace(manifest, tables={}, details=details, notes=notes)


def _checkpoint(archive: Archive, writer: StudyWriter) -> None:
    if layout.CHECKPOINT in archive:
        with (
            archive.reading(layout.CHECKPOINT) as path,
            atomic(writer.folder / _CHECKPOINT) as copy,
        ):
            shutil.copyfile(path, copy)


def _supplement(archive: Archive, writer: StudyWriter) -> None:
    for name, entry in Manifest.read(archive.root / layout.SUPPLEMENT).tables.items():
        file = f"{layout.SUPPLEMENT}/{name}.parquet"
        if file in archive and re.fullmatch(r"\w[\w .-]*", name):
            with archive.reading(file) as path:
                table = pq.ParquetFile(path).read()
                writer.put(name, table, bit_exact=entry.bit_exact, **entry.attributes)
