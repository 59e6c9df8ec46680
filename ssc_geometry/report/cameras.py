"""A camera's source: its image with the class-changing pixels on it, and a timeline of moves."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from PIL import Image

from ssc_geometry.report.blocks import COLORS, Timeline

_DRAWN = ("lateral", "corrective", "adverse")  # Where moves share a pixel, the later one shows.
_GREY_LEVELS, _DARKEST = 16, 0.45
_MOST_PIXELS, _MOST_DOTTED = 256, 64  # Along each side.
_MOST_BARS = 100


def is_camera(frame_shape: tuple[int, ...]) -> bool:
    return len(frame_shape) == 3 and min(frame_shape[1:]) > 1


def paint(counts: np.ndarray, frame_shape: tuple[int, ...], moves: pd.DataFrame) -> Image.Image:
    """Counts summed over time and polarity, with y downward. `moves` has `row` and `outcome`."""
    totals = counts.sum(0).reshape(frame_shape).sum(0)
    # Not the maximum: one hot pixel would leave all the others white.
    bright = np.percentile(totals[totals > 0], 98) if totals.any() else 1
    greys = np.ceil(np.minimum(totals / bright, 1) * (_GREY_LEVELS - 1)).astype(np.uint8)
    shades = greys.copy()
    for shade, outcome in enumerate(_DRAWN, _GREY_LEVELS):
        shades.flat[moves.loc[moves["outcome"] == outcome, "row"].to_numpy() % shades.size] = shade
    if max(shades.shape) <= _MOST_DOTTED:  # There is room for a dot, and the image shows around it.
        centres = np.tile(np.pad(np.ones((2, 2), bool), 1), shades.shape)
        enlarged = np.ones((4, 4), np.uint8)
        shades = np.where(centres, np.kron(shades, enlarged), np.kron(greys, enlarged))
    for axis, size in enumerate(shades.shape):
        starts = np.linspace(0, size, min(size, _MOST_PIXELS), endpoint=False).astype(int)
        shades = np.maximum.reduceat(shades, starts, axis)
    palette = [(grey,) * 3 for grey in np.linspace(1, _DARKEST, _GREY_LEVELS)]
    palette += [to_rgb(COLORS[outcome]) for outcome in _DRAWN]
    image = Image.fromarray(np.ascontiguousarray(shades))
    image.putpalette([round(255 * part) for color in palette for part in color])
    return image


def timeline(bins: int, moves: pd.DataFrame) -> Timeline:
    """The adverse moves lie at the bottom of each bar."""
    width = -(-bins // _MOST_BARS)
    bars, heights = [], np.zeros(bins, int)
    for outcome in reversed(_DRAWN):
        firsts = moves.loc[moves["outcome"] == outcome, "bin"] // width * width
        for first, number in firsts.value_counts().sort_index().items():
            bars.append((first, int(heights[first]), number, outcome))
            heights[first] += number
    return Timeline(width, max(1, int(heights.max())), bars)


def draw_timeline(axes: Axes, drawn: Timeline, bins: int) -> None:
    for first, bottom, height, outcome in drawn.bars:
        axes.bar(first - 0.5, height, drawn.width, bottom, align="edge", color=COLORS[outcome])
    per = "a bin" if drawn.width == 1 else f"in {drawn.width} bins"
    axes.set(xlabel="Time bin", ylabel=f"Moves {per}", xlim=(-0.5, bins - 0.5))
    axes.locator_params(integer=True)
