"""How a model is called: its axes, its reset, its readout, and the batches that it takes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from ssc_geometry.errors import InputError
from ssc_geometry.models.draws import Draw
from ssc_geometry.models.layouts import Carry, checked_layout, takes_frames, takes_steps
from ssc_geometry.models.state import Rest, library_of

READOUTS: dict[str, Callable[[Tensor], Tensor]] = {  # Each takes per-step outputs [T,B,C].
    "sum": lambda steps: steps.sum(0),
    "mean": lambda steps: steps.mean(0),
    "max": lambda steps: steps.amax(0),
    "last": lambda steps: steps[-1],
    "softmax_sum": lambda steps: steps.softmax(-1).sum(0),
}
_OUTPUT_AXES = ("[T,B,C]", "[B,T,C]", "[B,C,T]")
_NAMES_SHOWN = 4


@dataclass(frozen=True)
class Convention:
    """The user declares the first three fields. `subjects.check` settles all and verifies them."""

    layout: str = "BTF"
    readout: str | Callable[[Any], Tensor] | None = None
    reset: str | Callable[[], Any] | None = None
    frame_shape: tuple[int, ...] = ()  # The axes that F runs over.

    carry: Carry | None = None
    output_time_axis: int | None = None  # In outputs at every step. None: as in the layout.
    rest: Rest = field(default_factory=Rest)
    draw: Draw | None = None
    least_batch: int = 1  # A smaller batch is filled up with copies.
    most_batch: int | None = None  # A larger batch is split.
    any_length: bool = False  # Whether it is known to take a short input, which is cheap to try.
    few_steps: bool = False  # Whether its frames are so large that a short input must be shorter.

    def __post_init__(self) -> None:
        object.__setattr__(self, "layout", checked_layout(self.layout))
        if isinstance(self.readout, str) and self.readout not in READOUTS:
            raise InputError(f"The readout must be a function, or one of {', '.join(READOUTS)}.")

    @property
    def declared(self) -> "Convention":
        return Convention(self.layout, self.readout, self.reset, self.frame_shape)

    @property
    def time_in_outputs(self) -> int:
        if self.output_time_axis is not None:
            return self.output_time_axis
        return min(max(self.layout.find("T"), 0), 2)

    def in_words(self) -> dict[str, str]:
        return {
            "axes": self._axes(),
            "reset": self._reset(),
            "readout": self._readout(),
            "batches": self._batches(),
        }

    def __str__(self) -> str:
        return "; ".join(f"{name}: {words}" for name, words in self.in_words().items())

    def _axes(self) -> str:
        words = [self.layout]
        if takes_frames(self.layout):
            words.append(f"frames of {'×'.join(map(str, self.frame_shape))}")
        if takes_steps(self.layout):
            words.append("one step a call")
        if self.carry:
            names = ", ".join(parameter.name for parameter in self.carry.parameters)
            words.append(f"state handed back as {names}")
        return ", ".join(words)

    def _reset(self) -> str:
        words = [f"that of {library}" for library in self.rest.libraries]
        if paths := [slot.path for slot, _ in self.rest.values if not library_of(slot.holder)]:
            more = " and more" if len(paths) > _NAMES_SHOWN else ""
            words.append(f"{', '.join(paths[:_NAMES_SHOWN])}{more} put back as given")
        words += sorted({f"{method.__qualname__}()" for method in self.rest.methods})
        if self.reset:
            words.append(f"your {name_of(self.reset)}")
        if self.draw:
            words.append(f"the random start of the seed {self.draw.seed}")
        return ", then ".join(words) or "none needed"

    def _readout(self) -> str:
        if isinstance(self.readout, str):
            return f"{self.readout} over the steps of {_OUTPUT_AXES[self.time_in_outputs]}"
        return f"your {name_of(self.readout)}" if self.readout else "the model's own scores"

    def _batches(self) -> str:
        if self.most_batch == 1:
            return "one input at a time"
        if self.most_batch:
            return f"of {self.most_batch} only"
        return f"of {self.least_batch} or more" if self.least_batch > 1 else "of any size"


def name_of(function: Any) -> str:
    if isinstance(function, str):
        return function
    return getattr(function, "__qualname__", type(function).__name__)
