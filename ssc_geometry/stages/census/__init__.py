"""The census (§3.5 to §3.9): every neighbor of every source, written source by source."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from ssc_geometry.data.corpus import Source
from ssc_geometry.data.neighborhoods import Neighborhood
from ssc_geometry.models.devices import choose_device, device_kind, every_device
from ssc_geometry.progress import Progress
from ssc_geometry.records.writer import StudyWriter, TableWriter
from ssc_geometry.stages.census.survey import Surveyor
from ssc_geometry.stages.subjects import Subject


@dataclass(frozen=True)
class Machines:
    """Where work runs. No bit-exact record depends on it."""

    workers: int
    device: str | None = None  # None: a GPU if there is one.
    scheduler: str | None = None


def run_census(
    writer: StudyWriter,
    subject: Subject,
    neighborhood: Neighborhood,
    machines: Machines,
    progress: Progress,
) -> None:
    """The sources are those of the study's `inputs`."""
    study, outcomes_only = writer.study, writer.manifest.options["outcomes_only"]
    if study.has("sources"):
        return
    device = "cluster" if machines.scheduler else choose_device(machines.device)
    tables = _tables(writer, device, traced=bool(study.manifest.boundaries) and not outcomes_only)
    sizes = [len(neighborhood.moves(counts)) for _, _, counts in study.inputs()]
    done = {rank for rank in range(len(sizes)) if all(table.has(rank) for table in tables)}
    progress.note(
        f"Census: {sum(sizes):,} candidates around {len(sizes):,} sources, on the "
        f"{subject.contract} engine ({device})."
        + (f" {len(done):,} sources are finished already." if done else "")
    )

    def ranked() -> Iterator[tuple[int, Source]]:
        rows = enumerate(study.inputs())
        return ((rank, Source(*row)) for rank, row in rows if rank not in done)

    build = partial(Surveyor, subject, neighborhood, outcomes_only)
    with progress.task("Census", sum(sizes), sum(sizes[rank] for rank in done)) as advance:
        if machines.scheduler:
            from ssc_geometry.stages.census.cluster import survey_on_cluster

            results = survey_on_cluster(
                machines.scheduler, build, machines.device, ranked(), progress
            )
        else:
            devices = [device] if subject.contract == "general" else every_device(device)
            results = build(devices).survey(ranked(), machines.workers, advance)
        for rank, records in results:
            for table in tables:
                table.write(rank, records[table.name])
            if machines.scheduler:
                advance(sizes[rank])
    writer.manifest.details["census_device"] = device
    for table in tables:
        table.finish()


def _tables(writer: StudyWriter, device: str, traced: bool) -> list[TableWriter]:
    """`sources` comes last, so that once it is finished the others are too."""
    exact = writer.manifest.contract == "exact"
    made_on = {} if exact else {"device": device_kind(device)}
    names = ["candidates", *(["traces", "replacements"] if traced else []), "sources"]
    tables = [writer.table(name, bit_exact=exact, **made_on) for name in names]
    return [writer.table("confirmations", bit_exact=False), *tables]
