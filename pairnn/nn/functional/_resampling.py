"""Changes of resolution, and sampling between pixels."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional as F

from ..._core.checks import (
    check_choice,
    check_counts,
    check_divisible,
    check_rank,
    check_same_dtype,
    logical_shape,
)
from ..._core.layout import move_axis, on_channels, split_axis
from ..._core.operation import operation
from ..._core.precision import widen
from ..._core.types import Ints, Pair, RealTensor

INTERPOLATION_RANKS = {
    "nearest": (1, 2, 3),
    "nearest-exact": (1, 2, 3),
    "area": (1, 2, 3),
    "linear": (1,),
    "bilinear": (2,),
    "bicubic": (2,),
    "trilinear": (3,),
}


@operation
def interpolate(
    input: Pair,
    size: Ints | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Pair:
    """Resample `(N, C, *S, 2)` as torch does. Its weights are real, so it commutes with a phase."""
    check_choice("interpolate", "mode", mode, INTERPOLATION_RANKS)
    ranks = [rank + 2 for rank in INTERPOLATION_RANKS[mode]]
    check_rank(f"interpolate with mode {mode!r}", input, ranks)

    def resample(x: Tensor) -> Tensor:
        options = mode, align_corners, recompute_scale_factor, antialias
        return F.interpolate(x, size, scale_factor, *options)

    x = widen(input) if antialias else input  # torch's antialiasing lacks half precision
    return on_channels(resample, x, input.ndim - 3).to(input.dtype)


@operation
def grid_sample(
    input: Pair,
    grid: RealTensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Pair:
    """Sample `(N, C, *S, 2)`, with two or three spatial axes, at the points of `grid`.

    `grid` is real, `(N, *S_out, 2)` or `(N, *S_out, 3)`. Its last axis holds x, y and perhaps z,
    from -1 to 1, and is not a pair axis. The result is `(N, C, *S_out, 2)`.
    """
    check_rank("grid_sample", input, (4, 5))
    check_same_dtype("grid_sample", input=input, grid=grid)
    rank = input.ndim - 3
    if grid.ndim != rank + 2 or grid.shape[-1] != rank or grid.shape[0] != input.shape[0]:
        raise ValueError(
            f"grid_sample: for an input of logical shape {logical_shape(input)}, `grid` must be "
            f"({input.shape[0]}, {'D, ' * (rank - 2)}H, W, {rank}), but is {tuple(grid.shape)}."
        )

    def resample(x: Tensor) -> Tensor:
        return F.grid_sample(x, widen(grid), mode, padding_mode, align_corners)

    return on_channels(resample, widen(input), rank).to(input.dtype)


def _check_image(op: str, input: Pair) -> None:
    if input.ndim < 4:
        raise ValueError(
            f"{op}: `input` must be (*, C, H, W, 2), but has logical shape {logical_shape(input)}."
        )


@operation
def pixel_shuffle(input: Pair, upscale_factor: int) -> Pair:
    """Rearrange `(*, C r^2, H, W, 2)` to `(*, C, H r, W r, 2)`."""
    r = upscale_factor
    check_counts("pixel_shuffle", upscale_factor=r)
    _check_image("pixel_shuffle", input)
    check_divisible("pixel_shuffle", "channels", input.shape[-4], "upscale_factor ** 2", r * r)
    x = split_axis(input, -4, (input.shape[-4] // (r * r), r, r))  # C, r, r, H, W, 2
    x = move_axis(x, (-3, -5, -2, -4, -6), (-6, -5, -4, -3, -2))  # H, r, W, r, C, 2
    return move_axis(x.flatten(-6, -5).flatten(-4, -3), -2, -4)


@operation
def pixel_unshuffle(input: Pair, downscale_factor: int) -> Pair:
    """Rearrange `(*, C, H r, W r, 2)` to `(*, C r^2, H, W, 2)`."""
    r = downscale_factor
    check_counts("pixel_unshuffle", downscale_factor=r)
    _check_image("pixel_unshuffle", input)
    height, width = input.shape[-3:-1]
    check_divisible("pixel_unshuffle", "height", height, "downscale_factor", r)
    check_divisible("pixel_unshuffle", "width", width, "downscale_factor", r)
    x = split_axis(input, -2, (width // r, r))
    x = split_axis(x, -4, (height // r, r))  # C, H, r, W, r, 2
    x = move_axis(x, (-5, -3, -6, -4, -2), (-6, -5, -4, -3, -2))  # H, W, C, r, r, 2
    return move_axis(x.flatten(-4, -2), -2, -4)
