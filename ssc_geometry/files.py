"""Hash files, write them whole or not at all, and keep two runs out of one place."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ssc_geometry.errors import InputError

PARTIAL = ".partial"
LOCK = ".lock"


def sha256_file(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A path to write to, which becomes `path` only once it is complete and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Parquet readers skip names that start with a dot, so a killed run leaves a readable table.
    partial = path.with_name(f".{path.name}{PARTIAL}")
    try:
        yield partial
        with partial.open("rb+") as stream:
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    with atomic(path) as partial:
        partial.write_text(json.dumps(content, indent=1, ensure_ascii=False) + "\n", "utf-8")


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Hold `folder` for this run. The system lets go of it when the process dies."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another run is writing to {folder}. Wait for it, or choose another folder."
        ) from None
    try:
        yield
    finally:
        lock.release()


def check_readable(path: Path) -> None:
    """Refuse a missing file, and the text stub that Git LFS leaves in place of one."""
    if not path.is_file():
        raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
    with path.open("rb") as stream:
        if stream.read(23) == b"version https://git-lfs":
            raise InputError(f"{path} is a Git LFS pointer, not the file. Run `git lfs pull`.")
