"""The author's archive: its pinned hashes, its download, and the part that ships with the code."""

import json
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ssc_geometry.data.downloads import cache_folder, fetch
from ssc_geometry.errors import CheckError, InputError
from ssc_geometry.records.manifest import MANIFEST
from ssc_geometry.records.study import Study
from ssc_geometry.records.verify import verify_records
from ssc_geometry.support.files import committed_sha256
from ssc_geometry.support.progress import SILENT, Progress
from ssc_geometry.support.resources import ROOT

_PINS = "manifests/author_archive.json"
_PATIENCE_SECONDS = 4


@dataclass(frozen=True)
class Pins:
    credit: str
    record_url: str  # Zenodo's description of the deposit, which names its zip.
    validation_split_sha256: str
    published_manifest_sha256: str  # Binds records/published/, whose manifest binds its tables.
    files: dict[str, str]


@cache
def pins() -> Pins:
    return Pins(**json.loads((ROOT / _PINS).read_bytes()))


def published_study() -> Study:
    """What the archive's text tables give, checked against its hashes."""
    study = Study(ROOT / "records/published")
    found, bound = committed_sha256(study.folder / MANIFEST), pins().published_manifest_sha256
    if found != bound:
        raise CheckError(f"{study.folder / MANIFEST} has the hash {found}; {_PINS} has {bound}.")
    verify_records(study)
    return study


def download_archive(progress: Progress = SILENT) -> Path:
    """The author's zip, from the cache or from Zenodo. Raises InputError if neither has it."""
    url, cached = pins().record_url, cache_folder() / "author-archive.zip"
    if cached.is_file():
        return cached
    with tempfile.TemporaryDirectory(prefix="ssc-geometry-") as folder:
        try:
            record = fetch([url], "record.json", None, Path(folder), SILENT, 3, _PATIENCE_SECONDS)
            files = json.loads(record.read_bytes())["files"]
            (packed,) = (file for file in files if file["key"].endswith(".zip"))
            link, checksum = packed["links"]["self"], packed["checksum"]
        except InputError as error:
            cause = str(error).splitlines()[1].strip()  # Its advice is for a file worth keeping.
            raise InputError(f"Could not download the author's archive. {cause}.") from error
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(f"{url} does not describe a deposit with one zip.") from error
    return fetch([link], cached.name, checksum, progress=progress)
