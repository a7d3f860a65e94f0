"""What the speech enhancers share: a U-Net on the spectrogram, whose output is a mask."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import nn

import pairnn
import pairnn.nn as pnn

from .._core.checks import check_choice, check_counts, check_dtype
from .._core.operation import operation, takes_complex
from .._core.types import Pair, RealTensor


class Level(NamedTuple):
    """A convolution over (frequency, time), and the transposed one that undoes its stride."""

    width: int
    kernel: Sequence[int]
    stride: Sequence[int]
    padding: Sequence[int]
    output_padding: Sequence[int] = (0, 0)


@operation  # so that torch.fx does not trace into it
def _check_length(op: str, input: RealTensor, shortest: int) -> None:
    if input.ndim == 0 or input.shape[-1] < shortest:
        raise ValueError(
            f"{op}: `input` must be a real waveform of at least {shortest} samples along its last "
            f"axis, but has shape {tuple(input.shape)}. Pad a shorter one with zeros."
        )


class MaskingNetwork(nn.Module):
    """Transform a waveform, multiply it by the mask that `_mask` finds, and transform it back."""

    gain: RealTensor

    def __init__(
        self,
        levels: Sequence[Level],
        decoder_width: int | None,
        bottom_width: int,
        activation: Callable[[], nn.Module],
        norm: str,
        framing: tuple[int, int, int],
        **factory: Any,
    ) -> None:
        super().__init__()
        op, (n_fft, hop, width) = type(self).__name__, framing
        check_counts(op, n_fft=n_fft, hop_length=hop, win_length=width)
        check_choice(op, "norm", norm, ("split", "whiten", "circular"))
        check_dtype(op, factory["dtype"])
        if n_fft % 2 or width % 2 or not 2 * hop <= width <= n_fft:
            raise ValueError(
                f"{op}: `n_fft` and `win_length` must be even, with 2 hop_length <= win_length <= "
                f"n_fft, but got n_fft={n_fft}, hop_length={hop} and win_length={width}."
            )
        window = torch.hann_window(width, dtype=torch.float64, device="cpu").sqrt()
        # The network sees asteroid's scale, at which the spectrogram has the signal's energy.
        gain = window.new_full((n_fft // 2 + 1, 1, 1), 2 * (hop / (width * n_fft)) ** 0.5)
        gain[[0, -1]] /= 2**0.5
        like = torch.empty(0, **factory)
        self.register_buffer("gain", gain.to(like))
        options = n_fft, hop, width, window.to(like), False
        self.stft = pnn.STFT(*options, pad_mode="constant", align_to_window=True)
        self.istft = pnn.ISTFT(*options, fade=True)
        lost = sum(level.kernel[1] - 1 - 2 * level.padding[1] for level in levels)
        self.shortest = width + hop * lost

        def block(conv: nn.Module, channels: int) -> nn.Sequential:
            layer = pnn.BatchNorm2d(channels, mode=norm, **factory)
            return nn.Sequential(OrderedDict(conv=conv, norm=layer, activation=activation()))

        self.encoders, self.decoders, channels = nn.ModuleList(), nn.ModuleList(), 1
        for level in levels:
            down = pnn.Conv2d(channels, *level[:4], bias=False, **factory)
            self.encoders.append(block(down, level.width))
            channels = level.width
        channels = bottom_width
        for level, skip in zip(levels[:0:-1], levels[-2::-1], strict=False):
            out = decoder_width or skip.width
            up = pnn.ConvTranspose2d(channels, out, *level[1:], bias=False, **factory)
            self.decoders.append(block(up, out))
            channels = out + skip.width
        self.head = pnn.ConvTranspose2d(channels, 1, *levels[0][1:], **factory)
        self.bound = pnn.RatioMask()

    @takes_complex
    def forward(self, input: RealTensor) -> RealTensor:
        _check_length(type(self).__name__, input, self.shortest)
        length = input.shape[-1]
        z = self.stft(input.reshape(-1, 1, length))  # (N, 1, bins, frames, 2)
        output = self.istft(pairnn.mul(z, self._mask(z * self.gain)))
        output = output[..., (self.stft.n_fft - self.stft.win_length) // 2 :]
        return F.pad(output, (0, length - output.shape[-1])).reshape_as(input)

    def _mask(self, z: Pair) -> Pair:
        raise NotImplementedError

    def _unet(self, x: Pair, bottom: Callable[[Pair], Pair] = lambda x: x) -> Pair:
        skips = []
        for encoder in self.encoders:
            x = encoder(x)
            skips.append(x)
        x = bottom(skips.pop())
        for decoder in self.decoders:
            x = pairnn.cat([decoder(x), skips.pop()], dim=1)
        return self.bound(self.head(x))
