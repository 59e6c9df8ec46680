"""What a request holds: every option, with its default, group, kind and help."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ssc_geometry.data.binning import PAPER_BINNING
from ssc_geometry.data.clock import MILLISECONDS
from ssc_geometry.data.panel import PAPER_SEED
from ssc_geometry.data.splits import Panel
from ssc_geometry.perturbations.neighborhoods import Moves, Neighborhood
from ssc_geometry.request import kinds
from ssc_geometry.request.options import Group, option


class Unsaid:
    """A default that can be told from the same number given by the user."""


class _UnsaidInt(Unsaid, int): ...


class _UnsaidFloat(Unsaid, float): ...


@dataclass(frozen=True, eq=False)
class Fields:
    """Each `option` is a keyword of `audit()`, and a flag of the commands that take its group."""

    model: Any = None  # A callable, a ModelFactory, a NIR graph, or a checkpoint's or NIR path.
    inputs: Any = None  # Arrays, a dataset, a Split, or the path of an event file.
    labels: Any = None
    out: Path | None = None
    study: Path | None = None  # One to add stages to. It recalls its own model and inputs.
    command: str = "audit"  # Begins the name of the default folder.
    has_panel: bool = True  # False for a study of a whole split, in which nothing is perturbed.

    bin_ms: float = option(
        _UnsaidFloat(PAPER_BINNING.bin_ms),
        Group.INPUTS,
        kinds.POSITIVE_NUMBER,
        "A time bin, in milliseconds. Counts have none unless it is given.",
    )
    channel_group: int = option(
        _UnsaidInt(PAPER_BINNING.channel_group),
        Group.INPUTS,
        kinds.COUNT,
        "Cochlear channels to a feature. Unless given, only the 700 of SHD and SSC are grouped.",
    )
    time_unit: str | None = option(
        None,
        Group.INPUTS,
        kinds.one_of(*MILLISECONDS),
        "The unit of the events' times. Default: s in an event file, else us, as in Tonic.",
    )
    time_origin: float | None = option(
        None,
        Group.INPUTS,
        kinds.NUMBER,
        "The time at which bins start, in time_unit. Default: each input's first event.",
    )
    time_axis: int | None = option(
        None, Group.INPUTS, kinds.AXIS, "Which axis of one input of counts is time. Default: 0."
    )
    sensor_size: Sequence[int] | None = option(
        None,
        Group.INPUTS,
        kinds.SENSOR_SIZE,
        "Width, height and polarities; of a cochlea, its channels, 1, 1. Default: the dataset's.",
    )
    steps: int | None = option(
        None,
        Group.INPUTS,
        kinds.COUNT,
        "Bins for every input of events; later events are left out. Default: as many as it needs.",
    )
    saturate: bool = option(
        False,
        Group.INPUTS,
        kinds.SWITCH,
        "For a model of binary input: no cell of an input or a neighbor goes above 1.",
    )
    class_names: Sequence[str] = option(
        (),
        Group.INPUTS,
        kinds.list_of(kinds.TEXT),
        "One for each of the model's scores, in their order. Default: the data's own.",
    )

    engine: str = option(
        "auto",
        Group.ENGINE,
        kinds.one_of("auto", "exact", "general", "reference"),
        "What evaluates the neighbors. exact gives the same bits on any processor, and is far "
        "quicker than general, the model itself in batches. auto takes exact if the model can "
        "have it. reference is SpikeSCR's float32 path.",
    )
    dense: bool = option(
        False, Group.ENGINE, kinds.SWITCH, "Run the exact engine's definition, not its kernels."
    )

    layout: str = option(
        "BTF",
        Group.OWN_MODEL,
        kinds.TEXT,
        "The axes of the model's input: batch B, time T, and features F or frames CHW, in any "
        "order, such as TBF or BCTHW. BF or BCHW for one step a call.",
    )
    readout: str | Callable[[Any], Any] | None = option(
        None,
        Group.OWN_MODEL,
        kinds.NAME_OR_FUNCTION,
        "For outputs at every step: sum, mean, max, last or softmax_sum. In Python, also a "
        "function from whatever the model returns to scores.",
    )
    reset: str | Callable[[], Any] | None = option(
        None,
        Group.OWN_MODEL,
        kinds.NAME_OR_FUNCTION,
        "The name of a method that returns the model to rest; in Python, also a function. "
        "Most models need none: the check finds their state.",
    )
    boundaries: Sequence[str] = option(
        (),
        Group.OWN_MODEL,
        kinds.list_of(kinds.TEXT, lone_name_ok=True),
        "The modules to trace and replace, named as in model.named_modules(). Default: on the "
        "exact engine, its spiking layers. none traces nothing.",
    )
    batch_size: int | None = option(
        None,
        Group.OWN_MODEL,
        kinds.COUNT,
        "Inputs a call, if the check finds batches safe. Default: up to 128.",
    )
    checkpoint_key: str | None = option(
        None,
        Group.OWN_MODEL,
        kinds.TEXT,
        "Which of a checkpoint's sets of weights to load, if several fit, such as state_dict_ema.",
    )
    nir_options: Mapping[str, Any] | None = option(
        None,
        Group.OWN_MODEL,
        kinds.SETTINGS,
        "What a NIR file leaves unsaid: the library that exported it, or dt, reset, spikes and "
        "more. A flag takes library=snntorch,dt=1e-4 or JSON. See docs/nir.md.",
    )

    device: str | None = option(
        None,
        Group.MACHINE,
        kinds.TEXT,
        "cpu or cuda. Default: a GPU if there is one, but a model given in Python stays where "
        "it is.",
    )
    workers: int | None = option(None, Group.MACHINE, kinds.COUNT, "Threads. Default: all cores.")

    sources: int | str | Panel | None = option(
        None,
        Group.PANEL,
        kinds.PANEL,
        "The size of a label-stratified panel to audit, or all. Default: all in Python, and 100 "
        "on the command line.",
    )
    source_ids: Sequence[int] | None = option(
        None, Group.PANEL, kinds.list_of(kinds.ROW), "Audit these rows of the inputs."
    )
    seed: int = option(
        PAPER_SEED, Group.PANEL, kinds.SEED, "Seeds the panel, attacks, noise, and a random start."
    )

    neighborhood: str | Neighborhood | Callable[[np.ndarray], Moves] = option(
        "adjacent",
        Group.CENSUS,
        kinds.NEIGHBORHOOD,
        "adjacent, shift:K, feature, pixel, polarity, delete, insert, or a function from counts to "
        "Moves, which the command line names as MODULE:FUNCTION.",
    )
    outcomes_only: bool = option(
        False, Group.CENSUS, kinds.SWITCH, "Keep no scores, traces or replacements."
    )
    verdict_only: bool = option(
        False,
        Group.CENSUS,
        kinds.SWITCH,
        "Only find the robust accuracy: skip wrong sources, and leave each of the others at its "
        "first strict break. This is no census, and gives no rates.",
    )
    allow_test_split: bool = option(
        False, Group.CENSUS, kinds.SWITCH, "Perturb an event file that is named *_test.h5."
    )
    scheduler: str | None = option(
        None,
        Group.CENSUS,
        kinds.TEXT,
        "The address of a dask scheduler for the census, the attacks, jitter and noise.",
    )

    stages: Sequence[str] | None = option(
        None,
        Group.STAGES,
        kinds.list_of(kinds.TEXT, lone_name_ok=True),
        "After the check, run only these stages and those that they need. report is one of "
        "them. Default: all that apply.",
    )
    max_moves: int | None = option(
        None,
        Group.STAGES,
        kinds.COUNT,
        "Adds the stage attack, which looks for up to so many moves that break each source.",
    )
    attack_budget: int | None = option(
        None,
        Group.STAGES,
        kinds.COUNT,
        "Evaluations a source for the attack's search, and as many again for its proof. Default: "
        "120,000 on an exact engine, 51,200 for SpikeSCR on a CPU, and 10,000 on other engines. "
        "For each of the budgets it is 20,000, on any engine.",
    )
    budgets: Sequence[str] | None = option(
        None,
        Group.STAGES,
        kinds.list_of(kinds.BUDGET, lone_name_ok=True),
        "Adds the stage budgets, an attack within each: radius:N or radius:10ms, total:N, "
        "retimed:N or flipped:N.",
    )
    whole_cells: bool = option(
        False,
        Group.STAGES,
        kinds.SWITCH,
        "Under a budget, a cell's counts move as one event, and no two share a cell. saturate "
        "implies it.",
    )
    target: int | str | None = option(
        None,
        Group.STAGES,
        kinds.TARGET,
        "A budget's attack succeeds only if this class wins: its number, or random.",
    )
    jitter_ms: Sequence[float] | None = option(
        None,
        Group.STAGES,
        kinds.list_of(kinds.DEVIATION),
        "Adds the stage jitter: standard deviations of noise on each event's time, in ms.",
    )
    noise: Sequence[str] | None = option(
        None,
        Group.STAGES,
        kinds.list_of(kinds.NOISE, lone_name_ok=True),
        "Adds the stage noise: drop:P, background:MEAN or background:2Hz, and hot:N.",
    )
    jitter_draws: int = option(
        32, Group.STAGES, kinds.COUNT, "Draws for each source, and each jitter or noise."
    )
    population: int | str | None = option(
        None,
        Group.STAGES,
        kinds.COUNT_OR_ALL,
        "How many inputs the benchmark and the controls take, the panel first, or all. Default: "
        "three for each source, from 16 to 300.",
    )
    group_size: int = option(
        64, Group.STAGES, kinds.COUNT, "Inputs to a padded batch, in the benchmark and controls."
    )
    benchmark_contract: str | None = option(
        None,
        Group.STAGES,
        kinds.one_of("native", "batch"),
        "Benchmark only each input alone at its own horizon (native), or only padded batches.",
    )
    test_data: Path | None = option(
        None, Group.STAGES, kinds.PATH, "An event file to benchmark, and never to perturb."
    )
    replay_all: bool = option(
        False,
        Group.STAGES,
        kinds.SWITCH,
        "Replay every class-changing candidate, on the slow engines too.",
    )
    replica_checkpoints: Sequence[Path] | None = option(
        None,
        Group.STAGES,
        kinds.TWO_PATHS,
        "Two count-readout networks, from `train --recipe replica`. Default: the bundled pair.",
    )

    quiet: bool = option(False, Group.TERMINAL, kinds.SWITCH, "Print nothing.")
