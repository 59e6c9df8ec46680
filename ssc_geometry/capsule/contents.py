"""The capsule's files, found without git, and the manifest that binds each."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Part:
    name: str  # Its manifest is manifests/NAME.sha256.
    patterns: tuple[str, ...]
    licence: str  # An SPDX identifier.
    description: str


_SPEECH = "Computed from Google Speech Commands (Pete Warden, 2018; CC BY 4.0)."
_AUTHOR = "From İsmail Can Dikmen's paper and archive (doi:10.5281/zenodo.23089436; CC BY 4.0)."

# A file belongs to the first part that matches it.
PARTS = (
    Part("checkpoints", ("ssc_geometry/bundled/*.pt",), "CC-BY-4.0", f"Our weights. {_SPEECH}"),
    Part(
        "inputs", ("ssc_geometry/bundled/*.h5.gz",), "CC-BY-4.0", f"Our events, not SSC. {_SPEECH}"
    ),
    Part(
        "records",
        ("records/bundled/**/*", "records/remedies/*"),
        "CC-BY-4.0",
        f"Our own studies. {_SPEECH}",
    ),
    Part(
        "published",
        ("records/**/*", "paper/**/*", "manifests/*.json"),
        "CC-BY-4.0",
        f"Printed values, and published records in our format. {_AUTHOR}",
    ),
    Part("locks", ("requirements/*.txt",), "MIT", "The version and hashes of every package."),
    Part(
        "code",
        (
            *(f"{folder}/**/*" for folder in ("ssc_geometry", "tests", "benchmarks", "examples")),
            "docker/*", "requirements/*", ".ci/*", ".dockerignore", ".gitattributes",
            "Dockerfile", "Makefile", "pyproject.toml",
        ),
        "MIT",
        "The program, its tests and its images.",
    ),
    Part(
        "manual",
        ("docs/**/*", "README.md", "CHANGELOG.md", "LICENSE", "CITATION.cff", ".zenodo.json"),
        "MIT",
        "The manual, the licence and citation data.",
    ),
)  # fmt: skip
_GENERATED = ("records/*/report.html", "records/*/report/**/*")


def files_by_part(root: Path) -> dict[Part, list[str]]:
    """Paths below `root`, sorted. Caches, hidden files and reports are not the capsule's."""
    taken = {path for pattern in _GENERATED for path in root.glob(pattern)}
    found = {}
    for part in PARTS:
        paths = {
            path
            for pattern in part.patterns
            for path in root.glob(pattern)
            if path.is_file() and "__pycache__" not in path.relative_to(root).parts
            if path.name == pattern or not path.name.startswith(".")
        }
        found[part] = sorted(path.relative_to(root).as_posix() for path in paths - taken)
        taken |= paths
    return found
