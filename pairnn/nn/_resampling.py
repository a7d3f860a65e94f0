"""Changes of resolution, and padding."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .._core.checks import check_choice, check_counts, check_positive, per_axis
from .._core.types import Ints, Pair
from ._base import Layer
from .functional._padding import pad
from .functional._resampling import INTERPOLATION_RANKS, interpolate, pixel_shuffle, pixel_unshuffle


class Upsample(Layer):
    """Resample `(N, C, *S, 2)` to a logical `size`, or by a `scale_factor`, as torch does."""

    _options = ("size", "scale_factor", "mode")

    def __init__(
        self,
        size: Ints | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__()
        check_choice("Upsample", "mode", mode, INTERPOLATION_RANKS)
        if (size is None) == (scale_factor is None):
            raise ValueError(
                f"Upsample: give one of `size` and `scale_factor`, not {size} and {scale_factor}."
            )
        for name, given in (("size", size), ("scale_factor", scale_factor)):
            for value in given if isinstance(given, Sequence) else (given,):
                if value is not None:
                    check_positive("Upsample", **{name: value})
        if mode in ("nearest", "nearest-exact", "area"):
            check_choice(f"Upsample with mode {mode!r}", "align_corners", align_corners, (None,))
        self.size, self.scale_factor, self.mode = size, scale_factor, mode
        self.align_corners, self.recompute_scale_factor = align_corners, recompute_scale_factor

    def forward(self, input: Pair) -> Pair:
        options = self.mode, self.align_corners, self.recompute_scale_factor
        return interpolate(input, self.size, self.scale_factor, *options)


class PixelShuffle(Layer):
    """Rearrange `(*, C r^2, H, W, 2)` to `(*, C, H r, W r, 2)`, for r = `upscale_factor`."""

    _options = ("upscale_factor",)

    def __init__(self, upscale_factor: int) -> None:
        super().__init__()
        check_counts("PixelShuffle", upscale_factor=upscale_factor)
        self.upscale_factor = upscale_factor

    def forward(self, input: Pair) -> Pair:
        return pixel_shuffle(input, self.upscale_factor)


class PixelUnshuffle(Layer):
    """Rearrange `(*, C, H r, W r, 2)` to `(*, C r^2, H, W, 2)`, for r = `downscale_factor`."""

    _options = ("downscale_factor",)

    def __init__(self, downscale_factor: int) -> None:
        super().__init__()
        check_counts("PixelUnshuffle", downscale_factor=downscale_factor)
        self.downscale_factor = downscale_factor

    def forward(self, input: Pair) -> Pair:
        return pixel_unshuffle(input, self.downscale_factor)


class _ZeroPad(Layer):
    _options = ("padding",)
    _rank: int

    def __init__(self, padding: Ints) -> None:
        super().__init__()
        # A negative width crops, as in torch.
        self.padding = per_axis(type(self).__name__, "padding", padding, 2 * self._rank, -math.inf)

    def forward(self, input: Pair) -> Pair:
        return pad(input, self.padding)


class ZeroPad1d(_ZeroPad):
    """Pad `(*, L, 2)` with zeros, by one width or by `(left, right)`."""

    _rank = 1


class ZeroPad2d(_ZeroPad):
    """Pad `(*, H, W, 2)` with zeros, by one width or by `(left, right, top, bottom)`."""

    _rank = 2


class ZeroPad3d(_ZeroPad):
    """Pad `(*, D, H, W, 2)` with zeros, by one width or by six: W first, then H, then D."""

    _rank = 3
