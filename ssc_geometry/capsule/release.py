"""The release archive. It holds no time, owner or order of this machine, so it has one hash."""

import gzip
import hashlib
import io
import tarfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ssc_geometry.capsule.contents import Part, files_by_part
from ssc_geometry.capsule.crate import CRATE, describe_crate
from ssc_geometry.capsule.manifests import listing, manifest_name, verify_capsule
from ssc_geometry.records.manifest import MANIFEST
from ssc_geometry.records.study import Study
from ssc_geometry.records.verify import verify_records
from ssc_geometry.support.files import atomic, committed_bytes, json_bytes, sha256_file
from ssc_geometry.support.progress import SILENT, Progress
from ssc_geometry.support.version import __version__

NAME = f"ssc-geometry-{__version__}"
_MANIFESTS = Part("manifests", (), "MIT", "The hashes of the other parts.")
_STUDY = Part("study", (), "CC-BY-4.0", "A full study. Its manifest names the model and the data.")
_MODIFIED = 946_684_800  # 1 January 2000: tools warn of a file from 1970.

Readers = dict[str, Callable[[], bytes]]  # By name in the archive.


def write_release(
    root: Path, out: Path, study: Study | None = None, progress: Progress = SILENT
) -> str:
    """Write `out`, and its hash beside it in `out.sha256`. Returns the hash."""
    verify_capsule(root)
    parts = files_by_part(root)
    parts[_MANIFESTS] = [manifest_name(part) for part in parts]
    files: Readers = {
        name: partial(committed_bytes, root / name) for names in parts.values() for name in names
    }
    if study:
        added = _files_of(study)
        parts[_STUDY], files = sorted(added), files | added
    crate = describe_crate(root, parts).encode()
    hashes = {name: hashlib.sha256(read()).hexdigest() for name, read in files.items()}
    hashes[CRATE] = hashlib.sha256(crate).hexdigest()
    made = {CRATE: crate, "SHA256SUMS": listing(sorted(hashes.items())).encode()}
    with (
        atomic(out) as unfinished,
        unfinished.open("wb") as stream,
        gzip.GzipFile("", "wb", 6, stream, mtime=0) as packed,
        tarfile.open(fileobj=packed, mode="w") as archive,
        progress.task("Archive", len(files) + len(made)) as advance,
    ):
        for name in sorted([*files, *made]):
            content = made[name] if name in made else files[name]()
            member = tarfile.TarInfo(f"{NAME}/{name}")
            member.size, member.mtime = len(content), _MODIFIED
            member.mode = 0o755 if content.startswith(b"#!") else 0o644
            archive.addfile(member, io.BytesIO(content))
            advance(1)
    digest = sha256_file(out)
    out.with_name(f"{out.name}.sha256").write_bytes(listing([(out.name, digest)]).encode())
    return digest


def _files_of(study: Study) -> Readers:
    verify_records(study)
    paths = [path for name in study.manifest.tables for path in study.files(name)]
    paths += [study.folder / name for name in study.manifest.attachments]
    files: Readers = {
        f"study/{path.relative_to(study.folder).as_posix()}": path.read_bytes for path in paths
    }
    files[f"study/{MANIFEST}"] = lambda: json_bytes(study.manifest.shareable())
    return files
