"""The tables and the figure of the trial of remedies."""

from functools import partial
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes

from ssc_geometry.analysis.remedies import CONTROL, START, compare_methods
from ssc_geometry.errors import InputError
from ssc_geometry.report.blocks import Block, Figure
from ssc_geometry.report.figures import write_figure
from ssc_geometry.report.tables import NOT_APPLICABLE, Cell, Row, Table, cell, plural
from ssc_geometry.support.files import check_readable

_AIMED_RATIO, _ALLOWED_LOSS = 0.5, 0.01
_NOTE = "In percent. After each value: its difference from none, in points, with a 95% interval."
_COLORS = ("#0072b2", "#56b4e9", "#009e73", "#d55e00", "#cc79a7")  # Okabe and Ito's.
_BASELINES = {START: "#b8bec6", CONTROL: "#22272e"}


def write_remedies(results: Path, out: Path) -> list[Block]:
    """From the file of results for each source. Returns the tables."""
    check_readable(results)
    try:
        compared = compare_methods(pd.read_parquet(results))
    except (KeyError, ValueError) as error:
        raise InputError(f"{results} is not the sources.parquet of a trial: {error}") from error
    tables = [
        _one_move(compared),
        _by_dose(compared, "broken", "Correct sources that the attack breaks", "move"),
        _by_dose(compared, "jittered_accuracy", "Accuracy under jitter", "ms"),
    ]
    for table in tables:
        table.write(out)
    panels = [
        partial(_trade, compared),
        partial(_course, compared, "broken", "Several moves", "Moves allowed", "Broken"),
        partial(_course, compared, "jittered_accuracy", "Jitter", "Jitter, ms", "Accuracy"),
    ]
    write_figure(Figure("remedies", "Each method against none.", list(panels)), out)
    return list(tables)


def _wide(compared: pd.DataFrame, keys: pd.Series) -> pd.DataFrame:
    """A row for each method, with columns such as `accuracy_difference_low`."""
    long = compared.drop(columns=["measure", "dose"]).set_index("method")
    parts = [long[(keys == key).to_numpy()].add_prefix(f"{key}_") for key in keys.unique()]
    return pd.concat(parts, axis=1).reset_index()


def _against_control(key: str) -> Cell:
    def text(row: Row) -> str:
        value, difference, low, high = (
            100 * row[f"{key}_{name}"]
            for name in ("value", "difference", "difference_low", "difference_high")
        )
        if pd.isna(value):
            return NOT_APPLICABLE
        if row["method"] == CONTROL or pd.isna(low):
            return f"{value:.1f}"
        return f"{value:.1f}: {difference:+.1f} [{low:+.1f}, {high:+.1f}]"

    return text


def _aim(row: Row) -> str:
    def is_met(ratio: str, accuracy: str) -> bool:
        return row[ratio] <= _AIMED_RATIO and row[accuracy] >= -_ALLOWED_LOSS

    if row["method"] in _BASELINES:
        return ""
    if is_met("vulnerable_ratio_high", "accuracy_difference_low"):
        return "shown"
    return "met" if is_met("vulnerable_ratio", "accuracy_difference") else "missed"


def _one_move(compared: pd.DataFrame) -> Table:
    rows = compared[compared["measure"].isin(["accuracy", "robust_accuracy", "vulnerable"])]
    ratio = cell("{vulnerable_ratio:.2f} [{vulnerable_ratio_low:.2f}, {vulnerable_ratio_high:.2f}]")
    columns = {
        "Method": cell("{method}"),
        "Clean accuracy": _against_control("accuracy"),
        "Robust accuracy": _against_control("robust_accuracy"),
        "Vulnerable share": _against_control("vulnerable"),
        "Its ratio to none": lambda row: "" if row["method"] == CONTROL else ratio(row),
        "The aim": _aim,
    }
    return Table("one_move", "One move", _wide(rows, rows["measure"]), columns, _NOTE)


def _by_dose(compared: pd.DataFrame, measure: str, title: str, unit: str) -> Table:
    rows = compared[compared["measure"] == measure]
    keys = rows["dose"].map(lambda dose: f"{unit}_{dose:g}")
    columns = {"Method": cell("{method}")}
    for dose, key in zip(rows["dose"], keys, strict=True):
        heading = f"{dose:g} ms" if unit == "ms" else f"Within {plural(dose, unit)}"
        columns[heading] = _against_control(key)
    return Table(measure, title, _wide(rows, keys), columns, _NOTE)


def _colors(compared: pd.DataFrame) -> dict[str, str]:
    remedies = [method for method in compared["method"].unique() if method not in _BASELINES]
    return _BASELINES | dict(zip(remedies, _COLORS, strict=False))


def _reach(rows: pd.DataFrame, estimate: str) -> list[pd.Series]:
    """The lengths of an error bar's two arms."""
    arms = rows[estimate] - rows[f"{estimate}_low"], rows[f"{estimate}_high"] - rows[estimate]
    return [arm.clip(lower=0) for arm in arms]


def _trade(compared: pd.DataFrame, axes: Axes) -> None:
    for method, color in _colors(compared).items():
        rows = compared[compared["method"] == method]
        cost, gain = (rows[rows["measure"] == name] for name in ("accuracy", "vulnerable"))
        across = [100 * arm for arm in _reach(cost, "difference")]
        point = 100 * cost["difference"], gain["ratio"]
        axes.errorbar(*point, _reach(gain, "ratio"), across, "o", color=color, elinewidth=0.8)
    left, right = axes.get_xlim()
    axes.fill_between([-100 * _ALLOWED_LOSS, right], 0, _AIMED_RATIO, color="#e8f3ec", zorder=0)
    axes.annotate("the aim ", (right, 0.03), ha="right", color="#2f6b4a")
    axes.set(title="One move", xlim=(left, right), ylim=(0, None))
    axes.set(xlabel="Clean accuracy less that of none, points", ylabel="Vulnerable share ÷ none's")


def _course(
    compared: pd.DataFrame, measure: str, title: str, across: str, upward: str, axes: Axes
) -> None:
    rows = compared[compared["measure"] == measure]
    for method, color in _colors(compared).items():
        own = rows[rows["method"] == method]
        axes.plot(own["dose"], 100 * own["value"], "o-", color=color, markersize=3, label=method)
    axes.set(title=title, xlabel=across, ylabel=f"{upward}, %", xticks=rows["dose"].unique())
    if measure == "jittered_accuracy":  # Its falling lines leave a corner free.
        axes.legend(ncols=2, loc="lower left")
