"""Download files into the user's cache. A partial or wrong file is never left there."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import pooch
import requests
from urllib3 import Retry
from urllib3.exceptions import InvalidHeader, MaxRetryError

from ssc_geometry.support.caching import cache_folder
from ssc_geometry.support.errors import InputError
from ssc_geometry.support.progress import SILENT, Advance, Progress, ignore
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
FIRST_WAIT_SECONDS = 1.0
LONGEST_WAIT_SECONDS = 120
# Zenodo turns away scripts that do not say who they are.
HEADERS = {"User-Agent": f"ssc-geometry/{__version__}"}


class _Bar:
    """The part of tqdm's interface that pooch uses."""

    def __init__(self, title: str, progress: Progress, stack: ExitStack) -> None:
        self._title, self._progress, self._stack = title, progress, stack
        self._advance: Advance = ignore
        self.total = 0

    def update(self, size: int) -> None:
        if self.total:
            self._advance = self._stack.enter_context(self._progress.task(self._title, self.total))
            self.total = 0
        self._advance(size)

    def reset(self) -> None:
        self._advance = ignore

    close = reset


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
    for url in urls:
        asked = 0.0
        for attempt in range(attempts):
            _wait(max(asked, FIRST_WAIT_SECONDS * (2**attempt - 1)), name, progress)
            try:
                with ExitStack() as stack:
                    bar = _Bar(name, progress, stack)
                    downloader = pooch.HTTPDownloader(
                        bar, chunk_size=1 << 16, timeout=timeout, headers=HEADERS
                    )
                    return Path(pooch.retrieve(url, known_hash, name, folder, None, downloader))
            except (requests.RequestException, ValueError) as error:  # ValueError: another hash.
                cause, passing = _diagnose(error)
                # The same wrong hash twice is the server's file, not an accident of the transfer.
                settled = isinstance(error, ValueError) and cause == failures[url]
                asked = _retry_after(error)
                if asked > LONGEST_WAIT_SECONDS:
                    cause, passing = f"{cause}, and asks for a long wait. Try again later", False
                failures[url] = cause
                if settled or not passing:
                    break
    causes = "".join(f"\n  {url}: {cause}" for url, cause in failures.items())
    check = f" ({known_hash})" if known_hash else ""
    state = "here has another hash" if path.is_file() else "is not here"
    raise InputError(
        f"{name} {state}, and {'could not be' if attempts else 'was not'} downloaded.{causes}\n"
        f"Get it another way{check} and save it as {path}."
    )


def _wait(seconds: float, name: str, progress: Progress) -> None:
    if seconds > 0:
        with progress.task(f"Waiting {seconds:.0f} s to ask for {name} again", 1) as advance:
            time.sleep(seconds)
            advance(1)


def _retry_after(error: Exception) -> float:
    """The seconds that the server asks us to wait, as a number or a date; else 0."""
    if not isinstance(error, requests.HTTPError) or error.response is None:
        return 0
    try:
        return Retry().parse_retry_after(error.response.headers.get("Retry-After", "0"))
    except (InvalidHeader, ValueError, OverflowError):
        return 0


def _diagnose(error: Exception) -> tuple[str, bool]:
    """The cause in a few words, and whether another attempt may go better."""
    if isinstance(error, requests.HTTPError) and error.response is not None:
        status = error.response.status_code
        return f"the server answered {status}", status in (408, 429) or status >= 500
    if isinstance(error, requests.ConnectionError) and isinstance(error.args[0], MaxRetryError):
        return "no connection", False
    if isinstance(error, ValueError):  # Another hash; or, if requests raised it, no usable URL.
        return str(error), not isinstance(error, requests.RequestException)
    return "the transfer stopped halfway", True
