"""The values that need the archive's binary files, computed plainly from the files themselves.

It shares no code with the package: arrays are read whole, and SciPy does the statistics.
"""

import json

import numpy as np
import pandas as pd
from scipy import stats

OUTCOMES = ["preserved", "adverse", "corrective", "lateral"]
BOUNDARIES = ["stem", "attention1", "local1", "block1", "attention2", "local2", "block2"]
SEED, B = 19062027, 10_000


def interval(values, seed):
    picks = np.random.default_rng(seed).integers(0, len(values), (B, len(values)))
    return list(np.percentile(np.asarray(values, float)[picks].mean(1), [2.5, 97.5]))


def family(tests):
    """From {prefix: (contrasts, seed)}."""
    values, p = {}, []
    for prefix, (contrasts, seed) in tests.items():
        x = np.array(contrasts, float)
        signs = np.where(np.random.default_rng(seed).integers(0, 2, (B, len(x))), 1, -1)
        p.append((1 + np.sum(abs((signs * x).mean(1)) >= abs(x.mean()))) / (B + 1))
        values |= {f"{prefix}.mean": x.mean(), f"{prefix}.p": p[-1]}
        values[f"{prefix}.ci95"] = interval(x, seed + 1)
    return values | dict(
        zip((f"{t}.q" for t in tests), stats.false_discovery_control(p), strict=True)
    )


def spread(prefix, a, b):
    gaps = abs(a - b).max(1).astype(float)
    points = {"median": np.median(gaps), "p95": np.percentile(gaps, 95), "max": gaps.max()}
    return {f"{prefix}.{k}": v for k, v in (points | {"sources_above": sum(gaps > 1e-4)}).items()}


def changes(prefix, label, a, b):
    values = {
        "accuracy_a": np.mean(a == label),
        "accuracy_b": np.mean(b == label),
        "changed": sum(a != b),
        "changed_share": np.mean(a != b),
        "correct_to_wrong": sum((a == label) & (b != label)),
        "wrong_to_correct": sum((a != label) & (b == label)),
        "wrong_to_other_wrong": sum((a != label) & (b != label) & (a != b)),
    }
    return {f"{prefix}.{name}": value for name, value in values.items()}


