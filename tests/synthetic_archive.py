"""An archive with every file of the published layout, filled with made-up numbers.

Like the real one, it has narrow and unsigned integer types, and rows in audit order in some files
and in ascending order in others. The files are written here without the package's exporter.
"""

import hashlib
import json

import numpy as np
import pandas as pd

from ssc_geometry.perturbations.neighborhoods import ADJACENT

CLASSES, FEATURES = 5, 140
BOUNDARIES = ["stem", "attention_1", "local_1", "block_1", "attention_2", "local_2", "block_2"]
METRICS = ["mean_abs_change", "rms_change", "relative_l2_change", "cosine_distance"]
METRICS += ["activity_flip_rate", "mean_signed_change"]
POLICIES = ["runner_up", "max_directional_gain", "max_predicted_target_margin"]
KINDS = {"adverse": 1, "corrective": 2, "lateral": 3}
NAMED = [1627, 9282, 1534]  # The paper's text names these as vulnerable, and 7942 in the split.
SEEDS = {"A": 900, "B": 17}


def codes_of(prediction, clean, label):
    codes = np.where(clean == label, 1, np.where(prediction == label, 2, 3))
    return np.where(prediction == clean, 0, codes).astype(np.uint8)


def renew_checksums(root):
    paths = sorted(path for path in (root / "data").rglob("*") if path.is_file())
    sums = {
        p.relative_to(root).as_posix(): hashlib.sha256(p.read_bytes()).hexdigest() for p in paths
    }
    (root / "provenance").mkdir(exist_ok=True)
    (root / "provenance/SHA256SUMS.txt").write_text("".join(f"{h}  {n}\n" for n, h in sums.items()))
    (root / "provenance/manifest.json").write_text(json.dumps({"files": sums}))


