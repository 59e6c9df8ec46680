"""Where this user's files lie, by their hash. It is in the cache, since a study may be shared."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from ssc_geometry.support.caching import cache_folder
from ssc_geometry.support.files import atomic


def remember_place(sha256: str, path: Path) -> None:
    """Each place has a file of its own, so that two runs never overwrite each other's."""
    place = os.fsencode(path)
    entry = _folder(sha256) / hashlib.sha256(place).hexdigest()
    with suppress(OSError), atomic(entry) as partial:  # A container's home may be read-only.
        partial.write_bytes(place)


def known_places(sha256: str) -> list[Path]:
    entries = sorted(_folder(sha256).glob("[!.]*"))
    return [Path(os.fsdecode(entry.read_bytes())) for entry in entries]


def _folder(sha256: str) -> Path:
    """Hashed again, since a manifest from elsewhere may hold any text in place of a hash."""
    return cache_folder() / "places" / hashlib.sha256(sha256.encode()).hexdigest()
