"""Average pooling: torch's own, on real channels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.nn import functional as F

from ..._core.checks import check_rank
from ..._core.layout import on_channels
from ..._core.operation import operation
from ..._core.paths import is_onnx_export
from ..._core.precision import widen
from ..._core.types import Ints, Pair
from ._adaptive_windows import OutputSize, adaptive_average
from ._pool_windows import fitting_window


def _average(rank: int, pool: Callable[..., Tensor], input: Pair, *options: Any) -> Pair:
    x = widen(input) if rank == 3 else input  # torch's CPU kernels lack 3-D half precision
    return on_channels(lambda channels: pool(channels, *options), x, rank).to(input.dtype)


def _adaptive_average(
    rank: int, pool: Callable[..., Tensor], input: Pair, size: OutputSize
) -> Pair:
    op = f"adaptive_avg_pool{rank}d"
    check_rank(op, input, (rank + 1, rank + 2))
    if size in (1, (1,) * rank):  # torch would restride this mean in place, which vmap cannot
        return input.mean(list(range(-rank - 1, -1)), keepdim=True)
    return _average(rank, adaptive_average if is_onnx_export() else pool, input, size)


@operation
def avg_pool1d(
    input: Pair,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Pair:
    """The complex mean of each window of `([N,] C, L, 2)`."""
    sizes = fitting_window("avg_pool1d", 1, input, kernel_size, stride, padding, ceil_mode)
    options = *sizes, ceil_mode, count_include_pad
    return _average(1, F.avg_pool1d, input, *options)


@operation
def avg_pool2d(
    input: Pair,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Pair:
    """The complex mean of each window of `([N,] C, H, W, 2)`."""
    sizes = fitting_window("avg_pool2d", 2, input, kernel_size, stride, padding, ceil_mode)
    options = *sizes, ceil_mode, count_include_pad
    return _average(2, F.avg_pool2d, input, *options, divisor_override)


@operation
def avg_pool3d(
    input: Pair,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Pair:
    """The complex mean of each window of `([N,] C, D, H, W, 2)`."""
    sizes = fitting_window("avg_pool3d", 3, input, kernel_size, stride, padding, ceil_mode)
    options = *sizes, ceil_mode, count_include_pad
    return _average(3, F.avg_pool3d, input, *options, divisor_override)


@operation
def adaptive_avg_pool1d(input: Pair, output_size: OutputSize) -> Pair:
    """Complex means that bring `([N,] C, L, 2)` to `output_size`."""
    return _adaptive_average(1, F.adaptive_avg_pool1d, input, output_size)


@operation
def adaptive_avg_pool2d(input: Pair, output_size: OutputSize) -> Pair:
    """Complex means that bring `([N,] C, H, W, 2)` to `output_size`."""
    return _adaptive_average(2, F.adaptive_avg_pool2d, input, output_size)


@operation
def adaptive_avg_pool3d(input: Pair, output_size: OutputSize) -> Pair:
    """Complex means that bring `([N,] C, D, H, W, 2)` to `output_size`."""
    return _adaptive_average(3, F.adaptive_avg_pool3d, input, output_size)
