"""Put the model's own word into `ties`, so that no reader takes a source for robust that is not."""

from ssc_geometry.records.study import Study
from ssc_geometry.records.writer import TableWriter


def overrule_ties(ties: TableWriter, study: Study) -> None:
    """Count the loss or the tie that the model gave, where the engine had found none."""
    rank_of = {source: rank for rank, source in enumerate(study.manifest.options["sources"])}
    for own in study.table("rechecks").query("minimum_true_class_margin <= 0").itertuples():
        rank = rank_of[own.source_index]
        (row,) = ties.read(rank).to_pylist()
        found = "losing_unique" if own.minimum_true_class_margin < 0 else "tied_unique"
        if not (row["losing_unique"] or row[found]):
            ties.disclaim_bit_exactness()  # The model's rounding differs between processors.
            ties.write(rank, row | {found: 1})
