"""The two memory orders that the norms, activations and pools take as they are.

`last` says which: N, *S, C, 2 if true, and the standard order if false. The caller of an operator
chooses it, so that a result's strides do not depend on what a compiler does with an input's.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._core.types import Pair
from . import library

FEWEST_TRANSPOSED = 1 << 15  # floats; for fewer, torch's copy costs less than our call


def is_last(x: Pair, smallest_plane: int = 0) -> bool:
    """Whether `x` is nearer to the order N, *S, C, 2, or its channels have too few values each."""
    nearer = x.ndim > 3 and x.stride(1) < x.stride(-2)
    # The branch gives a plain bool under torch.compile too, where sizes may be symbols.
    if nearer or (smallest_plane and math.prod(x.shape[2:-1]) < smallest_plane):  # noqa: SIM103
        return True
    return False


def _axes(ndim: int, last: bool, pair: bool) -> tuple[int, ...]:
    return (0, *range(2, ndim - pair), 1, *range(ndim - pair, ndim)) if last else (*range(ndim),)


def empty(
    shape: Sequence[int],
    last: bool,
    pair: bool = True,
    dtype: torch.dtype = torch.float32,
    device: torch.device | str = "cpu",
) -> Tensor:
    """A new pair tensor in this order, or with `pair=False` one that has no pair axis."""
    axes = _axes(len(shape), last, pair)
    return library.fresh(torch.empty_permuted(shape, axes, dtype=dtype, device=device))


def empty_as(x: Tensor, shape: Sequence[int], last: bool, pair: bool = True) -> Tensor:
    """The same, with the dtype and device of `x`."""
    return empty(shape, last, pair, x.dtype, x.device)


def new(x: Tensor, shape: Sequence[int]) -> Tensor:
    """A new tensor in the standard order, with the dtype and device of `x`."""
    return library.fresh(x.new_empty(shape))


def _transposed(x: Pair) -> Pair | None:
    """`x.contiguous()`, if that only swaps axis 1, or the last, with the axes between them."""
    if not library.variants or not x.is_cpu or x.dtype is not torch.float32 or x.ndim < 4:
        return None
    for moved, rows in ((x.movedim(-2, 1), x.shape[-2]), (x.movedim(1, -2), x.shape[2:-1].numel())):
        if moved.is_contiguous():
            y = new(x, x.shape)
            library.call("transpose", moved, y, len(x), rows, x.shape[1:-1].numel() // rows)
            return y
    return None


def dense(x: Tensor, shape: Sequence[int], last: bool, pair: bool = True) -> Tensor:
    """A tensor whose memory holds just `x`, which must have this shape, in this order."""
    if x.shape != tuple(shape) or (pair and shape[-1] != 2):
        raise ValueError(f"A kernel expected shape {tuple(shape)}, but got {tuple(x.shape)}.")
    x = (x.permute(_axes(x.ndim, last, pair)) if last else x).resolve_neg()
    if x.is_contiguous():
        return x
    if pair and x.numel() >= FEWEST_TRANSPOSED and (y := _transposed(x)) is not None:
        return y
    *outer, inner = x.stride()
    whole = pair and inner == 1 and not any(n % 2 for n in (x.storage_offset(), *outer))
    if whole and x.itemsize == 4:
        # torch copies several times faster when each pair is a single element.
        return x.detach().view(torch.int64).contiguous().view(x.dtype)
    return x.contiguous()


def flat(x: Tensor | None, count: int) -> Tensor | None:
    """A parameter, if there is one, as `count` numbers in a row."""
    if x is not None and x.numel() != count:
        raise ValueError(f"A kernel expected {count} numbers, but got shape {tuple(x.shape)}.")
    return x if x is None else x.resolve_neg().contiguous()


def _runs(x: Pair, shape: Sequence[int], last: bool) -> tuple[int, int, int]:
    """The values in memory as (outer, channels, inner), for parameters of shape `(C, 1, ...)`."""
    if math.prod(shape) == 1:
        return 1, 1, x.numel() // 2
    sizes, axis = list(x.shape[:-1]), x.ndim - 1 - len(shape)
    if last:
        sizes.append(sizes.pop(1))
        axis = len(sizes) - 1 if axis == 1 else max(axis - 1, 0)
    return math.prod(sizes[:axis]), sizes[axis], math.prod(sizes[axis + 1 :])


def channel_runs(
    x: Tensor, values: Tensor, name: str, last: bool
) -> tuple[Any, tuple[int, int, int]]:
    """An activation's parameters in a row, and x as runs. "cprelu" has two for each channel."""
    pairs = name == "cprelu"
    shape = _runs(x, values.shape[:-1] if pairs else values.shape, last)
    return flat(values, shape[1] * (1 + pairs)), shape
