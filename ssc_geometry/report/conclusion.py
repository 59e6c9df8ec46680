"""A study's conclusion in plain words, after the protocol of §5.4."""

from dataclasses import dataclass

from ssc_geometry.analysis.budgets import success
from ssc_geometry.analysis.findings import Findings
from ssc_geometry.analysis.robustness import Standing
from ssc_geometry.analysis.statistics import Interval
from ssc_geometry.records.manifest import OWN_MODEL
from ssc_geometry.records.study import Study
from ssc_geometry.report.tables import plural

_MOST_OF_THE_HARM = 0.9
_MOVES = {
    "adjacent": "moving one count to an adjacent time bin",
    "feature": "moving one count to an adjacent feature",
    "pixel": "moving one count to an adjacent pixel",
    "polarity": "moving one count to the other polarity",
    "delete": "deleting one count",
    "insert": "inserting one count",
}
_CONTRACTS = {
    "exact": "The network ran in exact arithmetic, one input at a time at its own length. That "
    "gives the same bits on every device, but it is not the floating-point arithmetic of {judge}.",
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
    leads: bool = False  # It stands on the page's first screen.


@dataclass(frozen=True)
class Conclusion:
    headline: str
    points: list[Point]
    lead: str = ""  # What follows the headline.


def move_words(study: Study) -> str:
    name = study.manifest.options.get("neighborhood", "adjacent")
    if name.startswith("shift:"):
        return f"moving one count by {name.removeprefix('shift:')} time bins"
    return _MOVES.get(name, f"one edit from the neighborhood “{name}”")


def judge_name(study: Study, own: str = "your model") -> str:
    """What confirms a witness."""
    return own if study.manifest.subject_kind == OWN_MODEL else "the reference"


def conclude(findings: Findings) -> Conclusion:
    study = findings.study
    if not findings.has_verdicts:
        headline = "This study has no finished census, so it makes no claim of robustness."
        return Conclusion(headline, _budgets(study))
    if not findings.standings["unique_candidates"].sum():
        return Conclusion("No source has a neighbor, so there was nothing to test.", [])
    if findings.robustness.constant:
        return _constant(findings)
    points = [_robust(findings), _clean(findings), _vulnerability(findings), _ties(findings)]
    if study.has("sources"):
        points += [_concentration(findings), _average(findings)]
    points += [*_budgets(study), _contract(findings)]
    lead = f"{by_hand_words(findings)} {_lead(findings)}".lstrip()
    return Conclusion(_headline(findings), list(filter(None, points)), lead)


def _constant(findings: Findings) -> Conclusion:
    headline = "The network is constant: its scores never vary, so it cannot be called robust."
    lead = (
        "Every audited input, and every neighbor that was tried, got the same scores. Check that "
        "its weights are loaded, that its neurons fire, and that the inputs have its usual scale."
    )
    return Conclusion(headline, list(filter(None, [_clean(findings), _ties(findings)])), lead)


def _headline(findings: Findings) -> str:
    found = findings.robustness
    subject = "Robust accuracy"
    if findings.picked_by_hand:
        subject = f"On {plural(found.sources, 'source')} picked by hand, robust accuracy"
    return (
        f"{subject} is {found.robust_accuracy:.1%}, beside a clean accuracy of "
        f"{found.clean_accuracy:.1%}."
    )


def by_hand_words(findings: Findings) -> str:
    if not findings.picked_by_hand:
        return ""
    how = findings.study.manifest.options["selection"].partition(",")[0]
    return (
        f"The panel is no sample: its inputs were {how}. So its figures say nothing of other "
        "inputs, and have no interval."
    )


def _interval_words(interval: Interval | None) -> str:
    return f" The 95% interval is {interval[0]:.1%} to {interval[1]:.1%}." if interval else ""


def _lead(findings: Findings) -> str:
    found, move = findings.robustness, move_words(findings.study)
    terms = "A source is one of the audited inputs, and a count is one spike in it."
    if not found.correct:
        return f"No source is classified correctly, so none can be made wrong. {terms}"
    correct = plural(found.correct, "correctly classified source")
    words = f"{found.vulnerable:,} of {correct} can be made wrong by {move}."
    if by_ties := found.vulnerable - found.standings[Standing.BROKEN]:
        words += f" For {by_ties:,} of them, that rests on a tie."
    confirmed = found.vulnerable if findings.confirmed is None else sum(findings.confirmed.values())
    if confirmed < found.vulnerable:
        words += f" {judge_name(findings.study).capitalize()} confirms {confirmed:,} of them."
    return f"{words} {terms}"


def _robust(findings: Findings) -> Point:
    found = findings.robustness
    words = (
        f"{found.robust:,} of {plural(found.sources, 'source')} are right, and stay right after "
        f"every move.{_interval_words(found.robust_interval)}"
    )
    if found.robust and findings.confirmed_robust is None:
        words += f" They were not confirmed on {judge_name(findings.study)}."
    return Point("Robust accuracy", f"{found.robust_accuracy:.1%}", words, leads=True)


def _clean(findings: Findings) -> Point:
    found = findings.robustness
    words = (
        f"{found.correct:,} of {plural(found.sources, 'source')} are right before any move."
        + _interval_words(found.clean_interval)
    )
    return Point("Clean accuracy", f"{found.clean_accuracy:.1%}", words, leads=True)


def _vulnerability(findings: Findings) -> Point | None:
    found = findings.robustness
    if not found.correct:
        return None
    words = (
        f"One move can make {found.vulnerable / found.correct:.1%} of the correct sources wrong."
        + _interval_words(found.vulnerable_interval)
    )
    return Point(
        "Vulnerable sources", f"{found.vulnerable:,} of {found.correct:,}", words, leads=True
    )


def _ties(findings: Findings) -> Point | None:
    counts = findings.robustness.standings
    broken, after, before = (
        counts[key] for key in (Standing.BROKEN, Standing.TIED_BY_A_MOVE, Standing.TIED)
    )
    if not after + before:
        return None
    words = (
        f"The label goes from winning alone to losing in {plural(broken, 'source')}. It only ties: "
        f"after a move in {after:,}, and before any in {before:,}. A tie is not robust."
    )
    return Point(
        "Strict breaks and ties", f"{broken:,} strict, {after + before:,} tied", words, leads=True
    )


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


def _budgets(study: Study) -> list[Point]:
    if not study.has("budgets") or (rows := study.table("budgets")).empty:
        return []
    found = success(rows, len(study.manifest.options["sources"])).set_index("budget")
    each = ", ".join(f"{broken:,} within {name}" for name, broken in found["broken"].items())
    attacked = int(found["attacked"].max())
    words = f"Of {plural(attacked, 'attacked source')}, it broke {each}."
    return [Point("Attack within a budget", f"up to {found['broken'].max():,} broken", words)]


def _contract(findings: Findings) -> Point:
    study = findings.study
    judge = judge_name(study)
    sentences = [
        engine_words(study, judge),
        confirmation_words(findings),
        recheck_words(findings, judge),
    ]
    words = " ".join(filter(None, sentences))
    return Point("Execution contract", study.manifest.contract.capitalize(), words)


def engine_words(study: Study, judge: str) -> str:
    """In which arithmetic the neighbors were evaluated, and how close that is to the model's."""
    details = study.manifest.details
    sentences = [_CONTRACTS.get(study.manifest.contract, "").format(judge=judge)]
    if graph := details.get("graph"):
        sentences.append(
            f"It was captured as a graph of {plural(graph['nodes'], 'node')} and compared with "
            f"{judge} on {graph['compared']:,} inputs and neighbors: {graph['equal_labels']:,} got "
            f"the same label, and {graph['equal_scores']:,} the same scores within rounding."
        )
    return " ".join(filter(None, [*sentences, details.get("no_graph")]))


def confirmation_words(findings: Findings) -> str:
    vulnerable, judge = findings.robustness.vulnerable, judge_name(findings.study)
    if findings.confirmed is None or not vulnerable:
        unchecked = vulnerable and findings.study.manifest.contract == "exact"
        return f"No vulnerable source has been confirmed on {judge} yet." if unchecked else ""
    confirmed = sum(findings.confirmed.values())
    return (
        f"Of {plural(vulnerable, 'vulnerable source')}, {judge} confirms {confirmed:,} "
        f"and leaves {vulnerable - confirmed:,} unconfirmed."
    )


def recheck_words(findings: Findings, judge: str) -> str:
    """What the model itself said of the robust sources, and where it overruled the engine."""
    robust, rechecks = findings.robustness.robust, findings.rechecks
    if rechecks is None:
        return f"Robust verdicts were not confirmed on {judge}." if robust else ""
    sentences = []
    if findings.confirmed_robust:
        runs = rechecks["in_batches"].sum() + rechecks["alone"].sum()
        sentences.append(
            f"Of {plural(robust, 'robust source')}, {judge} confirms {findings.confirmed_robust:,} "
            f"on the clean input and the closest calls, after {plural(runs, 'evaluation')} in all."
        )
    if overruled := len(findings.overruled):
        sentences.append(
            f"For {plural(overruled, 'source')}, rounding gave {judge} another verdict than the "
            "engine, and the former counts."
        )
    return " ".join(sentences)
