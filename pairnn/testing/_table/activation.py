"""Records of the activations, dropout and the boundary layers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import pairnn.nn as pnn

from .._record import Record
from .._samples import BATCH, Sample, built, pair, real
from ._common import along, on_parts

_X = pair(BATCH, 4, 5, 2)
_PLAIN = [built()(_X), built()(pair(2)), built()(pair())]


def _record(
    name: str,
    functional: str | None,
    reference: Callable[..., Tensor],
    samples: list[Sample] = _PLAIN,
    **properties: Any,
) -> Record:
    covers = (f"nn.functional.{functional}",) if functional else ()
    return Record(f"nn.{name}", getattr(pnn, name), reference, samples, covers=covers, **properties)


def _cprelu(layer: Any, z: Tensor) -> Tensor:
    slopes = (along(layer.weight[:, part], z, layer.dim) for part in (0, 1))
    parts = (x.relu() - a * (-x).relu() for x, a in zip((z.real, z.imag), slopes, strict=True))
    return torch.complex(*parts)


def _dropout(rank: int) -> Record:
    drop = (F.dropout, F.dropout1d, F.dropout2d, F.dropout3d)[rank]
    suffix = f"{rank}d" if rank else ""
    many, few = pair(BATCH, 1000, *[2] * rank), pair(3, 4, *[2] * rank)
    return _record(
        f"Dropout{suffix}",
        f"dropout{suffix}",
        lambda layer, z: z * drop(torch.ones_like(z.real), layer.p, layer.training),
        [built(0.4)(many).random(), built(0.4)(few).eval(), built(1.0)(few)],
    )


RECORDS = [
    _record(
        "Split",
        "split",
        lambda layer, z: on_parts(lambda x: layer.module(x.clone()), z),
        [built(nn.GELU())(_X), built(nn.ELU(inplace=True))(pair(2)), built(nn.PReLU(4))(_X)],
    ),
    _record(
        "Polar",
        "polar",
        lambda layer, z: layer.module(z.abs().clone()) * torch.exp(1j * z.angle()),
        [built(nn.Tanh())(_X), built(nn.SiLU(inplace=True))(pair(2))],
        symmetry="equivariant",
    ),
    _record(
        "CReLU",
        "crelu",
        lambda layer, z: on_parts(lambda x: x.clamp_min(0), z),
        [*_PLAIN, built()(pair(1, 4, 64, 65))],
    ),
    _record("CPReLU", "cprelu", _cprelu, [built(4)(_X), built()(pair(2)), built(2, dim=-1)(_X)]),
    _record(
        "ModReLU",
        "modrelu",
        lambda layer, z: (z.abs() + along(layer.bias, z, layer.dim)).relu() * z / z.abs(),
        [built(4, -0.5)(_X), built(init=0.5)(pair(2)), built(2, -0.3, dim=-1)(_X)],
        symmetry="equivariant",
    ),
    _record("ZReLU", "zrelu", lambda layer, z: z * ((z.angle() >= 0) & (z.angle() <= math.pi / 2))),
    _record("Cardioid", "cardioid", lambda layer, z: (1 + z.angle().cos()) * z / 2),
    _record(
        "SigLog",
        "siglog",
        lambda layer, z: z / (layer.c + z.abs() / layer.k),
        [built(0.5, 2.0)(_X), *_PLAIN],
        symmetry="equivariant",
    ),
    _record("Tanh", None, lambda layer, z: torch.tanh(z)),
    _record("Sigmoid", None, lambda layer, z: 1 / (1 + torch.exp(-z))),
    _record(
        "MagnitudeSoftmax",
        "magnitude_softmax",
        lambda layer, z: z.abs().softmax(layer.dim) * z / z.abs(),
        [built(-1)(_X), built(1)(_X)],
        symmetry="equivariant",
    ),
    _record(
        "RatioMask",
        "ratio_mask",
        lambda layer, z: layer.bound * z.abs().tanh() * z / z.abs(),
        [built(2.0)(_X), *_PLAIN],
        symmetry="equivariant",
    ),
    *map(_dropout, range(4)),
    _record("FromReal", None, lambda layer, x: x + 0j, [built()(real(BATCH, 5, 2))]),
    _record("Real", None, lambda layer, z: z.real),
    _record("Abs", None, lambda layer, z: z.abs(), symmetry="invariant"),
    _record("Angle", None, lambda layer, z: z.angle()),
    _record(
        "Flatten",
        None,
        lambda layer, z: z.flatten(layer.start_dim, layer.end_dim),
        [built()(_X), built(-3, -2)(_X)],
        symmetry="equivariant",
    ),
    _record(
        "Unflatten",
        None,
        lambda layer, z: z.unflatten(layer.dim, layer.unflattened_size),
        [built(1, (2, 2))(_X), built(-1, (1, -1))(pair(3, 2))],
        symmetry="equivariant",
    ),
]
