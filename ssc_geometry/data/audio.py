"""Find recordings in a folder, and read them as the cochlea wants them."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
from scipy.signal import resample_poly

from ssc_geometry.data.cochlea.membrane import SAMPLE_RATE
from ssc_geometry.errors import InputError

SUFFIXES = (".wav", ".flac", ".ogg")
MAX_SECONDS = 4.0
SPLITS = ("valid", "test", "train")


@dataclass(frozen=True)
class Recording:
    path: Path
    word: str

    @property
    def speaker(self) -> str:
        """The file name up to its first underscore, as in Speech Commands."""
        return self.path.stem.split("_")[0]

    @property
    def split(self) -> str:
        """The speaker's hexadecimal id modulo 10: 0 is validation, 1 is test, the rest training."""
        digits = self.speaker
        if not re.fullmatch("[0-9a-fA-F]+", digits):
            digits = hashlib.sha256(digits.encode()).hexdigest()
        return SPLITS[min(int(digits, 16) % 10, 2)]


def find_recordings(folder: Path) -> tuple[list[Recording], list[Path]]:
    """The recordings under each word's subfolder, and the visible files that are not ones."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    recordings, ignored = [], []
    for path in sorted(folder.glob("*/**/*")) + sorted(folder.glob("*")):
        parts = path.relative_to(folder).parts
        # "_" starts __MACOSX, and Speech Commands' _background_noise_, which is not a word.
        if path.is_dir() or parts[0].startswith("_") or any(p.startswith(".") for p in parts):
            continue
        if len(parts) > 1 and path.suffix.lower() in SUFFIXES:
            recordings.append(Recording(path, parts[0]))
        else:
            ignored.append(path)
    if not recordings:
        raise InputError(
            f"{folder} holds no recordings. Put WAV, FLAC or OGG files in one subfolder a word."
        )
    return recordings, ignored


def check_audio(path: Path) -> None:
    """Refuse a broken, empty or over-long file from its header alone."""
    try:
        info = soundfile.info(path)
    except soundfile.SoundFileError as error:
        raise InputError(f"{path} cannot be read as audio: {error}") from error
    except UnicodeEncodeError as error:
        raise InputError(f"The name {bytes(path)!r} is not UTF-8. Rename it.") from error
    if info.frames == 0:
        raise InputError(f"{path} holds no samples.")
    if info.duration > MAX_SECONDS:
        raise InputError(
            f"{path} lasts {info.duration:.1f} s; the limit is {MAX_SECONDS:g} s. "
            "Cut it into single words."
        )


def read_audio(path: Path) -> np.ndarray:
    """The mean of a file's channels, at 16 kHz."""
    try:
        samples, rate = soundfile.read(path, always_2d=True)
    except soundfile.SoundFileError as error:
        raise InputError(f"{path} cannot be read as audio: {error}") from error
    if len(samples) == 0 or not np.isfinite(samples).all():
        raise InputError(f"{path} is damaged: its samples are missing or not finite.")
    return resample_poly(samples.mean(axis=1), SAMPLE_RATE, rate)
