"""Several models side by side: the table for a paper, its figure, and the paired differences."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from ssc_geometry.analysis import model_comparison
from ssc_geometry.analysis.budgets import success
from ssc_geometry.analysis.findings import Findings
from ssc_geometry.analysis.model_comparison import BUDGET, MOVES, NOISE, Measures
from ssc_geometry.records.sharing import short_names, without_folders
from ssc_geometry.report import threats
from ssc_geometry.report.blocks import Block, Figure, Section, figures_of
from ssc_geometry.report.conclusion import Conclusion, move_words
from ssc_geometry.report.model_plots import curves, dots, measure_name
from ssc_geometry.report.tables import NOT_RUN, TOO_FEW, Row, Table, cell, count, plural

Models = Mapping[str, Sequence[Findings]]

_CONSTANT = "constant"
REBINNED = Conclusion(
    "The models bin the same events differently, so only what is defined in time is compared.",
    [],
    "A move by one bin differs among them, so robust accuracy and budgets in bins are left out.",
)


def _number(measure: str, value: float, sign: str = "") -> str:
    if np.isinf(value):
        return "unbounded"
    return format(value if measure in MOVES else 100 * value, f"{sign}.1f")


def _interval(measure: str, low: float, high: float, sign: str = "") -> str:
    return (
        "" if np.isnan(low) else f"[{_number(measure, low, sign)}, {_number(measure, high, sign)}]"
    )


def _estimate(measure: str, brief: bool, row: Row) -> str:
    mean, sd, low, high = (row[f"{measure}{end}"] for end in ("", "_sd", "_low", "_high"))
    if np.isnan(mean):
        return _CONSTANT if row.get("constant") else NOT_RUN
    if np.isinf(mean):
        return "not found"
    spread = "" if np.isnan(sd) else f" ± {_number(measure, sd)}"
    interval = "" if brief else _interval(measure, low, high)
    return f"{_number(measure, mean)}{spread} {interval}".rstrip()


def models(
    studies: Models, measures: Measures, estimates: pd.DataFrame, differences: pd.DataFrame
) -> Section:
    accuracies = [name for name in ("clean_accuracy", "robust_accuracy") if name in measures]
    panels = [partial(dots, measures, estimates, accuracies, "Accuracy (%)")]
    if "moves_lower" in measures:
        panels.append(partial(dots, measures, estimates, MOVES, "Moves to break (median)"))
    jitters = estimates.assign(size=estimates["measure"].map(model_comparison.jitter_of))
    if len(jitters := jitters.query("size >= 0")):
        panels.append(
            partial(curves, "Accuracy under jitter (%)", "Standard deviation (ms)", jitters)
        )
    caption = "Means over each model's studies, with 95% intervals. A tick marks a single study."
    usual = {name: x for name, x in measures.items() if not name.startswith((BUDGET, NOISE))}
    section = Section("models", "Comparison", [_models_table(studies, usual, estimates)])
    section.blocks.append(Figure("comparison", caption, [*panels]))
    section.blocks.extend(_under_threats(studies, estimates, BUDGET))
    section.blocks.extend(_under_threats(studies, estimates, NOISE))
    if len(differences):
        section.blocks.append(_differences_table(differences))
    section.blocks.append(_models_table(studies, usual, estimates, brief=True))
    section.blocks.append(_studies_table(studies))
    return section


def _under_threats(studies: Models, estimates: pd.DataFrame, prefix: str) -> list[Block]:
    """The budgets, or the noises: a row for each, a column for each model, and curves."""
    rows = estimates[estimates["measure"].str.startswith(prefix)].copy()
    if rows.empty:
        return []
    name, shown = ("budget", "Not broken") if prefix == BUDGET else ("noise", "Accuracy")
    rows[name] = rows["measure"].str.removeprefix(prefix)
    rows = threats.on_axes(rows, name)
    note = "Mean ± standard deviation over a model's studies, and the 95% interval over sources."
    if prefix == BUDGET:
        note += " Not broken means right, and not broken by this attack. It proves no robustness."
    blocks: list[Block] = [_by_model(name, f"{shown} under each {name} (%)", name, rows, note)]
    if prefix == BUDGET:
        blocks.append(_success_table(studies, rows))
    panels = [
        partial(curves, f"{shown}: {family} (%)", threats.SIZES[str(family)], own)
        for family, own in rows.groupby("family", sort=False)
    ]
    caption = "Means over each model's studies, with 95% intervals."
    return [*blocks, *figures_of(f"{name}_curves", caption, panels)]


def _success_table(studies: Models, rows: pd.DataFrame) -> Table:
    rates = {
        model: pd.concat(success(x.study.table("budgets"), len(x.standings)) for x in own)
        for model, own in studies.items()
        if model in set(rows["model"])
    }
    of_rows = [
        rates[model].loc[rates[model]["budget"] == budget, "success"]
        for model, budget in zip(rows["model"], rows["budget"], strict=True)
    ]
    rows = rows.assign(mean=[x.mean() for x in of_rows], sd=[x.std() for x in of_rows])
    note = "The share of the sources that a model gets right in which the attack succeeded."
    rows = rows.assign(low=np.nan, high=np.nan)
    return _by_model("budget_success", "The attack's success (%)", "budget", rows, note)


def _by_model(name: str, title: str, threat: str, rows: pd.DataFrame, note: str) -> Table:
    frame = pd.DataFrame({threat: rows[threat].unique()})
    columns = {threat.capitalize(): cell(f"{{{threat}}}")}
    for model, own in rows.groupby("model", sort=False):
        by_threat, key = own.set_index(threat), f"model {model}"
        for end, column in (("", "mean"), ("_sd", "sd"), ("_low", "low"), ("_high", "high")):
            frame[key + end] = frame[threat].map(by_threat[column])
        columns[f"{model} " if model in columns else str(model)] = partial(_estimate, key, False)
    return Table(name, title, frame, columns, note)


def _models_table(
    studies: Models, measures: Measures, estimates: pd.DataFrame, brief: bool = False
) -> Table:
    """The brief form has no intervals, and so fits a printed page."""
    frame = pd.DataFrame({"model": list(studies), "studies": list(map(len, studies.values()))})
    frame["constant"] = [any(one.robustness.constant for one in own) for own in studies.values()]
    columns = {"Model": cell("{model}"), "Studies": count("studies")}
    for measure in measures:
        rows = estimates[estimates["measure"] == measure].set_index("model")
        frame[measure] = frame["model"].map(rows["mean"])
        for key in ("sd", "low", "high"):
            frame[f"{measure}_{key}"] = frame["model"].map(rows[key])
        if model_comparison.jitter_of(measure) != 0:  # No jitter is the clean accuracy again.
            heading = measure_name(measure) + ("" if measure in MOVES else " (%)")
            columns[heading] = partial(_estimate, measure, brief)
    note = "Mean ± standard deviation over a model's studies."
    note += "" if brief else " In brackets is the 95% interval over the sources."
    if "moves_lower" in measures:
        shared = next(iter(measures["moves_lower"].values())).shape[1]
        note += f" Moves are medians over the {plural(shared, 'source')} that all get right."
    if frame["constant"].any():
        note += " A constant model ignores its input, and so has no measure of robustness."
    if brief:
        return Table(
            "models_brief", "The table without intervals", frame, columns, note, folded=True
        )
    return Table("models", "Accuracy and robustness", frame, columns, note)


def _differences_table(differences: pd.DataFrame) -> Table:
    columns = {
        "Model": cell("{model}"),
        "Minus": cell("{baseline}"),
        "Measure": lambda row: measure_name(row["measure"]),
        "Difference": lambda row: _number(row["measure"], row["difference"], "+"),
        "95% interval": lambda row: (
            _interval(row["measure"], row["low"], row["high"], "+") or TOO_FEW
        ),
    }
    note = (
        "In percentage points, or in moves. The interval is over sources, for these very studies. "
        "The table above has the spread over seeds."
    )
    return Table("differences", "Differences, paired by source", differences, columns, note, 3)


def _folder_names(studies: Models) -> dict[Path, str]:
    folders = [findings.study.folder for seeds in studies.values() for findings in seeds]
    return dict(zip(folders, short_names(folders), strict=True))


def _studies_table(studies: Models) -> Table:
    folders = _folder_names(studies)
    frame = pd.DataFrame(
        {
            "model": name,
            "folder": folders[findings.study.folder],
            "contract": findings.study.manifest.contract,
            "clean_accuracy": findings.robustness.clean_accuracy,
            "robust_accuracy": (
                np.nan if findings.robustness.constant else findings.robustness.robust_accuracy
            ),
        }
        for name, seeds in studies.items()
        for findings in seeds
    )
    columns = {
        "Model": cell("{model}"),
        "Study": cell("{folder}"),
        "Engine": cell("{contract}"),
        "Clean accuracy": cell("{clean_accuracy:.1%}"),
        "Robust accuracy": lambda row: (
            _CONSTANT if np.isnan(row["robust_accuracy"]) else f"{row['robust_accuracy']:.1%}"
        ),
    }
    return Table("studies", "Each study", frame, columns, labels=3, folded=True)


def conclude(estimates: pd.DataFrame, differences: pd.DataFrame, move: str) -> Conclusion:
    robust = estimates[estimates["measure"] == "robust_accuracy"]
    if robust.empty:
        lead = "Each has a study whose scores never vary. Check that its weights were loaded."
        return Conclusion("Every model is constant, so none can be called robust.", [], lead)
    best = robust[np.isclose(robust["mean"], robust["mean"].max())]
    names, value = " and ".join(f"“{name}”" for name in best["model"]), f"{best['mean'].max():.1%}"
    if len(robust) == 1:
        headline = f"{names} has a robust accuracy of {value}."
    elif len(best) == len(robust):
        which = "All the models" if len(best) == estimates["model"].nunique() else names
        headline = f"{which} have a robust accuracy of {value}."
    else:
        headline = f"Robust accuracy is highest for {names}, at {value}."
    lead = (
        f"Robust accuracy is the share of the {plural(best['sources'].max(), 'audited input')}, or "
        f"sources, that a model gets right and keeps right under every way of {move}."
    )
    paired = differences[differences["measure"] == "robust_accuracy"]
    if len(paired) and not ((paired["low"] > 0) | (paired["high"] < 0)).any():
        lead += f" These sources do not tell any model apart from “{paired['baseline'].iloc[0]}”."
    return Conclusion(headline, [], lead)


def notes(studies: Models) -> list[str]:
    every = [findings for seeds in studies.values() for findings in seeds]
    folders = _folder_names(studies)
    constant = [
        f"“{name}” is constant in {folders[findings.study.folder]}: its scores never vary."
        for name, seeds in studies.items()
        for findings in seeds
        if findings.robustness.constant
    ]
    stored = dict.fromkeys(note for findings in every for note in findings.study.manifest.notes)
    return [*constant, *map(without_folders, stored)]


def methods(studies: Models, measures: Measures, rebinned: bool) -> Section:
    first = next(iter(studies.values()))[0]
    setting = (
        "An input is robust if its label has the highest score alone, before and after every way "
        f"of {move_words(first.study)}."
    )
    words = (
        f"We audited {plural(len(studies), 'model')} with ssc-geometry on the same "
        f"{plural(len(first.standings), 'input')}. {_bins(studies) if rebinned else setting} "
        "Values are means "
        "over a model's seeds or checkpoints, with their standard deviation. Accuracies have "
        "Clopper–Pearson 95% intervals over inputs, and their paired differences have Fay and "
        "Lumbard's, which agree with McNemar's exact test."
    )
    if any(model_comparison.jitter_of(measure) >= 0 for measure in measures):
        draws = plural(model_comparison.fewest_draws(studies, "jitter"), "draw")
        words += f" Jitter has {draws} an input in every study."
    if "moves_lower" in measures:
        words += (
            " Moves to break are the medians of a lower and an upper bound, over the inputs that "
            "every attacked model gets right, with bootstrap intervals."
        )
    return Section("methods", "Methods, for a paper", [words, *_rules(studies, measures)])


def _bins(studies: Models) -> str:
    widths = []
    for name, own in studies.items():
        manifest = own[0].study.manifest
        width = manifest.bin_ms or (manifest.data and manifest.data.details.get("bin_ms"))
        capped = ", capped at 1," if manifest.options.get("saturate") else ""
        widths.append(f"{width:g} ms{capped} for {name}")
    return (
        f"Each model counted the same events in its own bins: {', '.join(widths)}. Noise that is "
        "given for each bin is therefore denser in time where bins are shorter."
    )


def _rules(studies: Models, measures: Measures) -> Iterator[str]:
    every = [findings.study for own in studies.values() for findings in own]
    for table, prefix in (("budgets", BUDGET), ("noise", NOISE)):
        if names := [x.removeprefix(prefix) for x in measures if x.startswith(prefix)]:
            made = [study.manifest.tables[table].attributes for study in every if study.has(table)]
            saturate = all(attributes["saturate"] for attributes in made)
            if table == "budgets":
                yield threats.budget_rules(made[0] | {"saturate": saturate}, "its model", names)
            else:
                draws = model_comparison.fewest_draws(studies, table)
                yield threats.noise_rules(names, draws, saturate)
