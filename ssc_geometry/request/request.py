"""All that a user asks for, from Python or the command line, as one checked and frozen value."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from ssc_geometry.data.corpus import UNLABELLED, ArrayCorpus, ChannelsTaken
from ssc_geometry.data.datasets import StatedClasses
from ssc_geometry.data.framing import Framing
from ssc_geometry.data.splits import Panel, Split, open_framed_split
from ssc_geometry.errors import InputError
from ssc_geometry.request import kinds
from ssc_geometry.request.fields import Fields, Unsaid
from ssc_geometry.request.options import Group, options_of
from ssc_geometry.support.progress import SILENT, Progress
from ssc_geometry.support.threads import core_count


@dataclass(frozen=True)
class ModelFactory:
    """A model as the command line names it: `package.module:function`, and weights to load."""

    name: str
    weights: Path | None = None


@dataclass(frozen=True, eq=False)
class Request(Fields):
    """Checks its fields, and opens the inputs that they name."""

    def __post_init__(self) -> None:
        for declared in OPTIONS.values():
            value = getattr(self, declared.name)
            if value is None and declared.default in (None, ()):
                value = declared.default
            elif not isinstance(value, Unsaid):
                value = declared.kind.checked(declared.name, value)
            object.__setattr__(self, declared.name, value)  # The way to fill a frozen dataclass.
        if self.sources is not None and self.source_ids is not None:
            raise InputError("Give sources or source_ids, not both.")
        if (self.target is not None or self.whole_cells) and not self.budgets:
            raise InputError("target and whole_cells are rules for a budget. Give budgets too.")
        if self.study and self.names_a_panel:
            raise InputError(
                f"{self.study} has its own sources. Name a study or a panel, not both."
            )

    @property
    def names_a_panel(self) -> bool:
        return self.sources is not None or self.source_ids is not None

    @property
    def names_a_bin_width(self) -> bool:
        return not isinstance(self.bin_ms, Unsaid)

    @property
    def cores(self) -> int:
        return self.workers or core_count()

    @property
    def framing(self) -> Framing:
        said = {name: value for name, value in vars(self).items() if not isinstance(value, Unsaid)}
        return Framing.of_options(said)

    def changed(self, group: Group) -> list[str]:
        """The options of a group that do not have their defaults."""
        return [
            name
            for name, declared in OPTIONS.items()
            if declared.group is group and getattr(self, name) != declared.default
        ]

    @contextmanager
    def open_inputs(
        self, channels_taken: ChannelsTaken | None = None, progress: Progress = SILENT
    ) -> Iterator[Split]:
        if isinstance(self.inputs, Split):
            yield self.inputs
        elif not kinds.is_path(self.inputs):
            corpus = ArrayCorpus(self.inputs, self.labels, self.framing, self.class_names, progress)
            if channels_taken:
                corpus.fit_channels(channels_taken)
            yield self._with_classes(Split.of_arrays(corpus), corpus.stated_classes)
        elif self.labels is not None:
            raise InputError("An event file has its own labels. Leave out `labels`.")
        else:
            path, framing = Path(self.inputs).expanduser(), self.framing
            if channels_taken and framing.channel_group == 1 and not framing.sensor_size:
                with open_framed_split(path, framing) as split:
                    horizon, assumed = split[0].counts.shape
                if (taken := channels_taken(horizon, 1, assumed)) != assumed:
                    framing = replace(framing, sensor_size=(taken, 1, 1))
            with open_framed_split(path, framing) as split:
                keys = StatedClasses(len(split.corpus.class_names), "the file's keys")
                yield self._with_classes(split, keys)

    def _with_classes(self, split: Split, by_data: StatedClasses) -> Split:
        """The user's names overrule the data, as for a model of only some of their classes."""
        if self.labels is UNLABELLED:
            return split
        by_user = StatedClasses(len(self.class_names), "class_names")
        return replace(split, stated_classes=by_user if by_user.number else by_data)

    def panel(self, split: Split) -> Panel:
        if self.source_ids is not None:
            return split.pick(self.source_ids)
        if isinstance(self.sources, Panel):
            return self.sources
        if isinstance(self.sources, str):
            return split.everything()
        return split.draw(self.sources, self.seed)


OPTIONS = options_of(Request)