class Oracle:
    def __init__(self, root):
        self.data = root / "data"
        self.census = self.load("neighborhood/candidates")
        self.internal = self.load("internal/activation_metrics_and_replacements")
        self.gpu = self.load("execution/validation_gpu_conditions")
        self.sources = pd.read_csv(self.data / "neighborhood/sources.csv")
        self.clean = self.load("panel/clean_scores")

    def load(self, name):
        with np.load(self.data / f"{name}.npz") as stored:
            return {k: v.astype(int) if v.dtype.kind in "iu" else v for k, v in stored.items()}

    def weighted(self):
        code, weight = self.census["transition_code"], self.census["multiplicity"]
        groups = {name: code == c for c, name in enumerate(OUTCOMES)} | {"changed": code > 0}
        for name, rows in groups.items():
            yield f"table3.{name}.unique", sum(rows)
            yield f"table3.{name}.unique_share", np.mean(rows)
            yield f"table3.{name}.weighted", weight[rows].sum()
            yield f"table3.{name}.weighted_share", weight[rows].sum() / weight.sum()
        share = weight[code == 3].sum() / weight[code > 0].sum()
        yield "figure2.lateral_of_changed.weighted_share", share
        right = pd.Series(self.census["candidate_prediction"] == self.census["label"])
        yield "s4_3.pooled.neighbor_accuracy", right.mean()
        by_source = right.groupby(self.census["source_index"]).mean()
        yield "s4_3.equal_source.neighbor_accuracy", by_source.mean()

    def traces(self):
        d, code = self.internal["trace_metrics"][:, :, 2], self.census["transition_code"]
        source, final = self.census["source_index"], d[:, 6].astype(float)
        excess, branches = {}, {}
        for c, name in enumerate(OUTCOMES):
            having = sorted(set(source[code == c]))
            rows = [(source == s) & (code == c) for s in having]
            for key, point in [("q1", 25), ("median", 50), ("q3", 75)]:
                yield f"table5.{name}.{key}", np.percentile(final[code == c], point)
                medians = [np.median(final[r]) for r in rows]
                yield f"s4_4.{name}.source_medians.{key}", np.percentile(medians, point)
            yield f"table5.{name}.source_mean", np.mean([final[r].mean() for r in rows])
            kept = [(source == s) & (code == 0) for s in having]
            for b, boundary in enumerate(BOUNDARIES if c else []):
                x = [d[r, b].mean() - d[k, b].mean() for r, k in zip(rows, kept, strict=True)]
                excess[f"table6.{boundary}.{name}"] = x, SEED + 1000 + 10 * c + b
            for k, b in [(1, 1), (2, 4)]:
                x = [d[r, b].mean() - d[r, b + 1].mean() for r in rows]
                branches[f"s4_4.attention_minus_local.block{k}.{name}"] = (
                    x,
                    SEED + 4000 + 100 * c + k,
                )
        for key, value in (family(excess) | family(branches)).items():
            yield from [(key, value), (key.replace("table6", "s4_4"), value)]
        yield "s4_4.preserved.nonzero", sum(final[code == 0] > 0)
        yield "s4_4.preserved.nonzero_share", np.mean(final[code == 0] > 0)
        yield "s4_4.preserved.pooled_mean", final[code == 0].mean()
        yield "s4_4.changed.all_nonzero", bool(all(final[code > 0] > 0))
        yield "s4_5.zero_response_candidates", sum(final == 0)

    def correlations(self):
        census, final = self.census, self.internal["trace_metrics"][:, 6, 2]
        subsets = {"all": final >= 0, "nonzero": final > 0}
        subsets["preserved_nonzero"] = (final > 0) & (census["transition_code"] == 0)
        for name, subset in subsets.items():
            found = []
            for source, scores in zip(*self.clean.values(), strict=True):
                rows = subset & (census["source_index"] == source)
                others = scores.tolist()
                margin = others.pop(census["label"][rows][0]) - max(others)
                change = census["candidate_true_class_margin"][rows].astype(float) - margin
                outputs = census["score_l2_change"][rows], abs(change), change
                found.append([stats.spearmanr(final[rows], y).statistic for y in outputs])
            yield f"table7.{name}.sources", len(found)
            for place, key in enumerate(["score_l2", "absolute_margin", "signed_margin"]):
                yield f"table7.{name}.{key}", np.median([row[place] for row in found])

    def replacements(self):
        rows = {key: v[self.census["transition_code"] > 0] for key, v in self.census.items()}
        patched, branches = self.internal["patch_prediction"], {}
        back = patched == rows["clean_prediction"][:, None]
        for b in (0, 3, 6):
            yield f"s4_6.control.{BOUNDARIES[b]}", back[:, b].mean()
        for c in (1, 2, 3):
            chosen = rows["transition_code"] == c
            targets = {"truth": patched == rows["label"][:, None], "clean": back}
            for target, hit in targets.items():
                rates = pd.DataFrame(hit[chosen]).groupby(rows["source_index"][chosen]).mean()
                means = rates[[1, 2, 4, 5]].mean()
                yield f"s4_6.{OUTCOMES[c]}.{target}_restored.min", means.min()
                yield f"s4_6.{OUTCOMES[c]}.{target}_restored.max", means.max()
            for k, b in [(1, 1), (2, 4)]:
                prefix = f"s4_6.attention_minus_local.block{k}.{OUTCOMES[c]}"
                branches[prefix] = rates[b] - rates[b + 1], SEED + 5000 + 100 * c + k
            for b in (1, 2, 4, 5) if c == 1 else ():
                yield f"table8.{BOUNDARIES[b]}.pooled", back[chosen, b].mean()
                yield f"table8.{BOUNDARIES[b]}.source_mean", rates[b].mean()
                yield f"table8.{BOUNDARIES[b]}.ci95", interval(rates[b], SEED + 2010 + b)
        yield from family(branches).items()

    def benchmarks(self):
        batch, test = (self.load(f"benchmark/{s}_batch256") for s in ("validation", "test"))
        cpu = self.load("execution/validation_cpu_singleton")
        runs = {
            "validation_batch256": (batch["labels"], batch["predictions"]),
            "test_batch256": (test["labels"], test["predictions"]),
            "validation_cpu_singleton": (cpu["label"], cpu["prediction"]),
            "validation_gpu_singleton": (self.gpu["label"], self.gpu["B1_native_prediction"]),
        }
        for name, (label, got) in runs.items():
            recall = np.array([np.mean(got[label == c] == c) for c in set(label)])
            precision = np.array([np.mean(label[got == c] == c) for c in set(label)])
            yield f"table2.{name}.correct", sum(got == label)
            yield f"table2.{name}.n", len(label)
            yield f"table2.{name}.accuracy", np.mean(got == label)
            yield f"table2.{name}.balanced_accuracy", recall.mean()
            yield f"table2.{name}.macro_f1", np.mean(2 * precision * recall / (precision + recall))
        pair = cpu["archived_B256_prediction"], cpu["prediction"]
        yield from changes("s4_1.batch256_vs_cpu", cpu["label"], *pair).items()
        rows = [list(cpu["source_index"]).index(s) for s in self.sources["source_index"]]
        got, label = batch["predictions"][rows], self.sources["label"]
        yield "s4_1.panel.correct_batch256", sum(got == label)
        yield "s4_1.panel.labels_differing", sum(got != self.sources["clean_prediction"])
        vulnerable = self.sources["adverse_unique"] > 0
        yield "s4_1.panel.adverse_sensitive_wrong_batch256", sum((got != label) & vulnerable)
        differing = self.gpu["CPU_B1_prediction"] != self.gpu["B1_native_prediction"]
        yield "s4_8.panel_clean_labels_differing", sum(differing[rows])
        equal = np.array_equal(self.gpu["B1_native_scores"][rows], self.clean["scores"])
        yield "a1.panel_scores_bitwise_equal", equal

    def controls(self):
        gpu, qk = self.gpu, self.load("execution/qk_isolation")
        keys = {"cpu": "CPU_B1", "native": "B1_native", "padded": "B1_padding_matched"}
        keys |= {"batch256": "B256", "reversed": "B256_reversed", "archived": "archived_GPU_B256"}
        runs = {name: gpu[f"{key}_prediction"] for name, key in keys.items()}
        runs |= {
            name: qk[f"qk_{name}_scores"].argmax(1) for name in ("isolated", "isolated_reversed")
        }
        for a in runs:
            for b in runs:
                for table in ("table_a1", "a1", "a3"):
                    yield from changes(
                        f"{table}.{a}_vs_{b}", gpu["label"], runs[a], runs[b]
                    ).items()
        yield "s4_1.reversed_order.changed", sum(runs["batch256"] != runs["reversed"])
        added = gpu["padded_horizon"] - gpu["native_horizon"]
        for name in ("0", "1_5", "6_10", "11_20", "21_40", "41_80", "81_up"):
            ends = [int(end) for end in name.replace("up", "999").split("_")]
            changed = (runs["native"] != runs["padded"])[(added >= ends[0]) & (added <= ends[-1])]
            yield f"table_a2.added_{name}.sources", len(changed)
            yield f"table_a2.added_{name}.changed", sum(changed)
            yield f"table_a2.added_{name}.changed_share", np.mean(changed)
        isolated, row = qk["qk_isolated_scores"], list(gpu["source_index"]).index(7942)
        same = (isolated == qk["qk_isolated_reversed_scores"]).all(1)
        yield "a3.isolated.order_invariant_sources", sum(same)
        prefix = "a3.padded_vs_isolated"
        yield f"{prefix}.source7942_classes", [runs["padded"][row], runs["isolated"][row]]
        yield from spread(f"{prefix}.score_gap", gpu["B1_padding_matched_scores"], isolated).items()

    def replay(self):
        rows = self.load("execution/candidate_replay")
        code = rows["canonical_transition_code"]
        for name, key in [("label", "prediction"), ("type", "transition_code")]:
            same = rows[f"CPU_{key}"] == rows[f"GPU_{key}"]
            yield from [
                (f"s4_8.same_{name}.n", sum(same)),
                (f"s4_8.same_{name}.share", same.mean()),
            ]
        yield from spread("s4_8.score_gap", rows["CPU_scores"], rows["GPU_scores"]).items()
        kept = rows["CPU_transition_code"][code == 1] == 1
        yield from [
            ("s4_8.adverse_kept_cpu.n", sum(kept)),
            ("s4_8.adverse_kept_cpu.share", kept.mean()),
        ]
        yield "a4.preserved_replayed", bool(any(code == 0))
        groups = {name: code == c for c, name in enumerate(OUTCOMES)} | {"total": code > 0}
        for device in ("cpu", "gpu"):
            got, kind = (
                rows[f"{device.upper()}_{key}"] for key in ("prediction", "transition_code")
            )
            yield f"s4_8.adverse_sources.{device}", sorted(set(rows["source_index"][kind == 1]))
            for name, chosen in groups.items():
                same = got == rows["canonical_candidate_prediction"]
                yield f"table_a3.{name}.{device}_same_class", sum(same[chosen])
                yield f"table_a3.{name}.{device}_same_type", sum((kind == code)[chosen])
                clean = got == rows[f"{device.upper()}_clean_prediction"]
                yield f"s4_8.back_to_clean_{device}.{name}", sum(clean[chosen])

    def replicas(self):
        results = json.loads((self.data / "replicas/summary.json").read_text())["seed_results"]
        seeds, accuracy = pd.read_csv(self.data / "replicas/source_outcomes.csv")["seed"], {}
        for name, seed in [("a", seeds.iloc[0]), ("b", seeds.iloc[-1])]:
            run = self.load(f"replicas/validation_{name.upper()}")
            accuracy[name] = np.mean(run["labels"] == run["predictions"])
            yield f"s4_7.validation_accuracy.{name}", accuracy[name]
            count = results[str(seed)]["final_trace_changed_count_preserved_sources"]
            yield f"s4_7.t1_final_layer_sources.{name}", count
        yield "s4_7.validation_accuracy.difference", accuracy["b"] - accuracy["a"]


def expected_values(root):
    oracle = Oracle(root)
    families = "weighted traces correlations replacements benchmarks controls replay replicas"
    return dict(pair for name in families.split() for pair in getattr(oracle, name)())