class _Writer:
    def __init__(self, root, sources, moves, utterances, classes):
        self.root, self.classes, self.rng = root, classes, np.random.default_rng(4)
        others = np.setdiff1d(np.arange(9981), [*NAMED, 7942])
        others = self.rng.permutation(others)[: utterances - 4]
        self.split = np.sort([*NAMED, 7942, *others]).astype(np.uint16)
        self.labels = self.rng.integers(classes, size=utterances).astype(np.uint8)
        self.panel = self.rng.permutation([*NAMED, *others[: sources - 3]])
        self.native = self.scores(self.labels, 0.6)
        self.rows = np.searchsorted(self.split, self.panel)
        named = np.searchsorted(self.split, NAMED)
        self.native[named] = self.scores(self.labels[named], 1)
        self.moves = moves

    def scores(self, targets, accuracy):
        scores = self.rng.random((*targets.shape, self.classes), np.float32)
        lead = self.rng.uniform(1, 9, targets.shape) * (self.rng.random(targets.shape) < accuracy)
        return scores + (np.eye(self.classes)[targets] * lead[..., None]).astype(np.float32)

    def vary(self, scores, share):
        """Rounding noise in half of the rows, and other scores in `share` of them."""
        noise = self.rng.normal(0, 1e-6, scores.shape) * (self.rng.random((len(scores), 1)) < 0.5)
        other = self.rng.random((len(scores), 1)) < share
        return np.where(other, self.rng.permuted(scores, axis=1), scores + noise).astype(np.float32)

    def put(self, name, content=None, **arrays):
        path = self.root / "data" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if arrays:
            np.savez_compressed(path, **arrays)
        elif name.endswith(".csv"):
            pd.DataFrame(content).to_csv(path, index=False)
        else:
            path.write_text(json.dumps(content))

    def one_source(self, rank, source, row):
        rng, label, clean = self.rng, self.labels[row], self.native[row]
        cells = self.moves * rng.uniform(0.6, 1.4) / 2
        shape = max(int(rng.integers(9, 20)), int(cells / FEATURES / 0.15)), FEATURES
        occupied = rng.random(shape) < cells / np.prod(shape)
        counts = (occupied * rng.integers(1, 4, shape)).astype(np.uint16)
        moves = ADJACENT.moves(counts)
        n = len(moves)
        fragile = source in NAMED or rank % 3 != 0
        changes = (rng.random(n) < rng.uniform(0.005, 0.07)) * fragile
        changes[: self.classes] = fragile
        shift = np.r_[np.arange(self.classes), rng.integers(1, self.classes, n - self.classes)]
        prediction = ((clean.argmax() + shift * changes) % self.classes).astype(np.uint8)
        columns = {
            "audit_rank": np.full(n, rank, np.uint8),
            "source_index": np.full(n, source, np.uint16),
            "candidate_index": np.arange(n, dtype=np.uint32),
            "label": np.full(n, label),
            "clean_prediction": np.full(n, clean.argmax(), np.uint8),
            "candidate_prediction": prediction,
            "transition_code": codes_of(prediction, clean.argmax(), label),
            "from_bin": moves.from_bin.astype(np.uint16),
            "to_bin": moves.to_bin.astype(np.uint16),
            "feature": moves.feature.astype(np.uint8),
            "direction": (moves.to_bin - moves.from_bin).astype(np.int8),
            "multiplicity": moves.multiplicity.astype(np.uint8),
            "time_normalized": (moves.from_bin / (len(counts) - 1)).astype(np.float32),
            "feature_normalized": (moves.feature / (FEATURES - 1)).astype(np.float32),
        }
        for name in ("top1", "clean_class", "true_class"):
            columns[f"candidate_{name}_margin"] = rng.normal(3, 3, n).astype(np.float32)
        for name in ("delta_clean_class_score", "delta_true_class_score", "score_l2_change"):
            columns[name] = rng.random(n, np.float32)
        columns |= {"score_linf_change": rng.random(n), "score_cosine_distance": rng.random(n)}
        return counts, columns

    def source_row(self, counts, moves, clean):
        code, top = moves["transition_code"], np.sort(clean)
        row = {key: int(moves[key][0]) for key in list(moves)[:5] if key != "candidate_index"}
        row |= {"clean_correct": int(row["label"] == row["clean_prediction"])}
        row |= {"clean_margin": float(top[-1] - top[-2]), "horizon_steps": len(counts)}
        row |= {"input_count": int(counts.sum()), "unique_candidates": len(code)}
        row["event_weighted_candidates"] = int(moves["multiplicity"].sum())
        row |= {"class_change_rate": np.mean(code > 0), "class_changed_unique": np.sum(code > 0)}
        for kind, value in KINDS.items():
            row |= {f"{kind}_rate": np.mean(code == value), f"{kind}_unique": np.sum(code == value)}
        groups = {"previous": moves["direction"] < 0, "next": moves["direction"] > 0}
        tertile = np.minimum(3 * moves["from_bin"].astype(int) // (len(counts) - 1), 2)
        groups |= {f"time_tertile_{i + 1}": tertile == i for i in range(3)}
        groups |= {f"feature_quartile_{i + 1}": moves["feature"] // 35 == i for i in range(4)}
        return row | {f"{n}_class_change_rate": np.mean(code[g] > 0) for n, g in groups.items()}

    def census(self):
        made = [self.one_source(i, s, self.rows[i]) for i, s in enumerate(self.panel)]
        self.each = {int(s): moves for s, (_, moves) in zip(self.panel, made, strict=True)}
        self.all = {key: np.concatenate([moves[key] for _, moves in made]) for key in made[0][1]}
        clean = self.native[self.rows]
        table = pd.DataFrame(self.source_row(*m, c) for m, c in zip(made, clean, strict=True))
        self.horizons = dict(zip(self.panel, table["horizon_steps"], strict=True))
        self.put("neighborhood/candidates.npz", **self.all)
        self.put("neighborhood/sources.csv", table)
        table["input_array_sha256"] = [hashlib.sha256(c.tobytes()).hexdigest() for c, _ in made]
        shown = "audit_rank source_index label horizon_steps input_count unique_candidates"
        self.put("panel/sources.csv", table[[*shown.split(), "input_array_sha256"]])
        self.put("panel/clean_scores.npz", source_index=self.panel, scores=clean)
        inputs = {f"source_{s:05d}": c for s, (c, _) in zip(self.panel, made, strict=True)}
        self.put("panel/inputs.npz", **inputs)
        self.put("model/checkpoint.pt", "never loaded")

    def internal(self):
        rows, changed = self.all, self.all["transition_code"] > 0
        metrics = self.rng.random((len(changed), 7, 6), np.float32)
        metrics[changed] += np.float32(0.05)
        metrics[~changed & (self.rng.random(len(changed)) < 0.12), 3:] = 0
        scores = self.scores(np.repeat(rows["clean_prediction"][changed, None], 7, axis=1), 0.6)
        scores[:, [0, 3, 6]] = self.native[self.rows[rows["audit_rank"][changed]], None]
        shared = "source_index", "candidate_index", "transition_code", "multiplicity"
        self.put(
            "internal/activation_metrics_and_replacements.npz",
            **{key: rows[key] for key in shared},
            **{f"patch_{key}": rows[key][changed] for key in shared[:2]},
            stage_names=np.array(BOUNDARIES),
            metric_names=np.array(METRICS),
            trace_metrics=metrics,
            trace_provenance=np.full(len(changed), 2, np.uint8),
            patch_scores=scores,
            patch_prediction=scores.argmax(axis=2).astype(np.uint8),
            patch_clean_class_margin=scores[..., 0],
            patch_true_class_margin=scores[..., 1],
            contract_sha256=np.array("0" * 64),
        )

    def search(self):
        order = np.sort(self.panel)
        scores = [self.rng.random((3, len(self.each[s]["label"])), np.float32) for s in order]
        ranked = [np.argsort(-part, axis=1).astype(np.uint32) for part in scores]
        common = {"source_index": order.astype(np.uint16), "policy_names": np.array(POLICIES)}
        common["source_offsets"] = np.cumsum([0, *(p.shape[1] for p in scores)], dtype=np.uint64)
        self.put("search/candidate_scores.npz", **common, move_scores=np.hstack(scores))
        clean = self.native[np.sort(self.rows)]
        extra = {"surrogate_clean_scores": clean, "rival_class": np.argsort(clean)[:, -2]}
        extra["ranked_candidate_index"] = np.hstack(ranked)
        self.put("search/candidate_ranks.npz", **common, **extra)
        horizon = np.array([self.horizons[s] for s in order])
        offsets = np.cumsum([0, *horizon * FEATURES])
        flat = {"runner_up_input_gradients": np.resize(scores[0], offsets[-1])}
        flat |= {"source_index": order, "horizon": horizon, "gradient_offsets": offsets}
        self.put("search/runner_up_gradients.npz", **flat)
        single, all_target = [], []
        for source, rankings in zip(order.tolist(), ranked, strict=True):
            for policy, best in zip(POLICIES, rankings, strict=True):
                for rank in np.flatnonzero(self.each[source]["transition_code"][best] == 1)[:1]:
                    got = int(self.each[source]["candidate_prediction"][best[rank]])
                    row = {"source_index": source, "candidate_index": int(best[rank])}
                    if policy == "runner_up":
                        row |= {"first_adverse_rank": int(rank) + 1, "prediction": got}
                        single.append(row | {"canonical_prediction": got})
                    else:
                        row |= {"policy": policy, "rank": int(rank) + 1, "actual_prediction": got}
                        all_target.append(row | {"archived_prediction": got})
        rows = {"runner_up": {"rows": single}, "all_target": {"rows": all_target}}
        self.put("search/witnesses.json", rows)

    def replicas(self):
        rng, rows, partition, results = self.rng, [], [], {}
        for name, seed in SEEDS.items():
            logits = self.scores(self.labels, 0.6)
            self.put(f"replicas/validation_{name}.npz", **self.plural(logits), logits=logits)
            for source, row in zip(self.panel, self.rows, strict=True):
                clean, label = logits[row].argmax(), self.labels[row]
                t0, t1, t3 = rng.integers(50, 99), rng.integers(50, 99), rng.integers(-3, 9).clip(0)
                counts = {"T0": t0, "T1": t1, "T2": 500 - t0 - t1 - t3, "T3": t3}
                counts |= {"adverse": t3 * (clean == label), "lateral": t3 * (clean != label)}
                rows.append(
                    {"seed": seed, "source_index": source, "label": label, "corrective": 0}
                    | {"clean_prediction": clean, "clean_correct": clean == label, **counts}
                    | {"clean_top2_margin": rng.random(), "complete": True, "candidates": 500}
                )
            for scope in ("complete_clean_correct", "complete_panel"):
                partition.append(
                    {"seed": seed, "scope": scope}
                    | {"final_trace_changed_counts_preserved": rng.integers(999)}
                    | {"earlier_trace_changed_final_trace_preserved": rng.integers(99)}
                )
            results[seed] = {"final_trace_changed_count_preserved_sources": seed % 7}
        self.put("replicas/source_outcomes.csv", rows)
        self.put("replicas/readout_partition.csv", partition)
        self.put("replicas/summary.json", {"seed_results": results})

    def plural(self, scores):
        predictions = scores.argmax(axis=1).astype(np.uint8)
        return {"source_indices": self.split, "labels": self.labels, "predictions": predictions}

    def execution(self):
        runs = {"B1_native": self.native}
        for name in ("B1_padding_matched", "B256", "B256_reversed"):
            runs[name] = self.vary(self.native, 0.2)
        cpu, archived = self.vary(self.native, 0.1), self.vary(runs["B256"], 0.05)
        added = np.array([0, 1, 5, 6, 10, 11, 20, 21, 40, 41, 80, 81], np.uint8)
        horizon = 200 - np.resize(added, len(cpu))
        self.put("benchmark/validation_batch256.npz", **self.plural(archived))
        test = self.vary(archived, 0.3)
        self.put("benchmark/test_batch256.npz", **self.plural(test), scores=test, lengths=horizon)
        who = {"source_index": self.split, "label": self.labels}
        self.put(
            "execution/validation_gpu_conditions.npz",
            **who,
            **{f"{name}_scores": scores for name, scores in runs.items()},
            **{f"{name}_prediction": s.argmax(1).astype(np.int8) for name, s in runs.items()},
            native_horizon=horizon,
            padded_horizon=np.full(len(cpu), 200, np.uint8),
            CPU_B1_prediction=cpu.argmax(1),
            archived_GPU_B256_prediction=archived.argmax(1),
        )
        single = {"prediction": cpu.argmax(1), "scores": cpu, "horizon": horizon}
        single["archived_B256_prediction"] = archived.argmax(1)
        self.put("execution/validation_cpu_singleton.npz", **who, **single)
        isolated = self.vary(runs["B1_padding_matched"], 0.1)
        both = {"qk_isolated_scores": isolated, "original_scores": runs["B256"]}
        both["original_reversed_scores"] = runs["B256_reversed"]
        both["qk_isolated_reversed_scores"] = self.vary(isolated, 0.05)
        self.put("execution/qk_isolation.npz", **who, **both)

    def replay(self):
        rows = np.flatnonzero(self.all["transition_code"])
        chosen = {key: column[rows] for key, column in self.all.items()}
        arrays = {key: chosen[key] for key in ("source_index", "candidate_index", "label")}
        arrays["canonical_candidate_prediction"] = chosen["candidate_prediction"]
        arrays["canonical_transition_code"] = chosen["transition_code"]
        recorded = self.scores(chosen["candidate_prediction"], 1)
        for device, share in [("CPU", 0.2), ("GPU", 0.05)]:
            scores, clean = self.vary(recorded, share), chosen["clean_prediction"]
            arrays |= {f"{device}_scores": scores, f"{device}_prediction": scores.argmax(1)}
            arrays[f"{device}_clean_prediction"] = clean
            arrays[f"{device}_transition_code"] = codes_of(scores.argmax(1), clean, chosen["label"])
        self.put("execution/candidate_replay.npz", geometry_row_index=rows, **arrays)

    def summaries(self):
        keys = """diagnostic_sources selected_from_historical_padding_changes
        unchanged_positive_padding_controls new_padding_changes_restored_by_excluding_extra_bins
        prefix_only_labels_different_from_native native_plus_observed_extra_changes_label
        historical_native_label_disagreements historical_padded_label_disagreements"""
        gaps = "order_score", "duplicate_x_position_score", "versus_padded_singleton"
        pairs = [
            {"pair": pair, "mode": mode, "x_source": 1, "y_source": 2, "padded_horizon": 200}
            | {"order_changed_labels": 0, **{f"{gap}_max_abs": self.rng.random() for gap in gaps}}
            for pair in range(2)
            for mode in ("original", "q", "k", "qk")
        ]
        padding = {key: 70 - 10 * place for place, key in enumerate(keys.split())}
        content = {"padding_decomposition": padding, "B_pair_controls": {"pairs": pairs}}
        self.put("execution/summary.json", {"isolation_and_replay": content})
        # These repeat other files or describe them in words, and nothing reads them.
        for name in ("search/cutoff_sensitivity.csv", "replicas/paired_sources.csv"):
            self.put(name, {"unused": [1]})
        for name in ("search/summary", "search/margin_policies", "replicas/cohorts"):
            self.put(f"{name}.json", {})
        for name in ("replicas/audit_contract", "replicas/protocol", "reference/expected_values"):
            self.put(f"{name}.json", {})


def write_archive(root, sources=24, moves=150, utterances=240, classes=CLASSES):
    """`moves` is about the number of candidates of a source."""
    writer = _Writer(root, sources, moves, utterances, classes)
    for step in ("census", "internal", "search", "replicas", "execution", "replay", "summaries"):
        getattr(writer, step)()
    renew_checksums(root)
    return root
