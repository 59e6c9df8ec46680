"""Before any work: check the model and the inputs, and bind them in a study's manifest."""

import hashlib
import re
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np

from ssc_geometry.data.corpus import check_corpus
from ssc_geometry.data.neighborhoods import ADJACENT, Neighborhood, is_built_in
from ssc_geometry.errors import InputError
from ssc_geometry.progress import Progress
from ssc_geometry.records.manifest import Manifest
from ssc_geometry.records.writer import StudyWriter
from ssc_geometry.resources import BUNDLED_DATA, BUNDLED_MODEL
from ssc_geometry.stages.batches import groups
from ssc_geometry.stages.check import INPUTS, check_model
from ssc_geometry.stages.check.findings import ROUNDING, Verdict, gaps
from ssc_geometry.stages.splits import Panel, Split
from ssc_geometry.stages.subjects import Checkpoint, Foreign, Subject

_LARGEST_BATCH, _CELLS_A_BATCH = 128, 2**24
_SOURCES_A_PART = 64


@dataclass(frozen=True)
class Design:
    """What a census tries, and what it keeps. Without a panel there is no census."""

    panel: Panel | None = None
    neighborhood: Neighborhood = ADJACENT
    outcomes_only: bool = False
    allow_test_split: bool = False
    class_names: list[str] = field(default_factory=list)


def describe(
    subject: Subject, split: Split, design: Design, progress: Progress
) -> tuple[Subject, Manifest]:
    """The subject, with its batch size settled, and the manifest of its study."""
    manifest = describe_inputs(split, design)
    classes = check_fit(subject, split)
    if 0 < len(design.class_names) < classes:
        raise InputError(f"The model has {classes} classes, but {len(design.class_names)} names.")
    if isinstance(subject, Checkpoint):
        manifest.boundaries = list(subject.model.shape.boundaries)
        manifest.control_boundaries = list(subject.model.shape.control_boundaries)
    else:
        subject = _checked(subject, split, manifest, progress)
    manifest.contract, manifest.checkpoint = subject.contract, subject.binding
    manifest.options |= subject.options
    if subject.binding.path == BUNDLED_MODEL.name:
        manifest.notes.append("The bundled model knows 13 words. It is not the paper's.")
    return subject, manifest


def describe_inputs(split: Split, design: Design) -> Manifest:
    """All of a manifest but the model."""
    manifest = Manifest("exact", data=split.binding)
    manifest.class_names = design.class_names or split.corpus.class_names
    manifest.options = asdict(split.binning) if split.binning else {}
    if split.binding.path == BUNDLED_DATA.name:
        manifest.notes.append("The bundled utterances come from our own cochlea. They are not SSC.")
    if design.panel is None:
        return manifest
    if split.name == "test" and not design.allow_test_split:
        raise InputError(
            f"{split.binding.name} is a test split, which the protocol only benchmarks (§3.1). "
            "Audit the validation split, or give `audit` the option --allow-test-split."
        )
    manifest.options |= {
        "neighborhood": design.neighborhood.name,
        "outcomes_only": design.outcomes_only,
        "selection": design.panel.selection,
        "sources": [int(split.ids[position]) for position in design.panel.positions],
    }
    if not is_built_in(design.neighborhood):
        digest = hashlib.sha256()
        for position in design.panel.positions:
            digest.update(design.neighborhood.moves(split[position].counts).ends().tobytes())
        manifest.options["moves"] = digest.hexdigest()
    return manifest


def check_fit(subject: Subject, split: Split) -> int:
    """Refuse an utterance that is broken, or that the model cannot take. Returns its classes."""
    if isinstance(subject, Checkpoint):
        features, classes = subject.model.shape.features, subject.model.shape.classes
    else:
        adapter, first = subject.adapter, split[0].counts
        with adapter.evaluating():
            features, classes = first.shape[1], adapter(adapter.tensor(first[None])).shape[1]
    check_corpus(split.corpus, features, classes)
    return int(classes)


def default_folder(command: str, manifest: Manifest) -> Path:
    """One for each command, model and panel, so that two studies never meet."""
    model = Path(manifest.checkpoint.name).stem if manifest.checkpoint else "panel"
    digest = hashlib.sha256(repr(sorted(manifest.identity().items())).encode()).hexdigest()
    return Path("out", re.sub(r"[^\w-]+", "_", f"{command}-{model}-{digest[:8]}"))


def run_check(subject: Subject, split: Split) -> Verdict:
    """On a few inputs spread over the split."""
    return check_model(subject.adapter, _spread(split))


def record_check(verdict: Verdict, manifest: Manifest, progress: Progress) -> None:
    verdict.demand_pass()
    manifest.details["checks"] = [asdict(finding) for finding in verdict.findings]
    remarks = [finding for finding in verdict.findings if finding.status != "ok"]
    progress.note(f"Check: passed.\n{Verdict(remarks)}".rstrip())


def store_inputs(writer: StudyWriter, split: Split, panel: Panel) -> None:
    table = writer.table("inputs", bit_exact=True)
    for part, positions in enumerate(groups(panel.positions, _SOURCES_A_PART)):
        if not table.has(part):
            ids, labels, inputs = zip(*(split[position] for position in positions), strict=True)
            steps, features = zip(*(counts.shape for counts in inputs), strict=True)
            columns = {"source_index": ids, "label": labels, "horizon_steps": steps}
            table.write(
                part, columns | {"features": features, "counts": [x.ravel() for x in inputs]}
            )
    table.finish()


def demand_same_behaviour(stored: Manifest, fresh: Manifest, folder: Path) -> None:
    """No hash sees all that a foreign model depends on, so its scores vouch for it too."""
    before, now = (np.array(m.details.get("model_scores", [[0]])) for m in (stored, fresh))
    if before.shape != now.shape or gaps(before, now).max() > ROUNDING:
        raise InputError(
            f"{folder} holds another study, whose model gave other scores. Choose another folder."
        )


def _checked(subject: Foreign, split: Split, manifest: Manifest, progress: Progress) -> Foreign:
    adapter, inputs = subject.adapter, _spread(split)
    verdict = check_model(adapter, inputs)
    record_check(verdict, manifest, progress)
    cells = max(counts.size for counts in inputs)
    size = subject.batch_size or min(_LARGEST_BATCH, _CELLS_A_BATCH // cells)
    subject = replace(subject, batch_size=size if verdict.batches_safely else 1)
    with adapter.evaluating():
        subject.engine(str(adapter.device)).open(inputs[0])  # Meets a wrong module name now.
        fingerprint = [adapter(adapter.tensor(counts[None]))[0].tolist() for counts in inputs]
    manifest.boundaries, manifest.details["model_scores"] = list(subject.boundaries), fingerprint
    return subject


def _spread(split: Split) -> list[np.ndarray]:
    positions = np.unique(np.linspace(0, len(split) - 1, INPUTS).astype(int))
    return [split[int(position)].counts for position in positions]
