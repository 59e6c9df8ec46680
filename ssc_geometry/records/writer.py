"""Write a study, part by part, so that a run can stop at any moment and go on later."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ssc_geometry.errors import CheckError, InputError
from ssc_geometry.records.hashing import canonical_sha256
from ssc_geometry.records.manifest import MANIFEST, Manifest, TableEntry, code_sha256, runtime
from ssc_geometry.records.parts import is_intact, pieces, write_part
from ssc_geometry.records.schemas import build_table
from ssc_geometry.records.study import Study
from ssc_geometry.records.verify import verify_records
from ssc_geometry.support.files import LOCK, PARTIAL, atomic, exclusive, sha256_file

_CHANGED_CODE = (
    "This study was stopped, and resumed by changed code of ssc-geometry. The manifest has the "
    "hash of each version, and `replay` shows whether the change matters."
)


class TableWriter:
    """One table's parts. A part holds whole sources, and parts are read in order of number."""

    def __init__(self, writer: "StudyWriter", name: str) -> None:
        self._writer, self.name = writer, name
        self._entry = writer.manifest.tables[name]
        self._folder = writer.folder / name

    @property
    def finished(self) -> bool:
        return self._entry.finished

    def has(self, part: int) -> bool:
        """Whether an earlier run left this part, intact."""
        return self.finished or is_intact(self._path(part))

    def read(self, part: int) -> pa.Table:
        return pq.ParquetFile(self._path(part)).read()

    def write(self, part: int, columns: Mapping[str, Any] | pa.Table) -> None:
        """Store a part; see `build_table` for the columns. A finished table stays as it is."""
        if self.finished:
            return
        if isinstance(columns, pa.Table):
            columns = dict(zip(columns.column_names, columns.columns, strict=True))
        write_part(self._path(part), build_table(self.name, columns))

    def disclaim_bit_exactness(self) -> None:
        self._entry.bit_exact = False
        self._writer.save()

    def finish(self) -> None:
        """Bind the parts in the manifest, which makes the table visible to readers."""
        if self.finished:
            return
        paths = sorted(self._folder.glob("[0-9]*.parquet"))
        self._entry.files = {path.name: sha256_file(path) for path in paths}
        self._entry.rows = sum(pq.read_metadata(path).num_rows for path in paths)
        self._entry.canonical_sha256 = canonical_sha256(
            piece for path in paths for piece in pieces(path)
        )
        self._writer.save()

    def _path(self, part: int) -> Path:
        return self._folder / f"{part:06d}.parquet"


