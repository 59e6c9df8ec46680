"""What a stage prints when it ends: its section of the report, on the terminal."""

import numpy as np
import pandas as pd
from rich.console import Console

from ssc_geometry.analysis import paired
from ssc_geometry.analysis.execution import Run
from ssc_geometry.analysis.findings import Findings
from ssc_geometry.analysis.replay import pair_maps
from ssc_geometry.records.study import Study
from ssc_geometry.report.blocks import Block, print_blocks
from ssc_geometry.report.sections import execution, replay
from ssc_geometry.report.sections import paired as paired_sections
from ssc_geometry.report.tables import plural

_OUTCOME_COLUMNS = ["candidate_prediction", "transition_code"]


def print_benchmark(study: Study, table_name: str, console: Console) -> None:
    runs = {table_name: Run.of(study.arrow(table_name))}
    print_blocks([execution.metrics_table(study, runs)], console)


def print_replay(study: Study, table_name: str, console: Console) -> None:
    made = study.manifest.tables[table_name].attributes
    table = replay.agreement_table(study, made["engine"], [made["device"]])
    words = replay.replay_words(study, table_name)
    print_blocks([table, words, replay.pairing(study, made["engine"])], console)


def print_replicas(study: Study, console: Console) -> None:
    print_blocks(paired_sections.replicas(Findings(study)).blocks, console)


def print_map_comparison(study: Study, published: Study, console: Console) -> None:
    """A new census against an imported archive's, over the sources that both hold."""
    if not published.has("sources"):
        print_blocks(["The archive has no census to compare with."], console)
        return
    rows = study.sources.merge(published.sources, on="source_index", suffixes=("", "_published"))
    sides = {"new": study.sources, "published": published.sources}
    shared = {name: s[s["source_index"].isin(rows["source_index"])] for name, s in sides.items()}
    measures = pd.DataFrame({n: paired.totals(paired.from_census(s)) for n, s in shared.items()})
    title = f"This map and the archive's, on {plural(len(rows), 'source')}"
    table = paired_sections.measures_table("maps", title, measures.rename_axis("measure"))
    new, old = rows["adverse_unique"] > 0, rows["adverse_unique_published"] > 0
    same = (rows["clean_prediction"] == rows["clean_prediction_published"]).sum()
    blocks: list[Block] = [
        table,
        f"The clean class is the same in {same:,} of them. Vulnerable in both: "
        f"{(new & old).sum():,}. Only here: {_listed(rows[new & ~old])}. "
        f"Only in the archive: {_listed(rows[~new & old])}.",
    ]
    print_blocks([*blocks, _candidate_words(study, published, rows)], console)


def _listed(rows: pd.DataFrame) -> str:
    return ", ".join(map(str, np.sort(rows["source_index"]))) or "none"


def _candidate_words(study: Study, published: Study, rows: pd.DataFrame) -> str:
    neighborhoods = {s.manifest.options.get("neighborhood") for s in (study, published)}
    hashed = "input_array_sha256_published" in rows
    if not (hashed and published.has("candidates") and len(neighborhoods) == 1):
        return "The archive has no candidates of this neighborhood to compare one by one."
    alike = set(rows.query("input_array_sha256 == input_array_sha256_published")["source_index"])
    theirs = dict(published.by_source("candidates", _OUTCOME_COLUMNS))
    ours = study.by_source("candidates", _OUTCOME_COLUMNS)
    both = pair_maps((part, theirs[source]) for source, part in ours if source in alike)
    return (
        f"Of {plural(both.candidates, 'candidate')} on identical inputs, {both.same_label:,} have "
        f"the same class and {both.same_type:,} the same outcome."
    )
