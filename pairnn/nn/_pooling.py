"""Pooling. Averages are complex means; maxima are chosen by magnitude."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from .._core.checks import per_axis
from .._core.types import Ints, Pair
from . import functional as F
from ._base import Layer
from .functional._adaptive_windows import OutputSize
from .functional._pool_windows import check_output_size, window


class _Window(Layer):
    _options: tuple[str, ...] = ("kernel_size", "stride", "padding")
    _rank: int

    def __init__(self, kernel_size: Ints, stride: Ints | None = None, padding: Ints = 0) -> None:
        super().__init__()
        window(type(self).__name__, self._rank, kernel_size, stride, padding)
        self.kernel_size, self.padding = kernel_size, padding
        self.stride = kernel_size if stride is None else stride


class AvgPool1d(_Window):
    """The complex mean of each window of `([N,] C, L, 2)`."""

    _rank = 1

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(kernel_size, stride, padding)
        self.ceil_mode, self.count_include_pad = ceil_mode, count_include_pad

    def forward(self, input: Pair) -> Pair:
        sizes = self.kernel_size, self.stride, self.padding
        return F.avg_pool1d(input, *sizes, self.ceil_mode, self.count_include_pad)


class _AvgPool(_Window):
    """torch's 2-D and 3-D layers take one argument more than its 1-D layer."""

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding)
        if divisor_override == 0:
            raise ValueError(f"{type(self).__name__}: `divisor_override` must not be 0.")
        self.ceil_mode, self.count_include_pad = ceil_mode, count_include_pad
        self.divisor_override = divisor_override

    def forward(self, input: Pair) -> Pair:
        pool = F.avg_pool2d if self._rank == 2 else F.avg_pool3d
        sizes = self.kernel_size, self.stride, self.padding
        return pool(input, *sizes, self.ceil_mode, self.count_include_pad, self.divisor_override)


class AvgPool2d(_AvgPool):
    """The complex mean of each window of `([N,] C, H, W, 2)`."""

    _rank = 2


class AvgPool3d(_AvgPool):
    """The complex mean of each window of `([N,] C, D, H, W, 2)`."""

    _rank = 3


class _MaxPool(_Window):
    _options = (*_Window._options, "dilation", "ceil_mode")

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        dilation: Ints = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding)
        per_axis(type(self).__name__, "dilation", dilation, self._rank)
        self.dilation, self.return_indices, self.ceil_mode = dilation, return_indices, ceil_mode

    def forward(self, input: Pair) -> Pair | tuple[Pair, Tensor]:
        pool = (F.max_pool1d, F.max_pool2d, F.max_pool3d)[self._rank - 1]
        sizes = self.kernel_size, self.stride, self.padding, self.dilation
        return pool(input, *sizes, self.ceil_mode, self.return_indices)


class MaxPool1d(_MaxPool):
    """The value of largest magnitude in each window of `([N,] C, L, 2)`."""

    _rank = 1


class MaxPool2d(_MaxPool):
    """The value of largest magnitude in each window of `([N,] C, H, W, 2)`."""

    _rank = 2


class MaxPool3d(_MaxPool):
    """The value of largest magnitude in each window of `([N,] C, D, H, W, 2)`."""

    _rank = 3


class _MaxUnpool(_Window):
    def forward(
        self, input: Pair, indices: Tensor, output_size: Sequence[int] | None = None
    ) -> Pair:
        unpool = (F.max_unpool1d, F.max_unpool2d, F.max_unpool3d)[self._rank - 1]
        return unpool(input, indices, self.kernel_size, self.stride, self.padding, output_size)


class MaxUnpool1d(_MaxUnpool):
    """Put the values from `MaxPool1d` back at their indices, `([N,] C, L)`, among zeros."""

    _rank = 1


class MaxUnpool2d(_MaxUnpool):
    """Put the values from `MaxPool2d` back at their indices, `([N,] C, H, W)`, among zeros."""

    _rank = 2


class MaxUnpool3d(_MaxUnpool):
    """Put the values from `MaxPool3d` back at their indices, `([N,] C, D, H, W)`, among zeros."""

    _rank = 3


class _Adaptive(Layer):
    _options = ("output_size",)
    _rank: int

    def __init__(self, output_size: OutputSize) -> None:
        super().__init__()
        check_output_size(type(self).__name__, self._rank, output_size)
        self.output_size = output_size


class _AdaptiveAvgPool(_Adaptive):
    def forward(self, input: Pair) -> Pair:
        pools = F.adaptive_avg_pool1d, F.adaptive_avg_pool2d, F.adaptive_avg_pool3d
        return pools[self._rank - 1](input, self.output_size)


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """Complex means that bring `([N,] C, L, 2)` to `output_size`."""

    _rank = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """Complex means that bring `([N,] C, H, W, 2)` to `output_size`."""

    _rank = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """Complex means that bring `([N,] C, D, H, W, 2)` to `output_size`."""

    _rank = 3


class _AdaptiveMaxPool(_Adaptive):
    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        super().__init__(output_size)
        self.return_indices = return_indices

    def forward(self, input: Pair) -> Pair | tuple[Pair, Tensor]:
        pools = F.adaptive_max_pool1d, F.adaptive_max_pool2d, F.adaptive_max_pool3d
        return pools[self._rank - 1](input, self.output_size, self.return_indices)


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """The values of largest magnitude that bring `([N,] C, L, 2)` to `output_size`."""

    _rank = 1


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """The values of largest magnitude that bring `([N,] C, H, W, 2)` to `output_size`."""

    _rank = 2


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """The values of largest magnitude that bring `([N,] C, D, H, W, 2)` to `output_size`."""

    _rank = 3
