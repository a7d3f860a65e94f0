"""Rules for sums, spreads, norms and distances."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .. import linalg
from .._tensor import covariance, reductions, scans
from ..nn import functional
from .kinds import composite, composites, each_part, ours

ours(reductions, "sum mean prod cumsum var std")
ours(scans, "cumprod logcumsumexp")
ours(covariance, "cov")
ours(linalg, "vector_norm norm matrix_norm", "linalg.")
ours(functional, "normalize", "F.")

each_part("Tensor.sum_to_size gradient")
each_part("diff", "INPUT n dim PREPEND APPEND")
each_part("trapezoid trapz cumulative_trapezoid", "Y")


def _with_mean(spread: Any) -> Any:
    def rule(
        input: Tensor, dim: Any = None, unbiased: Any = None, keepdim: bool = False, **options: Any
    ) -> tuple[Tensor, Tensor]:
        mean = input.mean(None if isinstance(dim, bool) else dim, keepdim)
        return spread(input, dim, unbiased, keepdim, **options), mean

    return rule


@composite("norm")
def _norm(
    input: Tensor, p: Any = "fro", dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Tensor:
    if p == "nuc":
        return torch.linalg.matrix_norm(input, p, dim or (-2, -1), keepdim, dtype=dtype)
    return torch.linalg.vector_norm(
        input, 2 if p in ("fro", None) else p, dim, keepdim, dtype=dtype
    )


@composite("logsumexp special.logsumexp")
def _log_sum_exp(input: Tensor, dim: Any, keepdim: bool = False) -> Any:
    if input.numel() == 0:
        return NotImplemented
    top = input.real.detach().amax(dim, keepdim=True)
    top = top.masked_fill(top.isinf(), 0)
    total = (input - top).exp().sum(dim, keepdim).log()
    return total + top.reshape(total.shape)


@composite("F.l1_loss")
def _l1_loss(input: Tensor, target: Tensor, **options: Any) -> Tensor:
    distance = (input - target).abs()
    return torch.nn.functional.l1_loss(distance, torch.zeros_like(distance), **options)


@composite("F.pairwise_distance")
def _pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    return torch.linalg.vector_norm(x1 - x2 + eps, p, -1, keepdim)


@composite("renorm")
def _renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    others = [axis for axis in range(input.ndim) if axis != dim % input.ndim]
    norms = torch.linalg.vector_norm(input, p, others, keepdim=True)
    return input * torch.where(norms > maxnorm, maxnorm / (norms + 1e-7), 1)  # torch's margin


composites(
    {
        "var_mean": _with_mean(reductions.var),
        "std_mean": _with_mean(reductions.std),
        "dist": lambda input, other, p=2: torch.linalg.vector_norm(input - other, p),
    }
)
