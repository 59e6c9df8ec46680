"""Keep the maker's folders out of a study, since they name a person and a project."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from ssc_geometry.records.places import remember_place

ELIDED = ".../"  # Stands for the folder of a file.

_WORD = r"""[^\s/\\'"`<>|,;:]+"""
_ABSOLUTE_PATH = re.compile(
    rf"""(?<![^\s'"`(\[{{<=,])"""  # A path begins a word, so 1/2 and addresses on the web are none.
    rf"(?:(?:file://|~)?/|[A-Za-z]:[/\\]+|\\\\+)"
    rf"(?:{_WORD}(?: {_WORD}){{0,4}}[/\\]+)+"  # A folder's name may have a few words.
    rf"(?:(?P<file>{_WORD}\.\w+)|{_WORD})?"
)


def without_folders(value: Any) -> Any:
    """Of each absolute path in any text in `value`, such as an error, only the file's name."""
    if isinstance(value, str):
        return _ABSOLUTE_PATH.sub(lambda found: ELIDED + (found["file"] or ""), value)
    if isinstance(value, dict):
        return {key: without_folders(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [without_folders(member) for member in value]
    return value


def shareable_binding(binding: dict[str, Any] | None) -> dict[str, Any] | None:
    """A binding's fields, without the folder. That goes into this user's cache instead."""
    if binding is None:
        return None
    path, details = binding["path"], dict(binding["details"])
    if path and path != binding["name"]:
        if binding["sha256"] and Path(path).is_absolute():
            remember_place(binding["sha256"], Path(path))
        path = ELIDED + binding["name"]
    if "weights" in details:
        details["weights"] = shareable_binding(details["weights"])
    return binding | {"path": path, "details": without_folders(details)}


def shareable_options(options: dict[str, Any]) -> dict[str, Any]:
    """The replicas' files are part of a study's identity, so a hash stands in for their folder."""
    if not options.get("replicas"):
        return options
    return options | {"replicas": [_name_and_hash(path) for path in options["replicas"]]}


def _name_and_hash(path: str) -> str:
    name = PureWindowsPath(path).name  # It knows both separators.
    return name if name == path else f"{name} ({hashlib.sha256(path.encode()).hexdigest():.8})"


def short_names(folders: Sequence[Path]) -> list[str]:
    """Each folder's name, with only as many of its parents as tell it from the others."""
    paths = [folder.resolve().parts[1:] for folder in folders]

    def short(path: tuple[str, ...]) -> str:
        length = 1
        while any(other != path and other[-length:] == path[-length:] for other in paths):
            length += 1
        return "/".join(path[-length:])

    return [short(path) for path in paths]
