"""Write and check `manifests/*.sha256`, which `sha256sum --check` reads too."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from ssc_geometry.capsule.contents import Part, files_by_part
from ssc_geometry.errors import CheckError, InputError
from ssc_geometry.support.files import atomic, committed_sha256


def manifest_name(part: Part) -> str:
    return f"manifests/{part.name}.sha256"


def listing(hashes: Iterable[tuple[str, str]]) -> str:
    return "".join(f"{digest}  {name}\n" for name, digest in hashes)


def renew_manifests(root: Path) -> None:
    for part, names in _parts(root).items():
        with atomic(root / manifest_name(part)) as partial:
            partial.write_bytes(
                listing((name, committed_sha256(root / name)) for name in names).encode()
            )


def verify_capsule(root: Path) -> list[str]:
    """Raise CheckError, naming every file that differs. Returns a sentence for each part."""
    parts = _parts(root)
    if faults := [fault for part, names in parts.items() for fault in _faults(root, part, names)]:
        advice = "If you made these changes, `make manifests` renews the hashes."
        raise CheckError(
            "\n  ".join(["The capsule does not match its manifests.", *faults, advice])
        )
    return [f"{manifest_name(part)}: {len(names)} match." for part, names in parts.items()]


def _parts(root: Path) -> dict[Part, list[str]]:
    if not (root / "Makefile").is_file():
        raise InputError(
            "This needs the whole capsule, a clone or a release archive; or name a study."
        )
    return files_by_part(root)


def _faults(root: Path, part: Part, names: list[str]) -> Iterator[str]:
    manifest = root / manifest_name(part)
    if not manifest.is_file():
        yield f"{manifest_name(part)} is missing."
        return
    bound = {line[66:]: line[:64] for line in manifest.read_text("utf-8", "replace").splitlines()}
    for name in sorted({*bound, *names}):
        if name not in names:
            yield f"{name} is missing."
        elif name not in bound:
            yield f"{name} is not in {manifest_name(part)}."
        elif (found := committed_sha256(root / name)) != bound[name]:
            yield f"{name} has the hash {found}; the manifest has {bound[name]}."
