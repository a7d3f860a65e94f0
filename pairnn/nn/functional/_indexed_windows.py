"""Pooling by indexing, one axis at a time, for ONNX.

ONNX has no adaptive pool, and TensorRT and Core ML refuse the indices of its `MaxPool`. Sizes take
part in arithmetic only, so that an export may leave them open.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..._core.layout import split_axis
from ..._kernels.pool import Window, Windows

OutputSize = int | Sequence[int | None]


class _Spans(NamedTuple):
    """The windows along one axis. Each has `length` places, of which some may lie outside it."""

    starts: Tensor
    length: int
    gap: int
    inside: Tensor | None  # `(windows, length)`, or None if every place is


def _fixed(x: Tensor, axis: int, window: Window) -> _Spans:
    kernel, steps, widths, gaps, ceil_mode = window
    length, step, width, gap = (option[axis - 2] for option in (kernel, steps, widths, gaps))
    # In ceil mode the last window may hang over the edge, but must start before it.
    room = min(width - gap * (length - 1) + (step - 1) * ceil_mode, 0)
    starts = torch.arange(-width, x.shape[axis] + room, step, device=x.device)
    if not (width or ceil_mode):
        return _Spans(starts, length, gap, None)
    places = starts[:, None] + gap * torch.arange(length, device=x.device)
    return _Spans(starts, length, gap, (places >= 0) & (places < x.shape[axis]))


def _adaptive(x: Tensor, axis: int, count: int) -> _Spans:
    n, i = x.shape[axis], torch.arange(count, device=x.device)
    starts, ends = i * n // count, ((i + 1) * n + count - 1) // count
    length = (n + 2 * count - 2) // count
    inside = torch.arange(length, device=x.device) < (ends - starts)[:, None]
    return _Spans(starts, length, 1, inside)


def _members(x: Tensor, axis: int, spans: _Spans, fill: float) -> Tensor:
    """`x` with `axis` cut into `(windows, length)`, and `fill` for what lies outside a window."""
    places = spans.starts[:, None] + spans.gap * torch.arange(spans.length, device=x.device)
    if spans.inside is not None:
        places = places * spans.inside
    members = split_axis(x.index_select(axis, places.flatten()), axis, places.shape)
    if spans.inside is None:
        return members
    return members.masked_fill(~_before(spans.inside, x.ndim - axis - 1), fill)


def _before(values: Tensor, axes: int) -> Tensor:
    return values.reshape(*values.shape, *[1] * axes)


def indexed_average(x: Tensor, sizes: Sequence[int | None]) -> Tensor:
    """The adaptive average pool of `(N, C, *S)`."""
    for axis, count in enumerate(sizes, start=2):
        if count is not None:
            spans = _adaptive(x, axis, count)
            assert spans.inside is not None
            counts = _before(spans.inside.to(x.dtype).sum(1), x.ndim - axis - 1)
            x = _members(x, axis, spans, 0).sum(axis + 1) / counts
    return x


def indexed_argmax(magnitudes: Tensor, windows: Windows) -> Tensor:
    """The indices that torch's max pools give for `(N, C, *S)`, which is nowhere negative."""
    x = magnitudes.masked_fill(magnitudes.isnan(), math.inf)  # a NaN wins, as in torch
    flat, stride = None, 1
    for axis in reversed(range(2, x.ndim)):  # so that of equal values the first in memory wins
        n, rest = x.shape[axis], x.ndim - axis - 1
        if isinstance(windows, Window):
            spans = _fixed(x, axis, windows)
        elif (count := windows[axis - 2]) is not None:
            spans = _adaptive(x, axis, count)
        else:
            spans = _Spans(torch.arange(n, device=x.device), 1, 1, None)
        x, winners = _members(x, axis, spans, -1).max(axis + 1)
        places = _before(spans.starts, rest) + spans.gap * winners
        flat = places if flat is None else places * stride + flat.gather(axis, places)
        stride = stride * n
    assert flat is not None
    return flat
