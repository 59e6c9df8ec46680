"""Give a loop over time steps of its own, if it begins only once the whole input is known.

Such a loop runs backwards, or follows a layer that sees all of time. All its rounds would fall on
one step, and each would need nodes of its own. As a further *pass*, each round takes the step after
the round before. The graph then runs for more steps than its input has, and stays as small.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable

from ssc_geometry.graph.nodes import CaptureError

# A loop needs a pass once it has so many rounds that each decide spikes, or so many of any kind.
_ROUNDS_OF_SPIKES, _ROUNDS = 6, 48

Reading = tuple[Hashable, Hashable]  # Which line reads which stream, and what of it this time.


class Passes:
    """Unless `allowed`, it changes no step, and only notes whether passes `are_needed`."""

    def __init__(self, horizon: int, allowed: bool) -> None:
        self.allowed, self.are_needed = allowed, False
        self._late = horizon * 3 // 4
        self._read: dict[Hashable, dict[int, Hashable]] = defaultdict(dict)  # By line, then step.
        self._last_step: dict[Hashable, int] = {}
        self._within_a_step: set[Hashable] = set()  # Loops over delays, say, which run all along.
        self._rounds: Counter[Hashable] = Counter()
        self._decisions, self._decisions_before = 0, dict[Hashable, int]()

    def step_for(self, earliest: int, readings: Iterable[Reading], decides: bool) -> int:
        """A line that reads something else at a step that it has had is in its next round."""
        step, readings = earliest, list(readings)
        self._decisions += decides
        for line, what in readings:
            if self._read[line].get(earliest, what) == what or line in self._within_a_step:
                continue
            if earliest < self._late:
                self._within_a_step.add(line)
            elif self.allowed:
                step = max(step, self._last_step[line] + 1)
            else:
                self._count_round((line, earliest))
        for line, what in readings:
            self._read[line][step] = what
            self._last_step[line] = max(step, self._last_step.get(line, 0))
        return step

    def _count_round(self, loop: Hashable) -> None:
        self._rounds[loop] += 1
        rounds = self._rounds[loop]
        decisions = self._decisions - self._decisions_before.setdefault(loop, self._decisions)
        if rounds >= _ROUNDS or min(rounds, decisions) >= _ROUNDS_OF_SPIKES:
            self.are_needed = True
            raise CaptureError("has a loop over time that needs a pass of its own")