class StudyWriter:
    """The one run that may change a study. Get it from `write_study`."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder, self.manifest = folder, manifest

    @property
    def study(self) -> Study:
        """The finished tables, as a reader sees them now."""
        return Study(self.folder)

    def table(self, name: str, *, bit_exact: bool, **attributes: Any) -> TableWriter:
        """Begin a table, or go on with it. Other attributes than it began with are refused."""
        attributes = json.loads(json.dumps(attributes))
        entry = self.manifest.tables.get(name)
        if entry is None:
            shutil.rmtree(self.folder / name, ignore_errors=True)  # What `discard` left, if killed.
            made_by = runtime() | {"code_sha256": code_sha256()}
            self.manifest.tables[name] = TableEntry(bit_exact, attributes, made_by)
            self.save()
        elif key := _first_difference(entry.attributes, attributes):
            raise InputError(
                f"The table {name} of {self.folder} was made with another {key}. "
                "Repeat the options that made it, or choose another folder."
            )
        elif not entry.finished:
            self._record_changed_code(name, entry)
        return TableWriter(self, name)

    def _record_changed_code(self, name: str, entry: TableEntry) -> None:
        resumed_by, code = entry.runtime.get("resumed_by", []), code_sha256()
        if code == [entry.runtime, *resumed_by][-1].get("code_sha256"):
            return
        found = len(list((self.folder / name).glob("[0-9]*.parquet")))
        this_run = runtime() | {"code_sha256": code, "parts_found": found}
        entry.runtime["resumed_by"] = [*resumed_by, this_run]
        if _CHANGED_CODE not in self.manifest.notes:
            self.manifest.notes.append(_CHANGED_CODE)
        self.save()

    def free_name(self, name: str, **attributes: Any) -> str:
        """`name`, or if a table with other attributes has it, `name` and what is different."""
        taken = (
            self.manifest.tables[name].attributes if name in self.manifest.tables else attributes
        )
        differences = [str(v)[:12] for key, v in attributes.items() if taken.get(key) != v]
        return "-".join([name, *differences])

    def put(
        self,
        name: str,
        columns: Mapping[str, Any] | pa.Table,
        *,
        bit_exact: bool,
        **attributes: Any,
    ) -> None:
        """Write a whole table as one part."""
        table = self.table(name, bit_exact=bit_exact, **attributes)
        table.write(0, columns)
        table.finish()

    def attach(self, name: str, content: bytes) -> None:
        """Store a file beside the tables, and bind it in the manifest."""
        if Path(name).name != name:
            raise InputError(f"{name} cannot be a file of a study: its name holds a folder.")
        with atomic(self.folder / name) as partial:
            partial.write_bytes(content)
        digest = sha256_file(self.folder / name)
        self.manifest.details["attachments"] = self.manifest.attachments | {name: digest}
        self.save()

    def discard(self, name: str) -> None:
        """Remove a table, so that a check can be made afresh."""
        if self.manifest.tables.pop(name, None):
            self.save()
            shutil.rmtree(self.folder / name, ignore_errors=True)

    def save(self) -> None:
        self.manifest.write(self.folder)


@contextmanager
def write_study(folder: Path, manifest: Manifest | None = None) -> Iterator[StudyWriter]:
    """Start the study that `manifest` describes, or go on with it. Without one it must exist."""
    if (folder / MANIFEST).exists() or manifest is None:
        Manifest.read(folder)
    elif folder.exists() and (not folder.is_dir() or _holds_other_files(folder)):
        raise InputError(f"{folder} exists and is neither a study nor an empty folder.")
    existed = folder.exists()
    with exclusive(folder):
        is_new = not (folder / MANIFEST).exists()
        if manifest is not None and is_new:
            manifest.write(folder)
        stored = Manifest.read(folder)
        if manifest is not None and (
            key := _first_difference(stored.identity(), manifest.identity())
        ):
            raise InputError(
                f"{folder} holds another study, which differs in its {key}. Choose another folder."
            )
        try:
            yield StudyWriter(folder, stored)
        except (InputError, CheckError):
            if is_new and not _holds_results(folder, stored):
                _withdraw(folder, stored, keep_folder=existed)
            raise


@contextmanager
def write_verified_study(folder: Path, manifest: Manifest | None = None) -> Iterator[StudyWriter]:
    """Like `write_study`, for a run that builds on what is there: altered records are refused."""
    with write_study(folder, manifest) as writer:
        verify_records(writer.study, unfinished_ok=True)
        yield writer


def _holds_results(folder: Path, manifest: Manifest) -> bool:
    return any(
        any((folder / name).glob("*.parquet")) for name in manifest.tables.keys() - {"inputs"}
    )


def _withdraw(folder: Path, manifest: Manifest, *, keep_folder: bool) -> None:
    """Remove a study that was refused before any work, or it would block the corrected call."""
    for name in manifest.tables:
        shutil.rmtree(folder / name, ignore_errors=True)
    kept_checkpoint = [manifest.checkpoint.name] if manifest.checkpoint else []
    for name in [*manifest.attachments, *kept_checkpoint, MANIFEST, LOCK]:
        with suppress(OSError):
            (folder / Path(name).name).unlink()
    if not keep_folder:
        with suppress(OSError):
            folder.rmdir()


def _holds_other_files(folder: Path) -> bool:
    harmless = (LOCK, f".{MANIFEST}{PARTIAL}", ".DS_Store")
    return any(path.name not in harmless for path in folder.iterdir())


def _first_difference(old: dict[str, Any], new: dict[str, Any]) -> str | None:
    differing = (key for key in old | new if old.get(key) != new.get(key))
    return next((key.replace("_", " ") for key in differing), None)
