"""Records of the losses."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pairnn import nn as pnn

from .._record import Record
from .._samples import BATCH, Sample, built, pair, real, sample

_BATCHED = (pair(BATCH, 2, 5), pair(BATCH, 2, 5))
_SMALL = (pair(3, 2), pair(3, 2))
_WEIGHT = real(3, 2, domain=torch.exp)


def _reduced(losses: Tensor, reduction: str, weight: Tensor | None = None) -> Tensor:
    weight = torch.ones_like(losses) if weight is None else weight
    terms = losses * weight
    return {"none": terms, "sum": terms.sum(), "mean": terms.sum() / weight.sum()}[reduction]


def _mse(x: Tensor, y: Tensor, reduction: str = "mean", weight: Tensor | None = None) -> Tensor:
    return _reduced((x - y).abs() ** 2, reduction, weight)


def _l1(x: Tensor, y: Tensor, reduction: str = "mean", weight: Tensor | None = None) -> Tensor:
    return _reduced((x - y).abs(), reduction, weight)


def _smooth_l1(m: Any, x: Tensor, y: Tensor) -> Tensor:
    r = (x - y).abs()
    return _reduced(torch.where(r < m.beta, r**2 / (2 * m.beta), r - m.beta / 2), m.reduction)


def _nmse(m: Any, x: Tensor, y: Tensor) -> Tensor:
    return _reduced(((x - y).abs() ** 2).sum(m.dim) / (y.abs() ** 2).sum(m.dim), m.reduction)


def _phase(m: Any, x: Tensor, y: Tensor, weight: Tensor | None = None) -> Tensor:
    error = x.angle() - y.angle()
    wrapped = error - 2 * math.pi * torch.round(error / (2 * math.pi))
    return _reduced(wrapped.abs(), m.reduction, weight)


def _compressed(m: Any, x: Tensor, y: Tensor) -> Tensor:
    a, b = x.abs() ** m.power, y.abs() ** m.power
    with_phase = (a * torch.exp(1j * x.angle()) - b * torch.exp(1j * y.angle())).abs() ** 2
    losses = (1 - m.complex_weight) * (a - b) ** 2 + m.complex_weight * with_phase
    return _reduced(losses, m.reduction)


def _loss(
    module: type, reference: Callable[..., Tensor], *more: Sample, functional: str | None = None
) -> Record:
    samples = [
        built()(*_BATCHED),
        built(reduction="none")(*_BATCHED),
        built(reduction="sum")(pair(), pair()),
    ]
    return Record(
        f"nn.{module.__name__}",
        module,
        reference,
        [*samples, *more],
        covers=[f"nn.functional.{functional}"] if functional else [],
        symmetry="invariant",
    )


_WEIGHTED = [sample(*_SMALL, weight=_WEIGHT), sample(*_SMALL, reduction="none", weight=_WEIGHT)]

RECORDS = [
    _loss(pnn.MSELoss, lambda m, x, y: _mse(x, y, m.reduction)),
    _loss(pnn.L1Loss, lambda m, x, y: _l1(x, y, m.reduction)),
    Record("nn.functional.mse_loss", pnn.functional.mse_loss, _mse, _WEIGHTED),
    Record("nn.functional.l1_loss", pnn.functional.l1_loss, _l1, _WEIGHTED),
    _loss(pnn.SmoothL1Loss, _smooth_l1, built(beta=1.5)(*_SMALL), functional="smooth_l1_loss"),
    _loss(
        pnn.NMSELoss,
        _nmse,
        built(dim=-1, reduction="none")(*_BATCHED),
        built(dim=(1, -1))(*_BATCHED),
        functional="nmse_loss",
    ),
    _loss(pnn.PhaseLoss, _phase, built()(*_SMALL, _WEIGHT), functional="phase_loss"),
    _loss(
        pnn.CompressedSpectralLoss,
        _compressed,
        built(power=0.5, complex_weight=0.8)(*_SMALL),
        functional="compressed_spectral_loss",
    ),
]
