"""`compare`: several models, each with its seeds or checkpoints, as one table and one figure."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from os import PathLike
from pathlib import Path

import pandas as pd

from ssc_geometry.analysis import model_comparison
from ssc_geometry.analysis.findings import Findings
from ssc_geometry.errors import InputError
from ssc_geometry.records.study import Study
from ssc_geometry.report import page
from ssc_geometry.report.blocks import Section
from ssc_geometry.report.compare_pair import check_same_sources, other_inputs
from ssc_geometry.report.conclusion import move_words
from ssc_geometry.report.sections import models as sections

Folder = str | PathLike[str] | Study
_DECIDE_THE_MOVES = ("neighborhood", "moves", "saturate")


@dataclass(frozen=True, eq=False)
class ModelComparison:
    """`table` has a row for each model and measure; `differences` are from the first model."""

    page: Path
    table: pd.DataFrame
    differences: pd.DataFrame
    section: Section = field(repr=False)


def compare(
    models: Mapping[str, Folder | Iterable[Folder]], out: str | PathLike[str] = "out/compare"
) -> ModelComparison:
    """Compare audits of the same sources. Writes `out/compare.html`, and files in `out/compare/`.

    Args:
        models: Each model's name, with a study or its folder for each seed or checkpoint.
            Differences are from the first model.
        out: The folder to write into.
    """
    if not isinstance(models, Mapping) or not models:
        raise InputError('Name the models and their studies, as in {"mine": ["seed0", "seed1"]}.')
    opened = {str(name): _open(str(name), folders) for name, folders in models.items()}
    every = [findings for studies in opened.values() for findings in studies]
    first, *others = every
    for other in others:
        _demand_comparable(first, other)
    _demand_same_jitter(_compared(opened, "jitter"))
    _demand_same_attack(_compared(opened, "attacks"))

    measures = model_comparison.measures_of(opened)
    table, differences = (
        model_comparison.estimates(measures),
        model_comparison.differences(measures, next(iter(opened))),
    )
    section = sections.models(opened, measures, table, differences)
    folder = Path(out).expanduser() / "compare"
    page.remove_stale(folder, page.write_files(section, folder))
    path = page.write_page(
        folder.with_suffix(".html"),
        [section, sections.methods(opened, measures)],
        folder,
        title="Models on the same sources",
        conclusion=sections.conclude(table, differences, move_words(first.study)),
        notes=sections.notes(opened),
    )
    return ModelComparison(path, table, differences, section)


def _open(name: str, folders: Folder | Iterable[Folder]) -> list[Findings]:
    given = [folders] if isinstance(folders, str | PathLike | Study) else list(folders)
    paths = [one.folder if isinstance(one, Study) else Path(one).expanduser() for one in given]
    if not paths:
        raise InputError(f"The model {name} has no study. Give it a folder for each seed.")
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError(f"The model {name} names a folder twice. Give each seed's study once.")
    studies = [Findings(Study(path)) for path in paths]
    for findings in studies:
        findings.study.check_files()
        if not findings.has_verdicts:
            raise InputError(f"{findings.study.folder} has no finished census. Finish its audit.")
    return studies


def _demand_comparable(a: Findings, b: Findings) -> None:
    check_same_sources(a, b)
    both = f"{a.study.folder} and {b.study.folder}"
    if other := other_inputs(a, b):
        raise InputError(
            f"{both} are of different inputs: the counts of source {other[0]} differ. Audit all "
            "on the same data and bins."
        )
    for key in _DECIDE_THE_MOVES:
        if a.study.manifest.options.get(key) != b.study.manifest.options.get(key):
            raise InputError(
                f"{both} tried different moves: they differ in the option {key}. Audit all with "
                "the same neighborhood."
            )


def _compared(models: Mapping[str, Sequence[Findings]], table: str) -> list[Study]:
    """The studies of the models that have this table in all of theirs."""
    by_model = [[findings.study for findings in own] for own in models.values()]
    return [study for own in by_model if all(one.has(table) for one in own) for study in own]


def _demand_same_attack(studies: list[Study]) -> None:
    """A weaker attack makes a model look more robust. No part of a search is a smaller search."""
    for a, b in pairwise(studies):
        ours, theirs = (study.manifest.tables["attacks"].attributes for study in (a, b))
        if unequal := [
            f"{key} is {ours.get(key)} in one and {theirs.get(key)} in the other"
            for key in ours | theirs
            if key != "seed" and ours.get(key) != theirs.get(key)
        ]:
            raise InputError(
                f"The attacks of {a.folder} and {b.folder} cannot be compared: "
                f"{'; '.join(unequal)}. Give all the same max_moves and attack_budget, whose "
                "default depends on the engine and the model. `ssc-geometry attack DIR --out COPY "
                "--max-moves N --attack-budget N` attacks a study again."
            )


def _demand_same_jitter(studies: list[Study]) -> None:
    """Equal counts get other noise if their bins last longer, or if their events have times."""
    for a, b in pairwise(studies):
        ours, theirs = (study.manifest.tables["jitter"].attributes for study in (a, b))
        both = f"The jitter of {a.folder} and {b.folder} cannot be compared"
        if ours.get("bin_ms") != theirs.get("bin_ms"):
            raise InputError(
                f"{both}: a bin lasts {ours['bin_ms']:g} ms in one, and {theirs['bin_ms']:g} "
                "ms in the other. Audit all with the same bin_ms."
            )
        if ours.get("true_times") != theirs.get("true_times"):
            raise InputError(
                f"{both}: only one starts from the events' true times. Give all audits the "
                "events, or all the counts."
            )
