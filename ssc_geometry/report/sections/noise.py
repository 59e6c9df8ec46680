"""Accuracy under lost events, background events and hot features."""

from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from ssc_geometry.analysis.findings import Findings
from ssc_geometry.analysis.noise import accuracy_by
from ssc_geometry.report import threats
from ssc_geometry.report.blocks import COLORS, NotRun, Section, command, figures_of
from ssc_geometry.report.plots import curve
from ssc_geometry.report.sections.jitter import ACCURACY_COLUMNS, TWO_INTERVALS
from ssc_geometry.report.tables import Table, cell


def noise(findings: Findings) -> Section:
    study, section = findings.study, Section("noise", "Sensor noise")
    if not study.has("noise"):
        way = command(study, "noise", "--noise", "drop:0.1,background:0.01,hot:5")
        section.blocks.append(NotRun("No noise was asked for.", way))
        return section
    made = study.manifest.tables["noise"].attributes
    accuracy = threats.on_axes(accuracy_by(study.table("noise"), "noise"), "noise")
    accuracy = accuracy.sort_values(["family", "size"])
    panels = [partial(_curve, str(family), rows) for family, rows in accuracy.groupby("family")]
    columns = {"Noise": cell("{noise}"), **ACCURACY_COLUMNS}
    frame = accuracy.drop(columns=["family", "size"])
    section.blocks.extend(
        [
            threats.noise_rules(made["noise"], made["jitter_draws"], made["saturate"]),
            *figures_of("noise", "Bars are 95 % intervals over sources.", panels),
            Table("noise_accuracy", "Accuracy under noise", frame, columns, TWO_INTERVALS),
        ]
    )
    return section


def _curve(family: str, rows: pd.DataFrame, axes: Axes) -> None:
    curve(axes, rows["size"], rows["accuracy"], rows["low"], rows["high"], COLORS["corrective"])
    axes.set(title=f"Accuracy under {family.split()[0]} (%)", xlabel=threats.SIZES[family])
