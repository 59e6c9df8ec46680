"""Audit a spikingjelly CNN on a Tonic dataset. Run `python -m examples.tonic_model`."""

import numpy as np
import tonic
import torch
from spikingjelly.activation_based import functional, layer, neuron
from torch import Tensor, nn

import ssc_geometry

STEPS, BIN_MS, SIDE = 6, 10, 8
# The network takes [T,B,C,H,W] and has an output at every step. The audit resets its neurons.
OPTIONS = {"layout": "TBCHW", "readout": "mean", "bin_ms": BIN_MS, "steps": STEPS}


class Bars(tonic.Dataset):
    """A bar crosses a small camera. It stands in for a download, such as tonic.datasets.NMNIST."""

    sensor_size = (SIDE, SIDE, 2)
    classes = ("upright", "level")

    def __init__(self, seeds: range, transform: object = None) -> None:
        super().__init__(".", transform)
        self.data = [self._record(seed) for seed in seeds]
        self.targets = [seed % 2 for seed in seeds]

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        events = self.data[index]
        return self.transform(events) if self.transform else events, self.targets[index]

    @staticmethod
    def _record(seed: int, number: int = 6) -> np.ndarray:
        """So few events that some recordings are hard to tell, and one move can break them."""
        rng = np.random.default_rng(seed)
        progress, polarity = np.sort(rng.random(number)), rng.integers(2, size=number)
        across = (2 + 3 * progress).astype(int) + polarity  # Its leading edge brightens.
        along = rng.integers(SIDE, size=number)
        x, y = (along, across) if seed % 2 else (across, along)
        return tonic.io.make_structured_array(x, y, progress * STEPS * BIN_MS * 1000, polarity)


def build() -> nn.Module:
    torch.manual_seed(0)
    model = nn.Sequential(
        layer.Conv2d(2, 4, 3, padding=1),
        neuron.IFNode(v_threshold=0.5),
        layer.MaxPool2d(2),
        layer.Flatten(),
        layer.Linear(4 * (SIDE // 2) ** 2, 2),
    )
    functional.set_step_mode(model, "m")
    return model


def to_frames(events: np.ndarray) -> np.ndarray:
    """The frames that the audit makes with OPTIONS: from the first event, and STEPS of them."""
    to_frame = tonic.transforms.ToFrame(Bars.sensor_size, BIN_MS * 1000, include_incomplete=True)
    frames = to_frame(events)
    return np.pad(frames, [(0, STEPS - len(frames)), (0, 0), (0, 0), (0, 0)])


def fit(model: nn.Module) -> None:
    frames, labels = next(iter(torch.utils.data.DataLoader(Bars(range(64), to_frames), 64)))
    optimiser = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(10):
        functional.reset_net(model)
        scores: Tensor = model(frames.float().transpose(0, 1)).mean(0)
        optimiser.zero_grad()
        nn.functional.cross_entropy(scores, labels).backward()
        optimiser.step()


if __name__ == "__main__":
    model = build()
    fit(model)
    ssc_geometry.audit(
        model.eval(),
        Bars(range(100, 108)),
        out="out/tonic_model",
        neighborhood="pixel",
        boundaries=["1"],
        **OPTIONS,
    )
