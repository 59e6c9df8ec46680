"""Open an archive, zipped or not, and check it against its own hashes and the author's."""

import hashlib
import json
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pyarrow import csv

from ssc_geometry.data.unpack import check_members, escapes
from ssc_geometry.errors import CheckError, InputError
from ssc_geometry.paper.archive import layout
from ssc_geometry.paper.archive.published import pins
from ssc_geometry.support.files import check_readable, sha256_file

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError)

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Archive:
    """`hashes` has every record file that is present, by its path below `root`."""

    root: Path
    hashes: dict[str, str]

    def __contains__(self, name: str) -> bool:
        return name in self.hashes

    @property
    def sha256(self) -> str:
        return hashlib.sha256(json.dumps(self.hashes, sort_keys=True).encode()).hexdigest()

    @property
    def foreign_files(self) -> list[str]:
        """Those that are not the author's. The archive is his only if there is none."""
        return [name for name, digest in self.hashes.items() if digest != pins().files.get(name)]

    @contextmanager
    def reading(self, name: str) -> Iterator[Path]:
        """Whatever goes wrong in this block is a fault of that file."""
        check_readable(self.root / name)
        try:
            yield self.root / name
        except InputError:
            raise
        except (*_DAMAGE, LookupError, ValueError, TypeError, AttributeError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise InputError(f"The archive's {name} is damaged or malformed: {cause}") from error

    @contextmanager
    def arrays(self, name: str, *only: str) -> Iterator[Arrays]:
        """Integers come widened: the file may hold narrow or unsigned ones."""
        with self.reading(name) as path:
            with zipfile.ZipFile(path) as packed:
                check_members(packed, name, path.stat().st_size)
            with np.load(path, allow_pickle=False) as stored:
                arrays = {key: _widened(stored[key]) for key in only or stored}
            yield arrays

    @contextmanager
    def frame(self, name: str) -> Iterator[pd.DataFrame]:
        with self.reading(name) as path:
            text = csv.ConvertOptions(column_types={"input_array_sha256": "string"})
            yield csv.read_csv(path, convert_options=text).to_pandas()

    @contextmanager
    def json(self, name: str) -> Iterator[Any]:
        with self.reading(name) as path:
            yield json.loads(path.read_bytes())


def _widened(array: np.ndarray) -> np.ndarray:
    return array.astype(np.int64, copy=False) if array.dtype.kind in "iu" else array


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    """A zip or a folder. Raises CheckError if a file differs from the archive's own checksums."""
    if path.is_dir():
        yield _checked(path, path)
        return
    check_readable(path)
    with tempfile.TemporaryDirectory(prefix="ssc-geometry-") as folder:
        try:
            with zipfile.ZipFile(path) as packed:
                check_members(packed, path, path.stat().st_size)
                packed.extractall(folder)
        except _DAMAGE as error:
            raise InputError(f"{path} is not a zip file, or is damaged: {error}") from error
        yield _checked(Path(folder), path)


def _checked(folder: Path, shown: Path) -> Archive:
    roots = [folder] if (folder / "data").is_dir() else sorted(folder.iterdir())
    found = {root: names for root in roots if (names := _record_files(root))}
    if len(found) != 1:
        raise InputError(
            f"{shown} holds {len(found) or 'no'} archives. Name the zip, or the folder that holds "
            f"data/, with files such as {layout.SOURCES}."
        )
    ((root, names),) = found.items()
    archive = Archive(root, {name: sha256_file(root / name) for name in names})
    for listing, name, listed in _own_checksums(archive):
        if escapes(name):
            raise InputError(f"{listing} of {shown} names a file outside its folder: {name}")
        if (root / name).is_file():
            digest = archive.hashes.get(name) or sha256_file(root / name)
            if digest != listed.lower():
                raise CheckError(
                    f"{name} of {shown} has the hash {digest}, but the archive's {listing} has "
                    f"{listed}. The file was changed or damaged: get the archive again."
                )
    return archive


def _record_files(root: Path) -> list[str]:
    added = (f"{layout.SUPPLEMENT}/{path.name}" for path in root.glob(f"{layout.SUPPLEMENT}/[!.]*"))
    return sorted(name for name in [*pins().files, *added] if (root / name).is_file())


def _own_checksums(archive: Archive) -> Iterator[tuple[str, str, str]]:
    if (archive.root / layout.SUMS).is_file():
        with archive.reading(layout.SUMS) as path:
            for line in filter(str.strip, path.read_text("utf-8-sig").splitlines()):
                digest, name = line.split(maxsplit=1)
                yield layout.SUMS, name.removeprefix("*"), digest
    if (archive.root / layout.HASHES).is_file():
        with archive.json(layout.HASHES) as content:
            yield from ((layout.HASHES, name, str(h)) for name, h in content["files"].items())
