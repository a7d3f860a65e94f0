"""Records of the norms. The reference takes V^(-1/2) from an eigendecomposition."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import pairnn.nn as pnn

from .._record import Record
from .._samples import BATCH, Sample, built, pair
from ._common import SIZES, native

MODES = ("whiten", "split", "circular")


def _skewed(z: Tensor) -> Tensor:
    """Off centre, with unequal and correlated parts, so that the three modes differ."""
    return 1.5 * z + (0.4 + 0.5j) * z.conj() + (0.7 - 0.3j)


def _as_matrix(mode: str, stored: Tensor) -> Tensor:
    if mode == "circular":
        return stored[..., None, None] * torch.eye(2)
    return torch.diag_embed(stored) if mode == "split" else stored


def _standardise(layer: Any, centred: Tensor, covariance: Tensor) -> Tensor:
    eye = torch.eye(2, dtype=torch.float64)
    if layer.mode == "circular":
        return centred / (covariance[..., 0, 0] + covariance[..., 1, 1] + layer.eps).sqrt()
    if layer.mode == "split":
        gain = torch.diag_embed((2 * (covariance.diagonal(0, -2, -1) + layer.eps)).rsqrt())
    else:
        values, vectors = torch.linalg.eigh(2 * (covariance + layer.eps * eye))
        gain = vectors @ torch.diag_embed(values.rsqrt()) @ vectors.mT
    return _times(gain, centred)


def _times(matrix: Tensor, z: Tensor) -> Tensor:
    return native((matrix @ torch.stack((z.real, z.imag), -1)[..., None])[..., 0])


def _measure(layer: Any, z: Tensor, dims: Sequence[int]) -> Tensor:
    centred = z - z.mean(tuple(dims), keepdim=True)
    v = torch.stack((centred.real, centred.imag), -1)
    covariance = (v[..., :, None] * v[..., None, :]).mean(tuple(dims), keepdim=True)
    return _standardise(layer, centred, covariance)


def _affine(layer: Any, z: Tensor) -> Tensor:
    """The weight and the bias, along the last axes."""
    if layer.weight is not None:
        z = _times(_as_matrix(layer.mode, layer.weight), z)
    return z if layer.bias is None else z + native(layer.bias)


def _channel_norm(first_dim: int, rank: int = -1) -> Callable[[Any, Tensor], Tensor]:
    def reference(layer: Any, z: Tensor) -> Tensor:
        if z.ndim == rank + 1:
            return reference(layer, z[None])[0]
        z = z.movedim(1, -1)
        if layer.training or layer.running_mean is None:
            z = _measure(layer, z, range(first_dim, z.ndim - 1))
        else:
            share = 0.5 if layer.mode == "circular" else 1  # of the power, in each part
            covariance = share * _as_matrix(layer.mode, layer.running_var)
            z = _standardise(layer, z - native(layer.running_mean), covariance)
        return _affine(layer, z).movedim(-1, 1)

    return reference


def _layer_norm(layer: Any, z: Tensor) -> Tensor:
    return _affine(layer, _measure(layer, z, range(z.ndim - len(layer.normalized_shape), z.ndim)))


def _group_norm(layer: Any, z: Tensor) -> Tensor:
    grouped = _measure(layer, z.reshape(len(z), layer.num_groups, -1), [2]).reshape(z.shape)
    return _affine(layer, grouped.movedim(1, -1)).movedim(-1, 1)


def _rms_norm(layer: Any, z: Tensor) -> Tensor:
    dims = tuple(range(-len(layer.normalized_shape), 0))
    z = z / (z.abs().square().mean(dims, keepdim=True) + (layer.eps or 0)).sqrt()
    return z if layer.weight is None else z * layer.weight


def _batch_samples(size: tuple[int, ...]) -> list[Sample]:
    x = pair(BATCH, 3, *size, domain=_skewed)
    return [
        *(built(3, mode=mode)(x) for mode in MODES),
        *(built(3, eps=0.1, momentum=None, mode=mode)(x).eval() for mode in MODES),
        built(2, affine=False, track_running_stats=False)(pair(9, 2, *size[1:], 2)).eval(),
    ]


def _batch_record(rank: int, layer: type) -> Record:
    samples = _batch_samples(SIZES[rank])
    if rank == 1:
        samples += [built(2)(pair(9, 2, domain=_skewed)), built(1, bias=False)(pair(BATCH, 1, 5))]
    name, covers = f"nn.{layer.__name__}", ("nn.functional.batch_norm",)
    return Record(name, layer, _channel_norm(0), samples, covers=covers, mixes_batch=True)


def _instance_record(rank: int, layer: type) -> Record:
    x = pair(BATCH, 2, *SIZES[rank], domain=_skewed)
    samples = [
        *(built(2, affine=True, mode=mode)(x) for mode in MODES[::-1]),
        built(2, track_running_stats=True, mode="whiten")(x).eval(),
        built(3)(pair(3, *SIZES[rank])),
    ]
    name, covers = f"nn.InstanceNorm{rank}d", ("nn.functional.instance_norm",)
    return Record(name, layer, _channel_norm(1, rank), samples, covers=covers)


_X = pair(BATCH, 4, 5, 2, domain=_skewed)

RECORDS = [
    _batch_record(1, pnn.BatchNorm1d),
    _batch_record(2, pnn.BatchNorm2d),
    _batch_record(3, pnn.BatchNorm3d),
    Record(
        "nn.SyncBatchNorm",
        pnn.SyncBatchNorm,
        _channel_norm(0),
        _batch_samples(SIZES[2])[::3],
        covers=("nn.functional.sync_batch_norm",),
        mixes_batch=True,
    ),
    _instance_record(1, pnn.InstanceNorm1d),
    _instance_record(2, pnn.InstanceNorm2d),
    _instance_record(3, pnn.InstanceNorm3d),
    Record(
        "nn.LayerNorm",
        pnn.LayerNorm,
        _layer_norm,
        [
            *(built((5, 2), mode=mode)(_X) for mode in MODES[::-1]),
            built(7, eps=0.1, bias=False)(pair(BATCH, 7)),
            built(7, elementwise_affine=False)(pair(7)),
            built(7, elementwise_affine=False, mode="whiten")(pair(BATCH, 7)),
        ],
        covers=("nn.functional.layer_norm",),
    ),
    Record(
        "nn.GroupNorm",
        pnn.GroupNorm,
        _group_norm,
        [
            *(built(2, 4, mode=mode)(_X) for mode in MODES[::-1]),
            built(1, 6, affine=False)(pair(BATCH, 6)),
        ],
        covers=("nn.functional.group_norm",),
    ),
    Record(
        "nn.RMSNorm",
        pnn.RMSNorm,
        _rms_norm,
        [built((5, 2))(_X), built(2, eps=0.1, elementwise_affine=False)(_X)],
        covers=("nn.functional.rms_norm",),
        symmetry="equivariant",
    ),
]
