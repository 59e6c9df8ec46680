"""A user's own model as a subject: any callable, on the exact engine if it has a graph."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
from torch import Tensor, nn

from ssc_geometry.data.binding import Binding
from ssc_geometry.engines.general import GeneralEngine
from ssc_geometry.engines.graph.engine import GraphEngine
from ssc_geometry.engines.protocol import Engine
from ssc_geometry.errors import CheckError, InputError
from ssc_geometry.models.adapter import Adapter, ModelError
from ssc_geometry.models.convention import READOUTS, Convention, name_of
from ssc_geometry.models.devices import device_kind, every_device, local_device
from ssc_geometry.models.spikes import default_boundaries
from ssc_geometry.models.weights import load_weights
from ssc_geometry.records.manifest import OWN_MODEL, Manifest
from ssc_geometry.records.study import Study
from ssc_geometry.records.verify import find_bound_file
from ssc_geometry.request import ModelFactory, Request
from ssc_geometry.subjects.check import check_model, settle_convention
from ssc_geometry.subjects.check.reading import with_modules
from ssc_geometry.subjects.check.runs import PROBE_STEPS, Cost, excerpt
from ssc_geometry.subjects.check.verdict import ROUNDING, Finding, gaps
from ssc_geometry.subjects.checkpoint_key import checkpoint_key
from ssc_geometry.subjects.exact_form import ExactForm, choose_form
from ssc_geometry.subjects.fingerprint import model_sha256, settings
from ssc_geometry.subjects.own_gradients import differentiable, why_no_gradients
from ssc_geometry.subjects.placement import on_the_cpu, placed
from ssc_geometry.subjects.protocol import Preparation, Traits
from ssc_geometry.support.importing import import_named

_LARGEST_BATCH, _CELLS_A_BATCH = 128, 2**24
_VALUES_OF_EXAMPLES = 2**28
_UNSUPPORTED = {"controls": "they are SpikeSCR's; the check covers batches and padding"}


@dataclass(frozen=True)
class OwnModel:
    adapter: Adapter
    binding: Binding
    boundaries: tuple[str, ...] = ()
    batch_size: int | None = None  # Settled by `prepare`.
    exact: ExactForm | None = None  # Likewise.
    no_gradients: str | None = None  # Likewise: the reason, if it has none.
    wanted: str | None = None  # The engine's device, which need not be the model's. Likewise.
    seed: int = 0  # Of the draw, if the model starts at random.
    time_axis: int = 0  # Of an input, as the user gave it.
    habits: tuple[Finding, ...] = ()
    sha256_with_state: str | None = None  # Release 1.0 bound its studies by this.
    examples: tuple[tuple[np.ndarray, np.ndarray], ...] = ()  # A few inputs, with their scores.

    @classmethod
    def load(cls, request: Request) -> Self:
        if request.engine == "reference":
            raise InputError(
                "The engine reference is for SpikeSCR. A model of your own runs in its own "
                "arithmetic on the engine general."
            )
        model = request.model
        weights = model.weights if isinstance(model, ModelFactory) else None
        key = checkpoint_key(request, weights)
        is_placed = request.device is None and not isinstance(model, ModelFactory)  # By its user.
        wanted = None if is_placed else local_device(request.device, request.scheduler)
        if isinstance(model, ModelFactory):
            model = _build(model, key)
        # For the exact engine only the kernels go to a card, so a module may stay where it is.
        may_stay = isinstance(model, nn.Module) and request.engine != "general"
        device = None if may_stay and device_kind(wanted or "") == "cuda" else wanted
        adapter = Adapter(model, Convention(request.layout, request.readout, request.reset), device)
        details = {  # They let a later stage build the same model again.
            "reset": request.reset if isinstance(request.reset, str) else None,
            "weights": asdict(Binding.of_file(weights)) if weights else None,
            "checkpoint_key": key,
        }
        binding = Binding(adapter.name, model_sha256(adapter), details=details)
        boundaries = tuple(dict.fromkeys(name for name in request.boundaries if name != "none"))
        subject = cls(adapter, binding, boundaries, request.batch_size, wanted=wanted)
        return replace(subject, seed=request.seed, time_axis=request.time_axis or 0)

    @classmethod
    def recall(cls, request: Request, study: Study) -> Self:
        """The user names the model's code. The study knows the rest."""
        manifest, factory = study.manifest, request.model
        if not isinstance(factory, ModelFactory) or manifest.checkpoint is None:
            raise InputError(
                f"{study.folder} is a study of another architecture. Name it with --model."
            )
        details = manifest.checkpoint.details
        if details.get("weights") and not factory.weights:
            weights = find_bound_file(study, manifest.weights, None, "--checkpoint")
            factory = replace(factory, weights=weights)
        as_before = replace(
            request,
            model=factory,
            layout=manifest.options["layout"],
            batch_size=manifest.options["batch_size"],
            readout=recalled_readout(request, study),
            seed=manifest.options.get("draw_seed", request.seed),
            reset=request.reset or details.get("reset"),
            boundaries=request.boundaries or manifest.boundaries,
        )
        return cls.load(as_before)

    @property
    def device(self) -> str:
        return self.wanted or str(self.adapter.device)

    @property
    def traits(self) -> Traits:
        unsupported = _UNSUPPORTED | ({"search": self.no_gradients} if self.no_gradients else {})
        return Traits(unsupported, torch_gets_cores=not self.exact or self.exact.dense)

    def fitted_to(self, counts: np.ndarray, frame_shape: tuple[int, ...]) -> Self:
        given = self.adapter.called(frame_shape=frame_shape)
        try:
            adapter, habits = settle_convention(given, counts, self.seed, self.time_axis)
        except ModelError:
            if device_kind(self.wanted or "") != "cuda":
                raise
            # It may hold or make tensors on the other side, which no `to` moves.
            given = replace(given, device=self.wanted if given.device == "cpu" else "cpu")
            adapter, habits = settle_convention(given, counts, self.seed, self.time_axis)
        return replace(
            self,
            adapter=adapter,
            habits=tuple(habits),
            binding=replace(self.binding, sha256=model_sha256(adapter, adapter.state_paths)),
            sha256_with_state=self.binding.sha256,
        )

    def on_worker(self) -> Self:
        """A function may find other modules there, and a reset may reach none."""
        if not self.examples:
            return self
        inputs = [counts for counts, _ in self.examples]
        subject = self
        if with_modules(self.adapter, inputs[0]) is not self.adapter:
            declared = self.adapter.convention.declared
            anew = replace(self.adapter, convention=declared, found=())
            subject = replace(self, adapter=anew, time_axis=0).fitted_to(
                inputs[0], declared.frame_shape
            )
        failures = check_model(subject.adapter, inputs, subject.habits).failures
        with subject.adapter.evaluating():
            apart = [gaps(subject._scores(x)[None], scores[None]) for x, scores in self.examples]
        # Another processor may round a spike away, but not in most inputs.
        if failures or np.median(apart) > ROUNDING:
            raise CheckError(
                "On a worker the model is not the function that it is here: "
                f"{failures[0].detail if failures else 'It gives other scores.'} Its weights or "
                "its reset may depend on this process. Pass the module itself, with a reset that "
                "is one of its methods, or leave out the scheduler."
            )
        return subject

    def sizes(self, counts: np.ndarray) -> tuple[int, int]:
        with self.adapter.evaluating():
            return counts.shape[1], len(self._scores(counts))

    def prepare(self, preparation: Preparation) -> Self:
        """It is checked on every run, since no hash sees all that it depends on."""
        subject = self._bound_as_stored(preparation)
        verdict = preparation.check(self.adapter, self.habits)
        if not verdict.batches_safely:
            subject = replace(subject, adapter=self.adapter.called(most_batch=1))
        cost = Cost.of(self.adapter, max(preparation.samples, key=len))
        samples = preparation.samples[: max(2, cost.calls_within(_VALUES_OF_EXAMPLES))]
        with self.adapter.evaluating():
            scores = [self._scores(counts) for counts in samples]
            subject = replace(subject, examples=tuple(zip(samples, scores, strict=True)))
            subject = subject._with_batch_size(preparation, cost)._with_engine(preparation, cost)
            lacking = why_no_gradients(self.adapter, subject.examples, subject.exact is not None)
        subject = subject._with_device(preparation)
        preparation.facts["model_scores"] = [row.tolist() for row in scores]
        preparation.facts["convention"] = subject.adapter.convention.in_words()
        preparation.progress.note(f"The model is called so. {subject.adapter.convention}.")
        return replace(subject, no_gradients=lacking)

    def _bound_as_stored(self, preparation: Preparation) -> Self:
        """A study that is reopened must be this model's. One of release 1.0 keeps its hash."""
        with self.adapter.evaluating():
            counts = excerpt(self.adapter, preparation.samples[0])
            preparation.facts["model_settings"] = settings(self.adapter, counts)
        for sha256 in dict.fromkeys([self.binding.sha256, self.sha256_with_state]):
            subject = replace(self, binding=replace(self.binding, sha256=sha256))
            stored = preparation.stored(subject) if sha256 else None
            if stored and stored.manifest.identity()["model"] == sha256:
                # The size that fits a batch may be reckoned otherwise than when the study began.
                begun_with = stored.manifest.options.get("batch_size")
                return replace(subject, batch_size=self.batch_size or begun_with)
        if preparation.request.study:
            raise InputError(
                f"{self.binding.name} is not the model that made {preparation.request.study}."
            )
        return self

    def _with_batch_size(self, preparation: Preparation, cost: Cost) -> Self:
        convention = self.adapter.convention
        cells = max(counts.size for counts in preparation.samples)
        fitting = max(1, min(_LARGEST_BATCH, _CELLS_A_BATCH // cells, cost.batch))
        size = convention.most_batch or self.batch_size or fitting
        if self.boundaries and convention.least_batch > 1:
            size = 1  # A boundary's batch axis is known by its growing from 1.
        if self.boundaries:  # Meet a wrong module name now.
            few = replace(self, batch_size=min(size, 2))
            few.engine(self.device).open(excerpt(self.adapter, preparation.samples[0]))
        return replace(self, batch_size=size)

    def _with_engine(self, preparation: Preparation, cost: Cost) -> Self:
        request, traced = preparation.request, self.boundaries
        if request.engine == "general":
            return self
        if not (request.boundaries or request.outcomes_only or request.verdict_only):
            short = excerpt(self.adapter, preparation.samples[0], PROBE_STEPS)
            traced = default_boundaries(self.adapter, short)
        # The name of a default folder depends on the engine, so look under both.
        stored = preparation.stored(replace(self, exact=ExactForm({}, False), boundaries=traced))
        if stored is None and request.engine == "auto":
            stored = preparation.stored(self)
        if stored is not None and not request.boundaries and stored.manifest.attachments:
            traced = tuple(stored.manifest.boundaries)  # Those of its graph.
        with on_the_cpu(self.adapter, preparation.samples[0]) as adapter:
            form = choose_form(adapter, traced, self.batch_size or 1, cost, preparation, stored)
        return replace(self, exact=form, boundaries=traced if form else self.boundaries)

    def _with_device(self, preparation: Preparation) -> Self:
        if self.exact:
            form, device = placed(self.exact, self.device, preparation)
            return replace(self, exact=form, wanted=device)
        if self.wanted in (None, "cpu"):
            return self
        moved = replace(self, adapter=replace(self.adapter, device=self.device), wanted=None)
        with moved.adapter.evaluating():
            moved._scores(preparation.samples[0])  # Meet a model that fails there now.
        return moved

    def describe(self, manifest: Manifest) -> None:
        convention = self.adapter.convention
        manifest.subject_kind = OWN_MODEL
        manifest.contract = GraphEngine.name if self.exact else GeneralEngine.name
        manifest.checkpoint = self.binding
        manifest.boundaries = list(self.boundaries)
        manifest.options |= {
            "layout": convention.layout,
            "readout": None if convention.readout is None else name_of(convention.readout),
            "batch_size": self.batch_size,
        }
        if convention.draw:
            manifest.options["draw_seed"] = convention.draw.seed
            manifest.notes.append(
                "The model starts at random. Every input and neighbor has the same draw, that of "
                f"the seed {convention.draw.seed}."
            )

    def census_devices(self) -> list[str]:
        return every_device(self.device) if self.exact else [self.device]

    def engine(self, device: str) -> Engine:
        if self.exact:
            return self.exact.engine(device)
        modules = {name: name for name in self.boundaries}
        return GeneralEngine(self._on(device), modules, self.batch_size or 1)

    def judge(self, device: str) -> Engine:
        return GeneralEngine(self._on(device), {})

    def classifier(self, device: str) -> Engine:
        """A graph is captured for the sources' horizons only."""
        return self.judge(device)

    def replay_engines(self) -> list[Engine]:
        return [self.engine(self.device)]

    def with_gradients(self, device: str) -> Callable[[Tensor], Tensor] | None:
        return None if self.exact or self.no_gradients else differentiable(self._on(device))

    def _scores(self, counts: np.ndarray) -> np.ndarray:
        return self.adapter(self.adapter.tensor(counts[None]))[0]

    def _on(self, device: str) -> Adapter:
        """A bare function's tensors cannot be moved, and a graph's model need not be."""
        owner = self.adapter.owner
        movable = isinstance(owner, nn.Module) and owner.state_dict() and device != self.device
        return replace(self.adapter, device=device) if movable and not self.exact else self.adapter


def recalled_readout(request: Request, study: Study) -> Any:
    """The study's readout. A function cannot be stored, so the request must bring it."""
    stored = study.manifest.options["readout"]
    if callable(request.readout) and stored not in (None, *READOUTS):
        return request.readout
    if stored not in (None, *READOUTS):
        raise InputError(
            f"{study.folder} was made with a readout function, {stored}, which a command cannot "
            "be given. Call audit() again as before, and name the further stages in `stages`."
        )
    if request.readout not in (None, stored):
        made_with = f"the readout {stored}" if stored else "no readout"
        raise InputError(f"{study.folder} was made with {made_with}. Leave out --readout.")
    return stored


def _build(factory: ModelFactory, key: str | None) -> Any:
    build = import_named(factory.name)
    try:
        model = build()
        if factory.weights:
            load_weights(model, factory.weights, key)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{factory.name} gave no model: {type(error).__name__}: {error}"
        ) from error
    return model
