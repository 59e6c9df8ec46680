"""Sort a tape's entries into streams.

Entries that come from the same line of the model, one step after another, form a *stream*, which
will be one node. Any such grouping gives the right values; a good one gives a small graph.
"""

from collections import Counter
from collections.abc import Hashable

from ssc_geometry.graph.capture.entries import Entry, Operand, depends_on, entries_read
from ssc_geometry.graph.capture.passes import Passes, Reading
from ssc_geometry.graph.nodes import CaptureError
from ssc_geometry.graph.operations import COMPARISONS

MOST_STREAMS = 2_000


class Streams:
    def __init__(self, entries: list[Entry], passes: Passes, horizon: int) -> None:
        self.entries, self.passes, self.horizon = entries, passes, horizon
        self._streams: dict[Hashable, int] = {}
        self._repeats: Counter[Hashable] = Counter()
        self._layers: dict[Hashable, int] = {}
        self._weights_before: dict[int | None, int | None] = {}  # By a product's layer.
        self._line_of_layer: dict[int, Hashable] = {}
        self._last_fired: dict[Hashable, int] = {}

    def place(
        self, line: Hashable, operation: str, step: int, size: int, operands: tuple[Operand, ...]
    ) -> tuple[int, int, int]:
        """The stream, step and layer of the next entry, which can be no earlier than `step`."""
        read = entries_read(operands)
        readings = [self._reading((line, n), x) for n, x in enumerate(operands) if x.pieces]
        if operation in COMPARISONS:
            readings += self._firing_again(line, step, read)
        step = self.passes.step_for(step, readings, operation in COMPARISONS)
        sources = [self.entries[number] for number in read]
        of_the_step = [entry for entry in sources if entry.step == step]
        layer = of_the_step[0].layer if of_the_step else 0
        if self.passes.allowed:  # Layers no longer run side by side, so their order tells nothing.
            layer = max((entry.layer for entry in of_the_step or sources), default=0)
        role = line, size, None if operation == "sum" else layer
        stream = self._stream_for(role, step, [entry.stream for entry in of_the_step])
        if len(self._streams) > MOST_STREAMS:
            raise CaptureError(
                f"does not repeat itself from step to step within {MOST_STREAMS:,} operations"
            )
        if self.passes.allowed and operation.split()[0] in ("sum", "product"):
            layer = self._layer_in_passes(line, stream, None if operation == "sum" else layer)
        elif operation == "sum":
            layer = stream
        self._line_of_layer.setdefault(layer, line)
        return stream, step, layer

    def _stream_for(self, role: Hashable, step: int, sources: list[int]) -> int:
        """The role's first that is free at this step. In passes it also comes after its `sources`,
        so that no two streams can ever wait for each other."""
        while True:
            self._repeats[role, step] += 1
            stream = self._streams.setdefault((role, self._repeats[role, step]), len(self._streams))
            if not self.passes.allowed or stream > max(sources, default=-1):
                return stream

    def _layer_in_passes(self, line: Hashable, stream: int, behind: int | None) -> int:
        """The first stream of these weights, or of this product `behind` them.

        A recurrent layer meets its own weights in every round, and must stay one layer.
        """
        weights = self._weights_before.get(behind, behind)
        layer = self._layers.setdefault((line, weights), stream)
        if behind is not None:
            self._weights_before[layer] = weights
        return layer

    def _firing_again(self, line: Hashable, step: int, read: list[int]) -> list[Reading]:
        """A loop without new input, such as a decoder's, reads no stream twice. Its next round
        shows in that its neurons fire again, because of their last spikes at the same step."""
        layer = max((self.entries[source].layer for source in read), default=0)
        neurons = line, self._line_of_layer.get(layer)
        last, self._last_fired[neurons] = self._last_fired.get(neurons), len(self.entries)
        if last is None or self.entries[last].step != step:
            return []
        return [(neurons, last)] if depends_on(self.entries, read, last) else []

    def _reading(self, line: Hashable, operand: Operand) -> Reading:
        """Slices of one entry are told apart only if they are so thin that they may be steps."""
        first, last = operand.pieces[0], operand.pieces[-1]
        source = self.entries[first.entry]
        is_thin = len(first.origins) * max(2, self.horizon // 8) <= source.size
        return (line, source.stream), (first.entry, last.entry, is_thin and id(first.origins))
