"""A speech enhancer that streams."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import torch
from torch import nn

import pairnn
import pairnn.nn as pnn

from .._core.checks import check_counts, check_divisible
from .._core.types import Device, Pair
from ._common import check_widths
from ._masking import Level, MaskingNetwork


class DCCRN(MaskingNetwork):
    """The deep complex convolution recurrent network (Hu et al., arXiv:2008.00264), for speech.

    A U-Net with complex LSTMs at its bottom finds a mask for the spectrogram. The defaults are
    those of DCCRN-CL, for 16 kHz. Each level looks one frame ahead, so the model can run in a
    `Stream`. The details follow asteroid's `DCCRNet`, whose checkpoints `load_foreign` reads.

    Args:
        widths: The complex channels of each level. Each level halves the frequencies.
        hidden_size, num_layers: The complex features of an LSTM, and how many LSTMs there are.
        n_fft, hop_length, win_length: The frames, as in `pairnn.stft`. The window is the square
            root of a Hann window.
        norm: The `mode` of the batch norms. asteroid's is `"split"`, and the paper's `"whiten"`.
        device, dtype: Where the parameters live, and the dtype of their parts.

    Shape:
        A real waveform `(*, L)` to another. It fades in over the first window and out over the
        last whole one.

    Examples:
        >>> pairnn.models.DCCRN(widths=(4, 8), hidden_size=8)(torch.randn(2, 1600)).shape
        torch.Size([2, 1600])
    """

    def __init__(
        self,
        widths: Sequence[int] = (16, 32, 64, 128, 128, 128),
        hidden_size: int = 128,
        num_layers: int = 2,
        *,
        n_fft: int = 512,
        hop_length: int = 100,
        win_length: int = 400,
        norm: Literal["split", "whiten", "circular"] = "split",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        check_widths("DCCRN", widths)
        check_counts("DCCRN", hidden_size=hidden_size, num_layers=num_layers, n_fft=n_fft)
        step = 2 ** (len(widths) + 1)
        check_divisible("DCCRN", "n_fft", n_fft, "2 ** (len(widths) + 1)", step)
        factory: dict[str, Any] = {"device": device, "dtype": dtype}
        levels = [Level(width, (5, 2), (2, 1), (2, 0), (1, 0)) for width in widths]
        activation, framing = partial(pnn.CPReLU, dim=1, **factory), (n_fft, hop_length, win_length)
        super().__init__(levels, None, 2 * widths[-1], activation, norm, framing, **factory)
        self.bottom_shape = widths[-1], n_fft // step
        features = widths[-1] * n_fft // step
        lstm = partial(nn.LSTM, hidden_size=hidden_size, batch_first=True, **factory)
        self.lstms = nn.ModuleList(
            pnn.ProductRule(lstm(size), lstm(size))
            for size in [features, *[hidden_size] * (num_layers - 1)]
        )
        self.linear = pnn.Linear(hidden_size, features, **factory)

    def _remember(self, x: Pair) -> Pair:
        y = pairnn.transpose(pairnn.flatten(x, 1, 2), 1, 2)  # (N, frames, features, 2)
        for lstm in self.lstms:
            y = lstm(y)[0]
        y = pairnn.unflatten(pairnn.transpose(self.linear(y), 1, 2), 1, self.bottom_shape)
        return pairnn.cat([y, x], dim=1)

    def _mask(self, z: Pair) -> Pair:
        # Without the highest bin, the frequencies can be halved at each level.
        return pnn.functional.pad(self._unet(z[:, :, :-1], self._remember), (0, 0, 0, 1))
