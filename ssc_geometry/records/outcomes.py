"""What a score vector means for the decision. Every result is the same on every machine."""

import numpy as np

from ssc_geometry.records.schemas import Transition


def transition_codes(predictions: np.ndarray, clean_prediction: int, label: int) -> np.ndarray:
    """Eq. 4, for the candidates of one source."""
    return np.select(
        [predictions == clean_prediction, clean_prediction == label, predictions == label],
        [Transition.PRESERVED, Transition.ADVERSE, Transition.CORRECTIVE],
        Transition.LATERAL,
    ).astype(np.int8)


def class_margin(scores: np.ndarray, target: int) -> np.ndarray:
    """The score of `target` minus the best other score; NaN where there is no other class."""
    if scores.shape[-1] == 1:
        return np.full(scores.shape[:-1], np.nan, scores.dtype)
    others = scores.copy()
    others[..., target] = -np.inf
    best = np.take_along_axis(others, others.argmax(-1)[..., None], -1)  # Far quicker than `max`.
    return scores[..., target] - best[..., 0]


def top_margin(scores: np.ndarray) -> np.ndarray:
    """The best score minus the second best (Eq. 5)."""
    return class_margin(np.sort(scores, axis=-1), -1)


def score_columns(scores: np.ndarray, clean: np.ndarray, label: int) -> dict[str, np.ndarray]:
    """The margins and score changes of candidates [N,C], as columns of `candidates`."""
    predicted = int(clean.argmax())
    wide, wide_clean = scores.astype(np.float64), clean.astype(np.float64)
    change = wide - wide_clean
    lengths = np.sqrt(_dot(wide, wide) * _dot(wide_clean, wide_clean))
    columns = {
        "candidate_top1_margin": top_margin(scores),
        "candidate_clean_class_margin": class_margin(scores, predicted),
        "candidate_true_class_margin": class_margin(scores, label),
        "delta_clean_class_score": change[:, predicted],
        "delta_true_class_score": change[:, label],
        "score_l2_change": np.sqrt(_dot(change, change)),
        "score_linf_change": np.abs(change).max(axis=1),
        "score_cosine_distance": 1 - _dot(wide, wide_clean) / np.maximum(lengths, 1e-24),
    }
    return {name: values.astype(np.float32) for name, values in columns.items()}


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Summed class by class: the order of NumPy's own sums depends on the processor."""
    return np.cumsum(a * b, axis=-1)[..., -1]
