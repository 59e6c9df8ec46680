"""The panels of the figures. Colour is never the only cue: each also has a label or a shape."""

from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ssc_geometry.analysis.statistics import FEWEST_SOURCES
from ssc_geometry.report.blocks import COLORS, OUTCOMES

_INK, _GREY = COLORS["changed"], "#6b7480"
_MARKERS = {"adverse": "o", "corrective": "s", "lateral": "^"}
LINES = (_GREY, "#0072b2", "#009e73", "#d55e00", "#cc79a7", "#e6b800")
_MOST_TICKS = 40


def short(names: Sequence[str], length: int = 16) -> list[str]:
    return [name if len(name) <= length else f"…{name[1 - length :]}" for name in names]


def _rate_scale(axes: Axes, axis: str) -> None:
    """Percent on a logarithmic scale that keeps a place for zero."""
    getattr(axes, f"set_{axis}scale")("symlog", linthresh=0.01, linscale=0.5)
    ticks = [0, 0.01, 0.1, 1, 10, 100]
    getattr(axes, f"set_{axis}ticks")(ticks, map(str, ticks))
    getattr(axes, f"set_{axis}lim")(-0.004, 160)
    axes.minorticks_off()


def _share_bars(partition: pd.DataFrame, outcomes: list[str], suffix: str, axes: Axes) -> None:
    weightings = {"unique": "Unique", "weighted": "Event-weighted"}
    recorded = [name for name in weightings if partition[name].notna().all()]
    height, colors = 0.7 / len(recorded), [COLORS[name] for name in outcomes]
    for offset, name in enumerate(recorded):
        shares = 100 * partition.loc[outcomes, f"{name}_{suffix}"]
        places = np.arange(len(outcomes)) + (offset - (len(recorded) - 1) / 2) * height
        bars = axes.barh(places, shares, 0.9 * height, color=colors, alpha=1 - 0.45 * offset)
        labels = [f"{share:.1f}% {weightings[name].lower()}" for share in shares]
        axes.bar_label(bars, labels, padding=4, fontsize=8.5)
    axes.set_yticks(range(len(outcomes)), [name.capitalize() for name in outcomes])
    axes.set(xlim=(0, 165), xticks=range(0, 101, 25))
    axes.set_xlabel("Share (%)", x=0.3)
    axes.spines["bottom"].set_bounds(0, 100)
    axes.invert_yaxis()


def preserved_shares(partition: pd.DataFrame, axes: Axes) -> None:
    _share_bars(partition, ["preserved", "changed"], "share", axes)
    axes.set_title("All neighbors")


def change_shares(partition: pd.DataFrame, axes: Axes) -> None:
    _share_bars(partition, list(_MARKERS), "of_changed", axes)
    axes.set_title("Neighbors that change the class")


def margin_scatter(correct: pd.DataFrame, axes: Axes) -> None:
    hit = correct["adverse_unique"] > 0
    for rows, label, color, marker in [
        (correct[~hit], "No adverse move", _GREY, "|"),
        (correct[hit], "Vulnerable", COLORS["adverse"], "o"),
    ]:
        points = rows["clean_margin"], 100 * rows["adverse_rate"]
        axes.scatter(*points, 26, color, marker=marker, alpha=0.8, label=f"{label} ({len(rows):,})")
    _rate_scale(axes, "y")
    axes.set(title="Margin and adverse rate", xlabel="Clean margin", ylabel="Adverse rate (%)")
    axes.legend(loc="upper right")


def concentration(worst: pd.DataFrame, axes: Axes) -> None:
    places, running = np.arange(1, len(worst) + 1), 100 * worst["cumulative_share"].to_numpy()
    own, few = np.diff(running, prepend=0), len(worst) <= _MOST_TICKS // 2
    axes.plot(places, running, "o-" if few else "-", color=_INK, ms=4, label="Running total")
    if few:
        axes.bar(places, own, color=COLORS["adverse"], label="This source")
        axes.set_xticks(places, worst["source_index"].astype(str), rotation=60, fontsize=8)
    else:
        axes.fill_between(places, own, step="mid", color=COLORS["adverse"], label="This source")
    axes.set(title="Concentration", xlabel="Vulnerable sources, worst first", ylim=(0, 105))
    axes.set_ylabel("Share of adverse moves (%)")
    axes.legend(loc="center right")


