"""How a study names the model and the data that made it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from ssc_geometry.support.files import sha256_file
from ssc_geometry.support.resources import BUNDLED


@dataclass
class Binding:
    """A model or a data file: its hash, and where it lay, as a hint for finding it again.

    A stored manifest leaves out the folder; see `records/sharing.py`.
    """

    name: str
    sha256: str | None
    path: str | None = None
    details: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of_file(cls, path: Path, **details: Any) -> Self:
        bundled = path.resolve().parent == BUNDLED.resolve()  # Found by name, wherever installed.
        place = path.name if bundled else str(path.resolve())
        return cls(path.name, sha256_file(path), place, details)
