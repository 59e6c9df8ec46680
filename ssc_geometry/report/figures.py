"""Draw figures, and save them as PDF and PNG."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure as Canvas
from PIL import Image

from ssc_geometry.report.blocks import Figure
from ssc_geometry.support.files import atomic

DPI = 170
_PANEL_INCHES = (5.0, 3.7)
_MARGINS = (0.21, 0.22, 0.75, 0.68)  # Left, bottom, width and height of the axes in its panel.


@contextmanager
def style() -> Iterator[None]:
    settings = {
        "font.size": 9.5,
        "text.parse_math": False,  # A class may be named $x$.
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.edgecolor": "#6b7480",
        "axes.titlelocation": "left",
        "axes.titleweight": "bold",
        "axes.titlesize": 10.5,
        "legend.frameon": False,
        "legend.fontsize": 8.5,
        "ytick.labelsize": 8.5,
        "xtick.labelsize": 8.5,
        "pdf.fonttype": 42,
    }
    with mpl.rc_context(settings), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The tables have the name in full.
        yield


def png_bytes(image: Image.Image) -> bytes:
    stream = io.BytesIO()
    image.save(stream, "PNG")
    return stream.getvalue()


def write_figure(figure: Figure, folder: Path) -> None:
    (width, height), count = _PANEL_INCHES, len(figure.panels)
    left, bottom, inner_width, inner_height = _MARGINS
    with style():
        canvas = Canvas((width * count, height), DPI)
        for position, draw in enumerate(figure.panels):
            box = (position + left) / count, bottom, inner_width / count, inner_height
            draw(canvas.add_axes(box))
        for suffix, metadata in [("png", None), ("pdf", {"CreationDate": None})]:
            with atomic(folder / f"{figure.name}.{suffix}") as partial:
                canvas.savefig(partial, format=suffix, metadata=metadata)


def panel_images(figure: Figure, folder: Path) -> list[bytes]:
    """A written figure cut into its panels, so that a narrow screen can stack them."""
    with Image.open(folder / f"{figure.name}.png") as image:
        width = image.width // len(figure.panels)
        boxes = [(i * width, 0, (i + 1) * width, image.height) for i in range(len(figure.panels))]
        return [png_bytes(image.crop(box)) for box in boxes]
