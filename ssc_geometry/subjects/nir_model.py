"""A NIR file or graph as a subject: a user's own model, which we build from it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from ssc_geometry.data.binding import Binding
from ssc_geometry.errors import InputError
from ssc_geometry.models.devices import local_device
from ssc_geometry.models.nir import is_nir, load_nir
from ssc_geometry.models.nir.options import checked_options
from ssc_geometry.models.nir.reading import read_graph
from ssc_geometry.models.nir.stepping import as_recorded, settled
from ssc_geometry.records.manifest import Manifest
from ssc_geometry.records.study import Study
from ssc_geometry.records.verify import find_bound_file
from ssc_geometry.request import Request
from ssc_geometry.request.kinds import is_path
from ssc_geometry.subjects.fingerprint import model_sha256
from ssc_geometry.subjects.own_model import OwnModel, recalled_readout
from ssc_geometry.subjects.protocol import Preparation


@dataclass(frozen=True)
class NirModel(OwnModel):
    @classmethod
    def load(cls, request: Request) -> Self:
        if request.reset is not None:
            raise InputError(
                "A NIR network starts every call from rest, so leave out the option reset. What a "
                'spike does to a membrane is "reset" in nir_options.'
            )
        if not request.layout.upper().startswith("BT"):
            raise InputError("A NIR network takes whole sequences, batch first. Leave out layout.")
        source = Path(request.model).expanduser() if is_path(request.model) else request.model
        as_module = replace(
            request,
            model=load_nir(source, request.nir_options),
            readout=request.readout or "sum",
            device=local_device(request.device, request.scheduler),
        )
        subject = super().load(as_module)
        if isinstance(source, Path):
            return replace(subject, binding=Binding.of_file(source))
        return replace(subject, binding=replace(subject.binding, name="NIR graph"))

    @classmethod
    def recall(cls, request: Request, study: Study) -> Self:
        """The study knows its file and its options."""
        manifest, source = study.manifest, request.model
        bound, options = manifest.checkpoint, manifest.options["nir_options"]
        if bound is None or not (bound.path if source is None else is_nir(source)):
            raise InputError(
                f"{study.folder} is a study of a NIR graph. Name its file with --model FILE.nir."
            )
        source = find_bound_file(study, bound, source, "--model") if bound.path else source
        if request.nir_options is not None and not _gives(source, request.nir_options, options):
            raise InputError(
                f"{study.folder} was made with the nir_options {options}. Leave them out."
            )
        as_before = replace(
            request,
            model=source,
            nir_options=as_recorded(options),
            layout=manifest.options["layout"],
            batch_size=manifest.options["batch_size"],
            readout=recalled_readout(request, study),
            boundaries=request.boundaries or manifest.boundaries,
        )
        subject = cls.load(as_before)
        # A graph that was given in memory is known by the module that it became.
        if not bound.path and model_sha256(subject.adapter) != bound.sha256:
            raise InputError(f"{source} is not the graph that made {study.folder}.")
        return replace(subject, binding=bound)

    def fitted_to(self, counts: np.ndarray, frame_shape: tuple[int, ...]) -> Self:
        """Its habits are ours. It gets the frames' own shape, so that it can refuse another."""
        layout = "BTCHW" if len(frame_shape) > 1 else "BTF"
        return replace(
            self,
            adapter=self.adapter.called(layout=layout, frame_shape=frame_shape, any_length=True),
        )

    def prepare(self, preparation: Preparation) -> Self:
        """The graph and its options are the model. Our own code for it may change."""
        prepared = super().prepare(preparation)
        preparation.facts.pop("model_settings", None)
        return prepared

    def describe(self, manifest: Manifest) -> None:
        super().describe(manifest)
        manifest.options["nir_options"] = self.adapter.model.nir_options
        manifest.notes += self.adapter.model.nir_notes


def _gives(source: Any, given: Any, recorded: dict[str, Any]) -> bool:
    checked = checked_options(given)
    return checked == recorded or settled(read_graph(source), checked) == recorded
