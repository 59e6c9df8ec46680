"""`compare A B`: the paired analysis of two studies, as a page."""

from pathlib import Path

from ssc_geometry.analysis import paired, statistics
from ssc_geometry.analysis.findings import Findings
from ssc_geometry.analysis.robustness import Standing
from ssc_geometry.errors import InputError
from ssc_geometry.records.sharing import short_names
from ssc_geometry.records.study import Study
from ssc_geometry.records.verify import verify_records
from ssc_geometry.report import page
from ssc_geometry.report.blocks import Section
from ssc_geometry.report.conclusion import Conclusion, move_words
from ssc_geometry.report.sections.paired import comparison_blocks, measures_table, verdict


def check_same_sources(one: Findings, other: Findings) -> None:
    a, b = one.study, other.study
    first, second = (
        dict(zip(f.standings["source_index"], f.standings["label"], strict=True))
        for f in (one, other)
    )
    if alone := sorted(first.keys() ^ second.keys()):
        holder = a if alone[0] in first else b
        raise InputError(
            f"The studies are of different sources: only {holder.folder} has source {alone[0]}. "
            "Audit both models on the same data, with the same --sources or --source-ids."
        )
    if relabelled := [source for source in first if first[source] != second[source]]:
        raise InputError(
            f"The studies are of different data: source {relabelled[0]} has the label "
            f"{first[relabelled[0]]} in {a.folder} and {second[relabelled[0]]} in {b.folder}."
        )


def _notes(a: Study, b: Study) -> list[str]:
    notes = []
    for letter, study, name in zip("AB", (a, b), short_names([a.folder, b.folder]), strict=True):
        model = study.manifest.checkpoint.name if study.manifest.checkpoint else "a model"
        notes.append(
            f"{letter} is {name}: {model} under the {study.manifest.contract} contract, "
            f"tested by {move_words(study)}."
        )
    return notes


def other_inputs(a: Findings, b: Findings) -> list[int]:
    """The sources whose counts differ between two studies."""
    if not all("input_array_sha256" in findings.standings for findings in (a, b)):
        return []
    rows = a.standings.merge(b.standings, on="source_index")
    return list(rows["source_index"][rows["input_array_sha256_x"] != rows["input_array_sha256_y"]])


def demand_same_events(a: Study, b: Study, source: int) -> None:
    """Other counts are the same recordings only if they were binned from the same events."""
    ours, theirs = (
        data and data.details.get("events_sha256", data.sha256)
        for data in (a.manifest.data, b.manifest.data)
    )
    if not ours or ours != theirs:
        raise InputError(
            f"{a.folder} and {b.folder} are of different inputs: the counts of source {source} "
            "differ. Audit both on the same counts, or to compare two binnings, on the same events."
        )


def _robust_accuracies(a: Findings, b: Findings) -> str:
    first, second = (
        (f.standings.set_index("source_index")["standing"] == Standing.ROBUST).astype(float)
        for f in (a, b)
    )
    low, high = statistics.paired_interval((second - first).to_numpy())
    return (
        f"Robust accuracy is {first.mean():.1%} in A and {second.mean():.1%} in B. The 95% "
        f"interval of B minus A is {100 * low:+.1f} to {100 * high:+.1f} points."
    )


def write_comparison(a: Study, b: Study, out: Path) -> tuple[Path, Section]:
    """Write OUT/compare.html, with its tables and figure in OUT/compare/."""
    for study in (a, b):
        verify_records(study, unfinished_ok=True)
    first, second = Findings(a), Findings(b)
    check_same_sources(first, second)
    notes = _notes(a, b)
    if rebinned := other_inputs(first, second):
        demand_same_events(a, b, rebinned[0])
        notes.append("The two studies bin the same recordings in different ways.")
    comparison = paired.compare(paired.from_census(a.sources), paired.from_census(b.sources))
    models = measures_table("models", "The two models", comparison.models)
    section = Section("comparison", "Paired analysis", [models, *comparison_blocks(comparison)])
    folder, lead = out / "compare", _robust_accuracies(first, second)
    conclusion = Conclusion(verdict(comparison), [], lead)
    page.remove_stale(folder, page.write_files(section, folder))
    title = "Two models on the same sources"
    path = page.write_page(
        out / "compare.html", [section], folder, title=title, conclusion=conclusion, notes=notes
    )
    return path, Section(section.name, title, [*notes, *section.blocks, conclusion.headline, lead])
