"""A model's scores must be one for each of the data's classes."""

import numpy as np
import pytest
import tonic
import torch
from torch.utils.data import ConcatDataset, Subset

from ssc_geometry.data.event_writer import write_events
from ssc_geometry.errors import InputError
from ssc_geometry.request import Request
from ssc_geometry.subjects.kinds import check_fit, load_subject


def fit(scores, inputs, labels=None, neurons_a_class=1, **options):
    """The model knows the class, which is the number of counts. Its last neuron for that wins."""

    def model(x):
        winner = (x.sum((1, 2))[:, None] + 1) * neurons_a_class - 1
        return -(torch.arange(scores) - winner).abs()

    request = Request(model, inputs, labels, **options)
    with request.open_inputs() as split:
        return check_fit(load_subject(request).fitted_to(split[0].counts, split.frame_shape), split)


def examples(count):
    labels = np.arange(count) % 3
    return [np.array([[label, 0], [0, 0], [0, 0]]) for label in labels], labels


def declaring(**attributes):
    return type("Dataset", (list,), attributes)(zip(*examples(4), strict=True))


@pytest.mark.parametrize("scores", [2, 4, 30])
def test_scores_that_the_datas_classes_contradict_are_refused(scores, tmp_path):
    inputs, labels = examples(2)
    named = declaring(classes=["a", "b", "c"])
    write_events(tmp_path / "a.h5", [([0, 0.02], [1, 699])], [0], ["a", "b", "c"])
    for data, options in [
        ((named,), {}),
        ((declaring(class_to_idx={"a": 0, "c": 2, "b": 1}),), {}),
        ((declaring(num_classes=3),), {}),
        ((Subset(ConcatDataset([named, tonic.MemoryCachedDataset(named)]), [0, 4]),), {}),
        ((inputs, np.eye(3)[labels]), {}),
        ((inputs, labels), {"class_names": ["a", "b", "c"]}),
        ((tmp_path / "a.h5",), {}),
        ((tmp_path / "a.h5",), {"steps": 4}),
    ]:
        with pytest.raises(InputError, match=rf"\b{scores} .* 3 .*readout"):
            fit(scores, *data, **options)
    assert fit(3, named) == 3
    assert fit(scores, Subset(named, [0, 1]), class_names=range(scores)) == scores


def test_one_score_is_no_classification():
    with pytest.raises(InputError, match=r"1 score.* 2 classes.*readout"):
        fit(1, *examples(1))


@pytest.mark.parametrize(("scores", "inputs"), [(30, 12), (6, 60), (3000, 2)])
def test_a_population_code_is_told_from_a_subset_of_the_classes(scores, inputs):
    with pytest.raises(InputError, match=rf"{scores} scores.* [23] classes.*readout"):
        fit(scores, *examples(inputs), neurons_a_class=scores // 3)
    assert fit(scores, *examples(inputs)) == scores


def test_a_few_inputs_or_new_labels_say_nothing_of_the_classes():
    assert fit(35, *examples(6), neurons_a_class=10) == 35
    relabelled = tonic.MemoryCachedDataset(
        declaring(classes=["a", "b", "c"]), target_transform=lambda label: label % 2
    )
    assert fit(2, relabelled) == 2
