"""The choice of a way to each pool of `(N, C, *S, 2)`. Each is given its formula."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._core.types import Pair
from ..dispatch import use_kernel
from ..gpu import attempt, use_triton
from ..order import is_last
from .operators import AveragePool, MaxPool


class Window(NamedTuple):
    """Windows of one size. Each tuple has a number for each spatial axis."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    ceil_mode: bool


Windows = Window | list[int | None]
"""Those, or the output's sizes for adaptive windows, where `None` keeps a size."""


def _plan(x: Pair, windows: Windows) -> tuple[list[int], list[int]] | None:
    """The operators' `sizes` and `window`, if a kernel can take them."""
    if x.numel() == 0:
        return None
    if not isinstance(windows, Window):
        if len(windows) != x.ndim - 3 or any(n is not None and n < 1 for n in windows):
            return None
        return [n or old for n, old in zip(windows, x.shape[2:-1], strict=True)], []
    sizes: list[int] = []
    window: list[int] = []
    for n, taps, stride, padding, dilation in zip(x.shape[2:-1], *windows[:4], strict=True):
        last_start: Any = n + 2 * padding - (taps - 1) * dilation - 1
        if windows.ceil_mode:  # a last window may hang over, but not start after the signal
            last_start = torch.sym_min(last_start + stride, n + padding) - 1
        sizes.append(last_start // stride + 1)
        window += taps, stride, padding, dilation
    return sizes, window


def average_pool(
    formula: Callable[[Pair], Pair],
    x: Pair,
    windows: Windows,
    count_padding: bool = False,
    divisor: int | None = None,
) -> Pair:
    plan = _plan(x, windows) if use_kernel(x) else None
    if plan is None or divisor == 0:
        return formula(x)
    sizes, window = plan
    return AveragePool.apply(x, formula, sizes, (window, is_last(x), count_padding, divisor or 0))


def max_pool(
    find: Callable[[Pair], Tensor], take: Callable[[Pair, Tensor], Pair], x: Pair, windows: Windows
) -> tuple[Pair, Tensor]:
    """The formula has two steps: to find the largest values' indices, and to take them."""
    triton = use_triton("max_pool", x)
    plan = _plan(x, windows) if triton or use_kernel(x) else None
    if plan is not None:
        with attempt():
            return MaxPool.apply(x, take, *plan, triton)
    indices = find(x)
    return take(x, indices), indices
