"""Moving, padding and weighting the bins of an axis. Dims here are non-negative."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .._core.paths import is_onnx_export
from .._core.types import Pair
from ._dynamic import is_undecided


def shift(x: Tensor, dims: Sequence[int], inverse: bool = False) -> Tensor:
    """Move index 0 of each axis to its centre, n // 2, or with `inverse` back again."""
    if not dims:
        return x
    steps = [(x.shape[d] + 1) // 2 if inverse else x.shape[d] // 2 for d in dims]
    if not is_onnx_export() or all(isinstance(step, int) for step in steps):
        return x.roll(steps, list(dims))
    for d, step in zip(dims, steps, strict=True):  # the exporter's roll needs fixed steps
        sources = torch.arange(x.shape[d], device=x.device) - step
        x = x.index_select(d, torch.where(sources < 0, sources + x.shape[d], sources))
    return x


def excerpt(x: Tensor, dim: int, start: int, size: int, fill: float = 0.0) -> Tensor:
    """`size` entries of an axis from index `start` on, with `fill` for those beyond its ends."""
    before, after = -start, start + size - x.shape[dim]
    if is_undecided(before) or is_undecided(after):
        wanted = torch.arange(size, device=x.device) + start
        nearest = wanted.clamp(0, x.shape[dim] - 1)
        beyond = (wanted != nearest).view(-1, *[1] * (x.ndim - 1 - dim))
        return x.index_select(dim, nearest).masked_fill(beyond, fill)
    if before > 0 or after > 0:
        return F.pad(x, (0, 0) * (x.ndim - 1 - dim) + (before, after), value=fill)
    return x if before == 0 and after == 0 else x.narrow(dim, start, size)


def resize(x: Tensor, dim: int, size: int, centered: bool = False) -> Tensor:
    """Trim an axis or pad it with zeros: at its end, or so that its centre stays the centre."""
    return excerpt(x, dim, x.shape[dim] // 2 - size // 2 if centered else 0, size)


def along(x: Tensor, dim: int, values: Tensor) -> Tensor:
    """`values`, whose first axis is to broadcast against axis `dim` of the pair tensor `x`."""
    return values.reshape(values.shape[0], *[1] * (x.ndim - 2 - dim), -1)


def _is_own_mirror(half: Pair, dim: int, n: int) -> Tensor:
    """Marks the DC bin and, if n is even, the Nyquist bin."""
    k = torch.arange(half.shape[dim], device=half.device)
    return along(half, dim, (k == 0) | (2 * k == n))


def never_imaginary(spectrum: Pair, dims: Sequence[int], sizes: Sequence[int]) -> Tensor:
    """Marks the imaginary parts that are zero for every real signal of these sizes."""
    marks = torch.arange(2, device=spectrum.device) == 1
    for dim, n in zip(dims, sizes, strict=True):
        marks = marks & _is_own_mirror(spectrum, dim, n)
    return marks


def with_real_ends(half: Pair, dim: int, n: int) -> Pair:
    """Half a spectrum of n bins, without the imaginary parts that no real signal can have."""
    return half.masked_fill(never_imaginary(half, [dim], [n]), 0)


def one_sided(half: Pair, dim: int, n: int) -> Pair:
    """All n bins of the analytic signal, whose real part has the half spectrum `half`."""
    return resize(torch.where(_is_own_mirror(half, dim, n), half, 2 * half), dim, n)
