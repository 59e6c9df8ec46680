"""Fill tables source by source, on this machine's threads or on a cluster."""

from collections.abc import Iterable, Sequence
from typing import Any

from ssc_geometry.records.writer import StudyWriter, TableWriter
from ssc_geometry.stages.stage import Job
from ssc_geometry.stages.worker import Build, Task
from ssc_geometry.support.progress import Advance


def open_tables(
    job: Job, writer: StudyWriter, names: Sequence[str], **attributes: Any
) -> list[TableWriter]:
    """Tables that were made with other options are refused, but in a copy they are made anew."""
    is_copy = job.request.study is not None and job.request.out is not None
    for name in names:
        entry = writer.manifest.tables.get(name)
        if is_copy and entry and entry.attributes != attributes:
            writer.discard(name)
    return [writer.table(name, bit_exact=False, **attributes) for name in names]


def fill_by_source(
    title: str,
    job: Job,
    tables: Sequence[TableWriter],
    build: Build[Task],
    tasks: Iterable[Task],
    total: int,
) -> None:
    """Each task gives one part of each table. What an earlier run finished is left out."""
    done = {part for part in range(total) if all(table.has(part) for table in tables)}
    ranked = ((part, task) for part, task in enumerate(tasks) if part not in done)
    if len(done) < total:
        with job.progress.task(title, total, len(done)) as advance:
            write_parts(job, tables, build, ranked, [job.subject.device], advance)
    for table in tables:
        table.finish()


def write_parts(
    job: Job,
    tables: Sequence[TableWriter],
    build: Build[Task],
    ranked: Iterable[tuple[int, Task]],
    devices: list[str],
    advance: Advance,
) -> None:
    """A task's rank is the number of its part. `devices` are those to use without a cluster."""
    if job.request.scheduler:
        from ssc_geometry.stages.cluster import survey_on_cluster  # dask is optional.

        results = survey_on_cluster(job, build, ranked, advance)
    else:
        results = build(job.subject, devices).survey(ranked, job.request.cores, advance)
    for part, records in results:
        for table in tables:
            table.write(part, records[table.name])
