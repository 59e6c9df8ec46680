"""The options that `harden` has beside those of `audit`."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

from ssc_geometry.request import kinds
from ssc_geometry.request.options import Group, option, options_of
from ssc_geometry.training.methods import METHODS

_WIDTHS = kinds.list_of(kinds.DEVIATION)


@dataclass(frozen=True)
class Treatment:
    """Each `option` is a keyword of `harden()`, and a flag of its command."""

    method: str = option("adverse", Group.TRAINING, kinds.one_of(*METHODS), "See docs/remedies.md.")
    epochs: int = option(5, Group.TRAINING, kinds.COUNT, "Passes over the training inputs.")
    batch_size: int = option(32, Group.TRAINING, kinds.COUNT, "Inputs a step.")
    learning_rate: float = option(
        1e-3, Group.TRAINING, kinds.POSITIVE_NUMBER, "Adam's, at its peak. It falls to zero."
    )
    moves: int | None = option(
        None,
        Group.TRAINING,
        kinds.COUNT,
        "The most moves that disturb a training input. Default: 2% of an average one's events.",
    )
    jitter_ms: Sequence[float] = option(
        (),
        Group.TRAINING,
        _WIDTHS,
        "For jitter: standard deviations, of which each input draws one. Default: half a bin.",
    )
    strength: float | None = option(
        None,
        Group.TRAINING,
        kinds.POSITIVE_NUMBER,
        "The weight of the penalty or of the disturbed inputs' loss, where the clean loss has 1. "
        "Default: 10 for consistency, 3 for adverse, else 1.",
    )
    seed: int = option(0, Group.TRAINING, kinds.SEED, "Draws the batches and the disturbances.")

    def __post_init__(self) -> None:
        if isinstance(self.jitter_ms, Real):
            object.__setattr__(self, "jitter_ms", [self.jitter_ms])
        for name, declared in TREATMENT_OPTIONS.items():
            given = getattr(self, name)
            value = declared.default if given is None else declared.kind.checked(name, given)
            object.__setattr__(self, name, value)


TREATMENT_OPTIONS = options_of(Treatment)
