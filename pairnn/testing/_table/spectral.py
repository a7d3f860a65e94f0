"""Records of convolution and pooling in the frequency domain."""

from __future__ import annotations

import itertools
import math
from typing import Any

import torch
from torch import Tensor

import pairnn.nn as pnn

from .._record import Record
from .._samples import BATCH, Sample, built, pair, real
from ._common import native


def _spectral_conv(layer: Any, x: Tensor) -> Tensor:
    """One frequency at a time. A negative index finds it in the spectrum and in the weight."""
    rank, weight = len(layer.modes), native(layer.weight)
    dims, sizes = tuple(range(-rank, 0)), x.shape[-rank:]
    spectrum = torch.fft.fftn(x, dim=dims)
    result = spectrum.new_zeros(*x.shape[: -rank - 1], layer.out_channels, *sizes)
    for k in itertools.product(*(range(1 - modes, modes) for modes in layer.modes)):
        resolved = all(2 * abs(f) < n for f, n in zip(k, sizes, strict=True))
        if resolved and (layer.pair_input or k[-1] >= 0):
            result[(..., *k)] = spectrum[(..., *k)] @ weight[(..., *k)].T
    y = (torch.fft.ifftn if layer.pair_input else torch.fft.irfftn)(result, sizes, dims)
    if layer.bias is None:
        return y
    return y + (native(layer.bias) if layer.pair_input else layer.bias).view(-1, *[1] * rank)


def _spectral_pool(layer: Any, z: Tensor) -> Tensor:
    """Sample the sum of the waves that both grids can hold at the points of the new one."""
    for dim, m in enumerate(layer.output_size, start=-len(layer.output_size)):
        n = z.shape[dim]
        k = torch.arange(-(min(m, n) // 2), min(m, n) // 2 + 1, dtype=torch.float64)
        old, new = (torch.arange(size, dtype=torch.float64) / size for size in (n, m))
        waves = torch.exp(2j * math.pi * k * (new - old[:, None])[..., None])
        kernel = torch.where(2 * k.abs() == n, waves / 2, waves).sum(-1) / n
        z = (z.movedim(dim, -1) @ kernel).movedim(-1, dim)
    return z


def _conv(rank: int, *samples: Sample) -> Record:
    name, covers = f"SpectralConv{rank}d", (f"nn.functional.spectral_conv{rank}d",)
    layer = getattr(pnn, name)
    return Record(f"nn.{name}", layer, _spectral_conv, samples, covers=covers, matrix_product=True)


def _pool(rank: int, *samples: Sample) -> Record:
    name, covers = f"SpectralPool{rank}d", (f"nn.functional.spectral_pool{rank}d",)
    layer = getattr(pnn, name)
    return Record(
        f"nn.{name}", layer, _spectral_pool, samples, covers=covers, symmetry="equivariant"
    )


RECORDS = [
    _conv(
        1,
        built(2, 3, 3)(pair(BATCH, 2, 9)),
        built(3, 2, 5, bias=False)(pair(3, 4)),
        built(2, 2, 4, pair_input=False)(real(BATCH, 2, 5)),
    ),
    _conv(
        2,
        built(2, 3, (2, 3), pair_input=False)(real(BATCH, 2, 5, 8)),
        built(3, 2, 2)(pair(BATCH, 3, 2, 5)),
    ),
    _conv(
        3,
        built(2, 3, (2, 1, 2))(pair(BATCH, 2, 3, 4, 5)),
        built(2, 2, 2, pair_input=False)(real(2, 4, 3, 2)),
    ),
    _pool(1, built(4)(pair(BATCH, 2, 9)), built(5)(pair(3, 2)), built(6)(pair(2, 6))),
    _pool(2, built((3, 2))(pair(BATCH, 2, 6, 5)), built(4)(pair(2, 4, 3))),
    _pool(3, built((2, 3, 1))(pair(BATCH, 2, 4, 5, 2))),
]
