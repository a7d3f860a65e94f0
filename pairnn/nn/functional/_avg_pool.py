"""Average pooling: torch's own, on real channels."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ..._core.checks import check_rank
from ..._core.layout import on_channels
from ..._core.operation import operation
from ..._core.paths import is_onnx_export
from ..._core.precision import widen
from ..._core.types import Ints, Pair
from ..._kernels import pool as faster
from ..._kernels.pool import Window
from ._indexed_windows import OutputSize, indexed_average
from ._pool_windows import fitting_window, output_sizes
from ._sums import reduce_over


def _on_parts(
    rank: int, pool: Callable[[Tensor], Tensor], input: Pair, *windows: Any, last: bool = True
) -> Pair:
    def formula(x: Pair) -> Pair:  # torch's CPU kernels lack 3-D half precision
        return on_channels(pool, widen(x) if rank == 3 and x.is_cpu else x, rank, last).to(x.dtype)

    if input.ndim == rank + 2:
        return faster.average_pool(formula, input.unsqueeze(0), *windows).squeeze(0)
    return faster.average_pool(formula, input, *windows)


def _padded(x: Tensor, before: Sequence[int], after: Sequence[int]) -> Tensor:
    widths = [w for pair in zip(before[::-1], after[::-1], strict=True) for w in pair]
    return F.pad(x, widths) if any(widths) else x


def _misplaces_padding(window: Window, x: Tensor) -> bool:
    """CUDA's channels-last backward pass forgets the padding (pytorch#188344), in 1-D and 2-D."""
    kernel, _, widths, _, _ = window
    return not x.is_cpu and len(kernel) < 3 and any(widths)


