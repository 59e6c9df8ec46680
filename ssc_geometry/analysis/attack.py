"""Robust accuracy against the number of moves, between the attack's bounds."""

import numpy as np
import pandas as pd


def robust_band(attacks: pd.DataFrame, sources: int, max_moves: int) -> pd.DataFrame:
    """For each number of moves at which it changes: the sources that are proven robust, and those
    that are not known to fail. A tie fails. Both hold until the next row.
    """
    lower = attacks["lower"].to_numpy()
    is_tied = lower < attacks["lower_strict"].to_numpy()
    fails_at = np.where(is_tied, lower, attacks["upper"].astype(float).fillna(np.inf))
    moves = np.unique(np.minimum(np.concatenate([[0, 1, max_moves], lower, fails_at]), max_moves))
    band = pd.DataFrame({"moves": moves.astype(int)})
    band["proven"] = (lower > moves[:, None]).sum(1)
    band["unbroken"] = (fails_at > moves[:, None]).sum(1)
    return band.assign(at_least=band["proven"] / sources, at_most=band["unbroken"] / sources)
