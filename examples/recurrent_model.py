"""Audit a network that does not spike. Run `python -m examples.recurrent_model`."""

import torch
from torch import Tensor, nn

import ssc_geometry
from examples import toy_task

OPTIONS: dict[str, str] = {}  # It maps [B,T,F] to scores, which is what the audit expects.


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gru, self.head = nn.GRU(toy_task.FEATURES, 16, batch_first=True), nn.Linear(16, 2)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.gru(x)[0][:, -1])


def build() -> Network:
    torch.manual_seed(0)
    return Network()


if __name__ == "__main__":
    model = build()
    toy_task.fit(model, model)
    inputs, labels = toy_task.sweeps(4, seed=1)
    ssc_geometry.audit(
        model.eval(),
        inputs,
        labels,
        out="out/recurrent_model",
        boundaries=["gru"],
        neighborhood="delete",
        class_names=toy_task.NAMES,
    )
