"""Check a study against its manifest."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from ssc_geometry.data.binding import Binding
from ssc_geometry.errors import CheckError, InputError
from ssc_geometry.records.hashing import canonical_sha256
from ssc_geometry.records.manifest import Manifest, TableEntry
from ssc_geometry.records.parts import pieces
from ssc_geometry.records.places import known_places
from ssc_geometry.records.sharing import ELIDED
from ssc_geometry.records.study import Study
from ssc_geometry.support.files import sha256_file
from ssc_geometry.support.resources import BUNDLED

_FAULTS_SHOWN = 10


def verify_records(study: Study, *, unfinished_ok: bool = False) -> None:
    """Raise CheckError unless every table is finished and has the hashes of the manifest."""
    faults = [
        fault
        for name, entry in study.manifest.tables.items()
        if entry.finished or not unfinished_ok
        for fault in _table_faults(study.folder / name, entry)
    ]
    if not study.manifest.tables and not unfinished_ok:
        faults.append("It holds no table yet. Run its command again.")
    _refuse(study, faults)
    for name in study.manifest.attachments:
        study.attachment(name)  # Checks its hash.


def verify_table(study: Study, name: str) -> None:
    _refuse(study, list(_table_faults(study.folder / name, study.manifest.tables[name])))


def _refuse(study: Study, faults: list[str]) -> None:
    if len(faults) > _FAULTS_SHOWN:
        faults[_FAULTS_SHOWN:] = [f"... and {len(faults) - _FAULTS_SHOWN} more."]
    if faults:
        raise CheckError("\n  ".join([f"{study.folder} does not match its manifest.", *faults]))


def verify_study(
    study: Study, checkpoint: Path | None = None, data: Path | None = None
) -> list[str]:
    """Check records, checkpoint and data. Returns what was found, a sentence for each."""
    verify_records(study)
    manifest = study.manifest
    exact = len(study.record_hashes())
    facts = [f"Records: {len(manifest.tables)} tables match their hashes; {exact} are bit-exact."]
    for role, binding, given in [
        ("Checkpoint", manifest.weights, checkpoint),
        ("Data", manifest.data, data),
    ]:
        if binding and binding.path and (path := locate(study, binding, given)):
            facts.append(f"{role}: {path} matches its hash.")
        elif binding and binding.path:
            facts.append(
                f"{role}: not checked; {binding.name} is not here (--{role.lower()} names it)."
            )
        elif binding:
            facts.append(f"{role}: not checked; {binding.name} was not given as a file.")
    return [*facts, _origin(manifest)]


def _origin(manifest: Manifest) -> str:
    """A fact about the past: records stay valid whichever release reads them."""
    release = f"ssc-geometry {manifest.runtime.get('ssc_geometry', '')}".strip()
    versions = manifest.code_versions
    hashes = ", ".join(f"{digest:.12}" for digest in versions)
    code = f"{len(versions)} versions of the code" if len(versions) > 1 else "code"
    verb = "Imported" if "archive" in manifest.details else "Made"
    return f"{verb} by: {release} ({code}: {hashes})."


def locate(study: Study, binding: Binding, given: Path | None = None) -> Path | None:
    """Find a bound file by its hash: given, where it lay, bundled, or in or near the study.

    Raises CheckError when the given file, or the one where it lay, has other contents.
    """
    if given and not given.is_file():
        raise InputError(f"{given} does not exist.")
    named = [given] if given else _where_it_lay(study, binding)
    folders = [] if given else [study.folder, BUNDLED, Path(), study.folder.resolve().parent]
    hashes = {}
    for path in filter(Path.is_file, [*named, *(folder / binding.name for folder in folders)]):
        hashes[path] = sha256_file(path)
        if hashes[path] == binding.sha256:
            return path
    if altered := [path for path in named if path in hashes]:
        raise CheckError(
            f"{altered[0]} is not the file that made {study.folder}: "
            f"its hash is {hashes[altered[0]]}, and the manifest has {binding.sha256}."
        )
    return None


def _where_it_lay(study: Study, binding: Binding) -> list[Path]:
    if binding.sha256 and binding.path == ELIDED + binding.name:
        return known_places(binding.sha256)
    return [study.folder / (binding.path or binding.name)]  # An older study's absolute path wins.


def find_bound_file(study: Study, binding: Binding | None, given: Path | None, flag: str) -> Path:
    """Like `locate`, for a file that a stage cannot do without. `flag` is how a user names it."""
    if binding is None:
        raise InputError(f"{study.folder} was made without {flag}, which this stage needs.")
    if (path := locate(study, binding, given)) is None:
        raise InputError(f"{binding.name}, which made {study.folder}, is not here. Use {flag}.")
    return path


def _table_faults(folder: Path, entry: TableEntry) -> Iterator[str]:
    if not entry.finished:
        yield f"{folder.name} is unfinished. The command that began it resumes it."
        return
    present = {path.name: sha256_file(path) for path in folder.glob("[!._]*") if path.is_file()}
    for file in sorted(present.keys() | entry.files.keys()):
        found, bound = present.get(file), entry.files.get(file)
        if found is None:
            yield f"{folder.name}/{file} is missing."
        elif bound is None:
            yield f"{folder.name}/{file} is not in the manifest."
        elif found != bound:
            yield f"{folder.name}/{file} has the hash {found}; the manifest has {bound}."
    if present == entry.files:
        try:
            values = canonical_sha256(
                part for file in entry.files for part in pieces(folder / file)
            )
        except (pa.ArrowException, OSError) as error:
            yield f"{folder.name} cannot be read: {error}"
            return
        if values != entry.canonical_sha256:
            bound = entry.canonical_sha256
            yield f"{folder.name}'s values hash to {values}; the manifest has {bound}."
