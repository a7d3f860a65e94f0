"""Leaving values out of a sum. A factor of 0 does not do that, since 0 times NaN is NaN."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from .._core import private
from .._core.paths import is_eager
from .._core.types import Pair, RealTensor


def known_finite(*tensors: Tensor) -> bool:
    """Whether these hold no NaN or infinity. It is false unless they can be read with no wait."""
    readable = is_eager(*tensors) and not private.dispatch_mode_count()
    if not readable or any(not x.is_cpu or private.is_batched_gradient(x) for x in tensors):
        return False
    return all(math.isfinite(x.detach().sum()) for x in tensors)


def set_aside(x: Tensor) -> tuple[Tensor, Tensor]:
    """`x` with zeros for each row of its last axis that is not finite, and which those are."""
    bad = not_finite(x)
    return zeroed(bad, x)[0], bad


def nan_where(mask: Tensor, like: Tensor) -> Tensor:
    """A term that puts NaN back into the rows of `like` that `mask` marks."""
    return torch.where(mask, math.nan, like.new_zeros(())).unsqueeze(-1)


def not_finite(*pairs: Pair) -> Tensor:
    """Where any of these pairs, which have one shape, is NaN or infinite."""
    first, *others = pairs
    found = ~(first.abs() < math.inf).all(-1)  # half as many kernels as `isfinite`
    return found | not_finite(*others) if others else found


def zeroed(mask: Tensor, *pairs: Pair) -> list[Pair]:
    return [torch.where(mask.unsqueeze(-1), 0, x) for x in pairs]


def without_unweighted(weight: RealTensor, *pairs: Pair) -> list[Pair]:
    """The pairs with 0 wherever `weight` is 0, for a sum that multiplies their terms by it."""
    hidden = weight == 0
    if weight.requires_grad or private.in_forward_ad():  # its gradient is the term itself
        hidden = hidden & not_finite(*pairs)
    return zeroed(hidden, *pairs)
