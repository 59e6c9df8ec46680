"""What makes a study this study: its manifest before any work, and the folder that it gets."""

import hashlib
import re
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ssc_geometry.data.splits import Panel, Split
from ssc_geometry.errors import InputError
from ssc_geometry.perturbations.neighborhoods import as_neighborhood, is_built_in
from ssc_geometry.records.manifest import MANIFEST, Manifest
from ssc_geometry.records.study import Study
from ssc_geometry.request import Request
from ssc_geometry.subjects.check.verdict import ROUNDING, gaps
from ssc_geometry.subjects.protocol import Subject
from ssc_geometry.support.resources import BUNDLED_DATA


def describe_inputs(request: Request, split: Split, panel: Panel | None) -> Manifest:
    """All of a manifest but the model."""
    manifest = Manifest("exact", data=split.binding)
    manifest.class_names = list(request.class_names) or split.corpus.class_names
    manifest.options = (asdict(split.binning) if split.binning else {}) | split.options
    manifest.notes += split.corpus.notes
    if len(split.frame_shape) > 1:
        manifest.details["frame_shape"] = list(split.frame_shape)
    if split.binding.path == BUNDLED_DATA.name:
        manifest.notes.append("The bundled utterances come from our own cochlea. They are not SSC.")
    if panel is None:
        return manifest
    if split.name == "test" and not request.allow_test_split:
        raise InputError(
            f"{split.binding.name} is a test split, which the protocol only benchmarks (§3.1). "
            "Audit the validation split, or give `audit` the option --allow-test-split."
        )
    neighborhood = as_neighborhood(request.neighborhood, split.frame_shape, request.saturate)
    if neighborhood.name == "feature" and len(split.frame_shape) > 1:
        manifest.notes.append("A feature move runs along a frame's row, and stops at its ends.")
    if neighborhood.saturate:
        manifest.options["saturate"] = True
    manifest.options |= {
        "neighborhood": neighborhood.name,
        "outcomes_only": request.outcomes_only,
        "selection": panel.selection,
        "sources": [int(split.ids[position]) for position in panel.positions],
    }
    if request.verdict_only:
        manifest.options |= {"verdict_only": True, "outcomes_only": True}
        manifest.notes.append(
            "This study is no census. It holds only each source's verdict, and so gives no rates."
        )
    if not is_built_in(neighborhood):
        digest = hashlib.sha256()
        for position in panel.positions:
            digest.update(neighborhood.moves(split[position].counts).ends().tobytes())
        manifest.options["moves"] = digest.hexdigest()
    return manifest


def with_subject(of_inputs: Manifest, subject: Subject) -> Manifest:
    manifest = deepcopy(of_inputs)
    subject.describe(manifest)
    return manifest


def folder_for(request: Request, manifest: Manifest) -> Path:
    """The default is one for each command, model and panel, so that two studies never meet."""
    if request.out:
        return request.out
    model = Path(manifest.checkpoint.name).stem if manifest.checkpoint else "panel"
    digest = hashlib.sha256(repr(sorted(manifest.identity().items())).encode()).hexdigest()
    return Path("out", re.sub(r"[^\w-]+", "_", f"{request.command}-{model}-{digest[:8]}"))


def earlier_study(request: Request, of_inputs: Manifest, subject: Subject) -> Study | None:
    """The study of this model and these data that lies in the request's folder, if one does."""
    manifest = with_subject(of_inputs, subject)
    folder = folder_for(request, manifest)
    if not (folder / MANIFEST).is_file():
        return None
    study = Study(folder)
    theirs, ours = study.manifest.identity(), manifest.identity()
    return study if all(theirs[key] == ours[key] for key in ("model", "data")) else None


def demand_same_settings(stored: Manifest, facts: dict[str, Any], folder: Path) -> None:
    """A setting that only one of the two runs knows is state, or was not recorded then."""
    before, now = stored.details.get("model_settings", {}), facts.get("model_settings", {})
    if changed := [name for name in now if before.get(name, now[name]) != now[name]]:
        raise InputError(
            f"{folder} holds another study, whose model differs in {', '.join(changed[:3])}. "
            "It may give other scores. Undo that change, or choose another folder."
        )


def demand_same_scores(stored: Manifest, fresh: Manifest, folder: Path) -> None:
    """No hash sees all that a user's model depends on, so its scores vouch for it too."""
    before = np.array(stored.details.get("model_scores", [[0]]))
    now = np.array(fresh.details.get("model_scores", [[0]]))
    before, now = before[: len(now)], now[: len(before)]  # A costly model keeps fewer.
    if before.shape != now.shape or gaps(before, now).max() > ROUNDING:
        raise InputError(
            f"{folder} holds another study, whose model gave other scores. Choose another folder."
        )
