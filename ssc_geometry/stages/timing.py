"""What a stage may know of time: how long a bin lasts, and when each event came."""

import hashlib
from collections.abc import Iterator

from ssc_geometry.data.binning import Events
from ssc_geometry.data.corpus import Source
from ssc_geometry.data.splits import Split
from ssc_geometry.errors import InputError
from ssc_geometry.records.manifest import MANIFEST, Manifest
from ssc_geometry.records.study import Study
from ssc_geometry.stages.stage import Job

Timed = tuple[Source, Events | None]


def bin_ms(job: Job, needed_by: str, stored: Manifest | None = None) -> float:
    """The width by which events were binned, or the one that the user gave, now or before."""
    request = job.request
    folder = request.study or request.out
    if stored is None and folder and (folder / MANIFEST).is_file():
        stored = Manifest.read(folder)
    data = stored.data if stored and request.study else job.split().binding
    if data and "bin_ms" in data.details:
        return data.details["bin_ms"]
    if request.names_a_bin_width and not (stored and "bin_ms" in stored.options):
        return request.bin_ms
    if stored and stored.bin_ms:
        return stored.bin_ms
    raise InputError(
        f"{needed_by} is in units of time, and counts do not say how long their bins last. "
        "Give bin_ms."
    )


def split_with_times(job: Job, study: Study) -> Split | None:
    """A study keeps only counts. True times are in its event file, or in the events just given."""
    data, request = study.manifest.data, job.request
    if request.study and not (request.inputs or (data and data.path)):
        return None
    split = job.split()
    if data and split.binding.sha256 != data.sha256:
        raise InputError(f"{split.binding.name} is not the data that made {study.folder}.")
    return None if split.corpus.timed_events(0) is None else split


def timed_sources(study: Study, split: Split | None) -> Iterator[Timed]:
    positions = {source: position for position, source in enumerate(split.ids)} if split else {}
    for source in map(Source._make, study.inputs()):
        yield source, split.corpus.timed_events(positions[source.id]) if split else None


def times_binding(study: Study, split: Split | None) -> dict[str, str]:
    """For a table's attributes. A study is bound to counts, which other times can give too."""
    if split is None:
        return {}
    digest = hashlib.sha256()
    for _, times in timed_sources(study, split):
        assert times is not None
        digest.update(times.positions.astype("<f8").tobytes())
        digest.update(times.features.astype("<i8").tobytes())
    return {"hash_of_event_times": digest.hexdigest()}
