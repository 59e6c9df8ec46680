"""Write a study's report: one self-contained page, and its tables and figures as files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ssc_geometry.analysis.findings import Findings
from ssc_geometry.analysis.robustness import Standing
from ssc_geometry.records.study import Study
from ssc_geometry.report import cameras, figures, maps
from ssc_geometry.report.blocks import Block, Figure, Gallery, NotRun, Section, SourceMap
from ssc_geometry.report.conclusion import conclude
from ssc_geometry.report.methods import methods
from ssc_geometry.report.rendering import render
from ssc_geometry.report.sections import (
    attack,
    budgets,
    census,
    execution,
    explanations,
    internal,
    jitter,
    noise,
    paired,
    replay,
    robustness,
    search,
)
from ssc_geometry.report.sections.provenance import provenance
from ssc_geometry.report.tables import Table
from ssc_geometry.support.files import atomic
from ssc_geometry.support.progress import SILENT, Progress

SECTIONS = (
    robustness.sources,
    census.outcomes,
    census.vulnerability,
    explanations.explanations,
    attack.attack,
    budgets.budgets,
    jitter.jitter,
    noise.noise,
    search.search,
    internal.traces,
    internal.replacement,
    execution.benchmark,
    execution.padding,
    execution.isolation,
    replay.replay,
    paired.replicas,
    provenance,
    methods,
)
_TIES = {
    Standing.TIED_BY_A_MOVE: " No move makes the label lose: at worst it ties.",
    Standing.TIED: " The label ties before any move.",
}
_FILES = ("csv", "md", "tex", "png", "pdf")


def write_sections(
    findings: Findings, folder: Path, progress: Progress, figure_prefix: str = ""
) -> list[Section]:
    """Analyse a study. Write its tables, and the figures whose names have the prefix."""
    sections, written = [], set()
    with progress.task("Analysis", len(SECTIONS)) as advance:
        for build in SECTIONS:
            sections.append(build(findings))
            written |= write_files(sections[-1], folder, figure_prefix)
            advance(1)
    remove_stale(folder, written)
    return sections


def write_files(section: Section, folder: Path, figure_prefix: str = "") -> set[str]:
    for block in section.blocks:
        if isinstance(block, Table):
            block.write(folder)
        elif isinstance(block, Figure) and block.name.startswith(figure_prefix):
            figures.write_figure(block, folder)
    return {block.name for block in section.blocks if isinstance(block, Table | Figure)}


def remove_stale(folder: Path, written: set[str]) -> None:
    """Remove what an earlier run wrote from records that are no longer there."""
    listing = folder / ".written"
    earlier = set(listing.read_text("utf-8").split()) if listing.is_file() else set()
    for path in folder.iterdir():
        if path.stem in earlier - written and path.suffix[1:] in _FILES:
            path.unlink()
    listing.write_text("\n".join(sorted(written)), "utf-8")


def write_page(
    path: Path,
    sections: Sequence[Section],
    folder: Path,
    first_map: SourceMap | None = None,
    **values: Any,
) -> Path:
    """`folder` holds the sections' written figures. `first_map` stands beside the finding."""
    values |= {"first_map": first_map, "idle": _idle(sections)}
    sections = [section for section in sections if not section.is_idle]
    blocks = [block for section in sections for block in section.blocks]
    images = {b.name: figures.panel_images(b, folder) for b in blocks if isinstance(b, Figure)}
    values["sorts"] = any(isinstance(block, Table) and block.sortable for block in blocks)
    page = render("page.html", sections=sections, images=images, files=folder.name, **values)
    with atomic(path) as partial:
        partial.write_text(page, "utf-8")
    return path


def _idle(sections: Sequence[Section]) -> dict[Block, list[str]]:
    """The titles of the sections that were not run, by their reason: one line for each."""
    titles: dict[Block, list[str]] = {}
    for section in sections:
        if section.is_idle and section.blocks:
            titles.setdefault(section.blocks[0], []).append(section.title)
    return titles


def _drawn(findings: Findings, sources: Sequence[int]) -> list[SourceMap]:
    """A map marks changes of class, which a tie can cause too. Its caption then says so."""
    standings = findings.standings.set_index("source_index")["engine_standing"]
    return [
        replace(one, witness_words=one.witness_words + _TIES.get(standings[one.source_index], ""))
        for one in maps.source_maps(findings.study, sources)
    ]


def _first_map(findings: Findings) -> SourceMap | None:
    study = findings.study
    if not all(map(study.has, ("sources", "inputs", "candidates"))):
        return None
    return _drawn(findings, [int(findings.worst_first["source_index"].iloc[0])])[0]


def _maps(findings: Findings) -> Section:
    study, section = findings.study, Section("maps", "Maps")
    if not study.has("sources"):
        section.blocks.append(census.no_census(study))
    elif not (changing := maps.changing_sources(study)):
        section.blocks.append("No move changes a class, so there is no move to mark on a map.")
    elif not (study.has("inputs") and study.has("candidates")):
        section.blocks.append(NotRun("This study lacks the inputs or candidates that maps need."))
    else:
        words = (
            "Each map shows one source's input, with time to the right and features upward. A "
            "coloured cell holds a move that changes the class: its left half is the move to an "
            "earlier bin, its right half to a later one. The ring marks the witness."
        )
        if cameras.is_camera(study.frame_shape):
            words = (
                "Each image shows one source's counts, summed over time and polarity. A coloured "
                "pixel holds a move that changes the class, and the ring marks the witness. The "
                "timeline beside it counts those moves."
            )
        if len(changing) > maps.MOST_MAPS:
            words += f" These are the worst {maps.MOST_MAPS} of {len(changing):,} such sources."
        section.blocks.extend([words, Gallery(_drawn(findings, changing[: maps.MOST_MAPS]))])
    return section


def write_report(study: Study, progress: Progress = SILENT) -> Path:
    """Write DIR/report.html, with its tables and figures in DIR/report/."""
    findings, folder = Findings(study), study.folder / "report"
    sections = write_sections(findings, folder, progress)
    sections.insert(SECTIONS.index(census.vulnerability) + 1, _maps(findings))
    bound = [
        binding.name for binding in (study.manifest.checkpoint, study.manifest.data) if binding
    ]
    return write_page(
        study.folder / "report.html",
        sections,
        folder,
        _first_map(findings),
        title=f"Local audit of {' on '.join(bound) or study.folder.resolve().name}",
        conclusion=conclude(findings),
        notes=study.manifest.notes,
    )
