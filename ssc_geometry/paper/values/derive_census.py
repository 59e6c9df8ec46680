"""Tables 3 and 4, §4.2 and §4.3."""

import numpy as np

from ssc_geometry.analysis import search
from ssc_geometry.analysis.census import CHANGES
from ssc_geometry.analysis.findings import Findings
from ssc_geometry.paper.values.setting import Setting, Values, under

_RANKINGS = {
    "max_directional_gain": "all_target_gain",
    "max_predicted_target_margin": "all_target_margin",
}


def outcomes(findings: Findings, setting: Setting) -> Values:
    if not findings.study.has("sources"):
        return
    partition, sizes = findings.partition, findings.study.sources["unique_candidates"]
    yield "s4_2.candidates_unique", sizes.sum()
    yield "s4_2.candidates_weighted", findings.study.sources["event_weighted_candidates"].sum()
    for outcome, row in partition.iterrows():
        yield from under(f"table3.{outcome}", row)
        yield from under(
            f"table5.{outcome}", {"candidates": row["unique"], "sources": row["sources"]}
        )
        yield f"s4_2.sources_{outcome}", row["sources"]
        for weighting in ("unique", "weighted"):
            yield f"figure2.{outcome}_of_changed.{weighting}_share", row[f"{weighting}_of_changed"]
    for outcome in CHANGES:
        yield f"table6.{outcome}.sources", partition.loc[outcome, "sources"]
        yield f"table_a3.{outcome}.candidates", partition.loc[outcome, "unique"]
    yield "table_a3.total.candidates", partition.loc["changed", "unique"]
    yield "a4.cohort_size", partition.loc["changed", "unique"]
    yield "table7.all.sources", (sizes >= 3).sum()


def vulnerability(findings: Findings, setting: Setting) -> Values:
    if not findings.study.has("sources"):
        return
    rate, test = findings.adverse_rate, findings.margin_test
    yield "s4_1.panel.correct_singleton", findings.incidence.correct
    yield "s4_2.sources_clean_correct", findings.incidence.correct
    yield "s4_2.adverse_incidence", findings.incidence.share
    yield from under("s4_2.adverse_rate", {"mean": rate.mean, "ci95": list(rate.within_labels)})
    yield from under("s4_2.margin_vs_adverse_rate", {"rho": test.rho, "p": test.p})
    for count in setting.worst_sources:
        shares = findings.concentration["cumulative_share"]
        yield f"s4_2.adverse_share_top{count}", shares.iloc[:count].max()
    for contrast, row in findings.geometry.iterrows():
        yield from under(f"s4_2.{contrast}", row)
    for weighting, row in findings.accuracy.iterrows():
        yield from under(f"s4_3.{weighting}", row)


def sampling(findings: Findings, setting: Setting) -> Values:
    if not findings.study.has("sources") or not len(population := findings.population):
        return
    for budget, row in findings.discovery.rename(columns=_RANKINGS).iterrows():
        yield from under(f"table4.budget{budget}", row)
    draws = np.full(len(population), setting.draws_per_source)
    yield f"s4_3.uniform_{setting.draws_per_source}_per_source", population.chances(draws).sum()
    yield "s4_3.candidates_of_correct_sources", population.candidates.sum()
    quartile = findings.cutoffs.loc["raw_margin", 25, setting.budgets[-1]]
    yield "s4_3.vulnerable_in_lowest_quartile", quartile["vulnerable_selected"]
    half = findings.cutoffs.loc["margin_per_horizon", 50, setting.budgets[-1]]
    yield "s4_3.normalized_focus50.vulnerable_included", half["vulnerable_selected"]
    yield "s4_3.normalized_focus50.expected_found", half["expected"]
    yield "s4_3.normalized_focus50.probability_all", half["probability_all"]
    columns = {
        "margin_rank": population.margin_ranks(),
        "normalized_margin_rank": population.margin_ranks(per_horizon=True),
        "adverse": population.adverse,
        "candidates": population.candidates,
    }
    for budget in setting.budgets:
        queries = search.allocate(population.candidates, population.lowest(25), budget)
        columns[f"focus25_queries_budget{budget}"] = queries
    for place in np.flatnonzero(np.isin(population.source_index, setting.named_sources)):
        values = {name: column[place] for name, column in columns.items()}
        yield from under(f"s4_3.source{population.source_index[place]}", values)


def rankings(findings: Findings, setting: Setting) -> Values:
    ranks = {_RANKINGS.get(policy, policy): first for policy, first in findings.ranks.items()}
    for policy, first in ranks.items():
        yield f"s4_3.{policy}.prefix", first.max()
        yield from under(f"s4_3.{policy}", first.add_prefix("first_adverse_rank_"))
    if findings.study.has("sources"):
        for policy, row in search.full_discovery(findings.population, ranks).iterrows():
            yield from under(f"s4_3.{policy}", row)


DERIVATIONS = (outcomes, vulnerability, sampling, rankings)
