"""A SpikeSCR checkpoint as a subject: it has the exact engine, and every stage."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from ssc_geometry.data.binding import Binding
from ssc_geometry.engines.protocol import Engine
from ssc_geometry.errors import InputError
from ssc_geometry.models.adapter import Adapter
from ssc_geometry.models.checkpoint import state_sha256
from ssc_geometry.models.devices import every_device, local_device
from ssc_geometry.networks.spikescr.checkpoint import read_spikescr
from ssc_geometry.networks.spikescr.exact.rotary_table import has_torchs_bits
from ssc_geometry.networks.spikescr.fused import with_fused_neurons
from ssc_geometry.networks.spikescr.model import SpikeSCR
from ssc_geometry.networks.spikescr.reference import ReferenceEngine
from ssc_geometry.networks.spikescr.rotary import Rotary
from ssc_geometry.records.manifest import SPIKESCR, Manifest
from ssc_geometry.records.study import Study
from ssc_geometry.records.verify import find_bound_file
from ssc_geometry.request import ModelFactory, Request
from ssc_geometry.request.options import Group
from ssc_geometry.subjects.checkpoint_key import checkpoint_key
from ssc_geometry.subjects.protocol import Preparation, Traits
from ssc_geometry.support.resources import BUNDLED_MODEL

_ENGINES = ("auto", "exact", "reference")
_OTHER_FREQUENCIES = (
    "This study is of the exact engine, which rounds the cosines of this checkpoint's rotary "
    "frequencies differently from torch. A new study without `--engine` audits torch's function."
)


@dataclass(frozen=True)
class SpikeSCRCheckpoint:
    model: SpikeSCR
    binding: Binding
    device: str = "cpu"
    contract: str = "exact"
    dense: bool = False
    weight_set: str | None = None  # Its name in a file of several, unless it is the usual one.

    habits = ()

    @classmethod
    def load(cls, request: Request) -> Self:
        if ignored := [x for x in request.changed(Group.OWN_MODEL) if x != "checkpoint_key"]:
            raise InputError(
                f"The option {ignored[0]} is for a model of your own, not for SpikeSCR."
            )
        return cls._read(Path(request.model).expanduser(), request)

    @classmethod
    def recall(cls, request: Request, study: Study) -> Self:
        if isinstance(request.model, ModelFactory):
            raise InputError(f"{study.folder} is not a study of your own model. Leave out --model.")
        path = find_bound_file(study, study.manifest.checkpoint, request.model, "--checkpoint")
        subject = cls._read(path, request)
        if subject.weight_set != study.manifest.options.get("checkpoint_key"):
            raise InputError(
                f"{study.folder} was made from another set of the weights in {path}. "
                "Leave out --checkpoint-key."
            )
        return subject

    @classmethod
    def _read(cls, path: Path, request: Request) -> Self:
        if request.engine not in _ENGINES:
            raise InputError(
                f"The engine {request.engine} is for a model of your own. "
                "SpikeSCR has exact and reference."
            )
        device = local_device(request.device, request.scheduler)
        key = checkpoint_key(request, path)
        model, weight_set = read_spikescr(path, key)
        binding = Binding.of_file(path, state_sha256=state_sha256(model), shape=asdict(model.shape))
        if key:
            binding.details["checkpoint_key"] = key
        contract = request.engine
        if contract == "auto":
            contract = "exact" if _has_standard_frequencies(model) else "reference"
        return cls(model, binding, device, contract, request.dense, weight_set)

    @property
    def adapter(self) -> Adapter:
        return Adapter(self.model)

    @property
    def traits(self) -> Traits:
        lacking = {"search": "a model with one class has no rival to move toward"}
        return Traits(
            unsupported=lacking if self.model.shape.classes == 1 else {},
            benchmark_contracts=("native", "batch"),
            scores_are_classes=True,
            most_rivals=None,
            surrogate_is_copy=True,
        )

    def fitted_to(self, counts: np.ndarray, frame_shape: tuple[int, ...]) -> Self:
        return self

    def on_worker(self) -> Self:
        return self

    def sizes(self, counts: np.ndarray) -> tuple[int, int]:
        return self.model.shape.features, self.model.shape.classes

    def prepare(self, preparation: Preparation) -> Self:
        """Its code is ours and its weights are bound by hash, so one check a study will do."""
        stored = preparation.stored(self)
        checked_before = stored is not None and "checks" in stored.manifest.details
        if not (checked_before or preparation.request.study):
            preparation.check(Adapter(with_fused_neurons(self.model)))  # The same spikes, sooner.
        if preparation.request.engine == "auto" and self.contract == "reference":
            # A study keeps its engine. The name of a default folder depends on it.
            on_exact = replace(self, contract="exact")
            stored = stored or preparation.stored(on_exact)
            if stored and stored.manifest.contract == "exact":
                return on_exact
        return self

    def describe(self, manifest: Manifest) -> None:
        manifest.subject_kind = SPIKESCR
        manifest.contract, manifest.checkpoint = self.contract, self.binding
        manifest.boundaries = list(self.model.shape.boundaries)
        manifest.control_boundaries = list(self.model.shape.control_boundaries)
        if self.binding.path == BUNDLED_MODEL.name:
            manifest.notes.append("The bundled model knows 13 words. It is not the paper's.")
        if self.weight_set:  # The file's hash does not tell its sets apart.
            manifest.options["checkpoint_key"] = self.weight_set
        if self.contract == "exact" and not _has_standard_frequencies(self.model):
            manifest.notes.append(_OTHER_FREQUENCIES)

    def census_devices(self) -> list[str]:
        return every_device(self.device)

    def engine(self, device: str) -> Engine:
        if self.contract == "reference":
            return self.judge(device)
        # Importing numba takes a while.
        from ssc_geometry.networks.spikescr.exact.engine import ExactEngine

        return ExactEngine(self.model, device, self.dense)

    def judge(self, device: str) -> Engine:
        return ReferenceEngine(self.model, device)

    def classifier(self, device: str) -> Engine:
        return self.engine(device)

    def replay_engines(self) -> list[Engine]:
        """The census's engine and the reference; on a GPU host, on both devices."""
        devices = dict.fromkeys([self.device, "cpu"])
        return [build(device) for build in (self.engine, self.judge) for device in devices]

    def with_gradients(self, device: str) -> SpikeSCR:
        return with_fused_neurons(self.model).to(device)


def _has_standard_frequencies(model: SpikeSCR) -> bool:
    """Only for these does the exact engine have torch's cosines, whose last bits flip spikes."""
    rotaries = [part for part in model.modules() if isinstance(part, Rotary)]
    return all(has_torchs_bits(part.freqs.numpy(force=True)) for part in rotaries)
