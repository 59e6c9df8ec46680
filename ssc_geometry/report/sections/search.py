"""What a search on a budget would have found."""

from functools import partial

from ssc_geometry.analysis import search as analysis
from ssc_geometry.analysis.findings import Findings
from ssc_geometry.report import plots
from ssc_geometry.report.blocks import Figure, Section, not_run
from ssc_geometry.report.sections.census import no_census
from ssc_geometry.report.tables import NOT_RUN, Cell, Row, Table, cell, count, named, plural

_ALLOCATIONS = {
    "uniform": "Uniform",
    **{f"focus{percent}": f"Lowest {percent}% of margins" for percent in analysis.CUTOFFS},
    "mixture": "Half uniform, half lowest 25%",
}
_RANKINGS = {
    "runner_up": "Runner-up gradient",
    "max_directional_gain": "All-target gain",
    "max_predicted_target_margin": "All-target margin",
}
_MARGINS = {"raw_margin": "Margin", "margin_per_horizon": "Margin / horizon"}


def search(findings: Findings) -> Section:
    study, section = findings.study, Section("search", "Sampling and gradient search")
    if not study.has("sources"):
        section.blocks.append(no_census(findings.study))
        return section
    if not study.has("witnesses"):
        section.blocks.append(not_run(study, "search", "The gradient search was not run."))
    if not findings.incidence.vulnerable:
        section.blocks.append("No source is vulnerable, so a search has nothing to find.")
        return section
    population, ranks = findings.population, findings.ranks
    section.blocks.append(
        f"The census spent {population.candidates.sum():,} queries on "
        f"{plural(len(population), 'correct source')} and found "
        f"{findings.incidence.vulnerable:,} vulnerable. How many would a cheaper search find?"
    )
    curve = analysis.discovery_curve(population, ranks)
    panels = [partial(plots.discovery, curve, _ALLOCATIONS, "Random moves (expected)")]
    if ranks:
        names = {"uniform": "Uniform (expected)"} | {p: _RANKINGS.get(p, p) for p in ranks}
        panels.append(partial(plots.discovery, curve, names, "Gradient rankings (actual)"))
    caption = "Vulnerable sources found against the queries spent."
    section.blocks.extend([Figure("discovery", caption, [*panels]), _discovery_table(findings)])
    if ranks:
        section.blocks.extend([_witness_words(findings), _prefix_table(findings)])
    section.blocks.append(_cutoff_table(findings))
    return section


def _discovery_table(findings: Findings) -> Table:
    found = findings.discovery.reindex(columns=[*_ALLOCATIONS, *_RANKINGS])
    frame = found.T.add_prefix("queries_").rename_axis(index="policy").reset_index()
    columns = {"Policy": named("policy", _ALLOCATIONS | _RANKINGS)}
    for budget in findings.budgets:
        expected, actual = cell(f"{{queries_{budget}:.2f}}"), count(f"queries_{budget}", NOT_RUN)
        columns[f"{budget:,} queries"] = partial(_by_policy, expected, actual)
    note = (
        "The first five rows are exact expectations for random moves, with the queries shared out "
        "by clean margin. A ranking tries the same number of its best moves in every source; "
        "its backward passes are not counted."
    )
    return Table("table_4", "Vulnerable sources found on a budget", frame, columns, note)


def _by_policy(expected: Cell, actual: Cell, row: Row) -> str:
    return (expected if row["policy"] in _ALLOCATIONS else actual)(row)


def _witness_words(findings: Findings) -> str:
    witnesses = findings.study.table("witnesses")
    same = (witnesses["prediction"] == witnesses["recorded_prediction"]).sum()
    return (
        f"Each ranking's first adverse move in each source was evaluated afresh: {same:,} of "
        f"{len(witnesses):,} gave the recorded class."
    )


def _prefix_table(findings: Findings) -> Table:
    frame = analysis.full_discovery(findings.population, findings.ranks).reset_index()
    columns = {
        "Ranking": named("policy", _RANKINGS),
        "Moves a source": count("prefix"),
        "Queries": count("prefix_queries"),
        "Share of the census": cell("{prefix_share:.2%}"),
    }
    note = "Known only in hindsight, from the complete map."
    return Table("full_discovery", "What it takes to find them all", frame, columns, note)


def _cutoff_table(findings: Findings) -> Table:
    columns = {
        "Ranked by": named("ranking", _MARGINS),
        "Lowest": cell("{percent}%"),
        "Sources": count("selected"),
        "Vulnerable": count("vulnerable_selected"),
        "Queries": count("queries"),
        "Expected": cell("{expected:.2f}"),
        "Chance of all": cell("{probability_all:.2%}"),
    }
    frame = findings.cutoffs.reset_index()
    return Table("cutoff_sweep", "How the cutoff matters", frame, columns, folded=True)
