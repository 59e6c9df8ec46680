"""A model under audit, behind one protocol. Only this file asks which kind of model it is."""

from ssc_geometry.data.corpus import check_corpus
from ssc_geometry.data.splits import Split
from ssc_geometry.errors import InputError
from ssc_geometry.models.nir import is_nir
from ssc_geometry.records.manifest import OWN_MODEL
from ssc_geometry.records.study import Study
from ssc_geometry.request import Request
from ssc_geometry.request.kinds import is_path
from ssc_geometry.subjects.classes import refuse_other_count, refuse_unlabelled_winners
from ssc_geometry.subjects.nir_model import NirModel
from ssc_geometry.subjects.own_model import OwnModel
from ssc_geometry.subjects.protocol import Subject
from ssc_geometry.subjects.spikescr import SpikeSCRCheckpoint
from ssc_geometry.subjects.stored_graph import StoredGraph


def load_subject(request: Request) -> Subject:
    if is_nir(request.model):
        return NirModel.load(request)
    _refuse_nir_options(request)
    if is_path(request.model):
        return SpikeSCRCheckpoint.load(request)
    return OwnModel.load(request)


def recall_subject(request: Request, study: Study) -> Subject:
    """The model that made a study. Another one is refused."""
    if request.nir_options is None and StoredGraph.suffices(request, study):
        return StoredGraph.recall(request, study)
    if "nir_options" in study.manifest.options:
        return NirModel.recall(request, study)
    _refuse_nir_options(request)
    if study.manifest.subject_kind == OWN_MODEL:
        return OwnModel.recall(request, study)
    return SpikeSCRCheckpoint.recall(request, study)


def _refuse_nir_options(request: Request) -> None:
    if request.nir_options is not None:
        raise InputError("nir_options are for a NIR file or graph. Leave them out for this model.")


def check_fit(subject: Subject, split: Split) -> int:
    """Refuse an input that is broken, or that the model cannot take. Returns its classes."""
    features, classes = subject.sizes(split[0].counts)
    refuse_other_count(classes, split)
    check_corpus(split.corpus, features, classes)
    if not subject.traits.scores_are_classes:
        refuse_unlabelled_winners(subject, classes, split)
    return classes
