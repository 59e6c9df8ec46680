"""A study's own graph as a subject. It replays the study where the model is not at hand."""

from dataclasses import dataclass
from typing import NoReturn, Self

import numpy as np
from torch import Tensor

from ssc_geometry.errors import InputError
from ssc_geometry.models.adapter import Adapter
from ssc_geometry.models.devices import choose_device
from ssc_geometry.records.study import Study
from ssc_geometry.request import Request
from ssc_geometry.subjects.exact_form import GRAPH_FILE, stored_form
from ssc_geometry.subjects.own_model import OwnModel
from ssc_geometry.subjects.protocol import Preparation


@dataclass(frozen=True)
class StoredGraph(OwnModel):
    @staticmethod
    def suffices(request: Request, study: Study) -> bool:
        only_replays = set(request.stages or ["census"]) <= {"replay", "report"}
        names_a_model = request.model is not None or request.checkpoint_key is not None
        wants_graph = not names_a_model and request.engine in ("auto", "exact")
        return only_replays and wants_graph and GRAPH_FILE in study.manifest.attachments

    @classmethod
    def recall(cls, request: Request, study: Study) -> Self:
        assert study.manifest.checkpoint is not None
        form, wanted = stored_form(study, request.dense), choose_device(request.device or "cpu")
        return cls(Adapter(_absent_model), study.manifest.checkpoint, exact=form, wanted=wanted)

    def fitted_to(self, counts: np.ndarray, frame_shape: tuple[int, ...]) -> Self:
        return self

    def prepare(self, preparation: Preparation) -> Self:
        return self._with_device(preparation)


def _absent_model(counts: Tensor) -> NoReturn:
    raise InputError("A study's graph only replays it. Name the model itself with --model.")
