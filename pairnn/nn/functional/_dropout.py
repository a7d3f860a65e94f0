"""Dropout of whole complex values: both parts share one mask."""

from __future__ import annotations

import torch
from torch.nn import functional as F

from ..._core.checks import check_range, check_rank
from ..._core.operation import operation
from ..._core.types import Pair


def _drop(op: str, input: Pair, p: float, training: bool, inplace: bool, rank: int) -> Pair:
    """One draw for each position but those on the last `rank` logical axes."""
    check_range(op, "p", p, 0, 1)
    if rank:
        check_rank(op, input, (rank + 1, rank + 2))
    if not training or p == 0:
        return input
    if rank:
        ones = input.new_ones((*input.shape[: -rank - 1], *[1] * rank))
    else:
        ones = torch.ones_like(input[..., 0])  # in the input's memory order
    mask = F.dropout(ones, p).unsqueeze(-1)
    return input.mul_(mask) if inplace else input * mask


@operation
def dropout(input: Pair, p: float = 0.5, training: bool = True, inplace: bool = False) -> Pair:
    """Zero each value with probability `p`, and scale the rest by 1 / (1 - p).

    The shape is kept.
    """
    return _drop("dropout", input, p, training, inplace, 0)


@operation
def dropout1d(input: Pair, p: float = 0.5, training: bool = True, inplace: bool = False) -> Pair:
    """`dropout` of whole channels of `(N, C, L, 2)` or `(C, L, 2)`."""
    return _drop("dropout1d", input, p, training, inplace, 1)


@operation
def dropout2d(input: Pair, p: float = 0.5, training: bool = True, inplace: bool = False) -> Pair:
    """`dropout` of whole channels of `(N, C, H, W, 2)` or `(C, H, W, 2)`."""
    return _drop("dropout2d", input, p, training, inplace, 2)


@operation
def dropout3d(input: Pair, p: float = 0.5, training: bool = True, inplace: bool = False) -> Pair:
    """`dropout` of whole channels of `(N, C, D, H, W, 2)` or `(C, D, H, W, 2)`."""
    return _drop("dropout3d", input, p, training, inplace, 3)
