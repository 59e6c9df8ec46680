"""The inputs under audit, bound to where they came from, and the choice of sources among them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from ssc_geometry.data.binding import Binding
from ssc_geometry.data.binning import PAPER_BINNING, Binning
from ssc_geometry.data.corpus import ArrayCorpus, Corpus, Source
from ssc_geometry.data.datasets import StatedClasses
from ssc_geometry.data.events import EventRecords, open_events
from ssc_geometry.data.framing import Framing
from ssc_geometry.data.panel import PAPER_SEED, draw_panel
from ssc_geometry.errors import InputError

PANEL_SIZE = 100


@dataclass(frozen=True)
class Panel:
    """Positions in a split, in audit order, and how they were picked, in words."""

    positions: Sequence[int]
    selection: str


@dataclass(frozen=True)
class Split:
    corpus: Corpus
    binding: Binding
    ids: Sequence[int]  # Each position's `source_index`.
    name: str = "data"
    binning: Binning | None = None
    options: dict[str, Any] = field(default_factory=dict)  # What shaped it, beyond `binning`.
    stated_classes: StatedClasses | None = None  # None: the labels are held to no number of them.

    @classmethod
    def of_arrays(cls, corpus: ArrayCorpus) -> Self:
        framing, framer = corpus.framing.without_unit("us"), corpus.framer
        options: dict[str, Any] = {"saturate": True} if framing.saturate else {}
        if framer and (framer.camera or not framing.is_plain):
            options = framing.options()
        elif framing.time_axis and framing.time_axis != -corpus.axes:
            options["time_axis"] = framing.time_axis
        details = {"bin_ms": framing.bin_ms, "events_sha256": corpus.events_digest.hexdigest()}
        binding = Binding("arrays", corpus.sha256(), details=details if framer else {})
        return cls(corpus, binding, range(len(corpus)), options=options)

    @property
    def frame_shape(self) -> tuple[int, ...]:
        """The axes after time: (F,), or for a camera (P, H, W). Counts are flat all the same."""
        return self.corpus.frame_shape

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, position: int) -> Source:
        return Source(self.ids[position], int(self.corpus.labels[position]), self.corpus[position])

    def samples(self, count: int) -> list[np.ndarray]:
        """The counts of so many inputs, or of all if there are fewer, spread over the split."""
        positions = np.unique(np.linspace(0, len(self) - 1, count).astype(int))
        return [self.corpus[int(position)] for position in positions]

    def demand_same_counts(self, stored: Iterable[tuple[int, int, np.ndarray]]) -> None:
        """Hold a file to a study's sources: its hash does not say how its events were binned."""
        positions = {source: position for position, source in enumerate(self.ids)}
        for source, _, counts in stored:
            if not np.array_equal(self.corpus[positions[source]], counts):
                raise InputError(
                    f"The study holds source {source} of {self.binding.name} in other bins than "
                    "it gets now. Repeat the options that made it, such as time_origin and steps. "
                    "If an earlier release made it, see CHANGELOG.md, or choose another folder."
                )

    def everything(self) -> Panel:
        return Panel(range(len(self)), "every input")

    def draw(self, size: int | None, seed: int = PAPER_SEED) -> Panel:
        """Without a size: the paper's, or all if there are no more than that."""
        if size is None and len(self) <= PANEL_SIZE:
            return self.everything()
        positions = draw_panel(self.corpus.labels, size or PANEL_SIZE, seed)
        return Panel(positions, f"a label-stratified draw with the seed {seed}")

    def pick(self, ids: Sequence[int]) -> Panel:
        positions = {source: position for position, source in enumerate(self.ids)}
        if unknown := [source for source in ids if source not in positions]:
            raise InputError(
                f"There is no source {unknown[0]} among the {len(self):,} of {self.binding.name}."
            )
        if len(set(ids)) != len(ids) or not len(ids):
            raise InputError("Name at least one source, and each only once.")
        return Panel([positions[source] for source in ids], "named by the user")


@contextmanager
def open_split(path: Path, binning: Binning = PAPER_BINNING) -> Iterator[Split]:
    with open_events(path, binning) as events:
        binding = Binding.of_file(path, **asdict(binning))
        yield Split(events, binding, range(len(events)), events.split, binning)


@contextmanager
def open_framed_split(path: Path, framing: Framing) -> Iterator[Split]:
    """An event file under any of the options for events. Its times are seconds, unless said."""
    if framing.without_unit("s").is_plain:
        with open_split(path, framing.binning) as split:
            yield split
        return
    with open_events(path) as events:
        corpus = ArrayCorpus(EventRecords(events), binning=framing, assumed_unit="s")
    options = replace(framing, time_unit=framing.time_unit or "s").options()
    binding = Binding.of_file(path, **options)
    yield Split(corpus, binding, range(len(corpus)), events.split, options=options)


def groups(population: Sequence[int], size: int) -> list[Sequence[int]]:
    return [population[first : first + size] for first in range(0, len(population), size)]
