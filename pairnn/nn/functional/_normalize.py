"""Scaling vectors to unit length."""

from __future__ import annotations

import math

from ..._core.operation import operation
from ..._core.precision import widen
from ..._core.types import Ints, Pair
from ...linalg import vector_norm


@operation
def normalize(input: Pair, p: float = 2.0, dim: Ints | None = 1, eps: float = 1e-12) -> Pair:
    """z / max(|z|_p, eps), with the norm taken along logical axis `dim`. The shape is kept.

    A vector of zeros stays zero. As for `sgn` its gradient is 0, where torch's is 1 / eps.

    Examples:
        >>> pnn.functional.normalize(torch.tensor([[3e30, 0.0], [0.0, 4e30]]), dim=0)
        tensor([[0.6000, 0.0000],
                [0.0000, 0.8000]])
    """
    x = widen(input)
    norm = vector_norm(x, p, dim, keepdim=True).unsqueeze(-1)
    zero = (norm == 0) & (x == 0)
    return (x / norm.clamp_min(eps).masked_fill(zero, math.inf)).to(input.dtype)
