"""Whether a model's scores are one for each class. If not, every verdict would be about others."""

import numpy as np

from ssc_geometry.data.splits import Split
from ssc_geometry.errors import InputError
from ssc_geometry.subjects.protocol import Subject

_MANY_INPUTS = 12  # Fewer often lack most classes.
_MANY_SCORES = 200  # Few tasks have more classes.
_UNLIKELY = 1e-3
_TRIED = 16


def refuse_other_count(scores: int, split: Split) -> None:
    """Refuse a number of scores that the user's or the data's own number of classes contradicts."""
    stated = split.stated_classes
    if scores < 2:
        classes = max(2, split.corpus.labels.max() + 1, stated.number if stated else 0)
        raise InputError(
            f"The model gives {scores} score, but it must give one for each of {classes} classes "
            "or more. Pass a function as readout that gives them: for one logit z, the scores "
            "0 and z."
        )
    if stated is None or stated.number in (0, scores):
        return
    if stated.by == "class_names":
        found = f"The model's scores stand for {scores} classes, but {stated.number} are named"
    else:
        found = f"The model gives {scores} scores, but {stated.by} say {stated.number} classes"
    raise InputError(f"{found}. {_remedy(scores)}")


def refuse_unlabelled_winners(subject: Subject, scores: int, split: Split) -> None:
    """Where nothing states the classes, the labels may stop far short of the scores.

    So do those of a subset. But there a classifier is right more often than it picks a score
    beyond the labels, and a population code or a hidden layer is not.
    """
    if split.stated_classes is None or split.stated_classes.number:
        return
    labels = split.corpus.labels
    classes = int(labels.max()) + 1
    by_chance = (classes / scores) ** len(labels)  # That no label is higher, if all could be.
    has_shown_all = len(labels) >= _MANY_INPUTS and labels.min() < labels.max()
    if not ((has_shown_all and by_chance < _UNLIKELY) or scores > max(_MANY_SCORES, 10 * classes)):
        return
    tried = np.random.default_rng(0).permutation(len(labels))[:_TRIED].tolist()
    with subject.adapter.evaluating():
        judge = subject.judge(subject.device)
        winners = np.array([judge.open(split[at].counts).clean_scores.argmax() for at in tried])
    beyond = np.count_nonzero(winners >= classes)
    if beyond > np.count_nonzero(winners == labels[tried]):
        raise InputError(
            f"The model gives {scores} scores, but the labels show only {classes} classes, and on "
            f"{beyond} of {len(tried)} inputs a score beyond those wins. {_remedy(scores)}"
        )


def _remedy(scores: int) -> str:
    return (
        "If the scores are not one for each class, as in a population code, pass a function as "
        f"readout that makes them so. If they are, give all {scores} their class_names."
    )
