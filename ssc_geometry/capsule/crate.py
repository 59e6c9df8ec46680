"""Describe a release as an RO-Crate 1.1: each part with its licence and credit."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ssc_geometry.capsule.contents import Part

CRATE = "ro-crate-metadata.json"
_SPECIFICATION = "https://w3id.org/ro/crate/1.1"


def _link(target: str) -> dict[str, str]:
    return {"@id": target}


def _licence(identifier: str) -> str:
    return f"https://spdx.org/licenses/{identifier}"


def describe_crate(root: Path, parts: Mapping[Part, Sequence[str]]) -> str:
    """The release's name, date and makers are those of `.zenodo.json`."""
    release = json.loads((root / ".zenodo.json").read_bytes())
    files = [
        {
            "@id": name,
            "@type": "File",
            "name": name,
            "description": part.description,
            "license": _link(_licence(part.licence)),
        }
        for part, names in parts.items()
        for name in names
    ]
    graph: list[dict[str, Any]] = [
        {
            "@id": CRATE,
            "@type": "CreativeWork",
            "conformsTo": _link(_SPECIFICATION),
            "about": _link("./"),
        },
        {
            "@id": "./",
            "@type": "Dataset",
            "name": release["title"],
            "description": release["description"],
            "version": release["version"],
            "datePublished": release["publication_date"],
            "license": _link(_licence(release["license"])),
            "author": _link("#makers"),
            "hasPart": [_link(str(file["@id"])) for file in files],
        },
        {"@id": "#makers", "@type": "Organization", "name": release["creators"][0]["name"]},
    ]
    for identifier in sorted({part.licence for part in parts}):
        about = {"name": identifier, "description": f"The {identifier} licence."}
        graph.append({"@id": _licence(identifier), "@type": "CreativeWork", **about})
    crate = {"@context": f"{_SPECIFICATION}/context", "@graph": graph + files}
    return json.dumps(crate, indent=1, ensure_ascii=False) + "\n"
