"""Write a study's report: one self-contained page, and its tables and figures as files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ssc_geometry.analysis.findings import Findings
from ssc_geometry.files import atomic
from ssc_geometry.progress import SILENT, Progress
from ssc_geometry.records.study import Study
from ssc_geometry.report import figures, maps
from ssc_geometry.report.finding import finding
from ssc_geometry.report.parts import Figure, Gallery, NotRun, Section
from ssc_geometry.report.rendering import render
from ssc_geometry.report.sections import census, execution, internal, paired, replay, search
from ssc_geometry.report.sections.provenance import provenance
from ssc_geometry.report.tables import Table

SECTIONS = (
    census.outcomes,
    census.vulnerability,
    search.search,
    internal.traces,
    internal.replacement,
    execution.benchmark,
    execution.padding,
    execution.isolation,
    replay.replay,
    paired.replicas,
    provenance,
)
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
    earlier = set(listing.read_text().split()) if listing.is_file() else set()
    for path in folder.iterdir():
        if path.stem in earlier - written and path.suffix[1:] in _FILES:
            path.unlink()
    listing.write_text("\n".join(sorted(written)))


def write_page(path: Path, sections: Sequence[Section], folder: Path, **values: Any) -> Path:
    """`folder` holds the sections' written figures."""
    blocks = [block for section in sections for block in section.blocks]
    images = {b.name: figures.panel_images(b, folder) for b in blocks if isinstance(b, Figure)}
    page = render("page.html", sections=sections, images=images, files=folder.name, **values)
    with atomic(path) as partial:
        partial.write_text(page, "utf-8")
    return path


def _maps(study: Study) -> Section:
    section = Section("maps", "Maps")
    if not study.has("sources"):
        section.blocks.append(census.NO_CENSUS)
    elif not (changing := maps.changing_sources(study)):
        section.blocks.append("No move changes a class, so there is no map to draw.")
    elif not (study.has("inputs") and study.has("candidates")):
        section.blocks.append(NotRun("This study lacks the inputs or candidates that maps need."))
    else:
        words = (
            "Each map shows one source's input, with time to the right and features upward. A "
            "coloured cell holds a move that changes the class: its left half is the move to an "
            "earlier bin, its right half to a later one. The ring marks the witness."
        )
        if len(changing) > maps.MOST_MAPS:
            words += f" These are the worst {maps.MOST_MAPS} of {len(changing):,} such sources."
        section.blocks.extend([words, Gallery(maps.source_maps(study, changing[: maps.MOST_MAPS]))])
    return section


def write_report(study: Study, progress: Progress = SILENT) -> Path:
    """Write DIR/report.html, with its tables and figures in DIR/report/."""
    findings, folder = Findings(study), study.folder / "report"
    sections = write_sections(findings, folder, progress)
    sections.insert(SECTIONS.index(census.vulnerability) + 1, _maps(study))
    bound = [
        binding.name for binding in (study.manifest.checkpoint, study.manifest.data) if binding
    ]
    return write_page(
        study.folder / "report.html",
        sections,
        folder,
        title=f"Local audit of {' on '.join(bound) or study.folder.resolve().name}",
        finding=finding(findings),
        notes=study.manifest.notes,
    )
