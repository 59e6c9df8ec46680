"""The networks of the stored studies `study_format_2_recurrent` and `study_format_2_convolutional`.

Those studies hold the source of these classes by its hash, so the classes must stay as they are.
Each traces a membrane too, since a sum of real numbers shows the order in which it was taken.
"""

import numpy as np
import torch
from torch import nn


class Membranes(nn.Module):
    def forward(self, v, current):
        return 0.85 * v + current


class Fire(nn.Module):
    def forward(self, v):
        return (v > 1).float()


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.feed, self.back, self.head = nn.Linear(6, 40), nn.Linear(40, 40), nn.Linear(40, 3)
        self.membranes, self.fire = Membranes(), Fire()

    def forward(self, x):
        v = spikes = x.new_zeros(len(x), 40)
        total = 0
        for step in x.unbind(1):
            v = self.membranes(v - spikes, self.feed(step) + 0.2 * self.back(spikes))
            spikes = self.fire(v)
            total = total + self.head(spikes).softmax(1)
        return total


class Convolutional(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(2, 5, 3, padding=1), nn.Conv2d(5, 4, 2)
        self.membranes, self.fire, self.head = Membranes(), Fire(), nn.Linear(4, 3)

    def forward(self, x):
        v = u = total = 0
        for frame in x.unbind(1):
            v = self.membranes(v, self.first(frame))
            spikes = self.fire(v)
            v = v * (1 - spikes)
            u = 0.6 * u + self.second(nn.functional.max_pool2d(spikes, 2))
            later = (u > 1).float()
            u = u - later
            total = total + self.head(nn.functional.avg_pool2d(later, 2).flatten(1))
        return total


PINNED = {
    "recurrent": (Recurrent, (10, 6), 0.3, "BTF", 23),
    "convolutional": (Convolutional, (5, 2, 6, 6), 0.05, "BTCHW", 7),
}


def pinned_audit(name):
    """The arguments of `audit` that made the study."""
    kind, shape, rate, layout, seed = PINNED[name]
    model, random = kind().eval(), np.random.RandomState(seed)
    for parameter in model.parameters():
        parameter.data = torch.tensor(random.uniform(-0.9, 1, parameter.shape)).float()
    inputs = random.poisson(rate, (2, *shape))
    with torch.no_grad():
        labels = model(torch.tensor(inputs).float()).argmax(1).tolist()
    options = {"layout": layout, "boundaries": ["membranes", "fire"], "engine": "exact"}
    return {"model": model, "inputs": inputs, "labels": labels, "stages": ["census"], **options}
