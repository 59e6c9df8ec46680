"""What the pipeline and the stages may ask of a model under audit."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from ssc_geometry.engines.protocol import Engine
from ssc_geometry.models.adapter import Adapter
from ssc_geometry.records.manifest import Manifest
from ssc_geometry.records.study import Study
from ssc_geometry.request import Request
from ssc_geometry.subjects.check import check_model
from ssc_geometry.subjects.check.verdict import Finding, Verdict
from ssc_geometry.support.progress import Progress


@dataclass(frozen=True)
class Preparation:
    """What `Subject.prepare` has at hand. A new study has no folder yet.

    `stored(subject)` is the study that this run goes on with, if there is one. It takes a subject
    because the name of a default folder follows from what that subject puts in the manifest.
    `facts` go into the manifest's details, and `files` into the folder, unless it has them already.
    """

    request: Request
    samples: Sequence[np.ndarray]  # The counts of a few inputs.
    progress: Progress
    stored: Callable[["Subject"], Study | None]
    sources: Callable[[], Iterable[np.ndarray]] | None = None  # The counts of a new study's panel.
    facts: dict[str, Any] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)  # `Study.attachment` reads them back.

    def check(self, adapter: Adapter, habits: Sequence[Finding] = ()) -> Verdict:
        """Check the model on the samples, and record the findings. A failure raises CheckError."""
        verdict = check_model(adapter, self.samples, habits)
        verdict.demand_pass()
        self.facts["checks"] = [asdict(finding) for finding in verdict.findings]
        remarks = [finding for finding in verdict.findings if finding.status != "ok"]
        self.progress.note(f"Check: passed.\n{Verdict(remarks)}".rstrip())
        return verdict


@dataclass(frozen=True)
class Traits:
    """How the stages treat a subject. The defaults are for a model that nothing is known of."""

    unsupported: Mapping[str, str]  # The stages that it cannot have, each with the reason.
    benchmark_contracts: tuple[str, ...] = ("native",)
    scores_are_classes: bool = False  # By construction, so that no input need show it.
    # How many rivals the search takes. None: all of them, on every source, as the paper does.
    most_rivals: int | None = 4
    surrogate_is_copy: bool = False  # Then the search holds it to the judge's scores.
    torch_gets_cores: bool = False  # Else several inputs run side by side, each on one thread.


class Subject(Protocol):
    """A model under audit. It is frozen, and can be pickled for a cluster's workers."""

    @property
    def adapter(self) -> Adapter:
        """The model as one function from counts to scores."""

    @property
    def device(self) -> str:
        """Where it runs on this machine."""

    @property
    def traits(self) -> Traits:
        """Some are settled only by `prepare`."""

    @property
    def habits(self) -> Sequence[Finding]:
        """What `fitted_to` found."""

    def fitted_to(self, counts: np.ndarray, frame_shape: tuple[int, ...]) -> "Subject":
        """Learn from one input how it must be called. This comes before anything that runs it."""

    def on_worker(self) -> "Subject":
        """Itself, after its journey to a worker. Raises CheckError if it is another there."""

    def sizes(self, counts: np.ndarray) -> tuple[int, int]:
        """Its numbers of features and of classes, given one of its inputs."""

    def prepare(self, preparation: Preparation) -> "Subject":
        """Check it on real inputs, and settle what depends on them, such as its engine."""

    def describe(self, manifest: Manifest) -> None:
        """Bind it in the manifest: its kind, hash, contract, boundaries and options."""

    def census_devices(self) -> list[str]:
        """The devices that a census deals its sources out to."""

    def engine(self, device: str) -> Engine:
        """What evaluates its neighbors. Raises InputError if the model is past its limits."""

    def judge(self, device: str) -> Engine:
        """The model itself, one input at a time. A witness must hold here to be confirmed."""

    def classifier(self, device: str) -> Engine:
        """What gives the scores of any clean input, alone and at its own horizon."""

    def replay_engines(self) -> list[Engine]:
        """The engines on which an audit replays its records."""

    def with_gradients(self, device: str) -> Callable[[Tensor], Tensor] | None:
        """Counts [1,T,F] to the judge's scores, differentiably.

        None if it has no gradients, or if its engine's probes are `Differentiable` themselves.
        """
