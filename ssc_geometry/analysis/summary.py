"""A study's headline numbers as plain values, for programs."""

from typing import Any

from ssc_geometry.analysis.findings import Findings
from ssc_geometry.analysis.robustness import Standing
from ssc_geometry.errors import InputError
from ssc_geometry.records.study import Study


def summarize(study: Study) -> dict[str, Any]:
    """What the records cannot give is None."""
    findings = Findings(study)
    if not findings.has_verdicts:
        raise InputError(
            f"{study.folder} has no finished census, and so no robust accuracy. Run the stage "
            "census, or repeat the command that began it."
        )
    found, confirmed = findings.robustness, findings.confirmed
    return {
        "robust_accuracy": found.robust_accuracy,
        "robust_accuracy_interval": found.robust_interval and list(found.robust_interval),
        "clean_accuracy": found.clean_accuracy,
        "clean_accuracy_interval": found.clean_interval and list(found.clean_interval),
        "sources": found.sources,
        "correct": found.correct,
        "robust": found.robust,
        "vulnerable": found.vulnerable,
        "vulnerable_strictly": found.standings[Standing.BROKEN],
        "tied_by_a_move": found.standings[Standing.TIED_BY_A_MOVE],
        "tied": found.standings[Standing.TIED],
        "confirmed": None if confirmed is None else int(sum(confirmed.values())),
        "confirmed_robust": findings.confirmed_robust,
        "overruled": None if findings.rechecks is None else len(findings.overruled),
        "picked_by_hand": findings.picked_by_hand,
        "constant": found.constant,
        "neighbors": int(findings.standings["unique_candidates"].sum()),
        "neighborhood": study.manifest.options.get("neighborhood", "adjacent"),
        "contract": study.manifest.contract,
        "verdict_only": study.manifest.verdict_only,
        "folder": str(study.folder),
        "notes": list(study.manifest.notes),
    }
