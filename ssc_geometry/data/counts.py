"""An input that is binned already: check it, and put its time axis first."""

import math
from typing import Any

import numpy as np

from ssc_geometry.data import datasets
from ssc_geometry.data.binning import MAX_COUNT, MAX_HORIZON
from ssc_geometry.data.framing import MAX_CELLS, Framing
from ssc_geometry.errors import InputError


def checked_counts(given: Any, framing: Framing) -> np.ndarray:
    """As uint16 [T,...]. Its errors continue a sentence that begins with the input's name."""
    values = datasets.as_array(given)
    shaped = f"has the shape {values.shape}"
    if values.ndim < 2 or values.size == 0:
        raise InputError(f"{shaped}; it must be [time bins, features], or events with t and x.")
    axis = framing.time_axis or 0
    if not -values.ndim <= axis < values.ndim:
        raise InputError(f"{shaped}, which has no axis {axis}. Correct time_axis.")
    values = np.moveaxis(values, axis, 0)
    if len(values) > MAX_HORIZON or values.size > MAX_CELLS:
        raise InputError(
            f"{shaped}; the limits are {MAX_HORIZON:,} bins and {MAX_CELLS:,} cells. "
            + time_axis_advice(framing)
        )
    if not datasets.is_whole(values) or values.min() < 0 or float(values.max()) > MAX_COUNT:
        raise InputError(
            f"must hold counts, whole numbers from 0 to {MAX_COUNT:,}. Scale them in the model."
        )
    if framing.time_origin is not None:
        raise InputError("is binned already. Leave out time_origin, which is for events.")
    if framing.steps not in (None, len(values)):
        raise InputError(
            f"{shaped}. If it is binned already, leave out steps. If it holds events, give it "
            f"the fields t and x, and for a camera y and p. {time_axis_advice(framing)}"
        )
    if framing.sensor_size:
        frame = tuple(framing.sensor_size[::-1])
        if values.shape[1:] == (math.prod(frame),) and frame[1] > 1:
            values = values.reshape(len(values), *frame)
        if [n for n in values.shape[1:] if n > 1] != [n for n in frame if n > 1]:
            raise InputError(
                f"{shaped}, but sensor_size means frames of {frame}. If it holds events, give it "
                "the fields t, x, y and p. If it is binned already, leave out sensor_size. "
                + time_axis_advice(framing)
            )
    return values.astype(np.uint16, order="C")


def time_axis_advice(framing: Framing) -> str:
    return f"Axis {framing.time_axis or 0} was read as time; if it is another, give time_axis."
