"""Find how many channels a model takes, for events that do not say."""

import numpy as np

from ssc_geometry.data.binning import PAPER_BINNING
from ssc_geometry.errors import InputError
from ssc_geometry.subjects.protocol import Subject


def channels_taken(subject: Subject, horizon: int, fewest: int, assumed: int) -> int:
    """`assumed` if the model takes it; else the one width from `fewest` on that it does take."""
    fault = _fault(subject, horizon, assumed)
    if fault is None:
        return assumed
    parameters = subject.adapter.module.named_parameters()
    sizes = {size for _, weights in parameters for size in weights.shape}
    likely = sorted(sizes | {fewest, PAPER_BINNING.features})
    taken = [n for n in likely if max(1, fewest) <= n < assumed and not _fault(subject, horizon, n)]
    if len(taken) != 1:
        raise InputError(
            f"The events were taken to have {assumed} channels. If they have another number, "
            f"pass sensor_size=(channels, 1, 1). {fault}"
        )
    return taken[0]


def _fault(subject: Subject, horizon: int, channels: int) -> str | None:
    silence = np.zeros((horizon, channels), np.uint16)
    try:
        features, _ = subject.fitted_to(silence, (channels,)).sizes(silence)
    except InputError as error:
        return str(error)
    return None if features == channels else f"The model takes {features}."
