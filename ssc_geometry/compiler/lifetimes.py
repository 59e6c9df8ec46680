"""In which order kernels go through time, and so for how many steps each value must be kept."""

from collections.abc import Iterator

import numpy as np

from ssc_geometry.compiler.backend import Tuning
from ssc_geometry.compiler.plan import Plan
from ssc_geometry.graph.editing import sources
from ssc_geometry.graph.nodes import Gather, IntegerSum


def _readings(plan: Plan) -> Iterator[tuple[int, int]]:
    """Each computed node that is read, with the position of a kernel that reads it."""
    nodes = plan.graph.nodes
    computed = {number for group in plan.groups for number in group.nodes}
    for position, group in enumerate(plan.groups):
        for number in {n for member in group.nodes for n in sources(nodes[member])}:
            behind = [number] if number in computed else sources(nodes[number])
            yield from ((source, position) for source in behind if source in computed)


def stretches_of(plan: Plan, tuning: Tuning) -> list[int]:
    """For each kernel, its *stretch*: kernels that go through all steps before the next begin.

    A large layer begins one, unless something feeds back across it. Its weights are then fetched
    from memory once for a neighbor, and not at every step.
    """
    position = {number: i for i, group in enumerate(plan.groups) for number in group.nodes}
    feedback = [(reader, position[n]) for n, reader in _readings(plan) if position[n] > reader]
    begins = []
    for here, group in enumerate(plan.groups):
        node = plan.graph.nodes[group.nodes[0]]
        is_large = (
            isinstance(node, IntegerSum)
            and node.windows > 1
            and node.weight.nbytes > tuning.cached_bytes
        )
        begins.append(is_large and not any(first < here <= last for first, last in feedback))
    return np.cumsum(begins).tolist()


def slots_of(plan: Plan, stretches: list[int]) -> list[int]:
    """For each node, how many of its steps are in use at once.

    The oldest can be overwritten by the newest if its readers have had their turn by then.
    """
    nodes, slots = plan.graph.nodes, [1] * len(plan.graph.nodes)
    position = {number: i for i, group in enumerate(plan.groups) for number in group.nodes}
    for source, reader in _readings(plan):
        if stretches[position[source]] != stretches[reader]:
            slots[source] = int(plan.groups[position[source]].steps.sum())
    for reader, reads_at in position.items():
        for number in (reader, *nodes[reader].operands):
            gather = nodes[number]
            if isinstance(gather, Gather) and (number == reader or number not in position):
                for part in gather.parts:
                    # An elementwise kernel reads a tile before it writes it. A copy may not.
                    is_late = reads_at > position[part.source] or part.source == reader == number
                    writes, now = (
                        plan.groups[position[part.source]].steps,
                        np.flatnonzero(part.steps),
                    )
                    written = np.cumsum(writes)
                    since = written[now] - written[now - part.lag] - writes[now] * (not is_late)
                    slots[part.source] = max(slots[part.source], 1 + int(since.max(initial=0)))
    return slots
