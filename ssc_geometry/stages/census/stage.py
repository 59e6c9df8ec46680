"""The census (§3.5 to §3.9): every neighbor of every source, written source by source."""

import numpy as np

from ssc_geometry.data.corpus import Source
from ssc_geometry.models.devices import device_kind
from ssc_geometry.records.study import matrix
from ssc_geometry.records.writer import StudyWriter, TableWriter
from ssc_geometry.stages.by_source import write_parts
from ssc_geometry.stages.census.closest import closest_calls
from ssc_geometry.stages.census.forecast import Forecast
from ssc_geometry.stages.census.outcomes import Outcomes
from ssc_geometry.stages.census.overruling import overrule_ties
from ssc_geometry.stages.census.rechecks import fill_rechecks
from ssc_geometry.stages.census.survey import Surveyor
from ssc_geometry.stages.census.tables import tie_columns
from ssc_geometry.stages.census.verdicts import VerdictSurveyor
from ssc_geometry.stages.stage import Job, Stage, demand_engine
from ssc_geometry.subjects.protocol import Subject


def run_census(job: Job, writer: StudyWriter) -> None:
    """The sources are those of the study's `inputs`."""
    request, subject, progress = job.request, job.subject, job.progress
    study, outcomes_only = writer.study, writer.manifest.options["outcomes_only"]
    verdict_only = study.manifest.verdict_only
    if study.has("sources") or study.has("verdicts"):
        return
    neighborhood, engine = study.neighborhood(request.neighborhood), subject.engine(subject.device)
    device = "cluster" if request.scheduler else subject.device
    traced = bool(study.manifest.boundaries) and not outcomes_only
    tables = _tables(writer, device, engine.bit_exact, traced)
    extents = [(neighborhood.count(counts), len(counts)) for _, _, counts in study.inputs()]
    sizes = [size for size, _ in extents]
    done = {rank for rank in range(len(sizes)) if _is_done(tables, rank)}
    title = "Verdicts" if verdict_only else "Census"
    progress.note(
        f"{title}: {sum(sizes):,} candidates around {len(sizes):,} sources, on the "
        f"{engine.name} engine ({device})."
        + (f" {len(done):,} sources are finished already." if done else "")
    )

    ranked = ((rank, Source(*row)) for rank, row in enumerate(study.inputs()) if rank not in done)
    kind = VerdictSurveyor if verdict_only else Surveyor

    def build(subject: Subject, devices: list[str]) -> Surveyor:
        return kind(subject, neighborhood, outcomes_only, devices)

    finished = sum(sizes[rank] for rank in done)
    left = [extent for rank, extent in enumerate(extents) if rank not in done]
    threads = 1 if request.scheduler else engine.threads(request.cores)
    with progress.task(title, sum(sizes), finished) as bar:
        # A verdict's time depends on where the breaks lie, which the first sources do not tell.
        advance = bar if verdict_only else Forecast(left, threads, bar, progress)
        write_parts(job, list(tables.values()), build, ranked, subject.census_devices(), advance)
    writer.manifest.details["census_device"] = device
    for name in ("confirmations", "closest_calls"):
        tables.pop(name).finish()
    fill_rechecks(job, writer, neighborhood)
    if "ties" in tables and not tables["ties"].finished:
        overrule_ties(tables["ties"], writer.study)
    for table in tables.values():  # No reader sees the engine's verdicts without the model's.
        table.finish()


def _tables(writer: StudyWriter, device: str, exact: bool, traced: bool) -> dict[str, TableWriter]:
    """`sources` or `verdicts` comes last, so that once it is finished the others are too."""
    manifest = writer.manifest
    made_on = {} if exact else {"device": device_kind(device)}
    tables = {n: writer.table(n, bit_exact=False) for n in ("confirmations", "closest_calls")}
    if manifest.verdict_only:  # Which moves were tried depends on the size of the device's chunks.
        return tables | {"verdicts": writer.table("verdicts", bit_exact=False, **made_on)}
    names = ["ties", "candidates", *(["traces", "replacements"] if traced else []), "sources"]
    return tables | {name: writer.table(name, bit_exact=exact, **made_on) for name in names}


def _is_done(tables: dict[str, TableWriter], rank: int) -> bool:
    """A source of an earlier release lacks tables that its scores give, if it has kept those."""
    missing = {name for name, table in tables.items() if not table.has(rank)}
    if not missing or missing - {"ties", "closest_calls"} or "candidates" not in tables:
        return not missing
    (source,) = tables["sources"].read(rank).to_pylist()
    kept = tables["candidates"].read(rank)["scores"]
    if kept.null_count:
        return False
    clean, label = np.array(source["clean_scores"], np.float32), source["label"]
    outcomes = Outcomes.of(matrix(kept).reshape(-1, len(clean)), clean, label, keep_scores=False)
    columns = {"source_index": source["source_index"], **tie_columns(clean, label, outcomes)}
    tables["ties"].write(rank, columns)
    closest = closest_calls(clean, label, outcomes.label_margins)
    tables["closest_calls"].write(rank, closest.table(source["source_index"]))
    return True


STAGE = Stage("census", run_census, validate=demand_engine)
