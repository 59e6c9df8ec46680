"""What every kind of kernel has in common."""

from ssc_geometry.compiler.layout import Layout
from ssc_geometry.compiler.plan import Group
from ssc_geometry.compiler.tiles import Step


class Description:
    """Code follows from its attributes alone, so equal ones share a compilation. They are numbers
    and tuples, and none depends on the number of steps: all horizons have the same code."""

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))


class Kernel(Description):
    """It is made from the layout, a group and its first node, and keeps what it has reserved."""

    part = "moving elements"  # What a profile calls it.

    def __init__(self, layout: Layout, group: Group, inputs: tuple[int, ...] = ()) -> None:
        """It is skipped where none of `inputs` has changed. Without any, it always runs."""
        self.inputs = tuple(layout.view(number, group.steps) for number in inputs)
        self.outputs = tuple(map(layout.output, group.results + group.states))

    def emit(self, step: Step) -> None:
        """Write the code that sets each output's mask, and its working row in those tiles."""
        raise NotImplementedError
