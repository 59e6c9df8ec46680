"""Write an event file in SSC's layout."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ssc_geometry.support.files import atomic


def write_events(
    path: Path,
    utterances: Iterable[Any],
    labels: Sequence[int],
    class_names: Sequence[str],
    recordings: Sequence[str] = (),
) -> None:
    """Each utterance is a pair: times in seconds, and units. `recordings` names their origins."""
    with atomic(path) as partial, h5py.File(partial, "w") as file:
        times = file.create_dataset("spikes/times", (len(labels),), h5py.vlen_dtype(np.float16))
        units = file.create_dataset("spikes/units", (len(labels),), h5py.vlen_dtype(np.uint16))
        for row, (row_times, row_units) in enumerate(utterances):
            times[row] = np.asarray(row_times, np.float16)
            units[row] = np.asarray(row_units, np.uint16)
        file["labels"] = np.asarray(labels, np.uint16)
        file["extra/keys"] = np.array([name.encode() for name in class_names])
        if recordings:
            file["extra/recordings"] = np.array([name.encode() for name in recordings])
