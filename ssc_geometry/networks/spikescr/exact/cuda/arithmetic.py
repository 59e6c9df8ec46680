"""The exact arithmetic on a GPU: int8 products on tensor cores, and fused scans over time.

Each weight is split into four signed 8-bit limbs. Products of int8 accumulate in int32, so the
sums are exact by construction, and TF32 never comes into it. What is not overridden here is the
definition's own torch code.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ssc_geometry.networks.spikescr.exact.cuda import scans
from ssc_geometry.networks.spikescr.exact.definition import Dense
from ssc_geometry.networks.spikescr.exact.weights import Affine, kept_with_part

_TILE = 32  # cuBLAS takes int8 matrices only in whole tiles.


class Limbs(Dense):
    def lif(self, currents: Tensor) -> Tensor:
        currents = currents.contiguous()
        return scans.launch(scans.fire, currents.shape, currents)

    def currents(self, layer: Affine, x: Tensor) -> Tensor:
        _, bias, scale = _integers(layer, self.device)
        limbs = self._products(layer, x)[:, : scans.LIMBS * len(bias)].unflatten(
            1, (scans.LIMBS, -1)
        )
        sums = bias + sum(limbs[:, i] << 8 * i for i in range(scans.LIMBS))
        return (sums.float() * scale).unflatten(0, x.shape[:2])

    def unit(self, layer: Affine, x: Tensor) -> Tensor:
        _, bias, scale = _integers(layer, self.device)
        limbs, shape = self._products(layer, x), (*x.shape[:2], len(bias))
        return scans.launch(scans.fire_limbs, shape, limbs, bias, scale, limbs.stride(0), len(bias))

    def depthwise(self, layer: Affine, x: Tensor) -> Tensor:
        weights = _integers(layer, self.device)
        sizes = len(layer.weight), x.shape[2]
        return scans.launch(scans.fire_depthwise, x.shape, x.contiguous(), *weights, *sizes)

    def _products(self, layer: Affine, x: Tensor) -> Tensor:
        """int32 [T·B, limb·output], with spare columns at the end."""
        rows = x.flatten(0, 1)
        return torch._int_mm(_tiled(rows), _limbs(layer, self.device).T)[: len(rows)]


def try_kernels(device: str) -> None:
    """Raises if this machine cannot take an int8 product, or cannot build and launch a scan."""
    ones = torch.ones((_TILE, _TILE), dtype=torch.int8, device=device)
    currents = torch._int_mm(ones, ones.T).float()[None]
    scans.launch(scans.fire, currents.shape, currents).cpu()


def _tiled(matrix: Tensor) -> Tensor:
    rows, columns = (-size % _TILE for size in matrix.shape)
    return (pad(matrix, (0, columns, 0, rows)) if rows or columns else matrix).contiguous()


@kept_with_part
def _limbs(layer: Affine, device: str) -> Tensor:
    """int8 [limb·output, input], such that a weight is the sum of limb i times 256^i."""
    rest, limbs = layer.weight.T, []
    for _ in range(scans.LIMBS):
        limbs.append(rest.astype(np.int8))
        rest = (rest - limbs[-1]) >> 8
    return _tiled(torch.from_numpy(np.concatenate(limbs))).to(device)


@kept_with_part
def _integers(layer: Affine, device: str) -> tuple[Tensor, Tensor, Tensor]:
    weight, bias, scale = (torch.from_numpy(x).to(device) for x in layer.arrays())
    return weight.int(), bias.int(), scale
