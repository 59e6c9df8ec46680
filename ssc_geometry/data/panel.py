"""The label-stratified panel (§3.4). It is drawn from labels alone, never from predictions."""

import numpy as np

from ssc_geometry.errors import InputError

PAPER_SEED = 906_605_967


def draw_panel(labels: np.ndarray, size: int, seed: int = PAPER_SEED) -> list[int]:
    """`size` indices in audit order, spread as evenly over the labels as their members allow."""
    if size > len(labels):
        raise InputError(f"{size:,} sources were asked for, but there are only {len(labels):,}.")
    rng = np.random.default_rng(seed)
    classes, members = np.unique(labels, return_counts=True)
    order = rng.permutation(len(classes))
    quotas = np.zeros(len(classes), int)
    while left := size - quotas.sum():  # Deal one to each label in turn; a full label sits out.
        quotas[order[quotas[order] < members[order]][:left]] += 1
    drawn = [
        rng.choice(np.flatnonzero(labels == label), quota, replace=False)
        for label, quota in zip(classes, quotas, strict=True)
    ]
    return rng.permutation(np.concatenate(drawn)).tolist()


def fill_panel(panel: list[int], available: int, size: int) -> list[int]:
    """Up to `size` indices, ascending: the panel first, then a seeded draw of the others."""
    shuffled = np.random.default_rng(PAPER_SEED).permutation(available)
    panel_first = shuffled[np.argsort(~np.isin(shuffled, panel), kind="stable")]
    return sorted(panel_first[:size].tolist())
