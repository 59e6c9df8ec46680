"""An attack's success under each budget."""

import pandas as pd

from ssc_geometry.analysis.statistics import binomial_interval
from ssc_geometry.perturbations.budgets import KINDS, is_in_time, kind_of, size_of


def budget_order(name: str) -> tuple[int, bool, float]:
    return list(KINDS).index(kind_of(name)), is_in_time(name), size_of(name)


def success(rows: pd.DataFrame, sources: int) -> pd.DataFrame:
    """For each budget: the share of the attacked sources that broke, with its 95 % interval.

    A source whose label is the target was not attacked. `unbroken` is a share of all `sources`.
    """
    found = []
    for budget in sorted(rows["budget"].unique(), key=budget_order):
        own = rows[rows["budget"] == budget]
        attacked, broken = int((own["target"] != own["label"]).sum()), int(own["broken"].sum())
        low, high = binomial_interval(broken, attacked)
        found.append(
            {
                "budget": budget,
                "attacked": attacked,
                "broken": broken,
                "success": broken / attacked if attacked else float("nan"),
                "low": low,
                "high": high,
                "median_used": own["used"].astype(float).dropna().median(),
                "proven": int(own["exhaustive"].sum()),
                "unbroken": (len(own) - broken) / sources,
            }
        )
    return pd.DataFrame(found, columns=None if found else ["budget", "success"])
