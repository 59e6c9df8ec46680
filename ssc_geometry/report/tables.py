"""A result table, and its forms: CSV with every digit, and rounded text for readers."""

import re
import string
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from tabulate import tabulate

from ssc_geometry.analysis.statistics import FEWEST_SOURCES
from ssc_geometry.support.files import atomic

NOT_APPLICABLE = "not applicable"
NOT_RECORDED = "not recorded"
NOT_RUN = "not run"
TOO_FEW = "too few sources"

Row = Mapping[str, Any]
Cell = Callable[[Row], str]


@dataclass(frozen=True)
class Table:
    """`columns` maps each heading to its cell. The first `labels` columns hold words."""

    name: str
    title: str
    frame: pd.DataFrame
    columns: Mapping[str, Cell]
    note: str = ""
    labels: int = 1
    folded: bool = False  # Detail: a page shows it on request, and the terminal leaves it out.
    sortable: bool = False  # A page shows all its rows, and sorts them on a click.

    def rows(self, limit: int | None = None) -> list[list[str]]:
        records = self.frame.iloc[:limit].to_dict("records")
        return [[cell(record) for cell in self.columns.values()] for record in records]

    def write(self, folder: Path) -> None:
        """As NAME.csv, NAME.md and NAME.tex."""
        headings, rows = list(self.columns), self.rows()
        sides = ["left" if i < self.labels else "right" for i in range(len(headings))]
        style: dict[str, Any] = {"disable_numparse": True, "colalign": sides if rows else None}
        escaped = [[_markdown_text(cell) for cell in row] for row in rows]
        markdown = tabulate(escaped, list(map(_markdown_text, headings)), "pipe", **style)
        contents = {
            "csv": self.frame.map(_spreadsheet_text).to_csv(index=False, lineterminator="\n"),
            "md": "\n\n".join(filter(None, [f"**{self.title}**", markdown, self.note])) + "\n",
            "tex": _latex(rows, headings, style),
        }
        for suffix, content in contents.items():
            with atomic(folder / f"{self.name}.{suffix}") as partial:
                partial.write_text(content, "utf-8")


def _latex(rows: list[list[str]], headings: list[str], style: dict[str, Any]) -> str:
    """The command that ends a row would take a [ or * at the next one's start as its argument."""
    on_one_line = [[" ".join(cell.split()) for cell in row] for row in rows]
    text = tabulate(on_one_line, headings, "latex_booktabs", **style)
    return re.sub(r"(?m)^( *)(?=[\[*])", r"\1{}", text) + "\n"


def _spreadsheet_text(value: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    risky = isinstance(value, str) and value.startswith(tuple("=+-@\t\r"))
    return f"'{value}" if risky else value


def _markdown_text(cell: str) -> str:
    cell = re.sub(r"[\\`*_|<>&~$]|(?<=\])\(", r"\\\g<0>", cell)
    return re.sub(r"[\r\n]+", " ", cell)


def show(value: float, spec: str) -> str:
    return NOT_APPLICABLE if pd.isna(value) else format(value, spec)


def plural(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def cell(template: str, absent: str = NOT_APPLICABLE) -> Cell:
    """A row's values in a format string, or `absent` if one of them is missing."""
    keys = [key for _, key, _, _ in string.Formatter().parse(template) if key]
    return lambda row: absent if any(pd.isna(row[k]) for k in keys) else template.format_map(row)


def count(key: str, absent: str = NOT_APPLICABLE) -> Cell:
    return cell(f"{{{key}:,.0f}}", absent)


def named(key: str, names: Mapping[Any, str]) -> Cell:
    return lambda row: names.get(row[key], str(row[key]))


def if_enough(template: str) -> Cell:
    """A cell for what resampling gives, which needs enough `sources`."""
    inner = cell(template, TOO_FEW)
    return lambda row: inner(row) if row["sources"] >= FEWEST_SOURCES else TOO_FEW


def contrast_columns(digits: int) -> dict[str, Cell]:
    """The columns of a family of sign-flip tests."""
    return {
        "Sources": count("sources"),
        "Mean": cell(f"{{mean:.{digits}f}}"),
        "95% interval": if_enough(f"[{{low:.{digits}f}}, {{high:.{digits}f}}]"),
        "p": if_enough("{p:.4f}"),
        "q": if_enough("{q:.4f}"),
    }
