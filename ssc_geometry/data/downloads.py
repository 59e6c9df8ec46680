"""Download files into the user's cache. A partial or wrong file is never left there."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pooch
import requests
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from ssc_geometry.errors import InputError
from ssc_geometry.support.caching import cache_folder
from ssc_geometry.support.progress import SILENT, Progress
from ssc_geometry.support.version import __version__

PUBLISHERS = ("https://zenkelab.org/datasets/", "https://compneuro.net/datasets/")
DATASETS = {
    "ssc": {
        "ssc_valid.h5.zip": "md5:b4eee3516a4a90dd0c71a6ac23a8ae43",
        "ssc_test.h5.zip": "md5:a35ff1e9cffdd02a20eb850c17c37748",
        "ssc_train.h5.zip": "md5:d102be95e7144fcc0553d1f45ba94170",
    },
    "shd": {
        "shd_test.h5.zip": "md5:1503a5064faa34311c398fb0a1ed0a6f",
        "shd_train.h5.zip": "md5:f3252aeb598ac776c1b526422d90eecb",
    },
}
_BUSY = (408, 429, 500, 502, 503, 504)
_LONGEST_WAIT_SECONDS = 120
# Zenodo turns away scripts that do not say who they are.
HEADERS = {"User-Agent": f"ssc-geometry/{__version__}"}


class _Refused(Exception):
    """The host's last word. pooch would try again after an error of requests."""


def fetch(
    urls: Sequence[str],
    name: str,
    known_hash: str | None,
    folder: Path | None = None,
    progress: Progress = SILENT,
    attempts: int = 4,
    timeout: float = 30,
) -> Path:
    """The cached file `name`, downloaded from the first of `urls` that gives the known hash.

    With no attempts, only the cache is consulted.
    """
    folder = folder or cache_folder()
    path = folder / name
    if path.is_file() and pooch.hashes.hash_matches(str(path), known_hash):
        return path
    pooch.get_logger().setLevel("WARNING")
    failures = dict.fromkeys(urls, "not tried")
    download = partial(_download, name, progress, attempts, timeout)
    for url in urls if attempts else ():
        host = pooch.Pooch(folder, "", {name: known_hash}, {name: url}, attempts - 1)
        try:
            return Path(host.fetch(name, downloader=download))
        except requests.RequestException:
            failures[url] = "the transfer stopped halfway"
        except (_Refused, ValueError) as error:  # ValueError: another hash.
            failures[url] = str(error)
    causes = "".join(f"\n  {url}: {cause}" for url, cause in failures.items())
    check = f" ({known_hash})" if known_hash else ""
    state = "here has another hash" if path.is_file() else "is not here"
    raise InputError(
        f"{name} {state}, and {'could not be' if attempts else 'was not'} downloaded.{causes}\n"
        f"Get it another way{check} and save it as {path}."
    )


def _download(
    name: str, progress: Progress, attempts: int, timeout: float, url: str, path: str, _: Any
) -> None:
    """urllib3 asks a busy host again. pooch begins again after a broken or a wrong file."""
    retry = Retry(
        attempts - 1,
        connect=0,
        status_forcelist=_BUSY,
        backoff_factor=1,
        raise_on_status=False,
        retry_after_max=_LONGEST_WAIT_SECONDS,
    )
    with requests.Session() as session:
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=retry))
        try:
            response = session.get(url, headers=HEADERS, timeout=timeout, stream=True)
        except requests.ConnectionError as error:
            raise _Refused("no connection") from error
        except requests.RequestException as error:
            raise _Refused(error) from error
        if not response.ok:
            raise _Refused(f"the server answered {response.status_code}")
        size = int(response.headers.get("Content-Length", 0))
        with progress.task(name, size) as advance, Path(path).open("wb") as file:
            for chunk in response.iter_content(1 << 16):
                advance(file.write(chunk))