def _real_average(window: Window, count_padding: bool, divisor: int | None, x: Tensor) -> Tensor:
    """torch's pool of `(N, C, *S)`, around cases that its kernels and exporters get wrong."""
    kernel, steps, widths, _, ceil_mode = window
    pool = getattr(F, f"avg_pool{len(kernel)}d")
    if divisor is not None and is_onnx_export():
        # ONNX has no such option. With every window made whole, it is one factor.
        after = [w + (s - 1) * ceil_mode for w, s in zip(widths, steps, strict=True)]
        y = pool(_padded(x, widths, after), kernel, steps) * (math.prod(kernel) / divisor)
    elif divisor is None and count_padding and (ceil_mode or _misplaces_padding(window, x)):
        # The padding counts, but a last window's overhang does not. Inductor's backward pass counts
        # both, so the padding is made part of the signal.
        y = pool(_padded(x, widths, widths), kernel, steps, 0, ceil_mode, False)
    else:
        own = {} if divisor is None else {"divisor_override": divisor}
        return pool(x, kernel, steps, widths, ceil_mode, count_padding, **own)
    if not ceil_mode:
        return y
    # No window may start after the signal.
    ends = [(n + w + s - 1) // s for n, w, s in zip(x.shape[2:], widths, steps, strict=True)]
    return y[(..., *map(slice, ends))]


def _average(
    rank: int,
    input: Pair,
    kernel_size: Ints,
    stride: Ints | None,
    padding: Ints,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None = None,
) -> Pair:
    op = f"avg_pool{rank}d"
    window = fitting_window(op, rank, input, kernel_size, stride, padding, ceil_mode)
    pool = partial(_real_average, window, count_include_pad, divisor)
    # Padding that does not count as signal is left to torch, in the order that it gets right.
    last = (count_include_pad and divisor is None) or not _misplaces_padding(window, input)
    return _on_parts(rank, pool, input, window, count_include_pad, divisor, last=last)


def _adaptive_average(
    rank: int, pool: Callable[..., Tensor], input: Pair, size: OutputSize
) -> Pair:
    op = f"adaptive_avg_pool{rank}d"
    check_rank(op, input, (rank + 1, rank + 2))
    if size in (1, (1,) * rank):  # torch would restride this mean in place, which vmap cannot
        axes = list(range(-rank - 1, -1))
        if not input.is_cpu:  # a GPU sums in a tree, and in float32
            return input.mean(axes, keepdim=True)
        return reduce_over(torch.mean, widen(input), axes).to(input.dtype)
    pool, sizes = indexed_average if is_onnx_export() else pool, output_sizes(rank, size)
    return _on_parts(rank, lambda x: pool(x, sizes), input, sizes)


@operation
def avg_pool1d(
    input: Pair,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Pair:
    """Average the complex values in each window of the signal `input`.

    The other arguments are those of `AvgPool1d`, and so is the formula.

    Shape:
        `(N, C, L, 2)` to `(N, C, L_out, 2)`. The batch axis N may be absent.

    Examples:
        >>> z = pairnn.from_complex(torch.tensor([[1, 3j, -4, 2j]]))
        >>> pairnn.to_complex(pnn.functional.avg_pool1d(z, 2))
        tensor([[ 0.5000+1.5000j, -2.0000+1.0000j]])
    """
    return _average(1, input, kernel_size, stride, padding, ceil_mode, count_include_pad)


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
    """Average the complex values in each window of the image `input`.

    The other arguments are those of `AvgPool2d`, and so is the formula.

    Shape:
        `(N, C, H, W, 2)` to `(N, C, H_out, W_out, 2)`. The batch axis N may be absent.

    Examples:
        >>> z = pairnn.from_complex(torch.tensor([[[1, 3j], [-4, 2j]]]))
        >>> pairnn.to_complex(pnn.functional.avg_pool2d(z, 2))
        tensor([[[-0.7500+1.2500j]]])
    """
    options = padding, ceil_mode, count_include_pad, divisor_override
    return _average(2, input, kernel_size, stride, *options)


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
    """Average the complex values in each window of the volume `input`.

    The other arguments are those of `AvgPool3d`, and so is the formula.

    Shape:
        `(N, C, D, H, W, 2)` to `(N, C, D_out, H_out, W_out, 2)`. The batch axis N may be absent.

    Examples:
        >>> z = pairnn.from_complex(torch.tensor([[[[1, 3j], [-4, 2j]]]]))
        >>> pairnn.to_complex(pnn.functional.avg_pool3d(z, (1, 2, 2)))
        tensor([[[[-0.7500+1.2500j]]]])
    """
    options = padding, ceil_mode, count_include_pad, divisor_override
    return _average(3, input, kernel_size, stride, *options)


@operation
def adaptive_avg_pool1d(input: Pair, output_size: OutputSize) -> Pair:
    """Average complex values over windows that bring the signal `input` to a given size.

    The other arguments are those of `AdaptiveAvgPool1d`, and so are the windows.

    Shape:
        `(N, C, L, 2)` to `(N, C, output_size, 2)`. The batch axis N may be absent.

    Examples:
        >>> z = pairnn.from_complex(torch.tensor([[1, 3j, -4, 2j]]))
        >>> pairnn.to_complex(pnn.functional.adaptive_avg_pool1d(z, 2))
        tensor([[ 0.5000+1.5000j, -2.0000+1.0000j]])
    """
    return _adaptive_average(1, F.adaptive_avg_pool1d, input, output_size)


@operation
def adaptive_avg_pool2d(input: Pair, output_size: OutputSize) -> Pair:
    """Average complex values over windows that bring the image `input` to a given size.

    The other arguments are those of `AdaptiveAvgPool2d`, and so are the windows.

    Shape:
        `(N, C, H, W, 2)` to `(N, C, *output_size, 2)`. The batch axis N may be absent.

    Examples:
        >>> z = pairnn.from_complex(torch.tensor([[[1, 3j], [-4, 2j]]]))
        >>> pairnn.to_complex(pnn.functional.adaptive_avg_pool2d(z, 1))
        tensor([[[-0.7500+1.2500j]]])
    """
    return _adaptive_average(2, F.adaptive_avg_pool2d, input, output_size)


@operation
def adaptive_avg_pool3d(input: Pair, output_size: OutputSize) -> Pair:
    """Average complex values over windows that bring the volume `input` to a given size.

    The other arguments are those of `AdaptiveAvgPool3d`, and so are the windows.

    Shape:
        `(N, C, D, H, W, 2)` to `(N, C, *output_size, 2)`. The batch axis N may be absent.

    Examples:
        >>> z = pairnn.from_complex(torch.tensor([[[[1, 3j], [-4, 2j]]]]))
        >>> pairnn.to_complex(pnn.functional.adaptive_avg_pool3d(z, 1))
        tensor([[[[-0.7500+1.2500j]]]])
    """
    return _adaptive_average(3, F.adaptive_avg_pool3d, input, output_size)
