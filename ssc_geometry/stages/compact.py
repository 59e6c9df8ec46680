"""A study's compact form: every outcome, the scores that a replay meets, and the full hashes."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from ssc_geometry.errors import InputError
from ssc_geometry.records.manifest import MANIFEST, Manifest
from ssc_geometry.records.study import Study
from ssc_geometry.records.verify import verify_records
from ssc_geometry.records.writer import write_study
from ssc_geometry.stages.recorded import MOVE_COLUMNS
from ssc_geometry.stages.replay import COMPLETE
from ssc_geometry.subjects.exact_form import GRAPH_FILE
from ssc_geometry.support.progress import Progress
from ssc_geometry.support.resources import BUNDLED_STUDY

NOT_REPRODUCED = "NOT reproduced"
_LEFT_OUT = ("traces", "rankings", "gradients", "replay-exact")
_OUTCOME = ["source_index", "candidate_index", "transition_code"]
_SOURCES_A_PART = 25


def write_compact(study: Study, out: Path, progress: Progress, with_weights: bool = False) -> Study:
    verify_records(study)
    full, details = study.manifest, dict(study.manifest.details)
    attached = [
        name for name in details.pop("attachments", {}) if with_weights or name != GRAPH_FILE
    ]
    if not with_weights and (out / GRAPH_FILE).exists():
        raise InputError(
            f"{out} already holds a model's weights, in {GRAPH_FILE}. Choose another folder, or "
            "give --with-weights."
        )
    note = "This is a study's compact form: it has no traces or rankings, and few scores."
    manifest = replace(
        full,
        options=full.options | {"compact": True},
        notes=[*full.notes, note],
        details=details | {"full_tables": study.record_hashes()},
        tables={},
    )
    names = [name for name in full.tables if not name.startswith(_LEFT_OUT)]
    with write_study(out, manifest) as writer, progress.task("Compact", len(names)) as advance:
        for name in attached:
            writer.attach(name, (study.folder / name).read_bytes())
        for name in names:
            entry = full.tables[name]
            table = writer.table(name, bit_exact=entry.bit_exact, **entry.attributes)
            writer.manifest.tables[name].runtime = entry.runtime
            for part, rows in enumerate(_parts(study, name)):
                table.write(part, rows)
            table.finish()
            advance(1)
        return writer.study


def _parts(study: Study, name: str) -> Iterator[pa.Table]:
    if name == "replacements":
        yield study.arrow(name, [*_OUTCOME, "boundary", "prediction"])
    elif name != "candidates" or not study.manifest.tables[name].rows:
        yield study.arrow(name)
    else:
        columns = [*_OUTCOME, *MOVE_COLUMNS, "multiplicity", "candidate_prediction", "scores"]
        thinned = (_thinned(*source) for source in study.by_source(name, columns))
        while some := list(islice(thinned, _SOURCES_A_PART)):
            yield pa.concat_tables(some)


def _thinned(source: int, rows: pa.Table) -> pa.Table:
    replayed = np.zeros(len(rows), bool)
    replayed[COMPLETE.rows(source, rows["transition_code"].to_numpy())] = True
    scores = rows["scores"].take(pa.array(np.arange(len(rows)), mask=~replayed))
    return rows.drop_columns("scores").append_column("scores", scores)


def reproduction(study: Study, committed: Path = BUNDLED_STUDY) -> str | None:
    """Whether `study` gave the committed records again; None if it is another study."""
    if not (committed / MANIFEST).is_file():
        return None
    manifest = Manifest.read(committed)
    if manifest.identity() != study.manifest.identity() | {"compact": True}:
        return None
    ours, theirs = study.record_hashes(), manifest.details["full_tables"]
    shared = [name for name in theirs if name in ours]
    if differing := [name for name in shared if ours[name] != theirs[name]]:
        names = ", ".join(differing)
        return f"{NOT_REPRODUCED}: these tables differ from the committed ones: {names}."
    return f"Reproduced bit for bit: {len(shared)} tables have the hashes of the committed study."
