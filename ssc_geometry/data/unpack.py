"""Open the publisher's `.h5.gz` and `.h5.zip` as if they were the file inside."""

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
_ALWAYS_ALLOWED = 64 << 20
_CHUNK = 1 << 20


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """`path` itself, or a temporary copy of what it packs."""
    if path.suffix.lower() not in (".gz", ".zip"):
        yield path
        return
    limit = min(MAX_UNPACKED_BYTES, max(_ALWAYS_ALLOWED, MAX_EXPANSION * path.stat().st_size))
    with tempfile.TemporaryDirectory(prefix="ssc-geometry-") as folder:
        target = Path(folder, "events.h5")
        try:
            with _packed_stream(path, limit) as source, target.open("wb") as sink:
                while chunk := source.read(_CHUNK):
                    _check_size(path, sink.tell() + len(chunk), limit)
                    sink.write(chunk)
        except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise InputError(f"{path} is damaged or cut short: {error}") from error
        except RuntimeError as error:  # A password, or a compression that zipfile lacks.
            raise InputError(f"{path} cannot be unpacked here: {error}.") from error
        yield target


@contextmanager
def _packed_stream(path: Path, limit: int) -> Iterator[IO[bytes] | gzip.GzipFile]:
    if path.suffix.lower() == ".gz":
        with gzip.open(path) as stream:
            yield stream
        return
    with zipfile.ZipFile(path) as archive:
        members = []
        for member in archive.infolist():
            name = PurePosixPath(member.filename)
            if ".." in name.parts or name.is_absolute():
                raise InputError(f"{path} has a member outside its folder: {member.filename}")
            if name.suffix.lower() in (".h5", ".hdf5") and not name.name.startswith("."):
                members.append(member)
        if len(members) != 1:
            raise InputError(f"{path} holds {len(members)} .h5 files; it must hold exactly one.")
        _check_size(path, members[0].file_size, limit)
        with archive.open(members[0]) as member_stream:
            yield member_stream


def _check_size(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(
            f"{path} unpacks to more than {limit >> 20:,} MB, the limit for a file of its size. "
            "If you trust it, unpack it yourself and name the .h5 file."
        )
