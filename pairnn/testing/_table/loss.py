"""Records of the losses."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pairnn import nn as pnn

from .._record import Record
from .._samples import BATCH, Sample, built, pair, real

_BATCHED = (pair(BATCH, 2, 5), pair(BATCH, 2, 5))
_SMALL = (pair(3, 2), pair(3, 2))
_WEIGHT = real(3, 1, domain=torch.exp)
_IMAGES = (pair(BATCH, 2, 8, 9), pair(BATCH, 2, 8, 9))


def _reduced(losses: Tensor, reduction: str, weight: Tensor | None = None) -> Tensor:
    weight = torch.ones_like(losses) * (1 if weight is None else weight)
    terms = losses * weight
    return {"none": terms, "sum": terms.sum(), "mean": terms.sum() / weight.sum()}[reduction]


def _each(formula: Callable[[Any, Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    """The reference of a loss that is `formula` of each value."""
    return lambda m, x, y, weight=None: _reduced(formula(m, x, y), m.reduction, weight)


def _of_distance(formula: Callable[[Any, Tensor], Tensor]) -> Callable[..., Tensor]:
    return _each(lambda m, x, y: formula(m, (x - y).abs()))


def _smooth_l1(m: Any, r: Tensor) -> Tensor:
    return torch.where(r < m.beta, r**2 / (2 * m.beta), r - m.beta / 2)


def _phase_error(x: Tensor, y: Tensor) -> Tensor:
    error = x.angle() - y.angle()
    return (error - 2 * math.pi * torch.round(error / (2 * math.pi))).abs()


def _perpendicular(m: Any, x: Tensor, y: Tensor) -> Tensor:
    error = _phase_error(x, y)
    turn = torch.where(error < math.pi / 2, error.sin(), 2 - error.sin())
    return y.abs() * turn + m.magnitude_weight * (x.abs() - y.abs()).abs()


def _compressed(m: Any, x: Tensor, y: Tensor) -> Tensor:
    a, b = x.abs() ** m.power, y.abs() ** m.power
    with_phase = (a * torch.exp(1j * x.angle()) - b * torch.exp(1j * y.angle())).abs() ** 2
    return (1 - m.complex_weight) * (a - b) ** 2 + m.complex_weight * with_phase


def _nmse(m: Any, x: Tensor, y: Tensor, weight: Any = 1) -> Tensor:
    error, power = ((weight * z.abs() ** 2).sum(m.dim) for z in (x - y, y))
    return _reduced(error / power, m.reduction)


def _coherence(m: Any, x: Tensor, y: Tensor, weight: Any = 1) -> Tensor:
    xy, xx, yy = ((weight * a * b.conj()).sum(m.dim).abs() for a, b in ((x, y), (x, x), (y, y)))
    return _reduced(1 - xy / (xx * yy).sqrt(), m.reduction)


def _ssim(
    m: Any, x: Tensor, y: Tensor, weight: Tensor | None = None, data_range: Any = None
) -> Tensor:
    axes = tuple(range(x.ndim - m.spatial_dims, x.ndim))

    def windows(image: Tensor) -> Tensor:
        for axis in axes:
            image = image.unfold(axis, m.window_size, 1)
        return image.flatten(x.ndim)

    if m.pair_input:
        x, y = x.abs(), y.abs()
    white = m.data_range or y.relu().amax(axes, keepdim=True) + (-y).relu().amax(axes, keepdim=True)
    if data_range is not None:
        white = data_range.reshape(-1, *[1] * (x.ndim - 1))
    c1, c2 = (0.01 * white) ** 2, (0.03 * white) ** 2
    a, b = windows(x), windows(y)
    covariance = ((a + b).var(-1) - (a - b).var(-1)) / 4
    luminance = (2 * a.mean(-1) * b.mean(-1) + c1) / (a.mean(-1) ** 2 + b.mean(-1) ** 2 + c1)
    structure = (2 * covariance + c2) / (a.var(-1) + b.var(-1) + c2)
    if weight is not None:
        weight = windows(weight.expand(x.shape))[..., a.shape[-1] // 2]
    return _reduced(1 - luminance * structure, m.reduction, weight)


def _record(
    module: type, functional: str, reference: Callable[..., Tensor], *samples: Sample
) -> Record:
    name, covers = f"nn.{module.__name__}", [f"nn.functional.{functional}"]
    return Record(name, module, reference, samples, covers=covers, symmetry="invariant")


_USUAL = (
    built()(*_BATCHED),
    built(reduction="none")(*_BATCHED, real(5, domain=torch.exp)),
    built()(*_SMALL, _WEIGHT),
)
_POINTWISE = (*_USUAL, built(reduction="sum")(pair(), pair()))
_WITH_BETA = (*_POINTWISE, built(beta=1.5)(*_SMALL))
_OVER_DIMS = (
    *_USUAL,
    built(dim=-1, reduction="none")(*_BATCHED),
    built(dim=(1, -1), reduction="sum")(*_BATCHED),
)

RECORDS = [
    _record(pnn.MSELoss, "mse_loss", _of_distance(lambda m, r: r**2), *_POINTWISE),
    _record(pnn.L1Loss, "l1_loss", _of_distance(lambda m, r: r), *_POINTWISE),
    _record(pnn.SmoothL1Loss, "smooth_l1_loss", _of_distance(_smooth_l1), *_WITH_BETA),
    _record(
        pnn.LogCoshLoss,
        "log_cosh_loss",
        _of_distance(lambda m, r: m.beta * (r / m.beta).cosh().log()),
        *_WITH_BETA,
    ),
    _record(
        pnn.CauchyLoss,
        "cauchy_loss",
        _of_distance(lambda m, r: m.beta**2 / 2 * (1 + (r / m.beta) ** 2).log()),
        *_WITH_BETA,
    ),
    _record(pnn.PhaseLoss, "phase_loss", _each(lambda m, x, y: _phase_error(x, y)), *_POINTWISE),
    _record(
        pnn.PerpendicularLoss,
        "perpendicular_loss",
        _each(_perpendicular),
        *_POINTWISE,
        built(magnitude_weight=0.5)(*_SMALL),
    ),
    _record(
        pnn.CompressedSpectralLoss,
        "compressed_spectral_loss",
        _each(_compressed),
        *_POINTWISE,
        built(power=0.5, complex_weight=0.8)(*_SMALL),
    ),
    _record(pnn.NMSELoss, "nmse_loss", _nmse, *_OVER_DIMS, built()(pair(), pair())),
    _record(pnn.CoherenceLoss, "coherence_loss", _coherence, *_OVER_DIMS),
    _record(
        pnn.SSIMLoss,
        "ssim_loss",
        _ssim,
        built()(*_IMAGES),
        built(window_size=3, data_range=4.0)(*_IMAGES, real(8, 1, domain=torch.exp)),
        built(reduction="none", window_size=3, spatial_dims=1)(*_BATCHED),
        built(reduction="sum", window_size=3, spatial_dims=3)(pair(4, 3, 5), pair(4, 3, 5)),
        built(window_size=3)(*_IMAGES, data_range=real(BATCH, domain=torch.exp)),
        built(window_size=3, pair_input=False)(real(BATCH, 2, 5, 4), real(BATCH, 2, 5, 4)),
    ),
]
