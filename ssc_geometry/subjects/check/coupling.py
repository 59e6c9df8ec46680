"""Whether a result depends on the rest of its batch, or on its place there (§3.12).

The trace shows whether rows meet. Size and place are no inputs, so those are tried.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from torch import Tensor
from torch.jit import ScriptModule

from ssc_geometry.models.adapter import Adapter, ModelError
from ssc_geometry.models.taps import Calls, batch_axes, recorded, tapped
from ssc_geometry.subjects.check.batch_sizes import rows_stay_apart
from ssc_geometry.subjects.check.runs import unlike
from ssc_geometry.subjects.check.verdict import ROUNDING, Finding, gaps

_COMPANY = "Rest of the batch"
_ALONE = (
    "The audit evaluates one input at a time. Do not trust batched results from this model. "
    "If this is a surprise, check `layout`: swapped time and batch axes look the same."
)

Place = tuple[np.ndarray, int]  # A batch, and a row of it.


def check_batches(adapter: Adapter, batch: np.ndarray) -> list[Finding]:
    def run(inputs: np.ndarray) -> np.ndarray:
        return adapter(adapter.tensor(inputs))

    size = len(batch)
    try:
        together, stay_apart = run(batch), rows_stay_apart(adapter, batch[0], 2)
    except ModelError as error:
        advice = "The audit evaluates one input at a time."
        return [Finding(_COMPANY, "handled", str(error), advice)]
    if not stay_apart:
        strangers = np.concatenate([unlike(batch[:-1]), batch[-1:]])
        differing = _differing_modules(adapter, batch, size - 1, (strangers, size - 1))
        detail = f"An input's scores depend on the other inputs.{_culprit(differing)}"
        return [Finding(_COMPANY, "handled", detail, _ALONE)]
    comparisons = {
        "Batch order": (
            "when the batch is reversed",
            run(batch[::-1])[::-1],
            [(batch[::-1], size - 1 - row) for row in range(size)],
        ),
        "Batch size": (
            "between a batch and inputs alone",
            np.concatenate([run(row[None]) for row in batch]),
            [(row[None], 0) for row in batch],
        ),
    }
    findings = [Finding(_COMPANY, "ok", "No score depends on another input.")]
    for name, (when, scores, places) in comparisons.items():
        differences = gaps(together, scores)
        changed, worst = int((differences > ROUNDING).sum()), int(differences.argmax())
        if not changed:
            rounding = f"differ only by rounding ({differences[worst]:.0e} of their size)"
            detail = f"Scores {rounding if differences.any() else 'are the same'} {when}."
            findings.append(Finding(name, "ok", detail))
            continue
        detail = f"The scores of {changed} of {size} inputs differ {when}."
        if any(finding.status == "handled" for finding in findings):
            findings.append(Finding(name, "handled", detail))  # The cause is named already.
            continue
        modules = list(_differing_modules(adapter, batch, worst, places[worst]))
        if 2 * changed <= size and modules and modules[0][1] <= ROUNDING:
            detail += f" It starts as rounding in {modules[0][0]}, and a threshold magnifies it."
            advice = "The audit keeps one batch shape, and tests each witness alone."
            findings.append(Finding(name, "note", detail, advice))
            continue
        findings.append(Finding(name, "handled", detail + _culprit(modules), _ALONE))
    return findings


def _culprit(modules: Iterable[tuple[str, float]]) -> str:
    name = next((module for module, gap in modules if gap > ROUNDING), None)
    return f" The first module whose output differs is {name}." if name else ""


def _differing_modules(
    adapter: Adapter, batch: np.ndarray, row: int, other: Place
) -> Iterator[tuple[str, float]]:
    """Call by call: the modules that give that row another output elsewhere, and by how much."""
    modules = adapter.module.named_modules()
    names = [name for name, module in modules if name and not isinstance(module, ScriptModule)]
    (_, alone), (order, together), (_, elsewhere) = (
        _record(adapter, names, inputs) for inputs in (batch[:1], batch, other[0])
    )
    axes = batch_axes(alone, together, len(batch))
    calls = {name: zip(together[name], elsewhere.get(name, []), strict=False) for name in axes}
    for name in order:
        if name in axes and (pair := next(calls[name], None)):
            a, b = (_row(out, axes[name], i) for out, i in zip(pair, (row, other[1]), strict=True))
            if a.size and (gap := float(gaps(a, b)[0])):
                yield name, gap


def _record(adapter: Adapter, names: Sequence[str], inputs: np.ndarray) -> tuple[list[str], Calls]:
    """The modules in the order of their calls, and what those returned."""
    order: list[str] = []
    with recorded(adapter.module, names) as calls:
        with tapped(adapter.module, names, lambda name, _: order.append(name)):
            adapter(adapter.tensor(inputs))
        return order, calls


def _row(output: Tensor, axis: int, row: int) -> np.ndarray:
    return output.select(axis, row).double().cpu().numpy()[None]
