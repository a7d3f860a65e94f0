"""A norm, an activation and a convolution whose outputs can turn with their input's phase."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from .._core.checks import check_counts, check_divisible, per_axis
from .._core.operation import leaf
from .._core.types import Device, Ints, Pair
from . import init
from ._base import Layer
from ._per_channel import PerChannel
from ._running_norm import _RelayedNorm
from .functional._conv import padding_widths
from .functional._phase_symmetry import frechet_mean_conv, gtrelu, magnitude_batch_norm


class _MagnitudeBatchNorm(_RelayedNorm):
    _options = ("num_features", "eps", "momentum", "affine", "track_running_stats")
    _ranks: tuple[int, ...]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        options = eps, momentum, affine, track_running_stats, device, dtype
        super().__init__(num_features, *options, mode="circular")
        # A magnitude's mean and bias are real, where the other norms' are pairs.
        if affine:
            self.bias = self._parameter(num_features, device=device, dtype=dtype)
        if track_running_stats:
            self.running_mean = torch.empty(num_features, device=device, dtype=dtype)
        self.reset_parameters()

    def _call(
        self,
        input: Pair,
        mean: Tensor | None,
        var: Tensor | None,
        measure: bool,
        momentum: Tensor | float,
    ) -> Pair:
        state = mean, var, self.weight, self.bias
        return magnitude_batch_norm(input, *state, measure, momentum, self.eps)

    @leaf
    def forward(self, input: Pair) -> Pair:
        self._check(input, self._ranks, 1)
        return self._normalise(input)


class MagnitudeBatchNorm1d(_MagnitudeBatchNorm):
    """`MagnitudeBatchNorm2d` for signals. The arguments are those of `MagnitudeBatchNorm2d`.

    Shape:
        `(N, C, 2)` or `(N, C, L, 2)` to the same.

    Examples:
        >>> pnn.MagnitudeBatchNorm1d(3)(torch.randn(4, 3, 16, 2)).shape
        torch.Size([4, 3, 16, 2])
    """

    _ranks = (2, 3)


class MagnitudeBatchNorm2d(_MagnitudeBatchNorm):
    """Normalise each channel's magnitudes over the batch, and keep every phase.

    It computes `softplus(BN(|z|)) z / |z|`, where BN is torch's real batch norm. Singhal, Xing and
    Yu (CVPR 2022) have no softplus, so there each value of less than average magnitude changes
    sign. The output turns with the phase of the input, in evaluation too. Zero stays zero, with
    gradient 0.

    The arguments are those of `torch.nn.BatchNorm2d`.

    Shape:
        `(N, C, H, W, 2)` to the same. The parameters and statistics are real, of shape `(C,)`.

    Examples:
        >>> z = 100 * pairnn.randn(4, 3, 8, 8)
        >>> pairnn.allclose(pairnn.sgn(pnn.MagnitudeBatchNorm2d(3)(z)), pairnn.sgn(z))
        True
    """

    _ranks = (4,)


class MagnitudeBatchNorm3d(_MagnitudeBatchNorm):
    """`MagnitudeBatchNorm2d` for volumes. The arguments are those of `MagnitudeBatchNorm2d`.

    Shape:
        `(N, C, D, H, W, 2)` to the same.

    Examples:
        >>> pnn.MagnitudeBatchNorm3d(3)(torch.randn(4, 3, 6, 6, 6, 2)).shape
        torch.Size([4, 3, 6, 6, 6, 2])
    """

    _ranks = (5,)


class GTReLU(PerChannel):
    """Apply a ReLU to each value's angle, and keep its magnitude.

    With y = c z it computes `|y| exp(i k relu(arg y))`, where the complex c and the real k are
    learned and start at 1 (the generalised tangent ReLU of Singhal, Xing and Yu, CVPR 2022, whose
    code also holds k between 0.5 and 2). It jumps across the negative real axis. Zero stays zero,
    with gradient 0.

    Args:
        num_parameters: How many values of c and k there are: 1, or one for each channel.
        device, dtype: Where the parameters live, and the dtype of their parts.
        dim: The logical axis of the channels, as in `ModReLU`. If it is left out, it is 1.
        equivariant: Measure angles from the phase of the sum of y over the channels, so that the
            output turns with the phase of the input. Where that sum is zero, so is the output,
            so do not put it after a norm that subtracts the mean over the channels. A value that
            is exactly opposite to the sum lies on the jump, where rounding decides its side.

    Shape:
        `(*, 2)` to `(*, 2)`. c is `weight`, `(num_parameters, 2)`, and k is `slope`.

    Examples:
        >>> pnn.GTReLU()(torch.tensor([[3.0, 4.0], [3.0, -4.0]])).detach()
        tensor([[3., 4.],
                [5., 0.]])
    """

    _options = ("num_parameters", "dim", "equivariant")

    def __init__(
        self,
        num_parameters: int = 1,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        dim: int | None = None,
        equivariant: bool = False,
    ) -> None:
        super().__init__(dim)
        check_counts("GTReLU", num_parameters=num_parameters)
        self.num_parameters, self.equivariant = num_parameters, equivariant
        self.weight = self._parameter(num_parameters, 2, device=device, dtype=dtype)
        self.slope = self._parameter(num_parameters, device=device, dtype=dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init.constant_(self.weight, 1)
        nn.init.ones_(self.slope)

    def forward(self, input: Pair) -> Pair:
        return gtrelu(
            input, self.weight, self.slope, self._stated_dim, equivariant=self.equivariant
        )


class _FrechetMeanConv(Layer):
    _options = (
        *("in_channels", "out_channels", "kernel_size"),
        *("stride", "padding", "dilation", "groups"),
    )
    _rank: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints | str = 0,
        dilation: Ints = 1,
        groups: int = 1,
        device: Device = None,
        dtype: torch.dtype | None = None,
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
        before, _ = padding_widths(op, padding, self.kernel_size, self.stride, self.dilation)
        self.padding = padding if isinstance(padding, str) else before
        shape = out_channels, in_channels // groups, *self.kernel_size
        self.weight = self._parameter(*shape, device=device, dtype=dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.uniform_(self.weight)

    def forward(self, input: Pair) -> Pair:
        options = self.stride, self.padding, self.dilation, self.groups
        return frechet_mean_conv(input, self.weight, *options)


class FrechetMeanConv1d(_FrechetMeanConv):
    """`FrechetMeanConv2d` for signals. The arguments are those of `FrechetMeanConv2d`.

    Shape:
        `([N,] in_channels, L, 2)` to `([N,] out_channels, L', 2)`.

    Examples:
        >>> pnn.FrechetMeanConv1d(3, 8, 3, padding=1)(torch.randn(4, 3, 16, 2)).shape
        torch.Size([4, 8, 16, 2])
    """

    _rank = 1


class FrechetMeanConv2d(_FrechetMeanConv):
    """Take a weighted geometric mean of each window's magnitudes and a circular one of its phases.

    It computes `exp(sum w log |z|) sgn(sum w z / |z|)`, where the w are the squares of the learned
    real `weight`, scaled to sum to 1 (after Chakraborty, Xing and Yu, arXiv:1910.11334).
    Multiplying the input by any complex number multiplies the output by it. The authors' code
    averages the angles themselves, which loses that property where an angle wraps round.

    Zeros, padding included, have no logarithm and no phase, so they are left out of the mean. A
    window of zeros gives zero.

    Args:
        in_channels, out_channels, kernel_size, stride, padding, dilation, groups: As in `Conv2d`.
        device, dtype: Where the weight lives, and its dtype.

    Shape:
        `([N,] in_channels, H, W, 2)` to `([N,] out_channels, H', W', 2)`. `weight` is
        `(out_channels, in_channels / groups, kh, kw)`, with no pair axis.

    Examples:
        >>> layer, z = pnn.FrechetMeanConv2d(3, 8, 3, padding=1), pairnn.randn(4, 3, 8, 8)
        >>> pairnn.allclose(layer(pairnn.mul(z, 5j)), pairnn.mul(layer(z), 5j), rtol=1e-3)
        True
    """

    _rank = 2


class FrechetMeanConv3d(_FrechetMeanConv):
    """`FrechetMeanConv2d` for volumes. The arguments are those of `FrechetMeanConv2d`.

    Shape:
        `([N,] in_channels, D, H, W, 2)` to `([N,] out_channels, D', H', W', 2)`.

    Examples:
        >>> pnn.FrechetMeanConv3d(3, 8, 3, padding=1)(torch.randn(4, 3, 6, 6, 6, 2)).shape
        torch.Size([4, 8, 6, 6, 6, 2])
    """

    _rank = 3
