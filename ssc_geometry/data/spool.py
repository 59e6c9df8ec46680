"""Keep many arrays without keeping them in memory."""

import tempfile
import threading
import weakref

import numpy as np
import pyarrow as pa

from ssc_geometry.errors import InputError

_BYTES_IN_MEMORY = 2**26


class Spool:
    """A list of arrays, compressed. Beyond 64 MB they lie in a file that goes with the process."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()  # Stages read on several threads, and the file has one place.
        self._ends = [0]
        self._forms: list[tuple[np.dtype, tuple[int, ...], int]] = []

    def append(self, array: np.ndarray) -> None:
        packed = pa.compress(array.tobytes(), "zstd", asbytes=True)
        try:
            self._file.seek(self._ends[-1])
            self._file.write(packed)
        except OSError as error:
            raise InputError(
                f"The inputs cannot be kept in {tempfile.gettempdir()}: {error}. "
                "Set TMPDIR to a larger disk, or pass a subset."
            ) from error
        self._ends.append(self._ends[-1] + len(packed))
        self._forms.append((array.dtype, array.shape, array.nbytes))

    def __getitem__(self, index: int) -> np.ndarray:
        dtype, shape, size = self._forms[index]
        with self._lock:
            self._file.seek(self._ends[index])
            packed = self._file.read(self._ends[index + 1] - self._ends[index])
        return np.frombuffer(pa.decompress(packed, size, "zstd"), dtype).reshape(shape).copy()
