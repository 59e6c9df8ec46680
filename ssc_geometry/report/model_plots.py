"""The panels that set several models side by side."""

from collections.abc import Sequence
from textwrap import fill
from typing import cast

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas

from ssc_geometry.analysis import model_comparison
from ssc_geometry.analysis.model_comparison import BUDGET, MOVES, NOISE, Measures
from ssc_geometry.report import plots
from ssc_geometry.report.blocks import COLORS

_NAMES = {
    "clean_accuracy": "Clean accuracy",
    "robust_accuracy": "Robust accuracy",
    "moves_lower": "Moves to break: at least",
    "moves_upper": "Moves to break: at most",
}
_MARKERS = "osD^v<>Ph"
_LETTERS_A_LINE = 22
_INCHES_A_LINE, _INCHES_BELOW, _INCHES_ABOVE = 0.16, 0.8, 0.4


def measure_name(measure: str) -> str:
    if measure.startswith(BUDGET):
        return f"Not broken within {measure.removeprefix(BUDGET)}"
    if measure.startswith(NOISE):
        return f"Accuracy under {measure.removeprefix(NOISE)}"
    return _NAMES.get(measure) or f"Accuracy at {model_comparison.jitter_of(measure):g} ms jitter"


def dots(
    measures: Measures, estimates: pd.DataFrame, shown: Sequence[str], title: str, axes: Axes
) -> None:
    names = list(measures[shown[0]])
    looks = [(-0.17, COLORS["changed"], "o"), (0.17, COLORS["adverse"], "s")]
    for measure, (shift, color, marker) in zip(shown, looks, strict=False):
        scale = 1 if measure in MOVES else 100
        places = [names.index(name) + shift for name in measures[measure]]
        rows = estimates[estimates["measure"] == measure].replace(np.inf, np.nan)
        axes.hlines(places, scale * rows["low"], scale * rows["high"], color, alpha=0.5)
        axes.plot(scale * rows["mean"], places, marker, color=color, label=measure_name(measure))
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


def curves(title: str, across: str, rows: pd.DataFrame, axes: Axes) -> None:
    """One for each model. `rows` are estimates, each with the `size` at which it stands."""
    lines, names = [], []
    for place, (name, curve) in enumerate(rows.groupby("model", sort=False)):
        color, marker = plots.LINES[place % len(plots.LINES)], _MARKERS[place % len(_MARKERS)]
        sizes, low, high = curve["size"], 100 * curve["low"], 100 * curve["high"]
        lines += axes.plot(sizes, 100 * curve["mean"], marker=marker, color=color)
        axes.fill_between(sizes, low, high, fc=color, alpha=0.12)
        if len(curve) == 1:
            axes.vlines(sizes, low, high, color, alpha=0.3)
        names.append(str(name))
    axes.set(title=title, xlabel=across)
    _make_room(axes, rows)
    legend = axes.legend(
        lines, _wrapped(names), loc="upper left", bbox_to_anchor=(1, 1), fontsize=8
    )
    taken = legend.get_window_extent().width / axes.figure.bbox.width
    left, bottom, width, height = axes.get_position().bounds
    axes.set_position((left - 0.14 * width, bottom, 1.14 * width - taken, height))
