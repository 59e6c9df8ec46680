"""`harden`: check the request, and fine-tune a copy of its model. It never sees a test split."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from ssc_geometry.data.splits import Split
from ssc_geometry.errors import InputError
from ssc_geometry.models.adapter import Adapter
from ssc_geometry.models.checkpoint import read_checkpoint
from ssc_geometry.models.devices import canonical_torch, choose_device
from ssc_geometry.models.draws import seeded
from ssc_geometry.perturbations.neighborhoods import as_neighborhood
from ssc_geometry.request import Request
from ssc_geometry.subjects.channels import channels_taken
from ssc_geometry.subjects.check import SAMPLES, check_model
from ssc_geometry.subjects.kinds import check_fit, load_subject
from ssc_geometry.support.files import exclusive
from ssc_geometry.support.progress import Progress
from ssc_geometry.training.copying import Copier
from ssc_geometry.training.fine_tuning import Batch, FineTuning
from ssc_geometry.training.learner import Learner
from ssc_geometry.training.masks import renew_masks
from ssc_geometry.training.provenance import provenance_of
from ssc_geometry.training.resuming import CHECKPOINT
from ssc_geometry.training.spikescr_learner import learner_of
from ssc_geometry.training.treatment import Treatment


def harden(request: Request, valid: Any, treatment: Treatment, progress: Progress) -> nn.Module:
    """`request` names the model, its training inputs and the folder. Returns the selected copy."""
    out = request.out or Path(f"out/harden-{treatment.method}")
    device = choose_device(request.device)
    with seeded(treatment.seed), canonical_torch(request.cores), ExitStack() as stack:
        copier = Copier()
        copies = {name: copier(getattr(request, name)) for name in ("model", "readout", "reset")}
        # A model from Python is moved only once it is known to be a copy.
        from_python = callable(request.model)
        subject = load_subject(replace(request, **copies, device=None if from_python else device))
        reading = partial(channels_taken, subject), progress
        training = stack.enter_context(request.open_inputs(*reading))
        validation = stack.enter_context(replace(request, inputs=valid).open_inputs(*reading))
        _check_roles(training, validation)
        subject = subject.fitted_to(training[0].counts, training.frame_shape)
        adapter = _copied_parts(subject.adapter, copier) if from_python else subject.adapter
        for split in (training, validation):
            check_fit(subject, split)
        verdict = check_model(adapter, training.samples(SAMPLES), subject.habits)
        verdict.demand_pass()

        # An audit holds a noisy model to one draw of its noise. Training must not learn that one.
        adapter = replace(adapter.called(draw=None), device=device)
        tuning = FineTuning(
            learner_of(adapter, request.boundaries, verdict.batches_safely),
            treatment,
            (training, validation),
            as_neighborhood(request.neighborhood, training.frame_shape, request.saturate),
            request.bin_ms,
        )
        samples = _samples(tuning)
        renew_masks(tuning.learner, samples[0])
        provenance = provenance_of(tuning, request, samples)
        _check_gradients(tuning.learner, samples, progress)
        with exclusive(out):
            tuning.run(out, provenance, progress)
            tuning.learner.load(read_checkpoint(out / CHECKPOINT)[0])
    return adapter.module.to(subject.adapter.device).eval()


def _copied_parts(adapter: Adapter, copier: Copier) -> Adapter:
    """A model may touch modules that are not its own: snnTorch's reset visits every neuron."""
    found = tuple(filter(copier.made, adapter.found))
    copied = replace(adapter, found=found)
    if list(adapter.module.named_parameters()) and not list(copied.module.named_parameters()):
        raise InputError(
            f"{adapter.name} reaches its weights in a way that cannot be copied. "
            "Pass the module itself, with the options layout, readout and reset."
        )
    return copied


def _check_roles(training: Split, validation: Split) -> None:
    for split in (training, validation):
        if split.name == "test":
            raise InputError(
                f"{split.binding.name} is named as a test split, which takes no part in training "
                "or selection. Hold validation inputs out of the training split."
            )
    names = zip(training.corpus.class_names, validation.corpus.class_names, strict=False)
    for label, (trained, validated) in enumerate(names):
        if trained != validated:
            raise InputError(
                f"Label {label} is {trained!r} in the training inputs, but {validated!r} in the "
                "validation inputs. Number the classes alike in both."
            )


def _samples(tuning: FineTuning) -> Batch:
    spread = np.unique(np.linspace(0, len(tuning.training) - 1, SAMPLES).astype(int))
    return tuning.batch(tuning.training, spread.tolist())


def _check_gradients(learner: Learner, samples: Batch, progress: Progress) -> None:
    inputs, labels = samples
    if unreached := learner.unreached(inputs, labels):
        progress.note(
            f"On {len(inputs)} inputs no gradient reached {', '.join(unreached)}. Weights behind "
            "spikes without a surrogate gradient stay as they are."
        )
