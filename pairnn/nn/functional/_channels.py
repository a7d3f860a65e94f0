"""Parameters that hold one value for each channel."""

from __future__ import annotations

from torch import Tensor

from ..._core.checks import logical_shape
from ..._core.dims import resolve_dim
from ..._core.types import Pair


def along(op: str, values: Tensor, input: Pair, dim: int, tail: int = 0) -> Tensor:
    """Shape `(C, ...)` values to broadcast along logical axis `dim`; one value serves every axis.

    `tail` counts the axes of each value: 0 for a real number, 1 for a pair.
    """
    if values.ndim != 1 + tail:
        raise ValueError(
            f"{op}: expected one {'pair' if tail else 'number'} for each channel, "
            f"but got a tensor of shape {tuple(values.shape)}."
        )
    if values.shape[0] == 1:
        return values[0]
    rank = input.ndim - 1
    dim = resolve_dim(op, dim, rank)
    if input.shape[dim] != values.shape[0]:
        raise ValueError(
            f"{op}: `input` must have {values.shape[0]} channels at dim {dim}, but has logical "
            f"shape {logical_shape(input)}. If they lie along another axis, name it with `dim=`."
        )
    return values.reshape(values.shape[0], *[1] * (rank - dim - 1), *values.shape[1:])
