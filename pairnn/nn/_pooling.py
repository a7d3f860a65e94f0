"""Pooling. Averages are complex means; maxima are chosen by magnitude."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from .._core.checks import per_axis
from .._core.types import Ints, Pair
from . import functional as F
from ._base import Layer
from .functional._indexed_windows import OutputSize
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
    """Average the complex values in each window of a signal.

    Output l is `sum(input[l * stride + j] for j in range(kernel_size)) / kernel_size`, after
    padding. Values of opposite phase cancel.

    Args:
        kernel_size: The length of a window.
        stride: The step from one window to the next. By default it is `kernel_size`.
        padding: How many zeros are added at each end. It can be at most half of `kernel_size`.
        ceil_mode: Whether to keep a last window that hangs over the end, which rounds the output
            length up.
        count_include_pad: Whether the padding counts in the number that the sum is divided by.

    Shape:
        `(N, C, L, 2)` to `(N, C, L_out, 2)`. The batch axis N may be absent.
        `L_out = (L + 2 * padding - kernel_size) // stride + 1`, unless `ceil_mode` rounds it up.

    Examples:
        >>> z = pairnn.from_complex(torch.tensor([[1, 3j, -4, 2j]]))
        >>> pairnn.to_complex(pnn.AvgPool1d(2)(z))
        tensor([[ 0.5000+1.5000j, -2.0000+1.0000j]])
    """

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
    """Average the complex values in each window of an image.

    Args:
        kernel_size, stride, padding: As in `AvgPool1d`. Each is one integer for all axes, or a
            tuple with one for each.
        divisor_override: If given, each window's sum is divided by this in place of its size.

    The other arguments are those of `AvgPool1d`.

    Shape:
        `(N, C, H, W, 2)` to `(N, C, H_out, W_out, 2)`. The batch axis N may be absent. Each size
        follows the rule of `AvgPool1d`.

    Examples:
        >>> z = pairnn.from_complex(torch.tensor([[[1, 3j], [-4, 2j]]]))
        >>> pairnn.to_complex(pnn.AvgPool2d(2)(z))
        tensor([[[-0.7500+1.2500j]]])
    """

    _rank = 2


class AvgPool3d(_AvgPool):
    """Average the complex values in each window of a volume.

    The arguments are those of `AvgPool2d`.

    Shape:
        `(N, C, D, H, W, 2)` to `(N, C, D_out, H_out, W_out, 2)`. The batch axis N may be absent.
        Each size follows the rule of `AvgPool1d`.

    Examples:
        >>> z = pairnn.from_complex(torch.tensor([[[[1, 3j], [-4, 2j]]]]))
        >>> pairnn.to_complex(pnn.AvgPool3d((1, 2, 2))(z))
        tensor([[[[-0.7500+1.2500j]]]])
    """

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
    """Keep the value with the largest magnitude in each window of a signal.

    The whole complex value is kept, with its phase.

    Args:
        kernel_size: The number of values in a window.
        stride: The step from one window to the next. By default it is `kernel_size`.
        padding: How far the windows reach beyond each end. It can be at most half of `kernel_size`.
        dilation: The step between the values within a window.
        return_indices: Whether to return `(output, indices)`, where the indices say where each
            value came from. They count through the flattened positions of a channel, as
            `MaxUnpool1d` expects.
        ceil_mode: Whether to keep a last window that hangs over the end, which rounds the output
            length up.

    Shape:
        `(N, C, L, 2)` to `(N, C, L_out, 2)`. The batch axis N may be absent.
        `L_out = (L + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1`, unless
        `ceil_mode` rounds it up. The indices have the shape of the output without its pair axis.

    Examples:
        >>> z = pairnn.from_complex(torch.tensor([[1, 3j, -4, 2j]]))
        >>> pairnn.to_complex(pnn.MaxPool1d(2)(z))
        tensor([[ 0.+3.j, -4.+0.j]])
    """

    _rank = 1


class MaxPool2d(_MaxPool):
    """Keep the value with the largest magnitude in each window of an image.

    The arguments are those of `MaxPool1d`. A size may also be a tuple, with one integer for each
    axis.

    Shape:
        `(N, C, H, W, 2)` to `(N, C, H_out, W_out, 2)`. The batch axis N may be absent. Each size
        follows the rule of `MaxPool1d`.

    Examples:
        >>> z = pairnn.from_complex(torch.tensor([[[1, 3j], [-4, 2j]]]))
        >>> pairnn.to_complex(pnn.MaxPool2d(2)(z))
        tensor([[[-4.+0.j]]])
    """

    _rank = 2


class MaxPool3d(_MaxPool):
    """Keep the value with the largest magnitude in each window of a volume.

    The arguments are those of `MaxPool1d`. A size may also be a tuple, with one integer for each
    axis.

    Shape:
        `(N, C, D, H, W, 2)` to `(N, C, D_out, H_out, W_out, 2)`. The batch axis N may be absent.
        Each size follows the rule of `MaxPool1d`.

    Examples:
        >>> z = pairnn.from_complex(torch.tensor([[[[1, 3j], [-4, 2j]]]]))
        >>> pairnn.to_complex(pnn.MaxPool3d((1, 2, 2))(z))
        tensor([[[[-4.+0.j]]]])
    """

    _rank = 3


class _MaxUnpool(_Window):
    def forward(
        self, input: Pair, indices: Tensor, output_size: Sequence[int] | None = None
    ) -> Pair:
        unpool = (F.max_unpool1d, F.max_unpool2d, F.max_unpool3d)[self._rank - 1]
        return unpool(input, indices, self.kernel_size, self.stride, self.padding, output_size)


class MaxUnpool1d(_MaxUnpool):
    """Put the values that `MaxPool1d` kept back in their places, with zeros between them.

    Call it as `layer(input, indices, output_size=None)`, with the two results of a pool that has
    `return_indices=True`. Several input sizes pool to the same size, so `output_size` can say which
    one to restore. It leaves out the pair axis.

    Args:
        kernel_size, stride, padding: The values that the pool was given.

    Shape:
        `(N, C, L, 2)` and indices `(N, C, L)` give `(N, C, L_out, 2)`. The batch axis N may be
        absent. By default `L_out = (L - 1) * stride - 2 * padding + kernel_size`.

    Examples:
        >>> z = pairnn.from_complex(torch.tensor([[1, 3j, -4, 2j]]))
        >>> values, indices = pnn.MaxPool1d(2, return_indices=True)(z)
        >>> pairnn.to_complex(pnn.MaxUnpool1d(2)(values, indices))
        tensor([[ 0.+0.j,  0.+3.j, -4.+0.j,  0.+0.j]])
    """

    _rank = 1


class MaxUnpool2d(_MaxUnpool):
    """Put the values that `MaxPool2d` kept back in their places, with zeros between them.

    The arguments are those of `MaxUnpool1d`, and it is called in the same way.

    Shape:
        `(N, C, H, W, 2)` and indices `(N, C, H, W)` give `(N, C, H_out, W_out, 2)`. The batch axis
        N may be absent.

    Examples:
        >>> z = pairnn.from_complex(torch.tensor([[[1, 3j], [-4, 2j]]]))
        >>> values, indices = pnn.MaxPool2d(2, return_indices=True)(z)
        >>> pairnn.to_complex(pnn.MaxUnpool2d(2)(values, indices))
        tensor([[[ 0.+0.j,  0.+0.j],
                 [-4.+0.j,  0.+0.j]]])
    """

    _rank = 2


class MaxUnpool3d(_MaxUnpool):
    """Put the values that `MaxPool3d` kept back in their places, with zeros between them.

    The arguments are those of `MaxUnpool1d`, and it is called in the same way.

    Shape:
        `(N, C, D, H, W, 2)` and indices `(N, C, D, H, W)` give `(N, C, D_out, H_out, W_out, 2)`.
        The batch axis N may be absent.

    Examples:
        >>> z = pairnn.from_complex(torch.tensor([[[[1, 3j], [-4, 2j]]]]))
        >>> values, indices = pnn.MaxPool3d((1, 2, 2), return_indices=True)(z)
        >>> pairnn.to_complex(pnn.MaxUnpool3d((1, 2, 2))(values, indices))
        tensor([[[[ 0.+0.j,  0.+0.j],
                  [-4.+0.j,  0.+0.j]]]])
    """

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
    """Average complex values over windows that bring a signal to a given size.

    For m outputs, output l is the mean of the inputs from `floor(l * L / m)` up to, but not
    including, `ceil((l + 1) * L / m)`.

    Args:
        output_size: The length m of the output.

    Shape:
        `(N, C, L, 2)` to `(N, C, output_size, 2)`. The batch axis N may be absent.

    Examples:
        >>> z = pairnn.from_complex(torch.tensor([[1, 3j, -4, 2j]]))
        >>> pairnn.to_complex(pnn.AdaptiveAvgPool1d(2)(z))
        tensor([[ 0.5000+1.5000j, -2.0000+1.0000j]])
    """

    _rank = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """Average complex values over windows that bring an image to a given size.

    Along each axis the windows are those of `AdaptiveAvgPool1d`.

    Args:
        output_size: The size of the output, as one integer for all axes or a tuple with one for
            each. `None` in a tuple keeps the size of that axis.

    Shape:
        `(N, C, H, W, 2)` to `(N, C, *output_size, 2)`. The batch axis N may be absent.

    Examples:
        >>> z = pairnn.from_complex(torch.tensor([[[1, 3j], [-4, 2j]]]))
        >>> pairnn.to_complex(pnn.AdaptiveAvgPool2d(1)(z))
        tensor([[[-0.7500+1.2500j]]])
    """

    _rank = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """Average complex values over windows that bring a volume to a given size.

    The arguments are those of `AdaptiveAvgPool2d`.

    Shape:
        `(N, C, D, H, W, 2)` to `(N, C, *output_size, 2)`. The batch axis N may be absent.

    Examples:
        >>> z = pairnn.from_complex(torch.tensor([[[[1, 3j], [-4, 2j]]]]))
        >>> pairnn.to_complex(pnn.AdaptiveAvgPool3d(1)(z))
        tensor([[[[-0.7500+1.2500j]]]])
    """

    _rank = 3


class _AdaptiveMaxPool(_Adaptive):
    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        super().__init__(output_size)
        self.return_indices = return_indices

    def forward(self, input: Pair) -> Pair | tuple[Pair, Tensor]:
        pools = F.adaptive_max_pool1d, F.adaptive_max_pool2d, F.adaptive_max_pool3d
        return pools[self._rank - 1](input, self.output_size, self.return_indices)


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """Keep the value of largest magnitude in windows that bring a signal to a given size.

    The windows are those of `AdaptiveAvgPool1d`.

    Args:
        output_size: The length of the output.
        return_indices: Whether to return `(output, indices)`, where the indices say where each
            value came from. They count through the flattened positions of a channel.

    Shape:
        `(N, C, L, 2)` to `(N, C, output_size, 2)`. The batch axis N may be absent. The indices have
        the shape of the output without its pair axis.

    Examples:
        >>> z = pairnn.from_complex(torch.tensor([[1, 3j, -4, 2j]]))
        >>> pairnn.to_complex(pnn.AdaptiveMaxPool1d(2)(z))
        tensor([[ 0.+3.j, -4.+0.j]])
    """

    _rank = 1


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """Keep the value of largest magnitude in windows that bring an image to a given size.

    Along each axis the windows are those of `AdaptiveAvgPool1d`.

    Args:
        output_size: The size of the output, as one integer for all axes or a tuple with one for
            each. `None` in a tuple keeps the size of that axis.
        return_indices: Whether to return `(output, indices)`, where the indices say where each
            value came from. They count through the flattened positions of a channel.

    Shape:
        `(N, C, H, W, 2)` to `(N, C, *output_size, 2)`. The batch axis N may be absent. The indices
        have the shape of the output without its pair axis.

    Examples:
        >>> z = pairnn.from_complex(torch.tensor([[[1, 3j], [-4, 2j]]]))
        >>> pairnn.to_complex(pnn.AdaptiveMaxPool2d(1)(z))
        tensor([[[-4.+0.j]]])
    """

    _rank = 2


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """Keep the value of largest magnitude in windows that bring a volume to a given size.

    The arguments are those of `AdaptiveMaxPool2d`.

    Shape:
        `(N, C, D, H, W, 2)` to `(N, C, *output_size, 2)`. The batch axis N may be absent.

    Examples:
        >>> z = pairnn.from_complex(torch.tensor([[[[1, 3j], [-4, 2j]]]]))
        >>> pairnn.to_complex(pnn.AdaptiveMaxPool3d(1)(z))
        tensor([[[[-4.+0.j]]]])
    """

    _rank = 3
