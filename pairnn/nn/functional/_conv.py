"""Convolutions: their arguments, as torch takes them, and their formula."""

from __future__ import annotations

from typing import Any

import torch

from ..._core.checks import (
    check_choice,
    check_counts,
    check_divisible,
    check_kernel_fits,
    check_rank,
    check_same_dtype,
    check_shape,
    check_size,
    per_axis,
)
from ..._core.layout import on_channels, standard_order, suits_channels_last
from ..._core.operation import operation
from ..._core.types import Ints, Pair, RealTensor
from ..._kernels.blocks import real_weights
from ..._kernels.conv import convolve
from ..._kernels.conv.plan import Options, Sizes
from ._padding import pad


def _by_blocks(x: Pair, weight: Pair, bias: Pair | None, *options: Any) -> Pair:
    """The formula: one real call, with each complex weight as a 2x2 block."""
    stride, padding, dilation, transposed, extra, groups = options
    if len(stride) == 1:  # torch's 1-D convolution would copy its input to channels-first
        flat = (1, *stride), (0, *padding), (1, *dilation), transposed, (0, *extra), groups
        return _by_blocks(x.unsqueeze(2), weight.unsqueeze(2), bias, *flat).squeeze(2)
    # A transposed weight is (in, out), and the transposed blocks are the conjugate's.
    blocks, offset = real_weights(weight, bias, conjugate=transposed)
    blocks = blocks if suits_channels_last(x) else standard_order(blocks)

    def real(channels: RealTensor) -> RealTensor:
        if transposed:
            transpose = torch.conv_transpose2d if len(stride) == 2 else torch.conv_transpose3d
            return transpose(channels, blocks, offset, stride, padding, extra, groups, dilation)
        direct = torch.conv2d if len(stride) == 2 else torch.conv3d
        return direct(channels, blocks, offset, stride, padding, dilation, groups)

    return on_channels(real, x, len(stride))


def _with_batch(x: Pair, weight: Pair, bias: Pair | None, options: Options) -> Pair:
    if x.ndim < weight.ndim:
        return _with_batch(x.unsqueeze(0), weight, bias, options).squeeze(0)
    return convolve(_by_blocks, x, weight, bias, options)


