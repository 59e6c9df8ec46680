"""Why each witness breaks its source, in a sentence and a picture."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm

from ssc_geometry.analysis.findings import Findings
from ssc_geometry.errors import InputError
from ssc_geometry.records.study import Study
from ssc_geometry.report import figures
from ssc_geometry.report.blocks import COLORS, Block, Figure, Section, not_run
from ssc_geometry.report.tables import Table, cell, plural

MOST_PICTURES = 8
_LONGEST_NAME = 13
_HEAT = LinearSegmentedColormap.from_list("changes", ["#f6c9a8", COLORS["adverse"], "#4a1f00"])


def explanations(findings: Findings) -> Section:
    study, section = findings.study, Section("explain", "Why it broke")
    if not study.has("leads"):
        section.blocks.append(not_run(study, "explain", "No witness was explained."))
        return section
    if not study.manifest.tables["explanations"].rows:
        section.blocks.append("No witness was confirmed, so there is no break to explain.")
        return section
    explained = Explained(study)
    sources = [n for n in findings.worst_first["source_index"] if n in explained.rows.index]
    section.blocks.append(
        "Each source's witness was run on the model itself, and every spike compared with the "
        "clean run. The left picture counts the spikes that differ, and a ring marks the first. "
        "The right one shows the label's lead over the class that beats it, if the input fell "
        "silent after a bin."
    )
    section.blocks.extend(map(explained.figure, sources[:MOST_PICTURES]))
    frame = pd.DataFrame({"source_index": sources, "why": map(explained.sentence, sources)})
    columns = {"Source": cell("{source_index}"), "Why it broke": cell("{why}")}
    title, folded = "Every witness in a sentence", len(sources) <= MOST_PICTURES
    section.blocks.append(Table("explanations", title, frame, columns, labels=2, folded=folded))
    return section


def sentences(study: Study) -> list[Block]:
    explained = Explained(study)
    return [f"Source {source}. {explained.sentence(source)}" for source in explained.rows.index]


def save_explanation(study: Study, source_index: int, folder: Path | str) -> str:
    """Write one source's picture into `folder` as PNG and PDF. Returns its sentence."""
    explained = Explained(study)
    if source_index not in explained.rows.index:
        raise InputError(f"Source {source_index} of {study.folder} has no confirmed witness.")
    figures.write_figure(explained.figure(source_index), Path(folder))
    return explained.sentence(source_index)


class Explained:
    def __init__(self, study: Study) -> None:
        self.study, self.rows = study, study.table("explanations").set_index("source_index")
        self._spread = dict(iter(study.table("spread").groupby("source_index")))
        self._leads = dict(iter(study.table("leads").groupby("source_index")))
        self._labels = study.sources.set_index("source_index")["label"]

    def sentence(self, source: int) -> str:
        row, spread = self.rows.loc[source], self._spread.get(source)
        label, rival = (self.study.class_name(int(n)) for n in (self._labels[source], row["rival"]))
        final = self._leads[source]["moved_lead"].iloc[-1]
        verb = "draws level with" if final == 0 else "stays ahead of"
        ending = f"“{rival}” {verb} “{label}” from bin {row['overtaken_bin']:.0f}."
        if spread is None:
            return f"The model has no spiking layer that can be seen, and {ending}"
        if pd.isna(row["layer"]):
            return f"No spike changes: the move reaches the scores directly, and {ending}"
        totals = spread["changed_spikes"].map(np.sum)
        return (
            f"{_first_spike(row)}; in all, {plural(totals.sum(), 'spike')} in "
            f"{plural((totals > 0).sum(), 'layer')} {'differs' if totals.sum() == 1 else 'differ'}"
            f", and {ending}"
        )

    def figure(self, source: int) -> Figure:
        row = self.rows.loc[source]
        panels = [partial(_draw_leads, self._leads[source], row["overtaken_bin"])]
        if pd.notna(row["step"]):
            panels.insert(0, partial(_draw_spread, self._spread[source], row))
        return Figure(f"why_{source}", f"Source {source}. {self.sentence(source)}", [*panels])


def _first_spike(row: Any) -> str:
    place = row["place"]
    neuron = str(place[0]) if len(place) == 1 else f"({', '.join(map(str, place))})"
    gains = row["moved_spikes"] > row["clean_spikes"]
    nearness = ""
    if pd.notna(row["clean_excess"]):
        side = "below" if gains else "above"
        nearness = f", which was {abs(row['clean_excess']):.2g} {side} its threshold,"
    change = "gains a spike" if gains else "loses a spike"
    # The members of a Sequential are named by numbers, and "neuron 15 of 1" would be a riddle.
    layer = f"layer {row['layer']}" if row["layer"][:1].isdigit() else row["layer"]
    start = f"At step {row['step']:.0f}, neuron" if pd.notna(row["step"]) else "Neuron"
    return f"{start} {neuron} of {layer}{nearness} {change}"


def _draw_spread(spread: pd.DataFrame, first: Any, axes: Axes) -> None:
    lengths = spread["changed_spikes"].map(len)
    spread = spread[lengths >= min(2, lengths.max())]  # A layer without steps has no place here.
    names, rows = list(spread["layer"]), list(spread["changed_spikes"])
    steps = max(map(len, rows))
    changes = np.stack([np.pad(row, (0, steps - len(row))) for row in rows])
    scale = LogNorm(1, max(2, changes.max()))
    axes.imshow(np.ma.masked_equal(changes, 0), _HEAT, scale, aspect="auto", interpolation="none")
    ring = {"markerfacecolor": "none", "markersize": 12, "markeredgewidth": 1.5, "clip_on": False}
    axes.plot(first["step"], names.index(first["layer"]), "ko", **ring)  # type: ignore[arg-type]
    shown = range(0, len(names), -(-len(names) // 12))
    short = [n if len(n) <= _LONGEST_NAME else f"…{n[1 - _LONGEST_NAME :]}" for n in names]
    axes.set_yticks(shown, [short[i] for i in shown])
    axes.locator_params("x", integer=True)
    axes.set(
        xlabel="Step", ylabel="Layer", title=f"Spikes that differ (darkest: {changes.max():,})"
    )


def _draw_leads(leads: pd.DataFrame, overtaken: int, axes: Axes) -> None:
    axes.axhline(0, color=COLORS["preserved"], linewidth=1)
    axes.axvline(overtaken, color=COLORS["preserved"], linewidth=1, linestyle=":")
    axes.plot(leads["bin"], leads["clean_lead"], ".-", color=COLORS["changed"], label="Clean")
    axes.plot(leads["bin"], leads["moved_lead"], ".--", color=COLORS["adverse"], label="Moved")
    axes.locator_params("x", integer=True)
    axes.set(
        xlabel="Last bin heard", ylabel="Label's score minus rival's", title="The label's lead"
    )
    axes.legend()
