"""The arguments that all pools share."""

from __future__ import annotations

from collections.abc import Sequence

from ..._core.checks import check_kernel_fits, check_rank, per_axis
from ..._core.types import Ints, Pair
from ..._kernels.pool import Window
from ._indexed_windows import OutputSize


def window(
    op: str, rank: int, kernel_size: Ints, stride: Ints | None, padding: Ints
) -> list[tuple[int, ...]]:
    """The checked kernel size, stride and padding, for each axis."""
    kernel = per_axis(op, "kernel_size", kernel_size, rank)
    steps = kernel if stride in (None, (), []) else per_axis(op, "stride", stride, rank)
    widths = per_axis(op, "padding", padding, rank, minimum=0)
    if any(2 * width > size for width, size in zip(widths, kernel, strict=True)):
        raise ValueError(f"{op}: `padding` {widths} must be at most half the kernel {kernel}.")
    return [kernel, steps, widths]


def fitting_window(
    op: str,
    rank: int,
    input: Pair,
    kernel_size: Ints,
    stride: Ints | None,
    padding: Ints,
    ceil_mode: bool,
    dilation: Ints = 1,
) -> Window:
    check_rank(op, input, (rank + 1, rank + 2))
    kernel, steps, widths = window(op, rank, kernel_size, stride, padding)
    # In ceil mode the last window may hang over the edge by less than a stride.
    room = [2 * w + (s - 1) * ceil_mode for w, s in zip(widths, steps, strict=True)]
    gaps = per_axis(op, "dilation", dilation, rank)
    check_kernel_fits(op, input, room, kernel, gaps)
    return Window(kernel, steps, widths, gaps, ceil_mode)


def output_sizes(rank: int, output_size: OutputSize) -> list[int | None]:
    return list(output_size) if isinstance(output_size, Sequence) else [output_size] * rank


def check_output_size(op: str, rank: int, output_size: OutputSize) -> None:
    sizes = output_sizes(rank, output_size)
    per_axis(op, "output_size", [1 if size is None else size for size in sizes], rank)
