"""A folder of recordings becomes an event file in SSC's layout."""

import hashlib
import shutil
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ssc_geometry.data.audio import SPLITS, Recording, check_audio, find_recordings, read_audio
from ssc_geometry.data.cochlea import hear
from ssc_geometry.data.event_writer import write_events
from ssc_geometry.errors import InputError
from ssc_geometry.support.files import atomic, exclusive, sha256_file
from ssc_geometry.support.progress import SILENT, Progress
from ssc_geometry.support.threads import core_count, map_threads

SSC_WORDS = (
    "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "off",
    "forward", "on", "yes", "down", "house", "marvin", "visual", "up", "bird", "sheila", "stop",
    "left", "follow", "wow", "no", "dog", "go", "happy", "bed", "tree", "learn", "backward",
    "cat", "right",
)  # fmt: skip


def vocabulary(words: Iterable[str]) -> list[str]:
    """Class names by label: SSC's words, in any letter case, keep SSC's; others follow."""
    return [*SSC_WORDS, *sorted({word for word in words if word.lower() not in SSC_WORDS})]


def encode(
    folder: Path,
    out: Path,
    *,
    split_by_speaker: bool = False,
    seed: int = 0,
    workers: int | None = None,
    progress: Progress = SILENT,
) -> dict[Path, int]:
    """Write `out`, or with `split_by_speaker` its `_train`, `_valid` and `_test` siblings.

    Returns the number of utterances in each file. Finished clips wait in a folder beside `out`,
    so the same call resumes an interrupted one.
    """
    if out.is_dir():
        raise InputError(f"{out} is a folder. Name the file to write, such as {out / 'events.h5'}.")
    recordings, ignored = find_recordings(folder)
    progress.note(f"Words: {', '.join(sorted({recording.word for recording in recordings}))}")
    if ignored:
        progress.note(f"Ignoring {len(ignored)} file(s) that are no recording, e.g. {ignored[0]}")
    for recording in recordings:
        check_audio(recording.path)
    groups = _by_speaker(recordings, out) if split_by_speaker else {out: recordings}
    if taken := [path for path in groups if path.exists()]:
        raise InputError(f"{taken[0]} exists already. Remove it, or choose another name.")
    for path in [path for path, members in groups.items() if not members]:
        progress.note(f"No speaker falls in {path.name}, so it is not written.")
        del groups[path]
    waiting = out.with_name(f".{out.name}.clips")

    def encode_clip(recording: Recording) -> Path:
        source = recording.path
        place = hashlib.sha256(bytes(source.relative_to(folder))).hexdigest()
        clip = waiting / f"{place}-{seed}-{sha256_file(source)}.npy"
        if not clip.exists():
            times, units = hear(read_audio(source), seed)
            with atomic(clip) as partial, partial.open("wb") as stream:
                np.save(stream, np.array([times, units], np.float16))  # Units up to 2048 fit.
        return clip

    names = vocabulary(recording.word for recording in recordings)
    with exclusive(waiting), progress.task("Encoding", len(recordings)) as advance:
        clips = {}
        encoded = map_threads(encode_clip, recordings, workers or core_count())
        for recording, clip in zip(recordings, encoded, strict=True):
            clips[recording] = clip
            advance(1)
        for path, members in groups.items():
            write_events(
                waiting / path.name,
                (np.load(clips[member]) for member in members),
                [names.index(m.word if m.word in names else m.word.lower()) for m in members],
                names,
                recordings=[member.path.relative_to(folder).as_posix() for member in members],
            )
        for path in groups:  # Only now, so that an interruption leaves no part of the splits.
            (waiting / path.name).replace(path)
    shutil.rmtree(waiting)
    return {path: len(members) for path, members in groups.items()}


def _by_speaker(recordings: list[Recording], out: Path) -> dict[Path, list[Recording]]:
    return {
        out.with_stem(f"{out.stem}_{split}"): [r for r in recordings if r.split == split]
        for split in SPLITS
    }
