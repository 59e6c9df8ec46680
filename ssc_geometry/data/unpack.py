"""Open packed files, such as the publisher's `.h5.gz` and `.h5.zip`, within limits."""

import gzip
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

from ssc_geometry.errors import InputError

MAX_UNPACKED_BYTES = 8 << 30  # About three times SSC's training split.
MAX_EXPANSION = 200  # Event files shrink by a factor under 10.
_ALWAYS_ALLOWED = 256 << 20
_CHUNK = 1 << 20


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """`path` itself, or a temporary copy of what it packs."""
    if path.suffix.lower() not in (".gz", ".zip"):
        yield path
        return
    packed_size = path.stat().st_size
    with tempfile.TemporaryDirectory(prefix="ssc-geometry-") as folder:
        target = Path(folder, "events.h5")
        try:
            with _packed_stream(path) as source, target.open("wb") as sink:
                while chunk := source.read(_CHUNK):
                    _check_size(path, sink.tell() + len(chunk), packed_size)
                    sink.write(chunk)
        except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise InputError(f"{path} is damaged or cut short: {error}") from error
        except RuntimeError as error:  # A compression that zipfile lacks.
            raise InputError(f"{path} cannot be unpacked here: {error}.") from error
        yield target


def escapes(name: str) -> bool:
    """Whether a relative path leads out of its folder."""
    path = PurePosixPath(name.replace("\\", "/"))
    return path.is_absolute() or ".." in path.parts


def check_members(archive: zipfile.ZipFile, shown: str | Path, packed_size: int) -> None:
    """Refuse a zip that cannot be unpacked safely."""
    if outside := next(filter(escapes, archive.namelist()), None):
        raise InputError(f"{shown} has a member outside its folder: {outside}")
    if any(member.flag_bits & 1 for member in archive.infolist()):
        raise InputError(f"{shown} is encrypted. Unpack it yourself, and name what it holds.")
    _check_size(shown, sum(member.file_size for member in archive.infolist()), packed_size)


@contextmanager
def _packed_stream(path: Path) -> Iterator[IO[bytes] | gzip.GzipFile]:
    if path.suffix.lower() == ".gz":
        with gzip.open(path) as stream:
            yield stream
        return
    with zipfile.ZipFile(path) as archive:
        check_members(archive, path, path.stat().st_size)
        members = [
            name
            for name in archive.namelist()
            if name.lower().endswith((".h5", ".hdf5")) and not Path(name).name.startswith(".")
        ]
        if len(members) != 1:
            raise InputError(f"{path} holds {len(members)} .h5 files; it must hold exactly one.")
        with archive.open(members[0]) as member_stream:
            yield member_stream


def _check_size(shown: str | Path, size: int, packed_size: int) -> None:
    limit = min(MAX_UNPACKED_BYTES, max(_ALWAYS_ALLOWED, MAX_EXPANSION * packed_size))
    if size > limit:
        raise InputError(
            f"{shown} unpacks to more than {limit >> 20:,} MB, the limit for a file of its size. "
            "If you trust it, unpack it yourself, and name what it holds."
        )
