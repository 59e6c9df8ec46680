"""The finding in plain words, after the protocol of §5.4."""

from dataclasses import dataclass

from ssc_geometry.analysis.findings import Findings
from ssc_geometry.records.study import Study
from ssc_geometry.report.tables import plural

_MOST_OF_THE_HARM = 0.9
_MOVES = {
    "adjacent": "moving one count to an adjacent time bin",
    "feature": "moving one count to an adjacent feature",
    "delete": "deleting one count",
    "insert": "inserting one count",
}
_CONTRACTS = {
    "exact": "The network ran in exact arithmetic, one input at a time at its own length. That "
    "gives the same bits on every device, but it is not the float32 reference.",
    "reference": "The reference network ran in float32, one input at a time at its own length. "
    "Another device can differ in a few outcomes.",
    "general": "The model ran in its own floating-point arithmetic. Another device or batch size "
    "can differ in a few outcomes.",
}


@dataclass(frozen=True)
class Point:
    """`figure` is the gist of `sentence`, for the page to set large."""

    topic: str
    figure: str
    sentence: str


@dataclass(frozen=True)
class Finding:
    headline: str
    points: list[Point]


def move_words(study: Study) -> str:
    name = study.manifest.options.get("neighborhood", "adjacent")
    if name.startswith("shift:"):
        return f"moving one count by {name.removeprefix('shift:')} time bins"
    return _MOVES.get(name, f"one edit from the neighborhood “{name}”")


def finding(findings: Findings) -> Finding:
    study = findings.study
    if not study.has("sources"):
        return Finding("This study has no finished census, so it makes no claim of robustness.", [])
    if not study.sources["unique_candidates"].sum():
        return Finding("No source has a neighbor, so there was nothing to test.", [])
    points = [_vulnerability(findings), _concentration(findings), _average(findings)]
    return Finding(_headline(findings), [*filter(None, points), _contract(findings)])


def _headline(findings: Findings) -> str:
    found, move = findings.incidence, move_words(findings.study)
    if not found.correct:
        return "No source is classified correctly, so none can be made wrong."
    correct = plural(found.correct, "correctly classified source")
    words = f"{found.vulnerable:,} of {correct} can be made wrong by {move}."
    confirmed = found.vulnerable if findings.confirmed is None else sum(findings.confirmed.values())
    if confirmed < found.vulnerable:
        words += f" The reference confirms {confirmed:,} of them."
    return words


def _vulnerability(findings: Findings) -> Point | None:
    found = findings.incidence
    if not found.correct:
        return None
    low, high = found.interval
    words = (
        f"{found.share:.1%} of the correct sources have an adverse neighbor. If the panel stands "
        f"for a larger population, the 95% interval is {low:.1%} to {high:.1%}."
    )
    return Point("Vulnerable sources", f"{found.vulnerable:,} of {found.correct:,}", words)


def _concentration(findings: Findings) -> Point | None:
    worst = findings.concentration
    if worst.empty:
        return None
    shares, adverse = worst["cumulative_share"], worst["adverse_unique"]
    few = int((shares < _MOST_OF_THE_HARM).sum()) + 1
    carriers, moves = plural(few, "source"), plural(adverse.sum(), "adverse move")
    words = f"{shares[few - 1]:.1%} of the harm ({moves} in all) lies in {carriers}."
    if len(worst) > 1:
        words += (
            f" The worst source has {adverse.iloc[0]:,}, and the least affected has "
            f"{adverse.iloc[-1]:,} among {worst['unique_candidates'].iloc[-1]:,} neighbors."
        )
    return Point("Concentration", f"{shares[few - 1]:.0%} in {carriers}", words)


def _average(findings: Findings) -> Point:
    row = findings.accuracy.loc["equal_source"]
    words = (
        f"One random move takes accuracy from {row['clean_accuracy']:.2%} to "
        f"{row['neighbor_accuracy']:.2%}, with sources weighted equally."
    )
    if row["adverse"] and row["corrective"]:
        words += (
            f" That nets {100 * row['adverse']:.2f} points lost to adverse moves against "
            f"{100 * row['corrective']:.2f} gained on other sources."
        )
    elif row["adverse"]:
        words += " The whole loss falls on the vulnerable sources."
    return Point("What the average hides", f"{100 * row['accuracy_gain']:+.2f} points", words)


def _contract(findings: Findings) -> Point:
    contract = findings.study.manifest.contract
    words = " ".join(filter(None, [_CONTRACTS.get(contract), confirmation_words(findings)]))
    return Point("Execution contract", contract.capitalize(), words)


def confirmation_words(findings: Findings) -> str:
    vulnerable = findings.incidence.vulnerable
    if findings.confirmed is None or not vulnerable:
        unchecked = vulnerable and findings.study.manifest.contract == "exact"
        return "No vulnerable source has been confirmed on the reference yet." if unchecked else ""
    confirmed = sum(findings.confirmed.values())
    return (
        f"Of {plural(vulnerable, 'vulnerable source')}, the reference confirms {confirmed:,} "
        f"and leaves {vulnerable - confirmed:,} unconfirmed."
    )
