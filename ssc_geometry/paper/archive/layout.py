"""Where the archive keeps what, and which of our tables each file becomes."""

CHECKPOINT = "data/model/checkpoint.pt"
INPUTS = "data/panel/inputs.npz"
CLEAN_SCORES = "data/panel/clean_scores.npz"
PANEL = "data/panel/sources.csv"
SOURCES = "data/neighborhood/sources.csv"
CANDIDATES = "data/neighborhood/candidates.npz"
INTERNAL = "data/internal/activation_metrics_and_replacements.npz"
MOVE_SCORES = "data/search/candidate_scores.npz"
RANKS = "data/search/candidate_ranks.npz"
GRADIENTS = "data/search/runner_up_gradients.npz"
WITNESSES = "data/search/witnesses.json"
REPLICAS = "data/replicas/source_outcomes.csv"
READOUT = "data/replicas/readout_partition.csv"
REPLICA_SUMMARY = "data/replicas/summary.json"
REPLICA_VALIDATION = {name: f"data/replicas/validation_{name}.npz" for name in "AB"}
BATCHED = {
    "valid": "data/benchmark/validation_batch256.npz",
    "test": "data/benchmark/test_batch256.npz",
}
CONDITIONS = "data/execution/validation_gpu_conditions.npz"
CPU_SINGLETON = "data/execution/validation_cpu_singleton.npz"
ISOLATION = "data/execution/qk_isolation.npz"
REPLAY = "data/execution/candidate_replay.npz"
EXECUTION_SUMMARY = "data/execution/summary.json"
SUMS = "provenance/SHA256SUMS.txt"
HASHES = "provenance/manifest.json"

# An export adds its study's manifest, and whole tables for which the layout has too little room.
SUPPLEMENT = "supplement"
CENSUS_TABLES = (
    "inputs", "sources", "candidates", "traces", "replacements",
    "rankings", "gradients", "witnesses",
)  # fmt: skip

BOUNDARIES = ("stem", "attention_1", "local_1", "block_1", "attention_2", "local_2", "block_2")
OPTIONS = {"neighborhood": "adjacent", "bin_ms": 5, "selection": "the archive's panel"}
GROUP_SIZE = 256
CONDITION_KEYS = {
    "native": "B1_native",
    "padded": "B1_padding_matched",
    "batch": "B256",
    "reversed": "B256_reversed",
}
ISOLATION_KEYS = {"isolated": "qk_isolated", "isolated_reversed": "qk_isolated_reversed"}
DEVICE_KEYS = {"cpu": "CPU", "cuda": "GPU"}
READOUT_KEYS = {
    "T1_final_layer": "final_trace_changed_counts_preserved",
    "T1_earlier_only": "earlier_trace_changed_final_trace_preserved",
}
# The fields of a witness under `runner_up`, and under `all_target`.
WITNESS_KEYS = {
    "rank": ("first_adverse_rank", "rank"),
    "recorded_prediction": ("canonical_prediction", "archived_prediction"),
    "prediction": ("prediction", "actual_prediction"),
}


def benchmark_table(split: str, contract: str, device: str) -> str:
    return f"benchmark-{split}-{contract}-reference-{device}"


def input_key(source_index: int) -> str:
    return f"source_{source_index:05d}"
