"""The inputs under audit, bound to where they came from, and the choice of sources among them."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from ssc_geometry.data.binning import PAPER_BINNING, Binning
from ssc_geometry.data.corpus import ArrayCorpus, Corpus, Source
from ssc_geometry.data.events import open_events
from ssc_geometry.data.panel import PAPER_SEED, draw_panel
from ssc_geometry.errors import InputError
from ssc_geometry.records.manifest import Binding
from ssc_geometry.records.study import Study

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

    @classmethod
    def of_arrays(cls, corpus: Corpus) -> Self:
        digest = hashlib.sha256(corpus.labels.astype("<i8").tobytes())
        for position in range(len(corpus)):
            counts = corpus[position]
            digest.update(repr(counts.shape).encode() + counts.astype("<u2").tobytes())
        return cls(corpus, Binding("arrays", digest.hexdigest()), range(len(corpus)))

    @classmethod
    def of_study(cls, study: Study) -> Self:
        """The sources that a study holds, without the rest of their split."""
        ids, labels, counts = zip(*study.inputs(), strict=True)
        corpus = ArrayCorpus(counts, labels)
        corpus.class_names = study.manifest.class_names
        binding = Binding("stored inputs", study.manifest.tables["inputs"].canonical_sha256)
        return cls(corpus, binding, ids, "panel")

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, position: int) -> Source:
        return Source(self.ids[position], int(self.corpus.labels[position]), self.corpus[position])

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
