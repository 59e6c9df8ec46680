"""`manifest.json`: what made a study, and the hash of everything in it."""

import hashlib
import json
import os
import platform
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any, Self

from ssc_geometry.data.binding import Binding
from ssc_geometry.errors import InputError
from ssc_geometry.records.schemas import FORMAT_VERSION
from ssc_geometry.records.sharing import shareable_binding, shareable_options, without_folders
from ssc_geometry.records.sparse import SPARSE_INPUTS
from ssc_geometry.support.files import committed_sha256, write_json
from ssc_geometry.support.version import __version__

MANIFEST = "manifest.json"
SPIKESCR, OWN_MODEL = "spikescr", "own model"  # The kinds of subject.
_LIBRARIES = ("numpy", "pyarrow", "torch", "spikingjelly", "numba", "triton")


@dataclass
class TableEntry:
    """One table. Until it is finished it has no hashes, and readers do not see it."""

    bit_exact: bool  # From exact arithmetic, so the same on every device.
    attributes: dict[str, Any]  # The options that shaped it, such as engine, device or population.
    runtime: dict[str, Any] = field(default_factory=dict)
    rows: int | None = None
    canonical_sha256: str | None = None
    files: dict[str, str] = field(default_factory=dict)

    @property
    def finished(self) -> bool:
        return self.canonical_sha256 is not None


@dataclass
class Manifest:
    contract: str  # The census's execution contract: "exact", "reference" or "general".
    checkpoint: Binding | None = None
    data: Binding | None = None
    options: dict[str, Any] = field(default_factory=dict)  # All that decides the census's records.
    boundaries: list[str] = field(default_factory=list)
    control_boundaries: list[str] = field(default_factory=list)
    class_names: list[str] = field(default_factory=list)  # Empty: classes are shown by number.
    notes: list[str] = field(default_factory=list)  # Sentences that every reader should see.
    details: dict[str, Any] = field(default_factory=dict)  # What single stages or imports add.
    code_sha256: str = field(default_factory=lambda: code_sha256())  # noqa: PLW0108
    runtime: dict[str, Any] = field(default_factory=lambda: runtime())  # noqa: PLW0108
    tables: dict[str, TableEntry] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / MANIFEST
        if not path.is_file():
            raise InputError(f"{folder} is not a study: it has no {MANIFEST}.")
        try:
            content = json.loads(path.read_bytes())
            version = content.pop("format_version")
            if version in (1, FORMAT_VERSION):  # The later only adds, so 1 is read as it is.
                for key in ("checkpoint", "data"):
                    content[key] = content[key] and Binding(**content[key])
                content["tables"] = {k: TableEntry(**v) for k, v in content["tables"].items()}
                return cls(**content)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is damaged, or is not a study's: {error!r}") from error
        raise InputError(
            f"{folder} has record format {version}, and this release reads formats up to "
            f"{FORMAT_VERSION}. Upgrade ssc-geometry."
        )

    def write(self, folder: Path) -> None:
        write_json(folder / MANIFEST, self.shareable())

    def shareable(self) -> dict[str, Any]:
        """As it is stored: with no folder of this machine, though it may have been read with."""
        version = FORMAT_VERSION if SPARSE_INPUTS in self.tables else 1  # The oldest that holds it.
        content = {"format_version": version, **asdict(self)}
        for key in ("checkpoint", "data"):
            content[key] = shareable_binding(content[key])
        for key in ("notes", "details"):
            content[key] = without_folders(content[key])
        return content | {"options": shareable_options(content["options"])}

    @property
    def weights(self) -> Binding | None:
        """The file that was loaded into a user's own model; otherwise the checkpoint."""
        loaded = self.checkpoint and self.checkpoint.details.get("weights")
        return Binding(**loaded) if loaded else self.checkpoint

    @property
    def subject_kind(self) -> str:
        """Where none is recorded, the study is from when only users' models ran as `general`."""
        return self.details.get("subject", OWN_MODEL if self.contract == "general" else SPIKESCR)

    @subject_kind.setter
    def subject_kind(self, kind: str) -> None:
        self.details["subject"] = kind

    @property
    def code_versions(self) -> list[str]:
        """The hash of each version of the code that began the study, or wrote to a table."""
        runs = (
            run
            for entry in self.tables.values()
            for run in [entry.runtime, *entry.runtime.get("resumed_by", [])]
        )
        hashes = [self.code_sha256, *(run["code_sha256"] for run in runs if "code_sha256" in run)]
        return list(dict.fromkeys(hashes))

    @property
    def bin_ms(self) -> float | None:
        """The width by which events were binned, or else the one that was stated for counts."""
        return self.options.get("bin_ms", self.details.get("bin_ms"))

    @property
    def verdict_only(self) -> bool:
        return self.options.get("verdict_only", False)

    @property
    def attachments(self) -> dict[str, str]:
        """The hash of each file that the study holds beside its tables."""
        return self.details.get("attachments", {})

    def identity(self) -> dict[str, Any]:
        """What must be equal for a run to continue this study."""
        return {
            "execution contract": self.contract,
            "model": self.checkpoint and self.checkpoint.sha256,
            "data": self.data and self.data.sha256,
            "boundaries": self.boundaries,
            **json.loads(json.dumps(shareable_options(self.options))),
        }


def code_sha256() -> str:
    """One hash over the package's source files."""
    package = Path(__file__).parents[1]
    names = sorted(path.relative_to(package).as_posix() for path in package.rglob("*.py"))
    listing = "".join(f"{committed_sha256(package / name)}  {name}\n" for name in names)
    return hashlib.sha256(listing.encode()).hexdigest()


def runtime() -> dict[str, Any]:
    installed = {name: next(iter(metadata.distributions(name=name)), None) for name in _LIBRARIES}
    return {
        "ssc_geometry": __version__,
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "image": os.environ.get("SSC_GEOMETRY_IMAGE"),
        **{name: found.version for name, found in installed.items() if found},
    }
