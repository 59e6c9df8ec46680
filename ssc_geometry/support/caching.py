"""Keep what is slow to make in the user's cache: machine code, and captured graphs."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import pooch

from ssc_geometry.support.files import atomic

_DIGEST_BYTES = 32
_BYTES_KEPT = 2**28  # Of each kind. The files that were made longest ago go first.


def cache_folder() -> Path:
    return Path(os.environ.get("SSC_GEOMETRY_CACHE") or pooch.os_cache("ssc-geometry"))


def cached(kind: str, key: object, make: Callable[[], bytes]) -> bytes:
    """What `make` returns, now or in an earlier run with an equal `repr(key)`.

    A file is its content's hash and then the content, so that a damaged one is made again.
    """
    path = cache_folder() / kind / hashlib.sha256(repr(key).encode()).hexdigest()
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
            return stored[_DIGEST_BYTES:]
    content = make()
    with suppress(OSError):  # A container's home may be read-only.
        with atomic(path) as partial:
            partial.write_bytes(hashlib.sha256(content).digest() + content)
        _trim(path.parent)
    return content


def _trim(folder: Path) -> None:
    files = sorted(((path.stat(), path) for path in folder.iterdir()), key=lambda f: -f[0].st_mtime)
    total = 0
    for status, path in files:
        total += status.st_size
        if total > _BYTES_KEPT:
            path.unlink()