def discovery(curve: pd.DataFrame, names: Mapping[str, str], title: str, axes: Axes) -> None:
    """The first of `names` is the baseline."""
    styles = zip(names.items(), LINES, cycle(["-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1))]))
    for (policy, name), color, dashes in styles:
        steps = "steps-post" if curve[policy].dtype.kind == "i" else "default"  # Actual counts.
        axes.plot(curve[policy], color=color, linestyle=dashes, drawstyle=steps, label=name)
    axes.set(title=title, xscale="log", xlabel="Queries in all", ylabel="Sources found")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.minorticks_off()
    axes.set_ylim(bottom=0)
    axes.locator_params("y", integer=True)
    axes.legend(loc="best")


def _boundary_ticks(names: Sequence[str], axes: Axes) -> None:
    step = -(-len(names) // _MOST_TICKS)
    axes.set_xticks(range(0, len(names), step), short(names)[::step], rotation=30, ha="right")


def trace_contrasts(contrasts: pd.DataFrame, boundaries: Sequence[str], axes: Axes) -> None:
    for outcome, rows in contrasts.reset_index().groupby("outcome"):
        shape, color = f"{_MARKERS[outcome]}-", COLORS[outcome]
        axes.plot(rows["boundary"], rows["mean"], shape, color=color, label=OUTCOMES[outcome])
    axes.axhline(0, color=_GREY, linewidth=0.8)
    _boundary_ticks(boundaries, axes)
    axes.set(title="Change beyond preserved neighbors", ylabel="Excess relative L2 change")
    axes.legend()


def restoration(rates: pd.DataFrame, axes: Axes) -> None:
    places, means = np.arange(len(rates)), 100 * rates["source_mean"]
    if rates["sources"].min() >= FEWEST_SOURCES:
        axes.vlines(places - 0.1, 100 * rates["low"], 100 * rates["high"], COLORS["adverse"])
    axes.plot(places - 0.1, means, "o", color=COLORS["adverse"], label="Mean of sources")
    axes.plot(places + 0.1, 100 * rates["pooled"], "D", color=_INK, ms=5, label="Pooled")
    _boundary_ticks(rates["boundary_name"].tolist(), axes)
    axes.set(title="Adverse moves undone by replacement", ylabel="Restored (%)")
    axes.set(ylim=(-3, 104), xlim=(-0.6, len(rates) - 0.4))
    axes.legend(loc="best")


def confusion(counts: pd.DataFrame, names: Sequence[str], axes: Axes) -> None:
    shares = counts.to_numpy() / np.maximum(counts.sum(axis=1).to_numpy(), 1)[:, None]
    image = axes.imshow(100 * shares, "Blues", vmin=0, vmax=100, aspect="auto")
    axes.figure.colorbar(image, ax=axes, label="Share of the label (%)")
    if len(names) <= _MOST_TICKS:
        size = min(9, 170 / len(names))
        axes.set_xticks(range(len(names)), short(names, 10), rotation=90, fontsize=size)
        axes.set_yticks(range(len(names)), short(names, 10), fontsize=size)
    axes.set(title="Confusion", xlabel="Prediction", ylabel="Label")


def recall(recalls: pd.Series, axes: Axes) -> None:
    lowest = recalls.sort_values(kind="stable").iloc[:10]
    bars = axes.barh(range(len(lowest)), 100 * lowest, color=COLORS["corrective"])
    axes.bar_label(bars, fmt="%.0f%%", padding=3, fontsize=8.5)
    axes.set_yticks(range(len(lowest)), short(lowest.index.tolist()))
    axes.set(title="Classes with the lowest recall", xlabel="Recall (%)", xlim=(0, 112))
    axes.invert_yaxis()


def paired_rates(sources: pd.DataFrame, axes: Axes) -> None:
    a, b = (100 * sources[f"changed_{m}"] / sources[f"candidates_{m}"] for m in "ab")
    both = sources["clean_correct_a"] & sources["clean_correct_b"]
    axes.plot([0, 100], [0, 100], color=_GREY, linewidth=0.8)
    axes.scatter(a[both], b[both], 24, COLORS["corrective"], alpha=0.8, label="Correct in both")
    axes.scatter(a[~both], b[~both], 24, COLORS["adverse"], marker="x", label="Others")
    _rate_scale(axes, "x")
    _rate_scale(axes, "y")
    axes.set(title="Class-change rate of each source", xlabel="A (%)", ylabel="B (%)")
    axes.legend(loc="best", frameon=True)


def paired_intervals(cohorts: pd.DataFrame, axes: Axes) -> None:
    """`cohorts` has its differences in points, and a `name` for each row."""
    places = np.arange(len(cohorts))
    for shift, prefix, color, dashes, label in [
        (-0.12, "", COLORS["corrective"], "solid", "Within labels"),
        (0.12, "unstratified_", COLORS["adverse"], "dashed", "Unstratified"),
    ]:
        ends = cohorts[f"{prefix}low"], cohorts[f"{prefix}high"]
        axes.hlines(places + shift, *ends, color, linestyle=dashes, label=label, linewidth=2)
        axes.plot(cohorts["mean"], places + shift, "o", color=color, ms=4)
    axes.axvline(0, color=_GREY, linewidth=0.8)
    axes.set_yticks(places, cohorts["name"])
    axes.set(title="B minus A, with 95% intervals", xlabel="Difference in rate (points)")
    axes.set_ylim(len(cohorts) + 0.2, -0.6)
    axes.legend(loc="lower center", ncols=2)


def curve(
    axes: Axes, sizes: pd.Series, shares: pd.Series, low: pd.Series, high: pd.Series, color: str
) -> None:
    """Shares in percent, each with its interval, against a size that starts at 0."""
    axes.vlines(sizes, 100 * low, 100 * high, color, alpha=0.5, lw=2, clip_on=False)
    axes.plot(sizes, 100 * shares, "o-", color=color, ms=4, clip_on=False)
    axes.set(xlim=(0, 1.05 * sizes.max() or 1), ylim=(0, 100))
    axes.locator_params("x", integer=not (sizes % 1).any())
