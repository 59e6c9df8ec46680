"""Both bounds for one source."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ssc_geometry.stages.attack.descent import Leads
from ssc_geometry.stages.attack.proof import (
    AskModel,
    Proof,
    deepen,
    keep_witnesses,
    margins_until_broken,
)
from ssc_geometry.stages.attack.trades import prune
from ssc_geometry.stages.attack.trial import Trial
from ssc_geometry.stages.attack.turns import search

_CENSUSES_A_MOVE = 25  # A small neighborhood gets no more than this, whatever the budget.
_QUICK_PROOF = 10_000  # Levels within this go before the search, which they may make needless.
_WITNESSES_TRIED = 8


@dataclass(frozen=True)
class Bracket:
    proof: Proof
    witness: np.ndarray | None  # Pruned, confirmed, and in an order in which it can be made.
    refuted: int  # Witnesses of the engine that the model itself did not confirm.


def bracket(
    trial: Trial,
    census: np.ndarray | None,
    confirms: Callable[[np.ndarray], bool],
    ask: AskModel = lambda steps, margins: None,
) -> Bracket:
    """`census` is the label's margin after each single move, if the study has kept that."""
    allowed, proof, leads = trial.effort.evaluations, Proof(), Leads()
    effort = trial.effort
    if len(trial.clean.probe.clean_scores) == 1:
        return Bracket(Proof(trial.limit), None, 0)
    effort.evaluations = np.inf
    proof.take_in(0, np.array([trial.clean.margin]))
    singles = trial.clean.moves
    if census is None:
        census = margins_until_broken(trial, singles[:, None])
    else:
        keep_witnesses(trial, singles[:, None], census)
    if not trial.witnesses:
        proof.put_to_model(singles[:, None], census, ask)
    if not trial.witnesses and proof.lost is None and trial.clean.margin >= 0:
        trial.least_margin = census.min(initial=trial.clean.margin)
        leads.remember(singles[np.argsort(census, kind="stable")])
        deepen(trial, proof, min(allowed, _QUICK_PROOF), ask)
        plenty = _CENSUSES_A_MOVE * len(singles) * trial.limit
        effort.evaluations = effort.spent + min(allowed, plenty)
        if proof.lost is None:
            search(trial, leads, fewest=proof.levels + 1)
        effort.evaluations = np.inf
        deepen(trial, proof, allowed, ask)
    if proof.lost is not None:
        return Bracket(proof, proof.lost, 0)
    return Bracket(proof, *_confirmed(trial, confirms))


def _confirmed(
    trial: Trial, confirms: Callable[[np.ndarray], bool]
) -> tuple[np.ndarray | None, int]:
    """The shortest witness that holds on the model itself, and how many before it did not."""
    found = trial.witnesses[::-1]
    # A failure comes of a narrow margin, which the next few are likely to share.
    places = np.unique(np.geomspace(1, max(1, len(found)), _WITNESSES_TRIED).round().astype(int))
    refuted = 0
    for place in places[: len(found)]:
        witness = trial.in_order(found[place - 1], trial.clean.counts)
        if witness is None:
            continue
        if confirms(pruned := prune(trial, witness)):
            return pruned, refuted
        refuted += 1
        if len(pruned) < len(witness) and confirms(witness):
            return prune(trial, witness, confirms), refuted
    return None, refuted
