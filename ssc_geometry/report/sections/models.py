"""Several models side by side: the table for a paper, its figure, and the paired differences."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from textwrap import fill
from typing import cast

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas

from ssc_geometry.analysis import model_comparison
from ssc_geometry.analysis.findings import Findings
from ssc_geometry.analysis.model_comparison import MOVES, Measures
from ssc_geometry.records.sharing import short_names, without_folders
from ssc_geometry.report import plots
from ssc_geometry.report.blocks import COLORS, Figure, Section
from ssc_geometry.report.conclusion import Conclusion, move_words
from ssc_geometry.report.tables import NOT_RUN, TOO_FEW, Row, Table, cell, count, plural

Models = Mapping[str, Sequence[Findings]]

_NAMES = {
    "clean_accuracy": "Clean accuracy",
    "robust_accuracy": "Robust accuracy",
    "moves_lower": "Moves to break: at least",
    "moves_upper": "Moves to break: at most",
}
_MARKERS = "osD^v<>Ph"
_CONSTANT = "constant"
_LETTERS_A_LINE = 22
_INCHES_A_LINE, _INCHES_BELOW, _INCHES_ABOVE = 0.16, 0.8, 0.4


def _name(measure: str) -> str:
    return _NAMES.get(measure) or f"Accuracy at {model_comparison.jitter_of(measure):g} ms jitter"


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
        return _CONSTANT if row["constant"] else NOT_RUN
    if np.isinf(mean):
        return "not found"
    spread = "" if np.isnan(sd) else f" ± {_number(measure, sd)}"
    interval = "" if brief else _interval(measure, low, high)
    return f"{_number(measure, mean)}{spread} {interval}".rstrip()


def models(
    studies: Models, measures: Measures, estimates: pd.DataFrame, differences: pd.DataFrame
) -> Section:
    accuracies = [name for name in ("clean_accuracy", "robust_accuracy") if name in measures]
    panels = [partial(_dots, measures, estimates, accuracies, "Accuracy (%)")]
    if "moves_lower" in measures:
        panels.append(partial(_dots, measures, estimates, MOVES, "Moves to break (median)"))
    if any(model_comparison.jitter_of(measure) >= 0 for measure in measures):
        panels.append(partial(_jitter_curves, estimates))
    caption = "Means over each model's studies, with 95% intervals. A tick marks a single study."
    section = Section("models", "Comparison", [_models_table(studies, measures, estimates)])
    section.blocks.append(Figure("comparison", caption, [*panels]))
    if len(differences):
        section.blocks.append(_differences_table(differences))
    section.blocks.append(_models_table(studies, measures, estimates, brief=True))
    section.blocks.append(_studies_table(studies))
    return section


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
            heading = _name(measure) + ("" if measure in MOVES else " (%)")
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
        "Measure": lambda row: _name(row["measure"]),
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


def _dots(
    measures: Measures, estimates: pd.DataFrame, shown: Sequence[str], title: str, axes: Axes
) -> None:
    names = list(measures[shown[0]])
    looks = [(-0.17, COLORS["changed"], "o"), (0.17, COLORS["adverse"], "s")]
    for measure, (shift, color, marker) in zip(shown, looks, strict=False):
        scale = 1 if measure in MOVES else 100
        places = [names.index(name) + shift for name in measures[measure]]
        rows = estimates[estimates["measure"] == measure].replace(np.inf, np.nan)
        axes.hlines(places, scale * rows["low"], scale * rows["high"], color, alpha=0.5)
        axes.plot(scale * rows["mean"], places, marker, color=color, label=_name(measure))
        for place, values in zip(places, measures[measure].values(), strict=True):
            each = scale * model_comparison.of_each_study(measure, values)
            axes.plot(each, np.full(len(each), place), "|", color=color, ms=9)
    axes.set_yticks(range(len(names)), _wrapped(names))
    axes.set(title=title, ylim=(len(names) - 0.5, -0.5))
    _make_room(axes, estimates)
    left, bottom, width, height = axes.get_position().bounds
    widest = max(label.get_window_extent().width for label in axes.get_yticklabels())
    taken = max(0, widest / axes.figure.bbox.width - 0.22 * width)  # The margin holds the rest.
    axes.set_position((left + taken, bottom, width - taken, height))
    below = {"bbox_to_anchor": (1, 0), "borderaxespad": 0, "borderpad": 0, "columnspacing": 0.8}
    axes.legend(loc="upper right", title=" \n", title_fontsize=9, ncols=2, **below)


def _wrapped(names: Sequence[str]) -> list[str]:
    return [fill(name, _LETTERS_A_LINE) for name in names]


def _make_room(axes: Axes, estimates: pd.DataFrame) -> None:
    """Make the figure as tall as the models' names need."""
    names, canvas = _wrapped(list(estimates["model"].unique())), cast(Canvas, axes.figure)
    lines = len(names) * max(name.count("\n") + 1.6 for name in names)
    margins = _INCHES_BELOW + _INCHES_ABOVE
    inches = max(canvas.get_figheight(), lines * _INCHES_A_LINE + margins)
    canvas.set_figheight(inches)
    left, _, width, _ = axes.get_position().bounds
    axes.set_position((left, _INCHES_BELOW / inches, width, 1 - margins / inches))


def _jitter_curves(estimates: pd.DataFrame, axes: Axes) -> None:
    rows = estimates.assign(ms=estimates["measure"].map(model_comparison.jitter_of)).query(
        "ms >= 0"
    )
    lines, names = [], []
    for place, (name, curve) in enumerate(rows.groupby("model", sort=False)):
        color, marker = plots.LINES[place % len(plots.LINES)], _MARKERS[place % len(_MARKERS)]
        lines += axes.plot(curve["ms"], 100 * curve["mean"], marker=marker, color=color)
        axes.fill_between(
            curve["ms"], 100 * curve["low"], 100 * curve["high"], fc=color, alpha=0.12
        )
        names.append(str(name))
    axes.set(title="Accuracy under jitter (%)", xlabel="Standard deviation (ms)")
    _make_room(axes, estimates)
    legend = axes.legend(
        lines, _wrapped(names), loc="upper left", bbox_to_anchor=(1, 1), fontsize=8
    )
    taken = legend.get_window_extent().width / axes.figure.bbox.width
    left, bottom, width, height = axes.get_position().bounds
    axes.set_position((left - 0.14 * width, bottom, 1.14 * width - taken, height))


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


def methods(studies: Models, measures: Measures) -> Section:
    first = next(iter(studies.values()))[0]
    words = (
        f"We audited {plural(len(studies), 'model')} with ssc-geometry on the same "
        f"{plural(len(first.standings), 'input')}. An input is robust if its label has the highest "
        f"score alone, before and after every way of {move_words(first.study)}. Values are means "
        "over a model's seeds or checkpoints, with their standard deviation. Accuracies have "
        "Clopper–Pearson 95% intervals over inputs, and their paired differences have Fay and "
        "Lumbard's, which agree with McNemar's exact test."
    )
    if any(model_comparison.jitter_of(measure) >= 0 for measure in measures):
        draws = plural(model_comparison.fewest_draws(studies), "draw")
        words += f" Jitter has {draws} an input in every study."
    if "moves_lower" in measures:
        words += (
            " Moves to break are the medians of a lower and an upper bound, over the inputs that "
            "every attacked model gets right, with bootstrap intervals."
        )
    return Section("methods", "Methods, for a paper", [words])
