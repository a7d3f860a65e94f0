"""Adaptive pooling by indexing, one axis at a time, for ONNX, which has no such operator."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ..._core.layout import split_axis

OutputSize = int | Sequence[int | None]


def _windows(x: Tensor, output_size: OutputSize) -> Iterator[tuple[int, Tensor, Tensor]]:
    """For each pooled axis of `(N, C, *S)`, the last first: `(axis, indices, inside)`.

    Both tensors are `(windows, longest window)`. A shorter window repeats its last index, and
    `inside` is false there.
    """
    sizes = output_size if isinstance(output_size, Sequence) else [output_size] * (x.ndim - 2)
    for axis, wanted in reversed(list(enumerate(sizes, start=2))):
        n = int(x.shape[axis])
        m = wanted or n
        spans = [(i * n // m, -(-(i + 1) * n // m)) for i in range(m)]
        starts, ends = torch.tensor(spans, device=x.device).unsqueeze(-1).unbind(1)
        indices = starts + torch.arange(max(b - a for a, b in spans), device=x.device)
        yield axis, indices.minimum(ends - 1), indices < ends


def _take(x: Tensor, axis: int, indices: Tensor) -> Tensor:
    """The windows along `axis`, with their members on a new last axis."""
    members = x.index_select(axis, indices.flatten())
    return split_axis(members, axis, indices.shape).movedim(axis + 1, -1)


def adaptive_average(x: Tensor, output_size: OutputSize) -> Tensor:
    for axis, indices, inside in _windows(x, output_size):
        weights = inside.to(x.dtype) / inside.sum(-1, keepdim=True)
        x = (
            _take(x, axis, indices) * weights.view(weights.shape[0], *[1] * (x.ndim - axis - 1), -1)
        ).sum(-1)
    return x


def adaptive_maximum(
    x: Tensor, output_size: OutputSize, return_indices: bool
) -> tuple[Tensor, Tensor]:
    places = torch.arange(math.prod(x.shape[2:]), device=x.device).view(x.shape[2:]).expand_as(x)
    for axis, indices, _ in _windows(x, output_size):
        x, winners = _take(x, axis, indices).max(-1)
        places = _take(places, axis, indices).gather(-1, winners.unsqueeze(-1)).squeeze(-1)
    return x, places
