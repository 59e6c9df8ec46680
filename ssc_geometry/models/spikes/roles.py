"""Which of the lines that decide make spikes. Others reset a membrane, round it, or only log."""

from math import prod

from ssc_geometry.models.spikes.lines import Line
from ssc_geometry.models.spikes.watcher import ROUNDINGS, Watcher


def effective_lines(run: Watcher) -> list[Line]:
    """Those that decide on the input, and whose results reach weights or the scores somehow."""
    lines = [line for line in run.lines if line.decides and line.is_whole]
    if not run.is_followed:
        return lines
    reaching, before = run.used, 0
    while reaching != before:
        before = reaching
        for line in run.lines:
            reaching |= line.operand.lines if line.bit & reaching else 0
    return [line for line in lines if line.bit & reaching and line.operand.has_input]


def serves_another(line: Line, lines: list[Line], used: int) -> bool:
    """Whether it is a part of another line's neurons: their reset, rounding or refractory time."""
    for other in lines:
        if other is line:
            continue
        feeds, is_fed = _sources(other, lines) & line.bit, _sources(line, lines) & other.bit
        drives, their_drives = line.operand.drives, other.operand.drives
        if not drives and feeds and is_fed and their_drives:
            return True
        if not (drives and feeds) or drives & ~their_drives:
            continue
        if not line.bit & used:
            return True
        # Both are used where the membrane itself goes on, as in a straight-through estimator.
        only_rounds = line.operation in ROUNDINGS and other.operation not in ROUNDINGS
        if other.bit & used and drives == their_drives and (only_rounds or not is_fed):
            return True
    return False


def _sources(line: Line, lines: list[Line]) -> int:
    """The lines that feed it, also by way of the rounding of its membrane."""
    sources = line.operand.lines
    for other in lines:
        if other.operation in ROUNDINGS and other.bit & line.operand.lines:
            sources |= other.operand.lines
    return sources


def spiking_modules(run: Watcher, lines: list[Line]) -> dict[str, list[Line]]:
    """The modules that put out a whole number for each decision, with the lines behind those."""
    modules: dict[str, list[Line]] = {}
    for line in lines:
        output = run.outputs.get(line.module)
        if not (line.module and output and output.is_whole):
            continue
        only_rounds = line.operation in ROUNDINGS and serves_another(line, lines, run.used)
        is_put_out = line.bit & output.lines or not run.is_followed
        if is_put_out and output.size == line.calls * prod(line.shape) and not only_rounds:
            modules.setdefault(line.module, []).append(line)
    return modules
