"""Which of a checkpoint's sets of weights a request means."""

from pathlib import Path

from ssc_geometry.errors import InputError
from ssc_geometry.models.weight_sets import UNRECORDED
from ssc_geometry.records.manifest import MANIFEST, Manifest
from ssc_geometry.request import Request
from ssc_geometry.support.files import sha256_file


def checkpoint_key(request: Request, checkpoint: Path | None) -> str | None:
    """The key that was given, or else that of the study which the request goes on with."""
    if request.checkpoint_key is not None:
        if checkpoint is None:
            raise InputError(
                "checkpoint_key chooses among the weights of a checkpoint file, and this model is "
                "not loaded from one. Leave it out, or name the file with --checkpoint."
            )
        return request.checkpoint_key
    folder = request.study or request.out
    if not (checkpoint and checkpoint.is_file() and folder and (folder / MANIFEST).is_file()):
        return None
    stored = Manifest.read(folder)
    if not (stored.checkpoint and stored.weights):
        return None
    if stored.weights.sha256 != sha256_file(checkpoint):
        return None
    return stored.checkpoint.details.get("checkpoint_key") or UNRECORDED
