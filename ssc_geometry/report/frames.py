"""An input before and after an attack: a camera's frames, or any other input's raster."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

from ssc_geometry.report.blocks import COLORS
from ssc_geometry.report.cameras import is_camera

_COLUMNS, _MOST_FRAMES = 3, 6
_MOST_CELLS = 400  # Along a raster's side.
_GAP = 0.22  # Between frames, as a share of their height. It holds their titles.


def draw_frames(before: np.ndarray, after: np.ndarray, is_after: bool, axes: Axes) -> None:
    """One of the two. Before, it marks the cells that will lose counts; after, the gainers."""
    counts, marked = (after, after > before) if is_after else (before, after < before)
    color = COLORS["adverse" if is_after else "corrective"]
    axes.set_title("After" if is_after else "Before")
    if not is_camera(before.shape[1:]):
        counts, marked = (_shrunk(x.reshape(len(x), -1)).T for x in (counts, marked))
        extent = (-0.5, len(before) - 0.5, -0.5, before[0].size - 0.5)
        axes.imshow(_painted(counts, marked, color), extent=extent, aspect="auto", origin="lower")
        axes.set(xlabel="Time bin", ylabel="Feature")
        axes.locator_params(integer=True)
        return
    changes = (before != after).sum((1, 2, 3))
    bins = np.sort(np.argsort(-changes, kind="stable")[:_MOST_FRAMES])  # Where most has changed.
    aspect = before.shape[3] / before.shape[2]
    for place, time in enumerate(bins):
        row, column = divmod(place, _COLUMNS)
        left, top = column * aspect * (1 + _GAP / 2), row * (1 + _GAP) + _GAP
        image = _painted(counts[time].sum(0), marked[time].any(0), color)
        axes.imshow(image, extent=(left, left + aspect, top + 1, top), interpolation="nearest")
        axes.text(left, top - _GAP / 5, f"Bin {time}", fontsize=8)
    rows = -(-len(bins) // _COLUMNS)
    axes.set(xlim=(0, _COLUMNS * aspect * (1 + _GAP / 2)), ylim=(rows * (1 + _GAP), 0))
    left, _, width, _ = axes.get_position(original=True).bounds
    axes.set_position((left - 0.2 * width, 0.04, 1.2 * width, 0.86))
    axes.set_axis_off()


def _shrunk(cells: np.ndarray) -> np.ndarray:
    for axis, size in enumerate(cells.shape):
        starts = np.linspace(0, size, min(size, _MOST_CELLS), endpoint=False).astype(int)
        cells = np.maximum.reduceat(cells, starts, axis)
    return cells


def _painted(counts: np.ndarray, marked: np.ndarray, color: str) -> np.ndarray:
    greys = 0.96 - 0.22 * np.minimum(counts, 2)
    return np.where(marked[..., None], to_rgb(color), greys[..., None])
