"""The guard: before an exact engine writes a record, its kernels are held to its definition."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ssc_geometry.engines.protocol import Probe
from ssc_geometry.errors import CheckError
from ssc_geometry.perturbations.neighborhoods import Moves

_SMALL_CALLS = 8


class Answers(NamedTuple):
    """What is compared, for a few moves around one input."""

    clean_scores: np.ndarray
    scores: np.ndarray
    traces: np.ndarray
    replaced: np.ndarray  # [boundary, class]: the first move's scores, with each held clean.


def answers_of(probe: Probe, moves: Moves, boundaries: Sequence[int]) -> Answers:
    nothing = np.zeros(0, np.float32)
    if not len(moves):
        return Answers(probe.clean_scores, nothing, nothing, nothing)
    found = probe.evaluate(moves, traces=True)
    replaced = probe.replace(moves[:1])[0, boundaries] if boundaries else nothing
    return Answers(probe.clean_scores, found.scores, found.traces, replaced)


def agrees_with_definition(
    probe: Probe,
    call: Moves,
    define: Callable[[Moves, Sequence[int]], Answers],
    most_moves: int,
    boundaries: Sequence[int],
) -> bool:
    """The definition is slow, so it checks a few moves of a full `call`. Smaller calls check the
    rest, which shows a neighbor that spoils another's memory.
    """
    if len(call):
        whole = probe.evaluate(call, traces=True)
        for rows in np.array_split(np.arange(len(call)), min(len(call), _SMALL_CALLS)):
            part = probe.evaluate(call[rows], traces=True)
            if not same_bits([part.scores, part.traces], [whole.scores[rows], whole.traces[rows]]):
                return False
        # A move that changes nothing would let a replacement pass that ignores it.
        in_scores = np.abs(whole.scores - probe.clean_scores).max(axis=1)
        strongest = np.lexsort((whole.traces[:, :, 0].sum(axis=1), in_scores))[-1]
        spread = np.linspace(0, len(call) - 1, most_moves - 1).astype(int)
        call = call[list(dict.fromkeys([strongest, *spread]))]
    return same_bits(answers_of(probe, call, boundaries), define(call, boundaries))


def disagreement(device: str) -> CheckError:
    way_out = "Use --device cpu" if device != "cpu" else "Add --dense to run the definition"
    return CheckError(
        f"On this {device} the exact engine differs from its dense definition, so it wrote no "
        f"results. {way_out}, and please report the model and the hardware."
    )


def same_bits(found: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> bool:
    """Any NaN is as good as another: processors differ in its sign."""
    a, b = (np.concatenate([array.ravel() for array in arrays]) for arrays in (found, expected))
    return bool(((a.view(np.uint32) == b.view(np.uint32)) | np.isnan(a) & np.isnan(b)).all())
