"""Small studies whose outcomes are given by hand, for tests of what reads a study."""

import numpy as np

from ssc_geometry.perturbations.neighborhoods import ADJACENT, NOWHERE
from ssc_geometry.records.manifest import Manifest
from ssc_geometry.records.outcomes import top_margin, transition_codes
from ssc_geometry.records.study import Study
from ssc_geometry.records.writer import write_study

COUNTS = np.array([[1, 0, 0], [0, 2, 0], [0, 0, 1], [3, 0, 0]], np.uint16)  # Six adjacent moves.


def source(label=0, clean=0, flips=None, counts=COUNTS):
    """`flips` maps a candidate's index to the class that it gets."""
    return {"label": label, "clean": clean, "flips": flips or {}, "counts": counts}


def make_study(folder, sources, classes=3, neighborhood=ADJACENT, contract="exact", **described):
    """An outcome-only study, with no scores, traces or later stages."""
    options = {"neighborhood": neighborhood.name, "bin_ms": 5}
    with write_study(folder, Manifest(contract, options=options, **described)) as writer:
        inputs, candidates = (writer.table(n, bit_exact=True) for n in ("inputs", "candidates"))
        rows = []
        for index, made in enumerate(sources):
            counts, label, clean = made["counts"], made["label"], made["clean"]
            moves = neighborhood.moves(counts)
            prediction = np.full(len(moves), clean)
            prediction[list(made["flips"])] = list(made["flips"].values())
            codes = transition_codes(prediction, clean, label)
            shape = {"horizon_steps": counts.shape[0], "features": counts.shape[1]}
            flat = {"source_index": index, "label": label, "counts": counts.reshape(1, -1)}
            inputs.write(index, flat | shape)
            columns = {k: np.ma.masked_equal(v, NOWHERE) for k, v in vars(moves).items()}
            columns |= {"source_index": index, "candidate_index": np.arange(len(moves))}
            columns |= {"candidate_prediction": prediction, "transition_code": codes}
            candidates.write(index, columns | {"scores": None})
            rows.append(_row(index, made, codes, moves.multiplicity, classes))
        inputs.finish()
        candidates.finish()
        writer.put("sources", {key: [row[key] for row in rows] for key in rows[0]}, bit_exact=True)
    return Study(folder)


def _row(index, made, codes, weights, classes):
    scores = np.eye(classes, dtype=np.float32)[made["clean"]] * (1 + index)
    row = {"audit_rank": index, "source_index": index, "label": made["label"]}
    row |= {"clean_prediction": made["clean"], "clean_correct": made["clean"] == made["label"]}
    row |= {"clean_margin": float(top_margin(scores)), "clean_scores": scores}
    row |= {"horizon_steps": len(made["counts"]), "input_count": made["counts"].sum()}
    row |= {"unique_candidates": len(codes), "event_weighted_candidates": weights.sum()}
    for code, name in enumerate(["adverse", "corrective", "lateral"], 1):
        row[f"{name}_unique"] = np.sum(codes == code)
        row[f"{name}_weighted"] = weights[codes == code].sum()
    digest = made["counts"].tobytes().hex()[:64]
    return row | {"class_changed_unique": np.sum(codes > 0), "input_array_sha256": digest}
