"""Small spiking transformers on [B,T,32], one for each published way to mix tokens."""

import torch
from spiking_parts import ResetToZero
from torch import nn


def pairs_first(q, k, v, fire):
    """Spikformer."""
    return (q @ k.mT * 0.125) @ v


def keys_first(q, k, v, fire):
    return q @ (k.mT @ v) * 0.125


def mask_of_channels(q, k, v, fire):
    """Spike-driven Transformer."""
    return q * fire(0.5 * (k * v).sum(-2, keepdim=True))


def mask_of_tokens(q, k, v, fire):
    """QKFormer."""
    return fire(0.5 * q.sum(-1, keepdim=True)) * k


class Transformer(nn.Module):
    """One block on 16 tokens. `mix` gets spikes [B,T,head,token,channel], and more neurons."""

    def __init__(self, mix, width=12, heads=3):
        super().__init__()
        self.mix, self.heads = mix, heads
        self.embed, self.out = nn.Linear(2, width), nn.Linear(width, width)
        self.qkv, self.head = nn.Linear(width, 3 * width), nn.Linear(width, 4)
        self.first, self.second, self.third, self.last = (ResetToZero((1,)) for _ in range(4))
        with torch.no_grad():
            for layer in (self.embed, self.qkv, self.out):
                layer.weight.mul_(4)

    def attend(self, tokens):
        spikes = self.second(self.qkv(tokens)).unflatten(-1, (3, self.heads, -1))
        return self.mix(*spikes.permute(3, 0, 1, 4, 2, 5), self.third).transpose(2, 3).flatten(3)

    def forward(self, x):
        tokens = self.first(self.embed(x.unflatten(2, (16, 2))))
        tokens = tokens + self.last(self.out(self.attend(tokens)))
        return self.head(tokens.mean((1, 2)))


class Resformer(Transformer):
    """SpikingResformer: keys and values are currents, from a strided convolution of the spikes."""

    def __init__(self, width=12, heads=3):
        super().__init__(None, width, heads)
        self.keys = nn.Sequential(nn.Conv2d(width, 2 * width, 2, 2), nn.BatchNorm2d(2 * width))
        nn.init.uniform_(self.keys[1].weight, 2, 4)

    def attend(self, tokens):
        images = tokens.mT.flatten(0, 1).unflatten(-1, (4, 4))
        currents = self.keys(images).reshape(*tokens.shape[:2], self.heads, -1, 4)
        keys, values = currents.chunk(2, 3)
        attention = self.second(keys.mT @ tokens.mT.unflatten(2, (self.heads, -1)) * 0.7)
        return self.third(values @ attention * 0.9).flatten(2, 3).mT


def transformer(name):
    torch.manual_seed(0)
    model = Resformer() if name == "resformer" else Transformer(globals()[name])
    return model.eval().requires_grad_(False)
