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
from ssc_geometry.report.compare_pair import check_same_sources, demand_same_events, other_inputs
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
        check_same_sources(first, other)
    rebinned = [other for other in others if _is_rebinned(first, other)]
    if not rebinned:
        for other in others:
            _demand_same_moves(first.study, other.study)
        _demand_same_attack(_compared(opened, "attacks"))
    for table in ("jitter", "noise"):
        _demand_same_noise(table, _compared(opened, table), bool(rebinned))
    _demand_same_budgets(_compared(opened, "budgets"), bool(rebinned))

    measures = model_comparison.measures_of(opened, only_in_time=bool(rebinned))
    if rebinned and not any(len(measures[m]) > 1 for m in measures.keys() - {"clean_accuracy"}):
        raise InputError(
            f"{first.study.folder} and {rebinned[0].study.folder} bin the same events differently, "
            "so a move by one bin is not the same in both. Audit all with the same bins, or give "
            'all something that is defined in time: jitter_ms, noise, or budgets=["radius:10ms"].'
        )
    table, differences = (
        model_comparison.estimates(measures),
        model_comparison.differences(measures, next(iter(opened))),
    )
    section = sections.models(opened, measures, table, differences)
    folder = Path(out).expanduser() / "compare"
    page.remove_stale(folder, page.write_files(section, folder))
    path = page.write_page(
        folder.with_suffix(".html"),
        [section, sections.methods(opened, measures, bool(rebinned))],
        folder,
        title="Models on the same sources",
        conclusion=sections.REBINNED
        if rebinned
        else sections.conclude(table, differences, move_words(first.study)),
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


def _is_rebinned(a: Findings, b: Findings) -> bool:
    if other := other_inputs(a, b):
        demand_same_events(a.study, b.study, other[0])
    return bool(other)


def _demand_same_moves(a: Study, b: Study) -> None:
    for key in _DECIDE_THE_MOVES:
        if a.manifest.options.get(key) != b.manifest.options.get(key):
            raise InputError(
                f"{a.folder} and {b.folder} tried different moves: they differ in the option "
                f"{key}. Audit all with the same neighborhood."
            )


def _compared(models: Mapping[str, Sequence[Findings]], table: str) -> list[Study]:
    """The studies of the models that have this table in all of theirs."""
    by_model = [[findings.study for findings in own] for own in models.values()]
    return [study for own in by_model if all(one.has(table) for one in own) for study in own]


def _unequal(table: str, a: Study, b: Study, *ignored: str) -> str:
    ours, theirs = (study.manifest.tables[table].attributes for study in (a, b))
    return "; ".join(
        f"{key} is {ours.get(key)} in one and {theirs.get(key)} in the other"
        for key in ours | theirs
        if key not in ignored and ours.get(key) != theirs.get(key)
    )


def _demand_same_attack(studies: list[Study]) -> None:
    """A weaker attack makes a model look more robust. No part of a search is a smaller search."""
    for a, b in pairwise(studies):
        if unequal := _unequal("attacks", a, b, "seed"):
            raise InputError(
                f"The attacks of {a.folder} and {b.folder} cannot be compared: {unequal}. Give "
                "all the same max_moves and attack_budget, whose default depends on the engine "
                "and the model. `ssc-geometry attack DIR --out COPY --max-moves N --attack-budget "
                "N` attacks a study again."
            )


def _demand_same_budgets(studies: list[Study], rebinned: bool) -> None:
    """A witness also serves the other budgets of its study, so those are part of the effort."""
    for a, b in pairwise(studies):
        made = [study.manifest.tables["budgets"].attributes for study in (a, b)]
        ignored = ["budgets"] * (set(made[0]["budgets"]) == set(made[1]["budgets"]))
        ignored += ["seed"] * (made[0]["target"] != "random") + ["bin_ms", "saturate"] * rebinned
        unequal = _unequal("budgets", a, b, *ignored)
        if a.has("attacks") != b.has("attacks"):
            unequal = unequal or "only one also has the witnesses of max_moves"
        if unequal:
            raise InputError(
                f"The budgets of {a.folder} and {b.folder} cannot be compared: {unequal}. Every "
                "model needs the same rules and effort. `ssc-geometry budgets DIR --out COPY "
                "--budgets ...` attacks a study again."
            )


def _demand_same_noise(table: str, studies: list[Study], rebinned: bool) -> None:
    """Equal counts get other noise if their bins last longer, or if their events have times."""
    for a, b in pairwise(studies):
        ours, theirs = (study.manifest.tables[table].attributes for study in (a, b))
        both = f"The {table} of {a.folder} and {b.folder} cannot be compared"
        widths = ours.get("bin_ms"), theirs.get("bin_ms")
        if not rebinned and all(widths) and widths[0] != widths[1]:
            raise InputError(
                f"{both}: a bin lasts {widths[0]:g} ms in one, and {widths[1]:g} "
                "ms in the other. Audit all with the same bin_ms."
            )
        if ours.get("true_times") != theirs.get("true_times"):
            raise InputError(
                f"{both}: only one starts from the events' true times. Give all audits the "
                "events, or all the counts."
            )
