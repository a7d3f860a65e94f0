"""A speech enhancer for whole recordings."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import nn

import pairnn.nn as pnn

from .._core.checks import check_choice, check_counts, check_divisible, per_axis
from .._core.types import Device, Ints, Pair
from ._masking import Level, MaskingNetwork

Levels = Sequence[tuple[int, Ints, Ints]]


def _twenty(narrow: int, wide: int, last: int) -> Levels:
    return [
        *[
            (narrow, (7, 1), (1, 1)),
            (narrow, (1, 7), (1, 1)),
            (wide, (7, 5), (2, 2)),
            (wide, (7, 5), (2, 1)),
        ],
        *[(wide, (5, 3), (2, 2)), (wide, (5, 3), (2, 1))] * 2,
        *[(wide, (5, 3), (2, 2)), (last, (5, 3), (2, 1))],
    ]


_ARCHITECTURES: dict[str, Levels] = {
    "DCUNet-10": [
        (32, (7, 5), (2, 2)),
        (64, (7, 5), (2, 2)),
        *[(64, (5, 3), (2, 2))] * 2,
        (64, (5, 3), (2, 1)),
    ],
    "DCUNet-16": [
        *[(32, (7, 5), (2, 2)), (32, (7, 5), (2, 1)), (64, (7, 5), (2, 2)), (64, (5, 3), (2, 1))],
        *[(64, (5, 3), (2, 2)), (64, (5, 3), (2, 1))] * 2,
    ],
    "DCUNet-20": _twenty(32, 64, 90),
    "Large-DCUNet-20": _twenty(45, 90, 128),
}


def _levels(architecture: str | Levels) -> list[Level]:
    if isinstance(architecture, str):
        check_choice("DCUNet", "architecture", architecture, tuple(_ARCHITECTURES))
        architecture = _ARCHITECTURES[architecture]
    rows: Any = architecture if isinstance(architecture, Sequence) else ()
    if not rows or not all(isinstance(row, Sequence) and len(row) == 3 for row in rows):
        raise ValueError(
            "DCUNet: `architecture` must be a name, or list (channels, kernel_size, stride) for "
            f"each level, but got {architecture!r}."
        )
    levels = []
    for width, kernel_size, stride in rows:
        kernel = per_axis("DCUNet", "kernel_size", kernel_size, 2)
        if not all(size % 2 for size in kernel):
            raise ValueError(f"DCUNet: each `kernel_size` must be odd, but got {kernel_size}.")
        padding = [size // 2 for size in kernel]
        levels.append(Level(width, kernel, per_axis("DCUNet", "stride", stride, 2), padding))
    return levels


class DCUNet(MaskingNetwork):
    """The deep complex U-Net (Choi et al., arXiv:1903.03107), for speech.

    A U-Net with strides in frequency and time finds a bounded mask for the spectrogram. The
    defaults are for 16 kHz. The details follow asteroid's `DCUNet` with `fix_length_mode="pad"`,
    whose checkpoints `load_foreign` reads.

    Args:
        architecture: `"DCUNet-10"`, `"DCUNet-16"`, `"DCUNet-20"` or `"Large-DCUNet-20"`. For one
            of your own, list each level's `(channels, kernel_size, stride)`, with frequency
            before time.
        n_fft, hop_length, win_length: The frames, as in `pairnn.stft`. The window is the square
            root of a Hann window, and by default fills the frame.
        norm: The `mode` of the batch norms. asteroid's is `"split"`.
        device, dtype: Where the parameters live, and the dtype of their parts.

    Shape:
        A real waveform `(*, L)` to another. It fades in over the first window and out over the
        last whole one.

    Examples:
        >>> pairnn.models.DCUNet("DCUNet-10")(torch.randn(2, 4000)).shape
        torch.Size([2, 4000])
    """

    def __init__(
        self,
        architecture: str | Levels = "DCUNet-10",
        *,
        n_fft: int = 1024,
        hop_length: int = 256,
        win_length: int | None = None,
        norm: Literal["split", "whiten", "circular"] = "split",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        levels = _levels(architecture)
        bins, frames = (math.prod(level.stride[axis] for level in levels) for axis in (0, 1))
        check_counts("DCUNet", n_fft=n_fft)
        check_divisible("DCUNet", "n_fft", n_fft, "twice the total stride in frequency", 2 * bins)
        factory: dict[str, Any] = {"device": device, "dtype": dtype}
        super().__init__(
            levels,
            90 if architecture == "Large-DCUNet-20" else None,
            levels[-1].width,
            lambda: pnn.Split(nn.LeakyReLU()),
            norm,
            (n_fft, hop_length, n_fft if win_length is None else win_length),
            **factory,
        )
        self.time_stride = frames

    def _mask(self, z: Pair) -> Pair:
        # A transposed convolution restores a size that is one more than a multiple of its stride.
        frames, stride = z.shape[3], self.time_stride
        padded = pnn.functional.pad(z, (0, (frames + stride - 2) // stride * stride + 1 - frames))
        return self._unet(padded)[:, :, :, :frames]
