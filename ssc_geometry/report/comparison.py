"""`compare A B`: the paired analysis of two studies, as a page."""

from pathlib import Path

from ssc_geometry.analysis import paired
from ssc_geometry.analysis.findings import Findings
from ssc_geometry.errors import InputError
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
    for letter, study in [("A", a), ("B", b)]:
        model = study.manifest.checkpoint.name if study.manifest.checkpoint else "a model"
        notes.append(
            f"{letter} is {study.folder}: {model} under the {study.manifest.contract} contract, "
            f"tested by {move_words(study)}."
        )
    if all(study.has("sources", "input_array_sha256") for study in (a, b)):
        first, second = (
            s.sources.sort_values("source_index")["input_array_sha256"] for s in (a, b)
        )
        if differing := int((first.to_numpy() != second.to_numpy()).sum()):
            notes.append(
                f"The inputs of {differing:,} sources differ between the studies. The pairing "
                "holds only if they are the same utterances, binned in another way."
            )
    return notes


def write_comparison(a: Study, b: Study, out: Path) -> tuple[Path, Section]:
    """Write OUT/compare.html, with its tables and figure in OUT/compare/."""
    for study in (a, b):
        verify_records(study, unfinished_ok=True)
    first, second = Findings(a), Findings(b)
    check_same_sources(first, second)
    comparison = paired.compare(paired.from_census(a.sources), paired.from_census(b.sources))
    models = measures_table("models", "The two models", comparison.models)
    section = Section("comparison", "Paired analysis", [models, *comparison_blocks(comparison)])
    folder, notes = out / "compare", _notes(a, b)
    lead = (
        f"Robust accuracy is {first.robustness.robust_accuracy:.1%} in A and "
        f"{second.robustness.robust_accuracy:.1%} in B."
    )
    conclusion = Conclusion(verdict(comparison), [], lead)
    page.remove_stale(folder, page.write_files(section, folder))
    title = "Two models on the same sources"
    path = page.write_page(
        out / "compare.html", [section], folder, title=title, conclusion=conclusion, notes=notes
    )
    return path, Section(section.name, title, [*notes, *section.blocks, conclusion.headline, lead])
