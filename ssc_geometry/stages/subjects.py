"""The model under audit: a SpikeSCR checkpoint, or anybody's own."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from ssc_geometry.engines.general import GeneralEngine
from ssc_geometry.engines.protocol import Engine
from ssc_geometry.engines.reference import ReferenceEngine
from ssc_geometry.errors import InputError
from ssc_geometry.models.adapter import LAYOUTS, Adapter
from ssc_geometry.models.checkpoint import load_spikescr, state_sha256
from ssc_geometry.models.spikescr import SpikeSCR
from ssc_geometry.records.manifest import Binding


@dataclass(frozen=True)
class Checkpoint:
    model: SpikeSCR
    binding: Binding
    contract: str = "exact"
    dense: bool = False

    @classmethod
    def load(cls, path: Path, contract: str = "exact", dense: bool = False) -> Self:
        model = load_spikescr(path)
        facts = {"state_sha256": state_sha256(model), "shape": vars(model.shape)}
        return cls(model, Binding.of_file(path, **facts), contract, dense)

    @property
    def adapter(self) -> Adapter:
        return Adapter(self.model)

    @property
    def options(self) -> dict[str, Any]:
        return {}

    def engine(self, device: str) -> Engine:
        if self.contract == "reference":
            return self.judge(device)
        from ssc_geometry.engines.exact.engine import ExactEngine  # Importing numba takes a while.

        return ExactEngine(self.model, device, self.dense)

    def judge(self, device: str) -> Engine:
        """What a witness is evaluated on again before it is reported."""
        return ReferenceEngine(self.model, device)


@dataclass(frozen=True)
class Foreign:
    adapter: Adapter
    binding: Binding
    boundaries: tuple[str, ...] = ()
    batch_size: int | None = None  # Settled by `check`.
    contract: str = "general"

    @classmethod
    def bind(
        cls,
        adapter: Adapter,
        boundaries: tuple[str, ...],
        batch_size: int | None,
        weights: Path | None = None,
    ) -> Self:
        """The details let a later stage build the same model again."""
        details = {
            "reset": adapter.reset if isinstance(adapter.reset, str) else None,
            "weights": weights and asdict(Binding.of_file(weights)),
        }
        binding = Binding(adapter.name, adapter.sha256(), details=details)
        return cls(adapter, binding, boundaries, batch_size)

    @property
    def options(self) -> dict[str, Any]:
        """What decides the records, beside the model itself."""
        readout = getattr(self.adapter.readout, "__qualname__", self.adapter.readout)
        return {
            "layout": self.adapter.layout,
            "readout": readout if isinstance(readout, str | None) else type(readout).__name__,
            "batch_size": self.batch_size,
        }

    def engine(self, device: str) -> Engine:
        modules = {name: name for name in self.boundaries}
        return GeneralEngine(self._on(device), modules, self.batch_size or 1)

    def judge(self, device: str) -> Engine:
        return GeneralEngine(self._on(device), {})

    def _on(self, device: str) -> Adapter:
        """A bare function's tensors cannot be moved, so it stays where it is."""
        movable = self.adapter.module.state_dict() and device != self.adapter.device
        return replace(self.adapter, device=device) if movable else self.adapter


Subject = Checkpoint | Foreign


def refuse_foreign_options(layout: str, **others: Any) -> None:
    """A SpikeSCR checkpoint would ignore them."""
    if given := [
        name for name, value in {"layout": layout != LAYOUTS[0], **others}.items() if value
    ]:
        raise InputError(f"The option {given[0]} is for a model of your own, not for SpikeSCR.")
