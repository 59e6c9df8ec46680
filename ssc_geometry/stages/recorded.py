"""Rebuild a study's candidates from their recorded coordinates."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from ssc_geometry.data.corpus import Source
from ssc_geometry.perturbations.neighborhoods import NOWHERE, Moves
from ssc_geometry.records.study import Study

MOVE_COLUMNS = ("from_bin", "feature", "to_bin", "to_feature")


def sources_with(study: Study, columns: Sequence[str]) -> Iterator[tuple[Source, pa.Table]]:
    """Every source in audit order with its rows of `candidates`, of which there may be none."""
    nothing = pq.read_schema(study.files("candidates")[0]).empty_table()
    parts = study.by_source("candidates", columns)
    upcoming = next(parts, None)
    for source in map(Source._make, study.inputs()):
        if upcoming and upcoming[0] == source.id:
            yield source, upcoming[1]
            upcoming = next(parts, None)
        else:
            yield source, nothing


def moves_of(source: Source, candidates: pa.Table) -> Moves:
    ends = (candidates[name].fill_null(NOWHERE).to_numpy() for name in MOVE_COLUMNS)
    return Moves.of(source.counts, *ends)