def padding_widths(
    op: str, padding: Ints | str, kernel: Sizes, stride: Sizes, dilation: Sizes
) -> tuple[Sizes, Sizes]:
    """The padding before each axis and after it, with the named kinds spelled out."""
    if not isinstance(padding, str):
        widths = per_axis(op, "padding", padding, len(kernel), minimum=0)
        return widths, widths
    check_choice(op, "padding", padding, ("same", "valid", "causal"))
    if padding == "same" and max(stride) > 1:
        raise ValueError(f"{op}: padding 'same' needs stride 1, but `stride` is {stride}.")
    totals = [d * (k - 1) * (padding != "valid") for k, d in zip(kernel, dilation, strict=True)]
    before = [t // 2 for t in totals]
    if padding == "causal":
        before[-1] = totals[-1]
    return tuple(before), tuple([t - b for t, b in zip(totals, before, strict=True)])


def trimmed_widths(
    op: str, padding: Ints | str, kernel: Sizes, stride: Sizes, dilation: Sizes
) -> tuple[Sizes, Sizes]:
    """What a transposed convolution drops before each axis and after it.

    A causal one gives `stride` outputs for each input, so a shorter kernel drops less than none.
    """
    if not isinstance(padding, str):
        return padding_widths(op, padding, kernel, stride, dilation)
    check_choice(op, "padding", padding, ("causal",))
    before, after = padding_widths(op, padding, kernel, stride, dilation)
    return (*before[:-1], 0), (*after[:-1], before[-1] + 1 - stride[-1])


def pad_order(before: Sizes, after: Sizes) -> list[int]:
    """Widths as `pad` takes them: the last axis first."""
    return [w for widths in zip(before[::-1], after[::-1], strict=True) for w in widths]


def _pad_unevenly(x: Pair, before: Sizes, after: Sizes) -> tuple[Pair, Sizes]:
    """Apply the part of the padding that is not on both sides, and return the rest."""
    if before == after:
        return x, before
    even = tuple([min(widths) for widths in zip(before, after, strict=True)])
    surplus = [tuple([w - e for w, e in zip(side, even, strict=True)]) for side in (before, after)]
    return pad(x, pad_order(*surplus)), even


def check_output_padding(
    op: str, output_padding: Sizes, stride: Sizes, dilation: Sizes, padding: Ints | str
) -> None:
    if padding == "causal" and output_padding[-1]:
        raise ValueError(
            f"{op}: with padding 'causal' the last axis grows by exactly its stride, so its "
            f"`output_padding` must be 0, but got {output_padding}."
        )
    if any(o >= max(s, d) for o, s, d in zip(output_padding, stride, dilation, strict=True)):
        raise ValueError(
            f"{op}: `output_padding` {output_padding} must be smaller than either "
            f"`stride` {stride} or `dilation` {dilation}."
        )


def _check_tensors(
    op: str, rank: int, input: Pair, weight: Pair, bias: Pair | None, groups: int, transposed: bool
) -> None:
    check_rank(op, input, (rank + 1, rank + 2))
    check_rank(op, weight, (rank + 2,), "weight")
    check_counts(op, groups=groups)
    check_divisible(op, "weight.shape[0]", weight.shape[0], "groups", groups)
    channels = weight.shape[0], weight.shape[1] * groups
    in_channels, out_channels = channels if transposed else channels[::-1]
    check_size(op, input, -rank - 1, in_channels, "channels")
    check_shape(op, "bias", bias, (out_channels, 2))
    check_same_dtype(op, input=input, weight=weight, bias=bias)


def _conv(
    rank: int,
    input: Pair,
    weight: Pair,
    bias: Pair | None,
    stride: Ints,
    padding: Ints | str,
    dilation: Ints,
    groups: int,
) -> Pair:
    op = f"conv{rank}d"
    _check_tensors(op, rank, input, weight, bias, groups, transposed=False)
    kernel = tuple([int(size) for size in weight.shape[2:-1]])  # tensors under `jit.trace`
    stride, dilation = (
        per_axis(op, "stride", stride, rank),
        per_axis(op, "dilation", dilation, rank),
    )
    before, after = padding_widths(op, padding, kernel, stride, dilation)
    check_kernel_fits(
        op, input, [a + b for a, b in zip(before, after, strict=True)], kernel, dilation
    )
    input, even = _pad_unevenly(input, before, after)
    return _with_batch(
        input, weight, bias, Options(stride, even, dilation, False, (0,) * rank, groups)
    )


def _conv_transpose(
    rank: int,
    input: Pair,
    weight: Pair,
    bias: Pair | None,
    stride: Ints,
    padding: Ints | str,
    output_padding: Ints,
    groups: int,
    dilation: Ints,
) -> Pair:
    op = f"conv_transpose{rank}d"
    _check_tensors(op, rank, input, weight, bias, groups, transposed=True)
    stride, dilation = (
        per_axis(op, "stride", stride, rank),
        per_axis(op, "dilation", dilation, rank),
    )
    extra = per_axis(op, "output_padding", output_padding, rank, minimum=0)
    check_output_padding(op, extra, stride, dilation, padding)
    kernel = tuple([int(size) for size in weight.shape[2:-1]])
    before, after = trimmed_widths(op, padding, kernel, stride, dilation)
    extra = (*extra[:-1], extra[-1] + max(-after[-1], 0))
    output = _with_batch(
        input, weight, bias, Options(stride, before, dilation, True, extra, groups)
    )
    for axis in range(-rank, 0):
        if (surplus := after[axis] - before[axis]) > 0:
            output = output.narrow(axis - 1, 0, output.shape[axis - 1] - surplus)
    return output


@operation
def conv1d(
    input: Pair,
    weight: Pair,
    bias: Pair | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Pair:
    """Slide complex kernels over a signal, with no conjugation, as `pairnn.nn.Conv1d` does.

    Args:
        input: The signal.
        weight: The kernels.
        bias: One value to add to each output channel.
        stride, padding, dilation, groups: As in `pairnn.nn.Conv2d`.

    Shape:
        `([N,] in, L, 2)` to `([N,] out, L', 2)`.
        `weight` is `(out, in / groups, k, 2)` and `bias` is `(out, 2)`.

    Examples:
        >>> x, weight = pairnn.randn(4, 8), pairnn.randn(5, 4, 3)
        >>> pnn.functional.conv1d(x, weight).shape
        torch.Size([5, 6, 2])
    """
    return _conv(1, input, weight, bias, stride, padding, dilation, groups)


@operation
def conv2d(
    input: Pair,
    weight: Pair,
    bias: Pair | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Pair:
    """Slide complex kernels over a signal, with no conjugation, as `pairnn.nn.Conv2d` does.

    Args:
        input: The signal.
        weight: The kernels.
        bias: One value to add to each output channel.
        stride, padding, dilation, groups: As in `pairnn.nn.Conv2d`.

    Shape:
        `([N,] in, H, W, 2)` to `([N,] out, H', W', 2)`.
        `weight` is `(out, in / groups, kh, kw, 2)` and `bias` is `(out, 2)`.

    Examples:
        >>> x, weight = pairnn.randn(4, 8, 8), pairnn.randn(5, 4, 3, 3)
        >>> pnn.functional.conv2d(x, weight).shape
        torch.Size([5, 6, 6, 2])
    """
    return _conv(2, input, weight, bias, stride, padding, dilation, groups)


@operation
def conv3d(
    input: Pair,
    weight: Pair,
    bias: Pair | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Pair:
    """Slide complex kernels over a signal, with no conjugation, as `pairnn.nn.Conv3d` does.

    Args:
        input: The signal.
        weight: The kernels.
        bias: One value to add to each output channel.
        stride, padding, dilation, groups: As in `pairnn.nn.Conv2d`.

    Shape:
        `([N,] in, D, H, W, 2)` to `([N,] out, D', H', W', 2)`.
        `weight` is `(out, in / groups, kd, kh, kw, 2)` and `bias` is `(out, 2)`.

    Examples:
        >>> x, weight = pairnn.randn(4, 8, 8, 8), pairnn.randn(5, 4, 3, 3, 3)
        >>> pnn.functional.conv3d(x, weight).shape
        torch.Size([5, 6, 6, 6, 2])
    """
    return _conv(3, input, weight, bias, stride, padding, dilation, groups)


@operation
def conv_transpose1d(
    input: Pair,
    weight: Pair,
    bias: Pair | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> Pair:
    """The transpose of `conv1d`. Nothing is conjugated, so it is not the adjoint.

    Args:
        input: The signal.
        weight: The kernels.
        bias: One value to add to each output channel.
        stride, padding, output_padding, dilation, groups: As in `pairnn.nn.ConvTranspose2d`.

    Shape:
        `([N,] in, L, 2)` to `([N,] out, L', 2)`.
        `weight` is `(in, out / groups, k, 2)` and `bias` is `(out, 2)`.

    Examples:
        >>> x, weight = pairnn.randn(4, 6), pairnn.randn(4, 5, 3)
        >>> pnn.functional.conv_transpose1d(x, weight).shape
        torch.Size([5, 8, 2])
    """
    return _conv_transpose(
        1, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


@operation
def conv_transpose2d(
    input: Pair,
    weight: Pair,
    bias: Pair | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> Pair:
    """The transpose of `conv2d`. Nothing is conjugated, so it is not the adjoint.

    Args:
        input: The signal.
        weight: The kernels.
        bias: One value to add to each output channel.
        stride, padding, output_padding, dilation, groups: As in `pairnn.nn.ConvTranspose2d`.

    Shape:
        `([N,] in, H, W, 2)` to `([N,] out, H', W', 2)`.
        `weight` is `(in, out / groups, kh, kw, 2)` and `bias` is `(out, 2)`.

    Examples:
        >>> x, weight = pairnn.randn(4, 6, 6), pairnn.randn(4, 5, 3, 3)
        >>> pnn.functional.conv_transpose2d(x, weight).shape
        torch.Size([5, 8, 8, 2])
    """
    return _conv_transpose(
        2, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


@operation
def conv_transpose3d(
    input: Pair,
    weight: Pair,
    bias: Pair | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> Pair:
    """The transpose of `conv3d`. Nothing is conjugated, so it is not the adjoint.

    Args:
        input: The signal.
        weight: The kernels.
        bias: One value to add to each output channel.
        stride, padding, output_padding, dilation, groups: As in `pairnn.nn.ConvTranspose2d`.

    Shape:
        `([N,] in, D, H, W, 2)` to `([N,] out, D', H', W', 2)`.
        `weight` is `(in, out / groups, kd, kh, kw, 2)` and `bias` is `(out, 2)`.

    Examples:
        >>> x, weight = pairnn.randn(4, 6, 6, 6), pairnn.randn(4, 5, 3, 3, 3)
        >>> pnn.functional.conv_transpose3d(x, weight).shape
        torch.Size([5, 8, 8, 8, 2])
    """
    return _conv_transpose(
        3, input, weight, bias, stride, padding, output_padding, groups, dilation
    )
