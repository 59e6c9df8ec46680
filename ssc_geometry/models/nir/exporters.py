"""What each library's exporter writes, so that a file can show who wrote it, and for which step.

Every test here is a fact about an exporter's source: snnTorch 0.8.1 to 1.0.0, Norse 1.1.0,
sinabs 3.1.3, Rockpool 3.1.0 and spikingjelly 2.0.0.
"""

import numpy as np
from scipy.special import lambertw

from ssc_geometry.models.nir.reading import Graph, Node

INTEGRATORS = ("I", "IF")
SPIKING = ("IF", "LIF", "CubaLIF")
CURRENT_BASED = ("CubaLI", "CubaLIF")
NEURONS = (*INTEGRATORS, "LI", "LIF", *CURRENT_BASED)
SNNTORCH_STEP = 1e-4
NORSE_STEP = 1e-3
SPIKINGJELLY_STEP = 1e-4


def neurons_of(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes.values() if node.kind in NEURONS]


def tau_key(node: Node) -> str:
    return "tau_mem" if node.kind in CURRENT_BASED else "tau"


def tau_and_r(node: Node) -> tuple[np.ndarray, np.ndarray]:
    tau, r = node.arrays(tau_key(node), "r")
    return tau, r


def is_near(values: np.ndarray | float, others: np.ndarray | float) -> bool:
    """Equal but for a few roundings in float32."""
    return bool(np.allclose(values, others, rtol=2e-6, atol=0))


def has_unit_gain(node: Node) -> bool:
    """As Norse and sinabs write every neuron."""
    gains = node.array("r", finite=False), node.array("w_in", default=1, finite=False)
    return all((gain == 1).all() for gain in gains)


def snntorch_wrote(node: Node) -> bool:
    """It writes τ = dt / (1 − beta) and r = τ / dt."""
    if node.kind not in ("LIF", "CubaLIF"):
        return False
    tau, r = tau_and_r(node)
    return is_near(tau, r * SNNTORCH_STEP)


def is_snntorch_recurrent(node: Node, graph: Graph) -> bool:
    """RLeaky and RSynaptic become the two nodes NAME.lif and NAME.w_rec."""
    loop = (node.name.removesuffix(".lif") + ".w_rec", node.name)
    return node.name.endswith(".lif") and loop in graph.edges and snntorch_wrote(node)


def is_early_snntorch(graph: Graph) -> bool:
    """Before 0.8.1, as for the NIR paper. It widened every beta, not only a recurrent layer's."""
    for node in filter(snntorch_wrote, neurons_of(graph)):
        if node.is_double(tau_key(node)) and not is_snntorch_recurrent(node, graph):
            beta = 1 - SNNTORCH_STEP / tau_and_r(node)[0]
            if np.allclose(beta, beta.astype(np.float32), rtol=1e-12, atol=0):
                return True
    return False


def rockpool_step(node: Node) -> float | None:
    """It writes r = τ·exp(−dt/τ)/dt, which has one solution for dt. None if neurons disagree."""
    if node.kind not in ("LI", "LIF", "CubaLIF"):
        return None
    tau, r = tau_and_r(node)
    if not (np.isfinite(tau * r) & (tau > 0) & (r > 0)).all():
        return None
    steps = tau * lambertw(1 / r).real
    step = float(f"{np.median(steps):.6g}")
    return step if np.allclose(steps, step, rtol=1e-5, atol=0) else None


def spikingjelly_wrote(node: Node) -> bool:
    """All neurons of a layer are alike, and a LIFNode leaks toward the value that it resets to."""
    if node.kind not in SPIKING or not node.is_double("r"):
        return False
    keys = {"r", "tau", "tau_mem", "tau_syn", "v_threshold"} & node.fields.keys()
    if any(len(np.unique(node.array(key, finite=False))) != 1 for key in keys):
        return False
    if node.kind == "LIF":
        return is_near(node.array("v_leak"), node.array("v_reset", default=0).mean())
    if node.kind == "CubaLIF":
        tau, r = tau_and_r(node)
        w_in = node.array("w_in", default=1, finite=False)
        return is_near(node.array("tau_syn", finite=False).mean() * r, w_in.mean() * tau)
    return True


def spikingjelly_step(node: Node) -> float | None:
    """None for a LIFNode with decay_input, whose r is 1 for any step."""
    r = float(node.array("r", finite=False).mean())
    if r <= 0 or (node.kind == "LIF" and r == 1):
        return None
    step = 1 / r if node.kind == "IF" else tau_and_r(node)[0].mean() / r
    return float(f"{step:.15g}")


def shortest_tau(nodes: list[Node]) -> float:
    keys = ("tau", "tau_mem", "tau_syn")
    taus = [node.array(key, finite=False) for node in nodes for key in keys if key in node.fields]
    return min((float(tau.min()) for tau in taus), default=np.inf)
