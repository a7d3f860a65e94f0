"""Convolution and pooling in the frequency domain."""

from __future__ import annotations

import math

import torch
from torch import nn

from .._core.checks import check_counts, per_axis
from .._core.types import Device, Ints, Pair, PairOrReal
from . import functional as F
from ._base import Layer


class _SpectralConv(Layer):
    _options = ("in_channels", "out_channels", "modes", "pair_input")
    _rank: int
    bias: nn.Parameter | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        modes: Ints,
        bias: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        pair_input: bool = True,
    ) -> None:
        super().__init__()
        op = type(self).__name__
        check_counts(op, in_channels=in_channels, out_channels=out_channels)
        self.in_channels, self.out_channels, self.pair_input = in_channels, out_channels, pair_input
        self.modes = per_axis(op, "modes", modes, self._rank)
        band = [2 * count - 1 for count in self.modes]
        if not pair_input:
            band[-1] = self.modes[-1]
        self.weight = self._parameter(
            out_channels, in_channels, *band, 2, device=device, dtype=dtype
        )
        shape = (out_channels, 2) if pair_input else (out_channels,)
        self.register_parameter(
            "bias", self._parameter(*shape, device=device, dtype=dtype) if bias else None
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """E|w|^2 = 1 / (3 in_channels): at each frequency, the power gain of torch's `Linear`."""
        bound = 1 / math.sqrt(2 * self.in_channels)
        nn.init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            bound *= 1 if self.pair_input else math.sqrt(2)
            nn.init.uniform_(self.bias, -bound, bound)


class SpectralConv1d(_SpectralConv):
    """The Fourier-operator layer (Li et al., arXiv:2010.08895): ifft(W[k] fft(x)[k]) + bias.

    Each low frequency k mixes the channels by a matrix of its own, and the others are removed.
    `(N, in, L, 2)` gives `(N, out, L, 2)` for any L, and the batch axis may be absent. A grid too
    coarse for all the modes uses those with |k| < L / 2.

    Args:
        in_channels: Channels of the input.
        out_channels: Channels of the output.
        modes: The layer keeps the frequencies with |k| < `modes`, in cycles over the whole axis.
            One integer, or one for each axis.
        bias: Whether to add a learned constant to each channel.
        pair_input: If false, the input, the output and the bias are real, with no pair axis.

    Attributes:
        weight: `(out, in, 2 modes - 1, 2)`, in FFT order: k = 0, ..., modes - 1, 1 - modes, ...,
            -1. For real signals, whose negative frequencies mirror the positive ones, the last
            spatial axis holds only k = 0, ..., modes - 1.
        bias: `(out, 2)`, or `(out,)` for real signals.

    Examples:
        >>> layer = pnn.SpectralConv1d(3, 8, modes=4)
        >>> layer.weight.shape
        torch.Size([8, 3, 7, 2])
        >>> layer(torch.randn(1, 3, 100, 2)).shape
        torch.Size([1, 8, 100, 2])
    """

    _rank = 1

    def forward(self, input: PairOrReal) -> PairOrReal:
        return F.spectral_conv1d(input, self.weight, self.bias, pair_input=self.pair_input)


class SpectralConv2d(_SpectralConv):
    """`SpectralConv1d` over two axes: `(N, in, H, W, 2)` to `(N, out, H, W, 2)`.

    Examples:
        >>> layer = pnn.SpectralConv2d(3, 8, modes=(4, 6), pair_input=False)
        >>> layer.weight.shape
        torch.Size([8, 3, 7, 6, 2])
        >>> layer(torch.randn(1, 3, 32, 20)).shape
        torch.Size([1, 8, 32, 20])
    """

    _rank = 2

    def forward(self, input: PairOrReal) -> PairOrReal:
        return F.spectral_conv2d(input, self.weight, self.bias, pair_input=self.pair_input)


class SpectralConv3d(_SpectralConv):
    """`SpectralConv1d` over three axes: `(N, in, D, H, W, 2)` to `(N, out, D, H, W, 2)`."""

    _rank = 3

    def forward(self, input: PairOrReal) -> PairOrReal:
        return F.spectral_conv3d(input, self.weight, self.bias, pair_input=self.pair_input)


class _SpectralPool(Layer):
    _options = ("output_size",)
    _rank: int

    def __init__(self, output_size: Ints) -> None:
        super().__init__()
        self.output_size = per_axis(type(self).__name__, "output_size", output_size, self._rank)


class SpectralPool1d(_SpectralPool):
    """The inverse FFT of the centre crop of the FFT (Rippel et al., arXiv:1506.03767).

    `(N, C, L, 2)` gives `(N, C, m, 2)` for `output_size` m, and the batch axis may be absent. The
    frequencies with |k| <= m / 2 keep their amplitudes, so a constant stays that constant. An m
    above L pads the spectrum with zeros, which interpolates. As in `scipy.signal.resample`, a
    Nyquist bin stands for both signs of its frequency, so a real signal stays real.

    Examples:
        >>> pnn.SpectralPool1d(2)(torch.ones(1, 4, 2))
        tensor([[[1., 1.],
                 [1., 1.]]])
    """

    _rank = 1

    def forward(self, input: Pair) -> Pair:
        return F.spectral_pool1d(input, self.output_size)


class SpectralPool2d(_SpectralPool):
    """`SpectralPool1d` over two axes: `(N, C, H, W, 2)` to `(N, C, *output_size, 2)`."""

    _rank = 2

    def forward(self, input: Pair) -> Pair:
        return F.spectral_pool2d(input, self.output_size)


class SpectralPool3d(_SpectralPool):
    """`SpectralPool1d` over three axes: `(N, C, D, H, W, 2)` to `(N, C, *output_size, 2)`."""

    _rank = 3

    def forward(self, input: Pair) -> Pair:
        return F.spectral_pool3d(input, self.output_size)
