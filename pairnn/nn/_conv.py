"""Convolutions."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from .._core.checks import (
    check_choice,
    check_counts,
    check_divisible,
    check_pair,
    check_rank,
    per_axis,
)
from .._core.operation import leaf
from .._core.types import Device, Ints, Pair
from . import init
from ._base import Layer
from .functional import _conv as F
from .functional._padding import pad


class _ConvNd(Layer):
    _options: tuple[str, ...] = (
        *("in_channels", "out_channels", "kernel_size", "stride", "padding"),
        *("dilation", "groups", "bias"),
    )
    _rank: int
    transposed: bool

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints,
        dilation: Ints,
        groups: int,
        bias: bool,
        device: Device,
        dtype: torch.dtype | None,
    ) -> None:
        super().__init__()
        op = type(self).__name__
        check_counts(op, in_channels=in_channels, out_channels=out_channels, groups=groups)
        check_divisible(op, "in_channels", in_channels, "groups", groups)
        check_divisible(op, "out_channels", out_channels, "groups", groups)
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = per_axis(op, "kernel_size", kernel_size, self._rank)
        self.stride = per_axis(op, "stride", stride, self._rank)
        self.dilation = per_axis(op, "dilation", dilation, self._rank)
        rows, columns = (
            (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        )
        shape = rows, columns // groups, *self.kernel_size, 2
        self.weight = self._parameter(*shape, device=device, dtype=dtype)
        self.bias = self._parameter(out_channels, 2, device=device, dtype=dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init._default_(self.weight, self.bias)


class _Conv(_ConvNd):
    _options = (*_ConvNd._options, "padding_mode")
    transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints | str = 0,
        dilation: Ints = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        options = kernel_size, stride, dilation, groups, bias, device, dtype
        super().__init__(in_channels, out_channels, *options)
        op = type(self).__name__
        check_choice(
            op, "padding_mode", padding_mode, ("zeros", "reflect", "replicate", "circular")
        )
        before, after = F.padding_widths(op, padding, self.kernel_size, self.stride, self.dilation)
        self.padding = padding if isinstance(padding, str) else before
        self.padding_mode = padding_mode
        self._widths = F.pad_order(before, after)

    def forward(self, input: Pair) -> Pair:
        padding: Ints | str = self.padding
        if self.padding_mode != "zeros":
            input, padding = pad(input, self._widths, self.padding_mode), 0
        convolve = (F.conv1d, F.conv2d, F.conv3d)[self._rank - 1]
        return convolve(
            input, self.weight, self.bias, self.stride, padding, self.dilation, self.groups
        )


class Conv1d(_Conv):
    """`Conv2d` for `([N,] in_channels, L, 2)`: a bank of complex FIR filters."""

    _rank = 1


class Conv2d(_Conv):
    """y = W * x + b, a complex cross-correlation with no conjugation, with torch's arguments.

    It maps `([N,] in_channels, H, W, 2)` to `([N,] out_channels, H', W', 2)`. `weight` is
    `(out_channels, in_channels / groups, kh, kw, 2)` and `bias` is `(out_channels, 2)`; they start
    with the power gain of torch's real layer, 1/3.

    The output's memory order is N, H, W, C, 2, which the next layers use without a copy. So
    `reshape` works on it where `view` may not.

    Examples:
        >>> pnn.Conv2d(3, 8, 3, padding="same")(torch.randn(4, 3, 16, 16, 2)).shape
        torch.Size([4, 8, 16, 16, 2])
    """

    _rank = 2


class Conv3d(_Conv):
    """`Conv2d` for `([N,] in_channels, D, H, W, 2)`."""

    _rank = 3


class _ConvTranspose(_ConvNd):
    _options = (*_ConvNd._options, "output_padding")
    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Ints = 1,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        options = kernel_size, stride, dilation, groups, bias, device, dtype
        super().__init__(in_channels, out_channels, *options)
        op = type(self).__name__
        check_choice(op, "padding_mode", padding_mode, ("zeros",))
        self.padding_mode = padding_mode
        self.padding = per_axis(op, "padding", padding, self._rank, minimum=0)
        self.output_padding = per_axis(op, "output_padding", output_padding, self._rank, minimum=0)
        F.check_output_padding(op, self.output_padding, self.stride, self.dilation)

    def _padding_for(self, input: Pair, output_size: Sequence[int]) -> list[int]:
        """The `output_padding` that gives this logical size."""
        op, rank = type(self).__name__, self._rank
        check_pair(op, "input", input)
        check_rank(op, input, (rank + 1, rank + 2))
        smallest = [
            (size - 1) * self.stride[i] - 2 * self.padding[i] + self.dilation[i] * (kernel - 1) + 1
            for i, (size, kernel) in enumerate(
                zip(input.shape[-rank - 1 :], self.kernel_size, strict=False)
            )
        ]
        if len(output_size) in (rank, input.ndim - 1):
            extra = [a - b for a, b in zip(output_size[-rank:], smallest, strict=True)]
            if all(0 <= e < s for e, s in zip(extra, self.stride, strict=True)):
                return extra
        largest = tuple(size + step - 1 for size, step in zip(smallest, self.stride, strict=True))
        raise ValueError(
            f"{op}: `output_size` must be a logical size, with no pair axis, between "
            f"{tuple(smallest)} and {largest}, but got {tuple(output_size)}."
        )

    @leaf
    def forward(self, input: Pair, output_size: Sequence[int] | None = None) -> Pair:
        extra = (
            self.output_padding if output_size is None else self._padding_for(input, output_size)
        )
        convolve = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)[self._rank - 1]
        options = self.stride, self.padding, extra, self.groups, self.dilation
        return convolve(input, self.weight, self.bias, *options)


class ConvTranspose1d(_ConvTranspose):
    """`ConvTranspose2d` for `([N,] in_channels, L, 2)`."""

    _rank = 1


class ConvTranspose2d(_ConvTranspose):
    """The transpose of `Conv2d`, with no conjugation, with torch's arguments.

    It maps `([N,] in_channels, H, W, 2)` to `([N,] out_channels, H', W', 2)`. `weight` is
    `(in_channels, out_channels / groups, kh, kw, 2)`. The call takes an optional logical
    `output_size`, to choose among the sizes that a stride allows.

    Examples:
        >>> up = pnn.ConvTranspose2d(3, 8, 3, stride=2, padding=1)
        >>> up(torch.randn(4, 3, 8, 8, 2), output_size=(16, 15)).shape
        torch.Size([4, 8, 16, 15, 2])
    """

    _rank = 2


class ConvTranspose3d(_ConvTranspose):
    """`ConvTranspose2d` for `([N,] in_channels, D, H, W, 2)`."""

    _rank = 3
