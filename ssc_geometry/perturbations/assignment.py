"""Give events the bins that lower a linear function most, at a limited total cost.

The limit becomes a price on each unit of cost, after which the features are independent. Free
counts each take their best bin. Whole cells may not meet, which is an assignment problem.
"""

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import connected_components

_DISCOUNT, _MOST_PRICES = 0.8, 12
_LEAST_PRICE = 1e-6  # As a share of the best gain. No event moves for nothing.


def best_retiming(
    counts: np.ndarray,
    slope: np.ndarray,
    costs: np.ndarray,
    limit: float,
    whole_cells: bool,
    crowding: float,
) -> np.ndarray:
    """`costs[d]` is that of a shift by d bins, and may be infinite. The rest is as in `project`."""
    features, bins = np.nonzero(counts.T)
    held = counts[bins, features]
    # [cell, bin]: what it adds to the function, and costs, if one event of the cell goes there.
    changes = slope.T[features] - slope[bins, features][:, None]
    if whole_cells:
        changes *= held[:, None]
    every_bin = np.arange(len(counts))
    cost_of = costs.astype(np.float32)[np.abs(every_bin - every_bin[:, None])][bins]
    events = np.ones_like(held) if whole_cells else held

    floor = _LEAST_PRICE * -changes.min(initial=0)
    if not floor:
        return counts.copy()
    price = floor if limit == np.inf else max(floor, _first_price(changes, cost_of, limit))
    for _ in range(_MOST_PRICES):
        priced = changes + np.float32(price) * cost_of
        ends = _assigned(priced, bins, features) if whole_cells else priced.argmin(1)
        spent = cost_of[np.arange(len(bins)), ends]
        if spent @ events >= limit or price <= floor:
            break
        price *= _DISCOUNT

    movers = np.flatnonzero(ends != bins)
    movers = movers.repeat(events[movers])
    origins, destinations = (x[movers] * counts.shape[1] + features[movers] for x in (bins, ends))
    gains = -changes[movers, ends[movers]]
    if whole_cells:
        groups = _chains(origins, destinations)
    else:
        groups = np.arange(len(movers))
        gains = gains / (1 + crowding * _places_in_line(destinations, gains))
    chosen = _affordable(groups, gains, spent[movers], limit)
    amounts = held[movers[chosen]] if whole_cells else 1
    after = counts.copy()
    np.subtract.at(after.reshape(-1), origins[chosen], amounts)
    np.add.at(after.reshape(-1), destinations[chosen], amounts)
    return after


def _first_price(changes: np.ndarray, cost_of: np.ndarray, limit: float) -> float:
    """The gain for its cost at which enough cells would move, if none were in another's way."""
    rates = np.where(cost_of <= limit, -changes / np.maximum(cost_of, 1), 0).max(1)
    rates = np.sort(rates[rates > 0])[::-1]
    return float(rates[min(int(limit), len(rates) - 1)]) * 0.999 if len(rates) else 0.0


def _assigned(priced: np.ndarray, bins: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Each cell's bin. A feature in which no cell gains by a move stays as it is."""
    ends, gaining = bins.copy(), np.unique(features[priced.min(1) < 0])
    firsts, lasts = np.searchsorted(features, gaining), np.searchsorted(features, gaining, "right")
    for first, last in zip(firsts.tolist(), lasts.tolist(), strict=True):
        ends[first:last] = linear_sum_assignment(priced[first:last])[1]
    return ends


def _chains(origins: np.ndarray, destinations: np.ndarray) -> np.ndarray:
    """A move into a cell that another leaves is made with it, or not at all. Numbers each group."""
    cells, ends = np.unique(np.concatenate([origins, destinations]), return_inverse=True)
    starts, stops = ends.reshape(2, -1)
    links = sparse.coo_array((np.ones(len(starts)), (starts, stops)), shape=(len(cells),) * 2)
    return connected_components(links, directed=False)[1][starts]


def _places_in_line(destinations: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """For each move, how many better ones end in the same cell."""
    order = np.lexsort((-gains, destinations))
    return np.argsort(order) - np.searchsorted(destinations[order], destinations)


def _affordable(
    groups: np.ndarray, gains: np.ndarray, costs: np.ndarray, limit: float
) -> np.ndarray:
    """Which moves are made: whole groups, those that gain most for their cost first."""
    gain, cost = np.bincount(groups, gains), np.bincount(groups, costs)
    waiting, taken = np.argsort(-gain / cost, kind="stable"), np.zeros(len(cost), bool)
    while len(waiting := waiting[cost[waiting] <= limit]):
        fitting = np.searchsorted(np.cumsum(cost[waiting]), limit, "right")
        taken[waiting[:fitting]] = True
        limit -= cost[waiting[:fitting]].sum()
        waiting = waiting[fitting:]
    return taken[groups]
