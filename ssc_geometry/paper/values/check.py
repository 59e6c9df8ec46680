"""Hold each derived value against the printed one."""

import csv
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ssc_geometry.analysis.findings import Findings
from ssc_geometry.paper.values import (
    derive_census,
    derive_execution,
    derive_internal,
    derive_replicas,
)
from ssc_geometry.paper.values.setting import Setting
from ssc_geometry.support.files import atomic
from ssc_geometry.support.resources import ROOT

MATCH, MISMATCH, UNCHECKED = "match", "mismatch", "unchecked"
RECOMPUTED, READ_BACK = "recomputed", "read back"
_FAMILIES = (derive_census, derive_internal, derive_replicas, derive_execution)
_SLACK = 1e-9


@dataclass(frozen=True)
class Printed:
    id: str
    location: str
    printed: str
    unit: str
    basis: str  # Recomputed from rows of records, or read back from a recorded total.
    needs: str  # Files below the archive's data/, joined by ";".


@dataclass(frozen=True)
class Checked:
    value: Printed
    regenerated: str
    status: str
    lacks: list[str]


def printed_values(file: str = "printed.csv") -> list[Printed]:
    with (ROOT / "paper" / file).open(encoding="utf-8", newline="") as stream:
        return [Printed(**row) for row in csv.DictReader(stream)]


def derive(findings: Findings, setting: Setting) -> dict[str, Any]:
    """Every value that the records give, by id. There are more than the paper prints."""
    derivations = (derivation for family in _FAMILIES for derivation in family.DERIVATIONS)
    return dict(pair for derivation in derivations for pair in derivation(findings, setting))


def as_text(value: Any, unit: str) -> str:
    """Unrounded, in the printed unit. Empty for a value that the records do not define."""
    if isinstance(value, list):
        return ";".join(as_text(item, unit) for item in value)
    if pd.isna(value):
        return ""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    number = float(value) * (100 if unit in ("percent", "points") else 1)
    return repr(number).removesuffix(".0")


def agrees(regenerated: str, printed: str) -> bool:
    """A whole number must be equal. Any other must lie within half of its last printed place."""
    ours, theirs = regenerated.split(";"), printed.split(";")
    if printed in ("true", "false") or len(ours) != len(theirs) or "" in ours:
        return regenerated == printed
    for value, shown in zip(ours, theirs, strict=True):
        place = int(Decimal(shown).as_tuple().exponent)
        if not abs(float(value) - float(shown)) <= (0.5 * 10.0**place + _SLACK if place else 0):
            return False
    return True


def check_values(findings: Findings, setting: Setting) -> list[Checked]:
    """The study must be an imported one: its manifest lists the files that it came from."""
    derived, results = derive(findings, setting), []
    present = findings.study.manifest.details["archive"]["files"]
    for value in printed_values():
        needed = (f"data/{name}" for name in value.needs.split(";"))
        if lacks := [name for name in needed if name not in present]:
            results.append(Checked(value, "", UNCHECKED, lacks))
        else:
            text = as_text(derived.get(value.id), value.unit)
            status = MATCH if agrees(text, value.printed) else MISMATCH
            results.append(Checked(value, text, status, []))
    return results


def write_values(results: list[Checked], path: Path) -> None:
    rows = [
        {
            "id": result.value.id,
            "location": result.value.location,
            "printed": result.value.printed,
            "regenerated": result.regenerated,
            "unit": result.value.unit,
            "status": result.status,
            "basis": result.value.basis,
            "lacks": ";".join(result.lacks),
        }
        for result in results
    ]
    with atomic(path) as partial:
        pd.DataFrame(rows).to_csv(partial, index=False, lineterminator="\n")


def erratum() -> str:
    """The one printed number that does not follow from the others. It is not among the values."""
    printed = {value.id: float(value.printed) for value in printed_values() if "table2" in value.id}
    (stated,) = printed_values("erratum.csv")
    counts = [
        (printed[f"table2.{run}.correct"], printed[f"table2.{run}.n"])
        for run in ("validation_batch256", "test_batch256")
    ]
    (a, b), (c, d) = counts
    return (
        f"Erratum, outside these values: Section {stated.location} gives the difference between "
        f"validation and test accuracy as {stated.printed} points. The printed counts give "
        f"{a:.0f}/{b:.0f} - {c:.0f}/{d:.0f} = {100 * (a / b - c / d):.4f}."
    )
