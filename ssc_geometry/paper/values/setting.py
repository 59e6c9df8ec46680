"""What is particular to the paper's text: its budgets, and the sources that it names."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from ssc_geometry.support.resources import ROOT

Values = Iterator[tuple[str, Any]]


@dataclass(frozen=True)
class Setting:
    budgets: list[int]
    draws_per_source: int
    worst_sources: list[int]  # How many of the worst sources the text adds up.
    named_sources: list[int]

    @classmethod
    def read(cls) -> Self:
        return cls(**json.loads((ROOT / "paper/setting.json").read_bytes()))


def under(prefix: str, values: Mapping[str, Any] | pd.Series) -> Values:
    """Each value under `prefix.name`. A `low` and a `high` also give `prefix.ci95`."""
    yield from ((f"{prefix}.{name}", value) for name, value in values.items())
    if "low" in values:
        yield f"{prefix}.ci95", [values["low"], values["high"]]
