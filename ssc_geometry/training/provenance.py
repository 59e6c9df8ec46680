"""All that decides the weights which `harden` ends with, and so all that a resume must repeat."""

import hashlib
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ssc_geometry.models.devices import canonical_torch
from ssc_geometry.models.draws import seeded
from ssc_geometry.models.state import Snapshot, holders
from ssc_geometry.perturbations.neighborhoods import is_built_in
from ssc_geometry.request import Request
from ssc_geometry.subjects.fingerprint import model_sha256, settings
from ssc_geometry.training.fine_tuning import Batch, FineTuning
from ssc_geometry.training.learner import Learner
from ssc_geometry.training.resuming import MODEL_SETTINGS, RESPONSES


def provenance_of(tuning: FineTuning, request: Request, samples: Batch) -> dict[str, Any]:
    learner = tuning.learner
    learner.adapter.rest()
    untouched = Snapshot(holders([learner.module]))
    provenance = {
        "recipe": asdict(tuning.treatment),
        "training_sha256": tuning.training.binding.sha256,
        "validation_sha256": tuning.validation.binding.sha256,
        "frame_shape": list(tuning.training.frame_shape),
        "neighborhood": tuning.neighborhood.name,
        "neighborhood_moves": _moves_sha256(tuning),
        "saturate": tuning.neighborhood.saturate,
        "boundaries": list(request.boundaries or ()),
        "layout": learner.adapter.convention.layout,
        "readout": "a function" if callable(request.readout) else request.readout,
        "reset": "a function" if callable(request.reset) else request.reset,
        "framing": request.framing.options(),
        "bin_ms": request.framing.bin_ms,
        "trained_weights": list(learner.weights),
        "model_sha256": model_sha256(learner.adapter),
        MODEL_SETTINGS: _settings(learner, samples[0][0]),
        RESPONSES: {torch.device(str(learner.adapter.device)).type: _responses(learner, samples)},
    }
    untouched.restore()
    return provenance


def _moves_sha256(tuning: FineTuning) -> str | None:
    """The name of a user's function does not say what its moves are."""
    if is_built_in(tuning.neighborhood):
        return None
    digest = hashlib.sha256()
    for split in (tuning.training, tuning.validation):
        for position in range(len(split)):
            digest.update(tuning.neighborhood.moves(split[position].counts).ends().tobytes())
    return digest.hexdigest()


@seeded(0)
def _settings(learner: Learner, counts: np.ndarray) -> dict[str, str]:
    """Training mode may call other functions, and read other variables."""
    with learner.evaluating():
        in_evaluation = settings(learner.adapter, counts)
    with learner.training():
        return settings(learner.adapter, counts) | in_evaluation


@seeded(0)
def _responses(learner: Learner, samples: Batch) -> dict[str, list[float]]:
    """No hash sees all that a model depends on, so its scores and gradients vouch for it too."""
    inputs, labels = samples
    with canonical_torch(1):
        with learner.evaluating():
            responses = {"its scores": _summary(learner.scores(inputs))}
        with learner.training():
            responses["its scores in training mode"] = _summary(learner.scores(inputs))
        for name, slope in learner.slopes(inputs, labels).items():
            responses[f"the gradient of {name}"] = _summary(slope)
    return responses


def _summary(tensor: Tensor) -> list[float]:
    """Its length, and its products with two fixed vectors. Unlike a hash, it survives rounding."""
    flat = tensor.detach().to_dense().cpu().double().flatten().nan_to_num(0, 0, 0)
    phases = torch.arange(len(flat), dtype=torch.float64) ** 2
    return [flat.norm().item(), (flat @ phases.cos()).item(), (flat @ phases.sin()).item()]
