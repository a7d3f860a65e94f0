"""Records of the ways into and out of pair tensors, and of magnitude and phase."""

from __future__ import annotations

import torch
from torch import Tensor

import pairnn

from .._record import Record
from .._samples import BATCH, Input, pair, real, sample

_SHAPES = [sample(pair(BATCH, 2, 5)), sample(pair(2)), sample(pair())]
_PARTS = [sample(real(BATCH, 1, 2), real(5, 1)), sample(real(), real(2))]
_NEEDS_COMPLEX = "a complex tensor is its purpose"


def _to_channels(z: Tensor, dim: int = 1) -> Tensor:
    return torch.stack([part for c in z.unbind(dim) for part in (c.real, c.imag)], dim)


def _from_channels(x: Tensor, dim: int = 1) -> Tensor:
    x = x.movedim(dim, 0)
    return torch.complex(x[0::2], x[1::2]).movedim(0, dim)


def _through_the_view(x: Tensor) -> Tensor:
    z = pairnn.as_complex(x)
    return pairnn.from_complex(1j * z * z.conj() + z / 2)


RECORDS = [
    Record(
        "from_complex",
        pairnn.from_complex,
        lambda z: z,
        [sample(Input("complex", (BATCH, 2, 5))), sample(Input("complex", ()))],
        dtypes=(torch.float32, torch.float64),
        gaps=dict.fromkeys(("real_only", "onnx"), _NEEDS_COMPLEX),
    ),
    Record(
        "to_complex",
        pairnn.to_complex,
        lambda z: z,
        _SHAPES,
        gaps={"real_only": _NEEDS_COMPLEX},
    ),
    Record(
        "as_complex",
        _through_the_view,
        lambda z: 1j * z * z.conj() + z / 2,
        _SHAPES,
        gaps=dict.fromkeys(("compile", "inductor"), "Dynamo breaks its graph; see from_native"),
    ),
    Record(
        "from_real",
        pairnn.from_real,
        lambda x: x + 0j,
        [sample(real(BATCH, 5, 2)), sample(real())],
    ),
    Record("complex", pairnn.complex, torch.complex, _PARTS),
    Record(
        "polar",
        pairnn.polar,
        lambda r, t: r * torch.exp(1j * t),
        _PARTS,
    ),
    Record("real", pairnn.real, torch.real, _SHAPES),
    Record("imag", pairnn.imag, torch.imag, _SHAPES),
    Record(
        "to_channels",
        pairnn.to_channels,
        _to_channels,
        [sample(pair(BATCH, 3, 2)), sample(pair(2, 3), dim=-1), sample(pair(2, 3), dim=0)],
    ),
    Record(
        "from_channels",
        pairnn.from_channels,
        _from_channels,
        [sample(real(BATCH, 6, 2)), sample(real(3, 2), dim=-1), sample(real(4, 3), dim=0)],
    ),
    Record("abs", pairnn.abs, torch.abs, _SHAPES, symmetry="invariant"),
    Record("angle", pairnn.angle, torch.angle, _SHAPES),
    Record("sgn", pairnn.sgn, torch.sgn, _SHAPES, symmetry="equivariant"),
]
