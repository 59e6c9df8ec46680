"""How many moves it takes: robust accuracy between two bounds, and the witnesses."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ssc_geometry.analysis.attack import robust_band
from ssc_geometry.analysis.findings import Findings
from ssc_geometry.records.study import Study
from ssc_geometry.report.blocks import COLORS, Figure, NotRun, Section, command
from ssc_geometry.report.conclusion import judge_name
from ssc_geometry.report.tables import Table, cell, count, plural

_WITNESSES_DRAWN, _MOST_CELLS, _MOST_LINEAR = 4, 400, 60
_PROVEN, _ATTACKED = COLORS["corrective"], COLORS["adverse"]


def attack(findings: Findings) -> Section:
    study, section = findings.study, Section("attack", "How many moves it takes")
    if not study.has("attacks"):
        way = command(study, "attack", "--max-moves", "40")
        section.blocks.append(NotRun("No attack was asked for.", way))
        return section
    attacks = study.table("attacks").sort_values(["upper", "margin"], kind="stable")
    if attacks.empty:
        section.blocks.append("No source is classified correctly, so there was none to attack.")
        return section
    max_moves = study.manifest.tables["attacks"].attributes["max_moves"]
    band = robust_band(attacks, len(study.sources), max_moves)
    caption = (
        "The share of all sources whose label wins alone after every sequence of so many moves. "
        "The truth lies in the band: its lower edge is proven, and its upper edge has witnesses."
    )
    section.blocks.extend(
        [
            _words(study, attacks, max_moves),
            Figure(
                "robust_band",
                caption,
                [partial(_band, band), partial(_brackets, attacks, max_moves)],
            ),
            *_witness_figures(study, attacks.dropna(subset="upper").iloc[:_WITNESSES_DRAWN]),
            _band_table(band),
            _sources_table(study, attacks),
        ]
    )
    return section


def _words(study: Study, attacks: pd.DataFrame, max_moves: int) -> str:
    upper, judge = attacks["upper"].dropna(), judge_name(study)
    words = (
        f"With at most {plural(max_moves, 'move')}, the attack broke {len(upper):,} of "
        f"{plural(len(attacks), 'correct source')}."
    )
    if len(upper):
        words += (
            f" The median witness has {upper.median():g} moves, and the shortest {upper.min():g}. "
            f"Each was confirmed on {judge}. Proven shortest: "
            f"{(attacks['upper'] == attacks['lower_strict']).sum():,}."
        )
    if unknown := (attacks["upper"].isna() & (attacks["lower_strict"] <= max_moves)).sum():
        words += (
            f" For {plural(unknown, 'source')} it found nothing, which proves nothing beyond the "
            "lower bound."
        )
    if tied := (attacks["lower"] < attacks["lower_strict"]).sum():
        words += f" In {plural(tied, 'source')} a tie comes before any loss. A tie is not robust."
    if refuted := (attacks["refuted"] > 0).sum():
        words += f" For {plural(refuted, 'source')}, {judge} did not confirm the engine's shortest."
    return words


def _band(band: pd.DataFrame, axes: Axes) -> None:
    moves, low, high = band["moves"], 100 * band["at_least"], 100 * band["at_most"]
    axes.fill_between(moves, low, high, step="post", color=COLORS["preserved"], alpha=0.4, lw=0)
    look: dict = {"where": "post", "clip_on": False, "marker": "o", "markevery": [-1], "ms": 4}
    axes.step(moves, high, color=_ATTACKED, label="At most: not broken", **look)
    axes.step(moves, low, color=_PROVEN, ls="--", label="At least: proven", **look)
    axes.set(title="Robust accuracy (%)", ylim=(0, 100))
    _moves_axis(axes, moves.max())
    axes.legend(loc="best")


def _brackets(attacks: pd.DataFrame, max_moves: int, axes: Axes) -> None:
    places, size = np.arange(len(attacks)), np.clip(200 / len(attacks), 1, 4)
    lower = np.minimum(attacks["lower"], max_moves)
    axes.hlines(places, lower, attacks["upper"].fillna(max_moves), COLORS["preserved"], lw=size / 2)
    axes.plot(lower, places, "|", color=_PROVEN, ms=2 * size, label="Lower bound", clip_on=False)
    axes.plot(
        attacks["upper"], places, "o", color=_ATTACKED, ms=size, label="Witness", clip_on=False
    )
    axes.set(title="Each source's bracket", ylabel="Correct sources", yticks=[])
    _moves_axis(axes, max_moves)
    axes.legend(loc="lower right")


def _moves_axis(axes: Axes, max_moves: int) -> None:
    if max_moves > _MOST_LINEAR:
        axes.set_xscale("symlog", linthresh=1, linscale=0.3)
        axes.xaxis.set_major_formatter("{x:,.0f}")
    else:
        axes.locator_params("x", integer=True)
    axes.set(xlabel="Moves", xlim=(0, max_moves))


def _witness_figures(study: Study, broken: pd.DataFrame) -> list[Figure]:
    moves, panels = study.table("attack_moves"), []
    for row in broken.itertuples():
        names = (study.class_name(int(label))[:14] for label in (row.label, row.prediction))
        title = f"Source {row.source_index}, {plural(row.upper, 'move')}: {' → '.join(names)}"
        own = moves[moves["source_index"] == row.source_index].astype(float)
        panels.append(partial(_witness, study, row.source_index, own, title))
    caption = "A shortest witness's moves on the clean input, whose counts are grey."
    return [
        Figure(f"attack_witnesses_{first // 2 + 1}", caption, [*panels[first : first + 2]])
        for first in range(0, len(panels), 2)
    ]


def _witness(study: Study, source: int, moves: pd.DataFrame, title: str, axes: Axes) -> None:
    counts = study.input(source)
    counts = counts.reshape(len(counts), -1)
    extent = (-0.5, counts.shape[0] - 0.5, -0.5, counts.shape[1] - 0.5)
    for axis, size in enumerate(counts.shape):
        starts = np.linspace(0, size, min(size, _MOST_CELLS), endpoint=False).astype(int)
        counts = np.maximum.reduceat(counts, starts, axis)
    shades = np.minimum(counts.T, 2)
    axes.imshow(shades, "Greys", vmin=0, vmax=4, extent=extent, aspect="auto", origin="lower")
    shift = moves["to_bin"] - moves["from_bin"]
    kinds = {
        "Earlier": (shift < 0, "<", _PROVEN),
        "Later": (shift > 0, ">", _ATTACKED),
        "Other feature": (shift == 0, "D", _ATTACKED),
        "Deleted": (moves["to_bin"].isna(), "X", _ATTACKED),
        "Inserted": (moves["from_bin"].isna(), "P", _PROVEN),
    }
    bins, features = (
        moves["from_bin"].fillna(moves["to_bin"]),
        moves["feature"].fillna(moves["to_feature"]),
    )
    size = 7 if len(moves) <= 100 else 2
    for name, (chosen, marker, color) in kinds.items():
        if chosen.any():
            axes.plot(
                bins[chosen], features[chosen], marker, color=color, ms=size, mew=0, label=name
            )
    axes.set(title=title, xlabel="Time bin", ylabel="Feature")
    axes.locator_params(integer=True)
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=3)


def _band_table(band: pd.DataFrame) -> Table:
    columns = {
        "Moves": count("moves"),
        "Proven robust": count("proven"),
        "Not broken": count("unbroken"),
        "Robust accuracy": cell("{at_least:.1%} to {at_most:.1%}"),
    }
    note = "Each row holds until the next."
    return Table("robust_by_moves", "Robust accuracy by moves", band, columns, note, 0, folded=True)


def _sources_table(study: Study, attacks: pd.DataFrame) -> Table:
    columns = {
        "Source": cell("{source_index}"),
        "Label": lambda row: study.class_name(row["label"]),
        "Becomes": lambda row: (
            "–" if pd.isna(row["prediction"]) else study.class_name(int(row["prediction"]))
        ),
        "Lower": count("lower"),
        "Upper": count("upper", "none found"),
        "Margin": cell("{margin:.3g}"),
    }
    note = "The margin is the label's after the witness, or without one the least that was reached."
    return Table("attacks", "Each source's bounds", attacks, columns, note, 3, len(attacks) > 20)
