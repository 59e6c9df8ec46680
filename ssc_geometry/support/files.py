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
_BYTES_THAT_TELL_TEXT = 8000  # As in git.


def sha256_file(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def committed_bytes(path: Path) -> bytes:
    """A file of the project as git holds it. A checkout may have ended lines of text with CRLF."""
    content = path.read_bytes()
    is_text = b"\0" not in content[:_BYTES_THAT_TELL_TEXT]
    return content.replace(b"\r\n", b"\n") if is_text else content


def committed_sha256(path: Path) -> str:
    return hashlib.sha256(committed_bytes(path)).hexdigest()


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


def json_bytes(content: Any) -> bytes:
    return (json.dumps(content, indent=1, ensure_ascii=False) + "\n").encode()


def write_json(path: Path, content: Any) -> None:
    with atomic(path) as partial:
        partial.write_bytes(json_bytes(content))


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
