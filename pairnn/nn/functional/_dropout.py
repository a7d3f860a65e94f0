"""Dropout of whole complex values: both parts share one mask."""

from __future__ import annotations

import torch
from torch.nn import functional as F

from ..._core.checks import check_range, check_rank
from ..._core.operation import operation
from ..._core.precision import widen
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
    gain = F.dropout(widen(ones), p).unsqueeze(-1)
    if inplace:
        return input.masked_fill_(gain == 0, 0).mul_(gain)
    return (torch.where(gain == 0, 0, input) * gain).to(input.dtype)


@operation
def dropout(input: Pair, p: float = 0.5, training: bool = True, inplace: bool = False) -> Pair:
    """Set random complex values to zero.

    Each value becomes 0 with probability `p`, and the others are multiplied by `1 / (1 - p)`. The
    two parts of a value are dropped together.

    Args:
        input: A pair tensor.
        p: The probability of being dropped, from 0 to 1.
        training: If false, the input is returned unchanged.
        inplace: Whether to write the result into `input`.

    Shape:
        `(*, 2)` to `(*, 2)`.

    Examples:
        >>> pnn.functional.dropout(pairnn.full((100,), 1 + 3j), 0.5).unique(dim=0)
        tensor([[0., 0.],
                [2., 6.]])
    """
    return _drop("dropout", input, p, training, inplace, 0)


@operation
def dropout1d(input: Pair, p: float = 0.5, training: bool = True, inplace: bool = False) -> Pair:
    """Set random channels of a signal to zero, and multiply the others by `1 / (1 - p)`.

    The arguments are those of `dropout`.

    Shape:
        `(N, C, L, 2)` or `(C, L, 2)`, to the same shape.

    Examples:
        >>> y = pnn.functional.dropout1d(pairnn.ones(1, 100, 2), 0.5)
        >>> pairnn.real(y)[0].unique(dim=0)  # each row is a whole channel
        tensor([[0., 0.],
                [2., 2.]])
    """
    return _drop("dropout1d", input, p, training, inplace, 1)


@operation
def dropout2d(input: Pair, p: float = 0.5, training: bool = True, inplace: bool = False) -> Pair:
    """Set random channels of an image to zero, and multiply the others by `1 / (1 - p)`.

    The arguments are those of `dropout`.

    Shape:
        `(N, C, H, W, 2)` or `(C, H, W, 2)`, to the same shape.

    Examples:
        >>> y = pnn.functional.dropout2d(pairnn.ones(1, 100, 2, 2), 0.5)
        >>> pairnn.real(y)[0].flatten(1).unique(dim=0)  # each row is a whole channel
        tensor([[0., 0., 0., 0.],
                [2., 2., 2., 2.]])
    """
    return _drop("dropout2d", input, p, training, inplace, 2)


@operation
def dropout3d(input: Pair, p: float = 0.5, training: bool = True, inplace: bool = False) -> Pair:
    """Set random channels of a volume to zero, and multiply the others by `1 / (1 - p)`.

    The arguments are those of `dropout`.

    Shape:
        `(N, C, D, H, W, 2)` or `(C, D, H, W, 2)`, to the same shape.

    Examples:
        >>> y = pnn.functional.dropout3d(pairnn.ones(1, 100, 2, 2, 2), 0.5)
        >>> pairnn.real(y)[0].flatten(1).unique(dim=0)  # each row is a whole channel
        tensor([[0., 0., 0., 0., 0., 0., 0., 0.],
                [2., 2., 2., 2., 2., 2., 2., 2.]])
    """
    return _drop("dropout3d", input, p, training, inplace, 3)
