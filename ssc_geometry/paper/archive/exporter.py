"""Write a study in the layout of the author's archive, so that its readers can use ours."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq

from ssc_geometry.errors import InputError
from ssc_geometry.paper.archive import export_census, export_runs, layout
from ssc_geometry.records.study import Study
from ssc_geometry.records.verify import locate, verify_records
from ssc_geometry.support.files import sha256_file, write_json
from ssc_geometry.support.progress import SILENT, Progress

_README = """\
A study exported by ssc-geometry, in the layout of Zenodo record 23089436. It is not that archive.

The layout fixes the names of files and keys. Where a name says "gpu", "batch256" or "validation",
the device, group size and split really used are in supplement/manifest.json. An end that a move
lacks is -1. The score vectors of candidates are left out, as they are in that archive.

supplement/ also holds, whole, each table for which the layout has too little room. An import takes
those tables from there.
"""


def export_archive(study: Study, out: Path, progress: Progress = SILENT) -> list[str]:
    """Write the folder `out`, whole or not at all. Returns the paths of its files."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} exists and is not an empty folder.")
    verify_records(study)
    steps = [_checkpoint, *export_census.STEPS, *export_runs.STEPS, _supplement]
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{out.name}", dir=out.parent) as scratch:
        root = Path(scratch, "archive")
        (root / "data").mkdir(parents=True)
        with progress.task("Export", len(steps)) as advance:
            for step in steps:
                step(study, root)
                advance(1)
        (root / "README.txt").write_text(_README, "utf-8")
        names = _write_checksums(root)
        root.replace(out)
    return names


def _checkpoint(study: Study, root: Path) -> None:
    binding = study.manifest.checkpoint
    if binding and binding.path and (path := locate(study, binding)):
        shutil.copyfile(path, export_census.target(root, layout.CHECKPOINT))


def _supplement(study: Study, root: Path) -> None:
    manifest = study.manifest
    # Where the files lay on this machine is of no use to a reader elsewhere.
    bindings = {
        role: binding and replace(binding, path=binding.path and binding.name)
        for role, binding in [("checkpoint", manifest.checkpoint), ("data", manifest.data)]
    }
    folder = root / layout.SUPPLEMENT
    replace(manifest, checkpoint=bindings["checkpoint"], data=bindings["data"]).write(folder)
    for name in manifest.tables.keys() - set(layout.CENSUS_TABLES):
        pq.write_table(study.arrow(name), folder / f"{name}.parquet", compression="zstd")


def _write_checksums(root: Path) -> list[str]:
    paths = sorted(path for path in root.rglob("*") if path.is_file())
    hashes = {path.relative_to(root).as_posix(): sha256_file(path) for path in paths}
    write_json(root / layout.HASHES, {"files": hashes})
    lines = (f"{digest}  {name}\n" for name, digest in hashes.items())
    (root / layout.SUMS).write_text("".join(lines), "utf-8")
    return [*hashes, layout.HASHES, layout.SUMS]
