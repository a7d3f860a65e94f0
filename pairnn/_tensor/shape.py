"""Reshaping, joining and cutting along logical axes."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from .._core.dims import resolve_dim
from .._core.operation import operation
from .._core.types import Pair


@operation
def cat(tensors: Sequence[Pair], dim: int = 0) -> Pair:
    """Concatenate along a logical axis, as `torch.cat`."""
    return torch.cat(list(tensors), resolve_dim("cat", dim, tensors[0].ndim - 1))


@operation
def flatten(input: Pair, start_dim: int = 0, end_dim: int = -1) -> Pair:
    """Merge the logical axes from `start_dim` to `end_dim`, as `torch.flatten`."""
    if input.ndim == 1:
        input = input.unsqueeze(0)
    rank = input.ndim - 1
    return input.flatten(
        resolve_dim("flatten", start_dim, rank), resolve_dim("flatten", end_dim, rank)
    )
