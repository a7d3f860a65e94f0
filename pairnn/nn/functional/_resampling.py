"""Changes of resolution, and sampling between pixels."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional as F

from ..._core.checks import (
    LOGICAL,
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
    """Resample a signal, an image or a volume to another size.

    The real and the imaginary part are each interpolated as torch would, with the same real
    weights. So rotating the phase of the input rotates the phase of the output by the same angle.

    Args:
        input: A pair tensor.
        size: The size of the output's spatial axes, as one integer or one for each. Give either
            this or `scale_factor`.
        scale_factor: What the spatial sizes are multiplied by, as one number or one for each axis.
        mode: `"nearest"`, `"nearest-exact"` or `"area"` for any input; `"linear"` for signals;
            `"bilinear"` or `"bicubic"` for images; or `"trilinear"` for volumes.
        align_corners: Whether the centres of the corner samples line up in input and output, rather
            than their outer edges. Only the linear and cubic modes take it.
        recompute_scale_factor: Whether to interpolate with the ratio of the output size to the
            input size, rather than with `scale_factor` as it was given.
        antialias: Whether to smooth an image while shrinking it, in the `"bilinear"` and
            `"bicubic"` modes.

    Shape:
        `(N, C, *S, 2)` to `(N, C, *S_out, 2)`, where S is one, two or three spatial axes. `S_out`
        is `size`, or `floor(S * scale_factor)`.

    Examples:
        >>> z = pairnn.from_complex(torch.tensor([[[2, 4j]]]))
        >>> pairnn.to_complex(pnn.functional.interpolate(z, scale_factor=2))
        tensor([[[2.+0.j, 2.+0.j, 0.+4.j, 0.+4.j]]])
    """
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
    """Read an image or a volume at given points, interpolating between its pixels.

    The real and the imaginary part are each sampled as `torch.nn.functional.grid_sample` would.
    Like that function, it has no forward-mode derivative.

    Args:
        input: A pair tensor.
        grid: The points, as a real tensor of the same dtype. Its last axis is not a pair axis: it
            holds the coordinates x, y and, for a volume, z. Each runs from -1 to 1 across the
            input.
        mode: `"bilinear"`, `"nearest"` or, for images, `"bicubic"`.
        padding_mode: What lies outside the input: `"zeros"`, its `"border"` values, or its
            `"reflection"`.
        align_corners: Whether -1 and 1 are the centres of the corner pixels, rather than their
            outer edges. If it is not given, torch warns and takes it to be false.

    Shape:
        `(N, C, H, W, 2)` and a grid `(N, H_out, W_out, 2)` give `(N, C, H_out, W_out, 2)`. A volume
        `(N, C, D, H, W, 2)` takes a grid `(N, D_out, H_out, W_out, 3)`.

    Examples:
        >>> z = pairnn.from_complex(torch.tensor([[[[2, 4j]]]]))
        >>> centre = torch.zeros(1, 1, 1, 2)
        >>> pairnn.to_complex(pnn.functional.grid_sample(z, centre, align_corners=True))
        tensor([[[[1.+2.j]]]])
    """
    check_rank("grid_sample", input, (4, 5))
    check_same_dtype("grid_sample", input=input, grid=grid)
    rank = input.ndim - 3
    if grid.ndim != rank + 2 or grid.shape[-1] != rank or grid.shape[0] != input.shape[0]:
        raise ValueError(
            f"grid_sample: for an input of logical shape {logical_shape(input)}, `grid` must be "
            f"({input.shape[0]}, {'D, ' * (rank - 2)}H, W, {rank}), but is {tuple(grid.shape)}. "
            f"{LOGICAL}"
        )

    def resample(x: Tensor) -> Tensor:
        return F.grid_sample(x, widen(grid), mode, padding_mode, align_corners)

    return on_channels(resample, widen(input), rank).to(input.dtype)


def _check_image(op: str, input: Pair) -> None:
    if input.ndim < 4:
        raise ValueError(
            f"{op}: `input` must be (*, C, H, W, 2), but has logical shape {logical_shape(input)}. "
            f"{LOGICAL}"
        )


@operation
def pixel_shuffle(input: Pair, upscale_factor: int) -> Pair:
    """Enlarge an image by moving values from its channels into blocks of r by r pixels.

    It computes `out[c, h * r + i, w * r + j] = input[c * r^2 + i * r + j, h, w]`.

    Args:
        input: A pair tensor.
        upscale_factor: The factor r by which the height and the width grow.

    Shape:
        `(*, C * r^2, H, W, 2)` to `(*, C, H * r, W * r, 2)`.

    Examples:
        >>> z = pairnn.from_real(torch.arange(4.0).view(4, 1, 1))
        >>> pairnn.real(pnn.functional.pixel_shuffle(z, 2))
        tensor([[[0., 1.],
                 [2., 3.]]])
    """
    r = upscale_factor
    check_counts("pixel_shuffle", upscale_factor=r)
    _check_image("pixel_shuffle", input)
    check_divisible("pixel_shuffle", "channels", input.shape[-4], "upscale_factor ** 2", r * r)
    x = split_axis(input, -4, (input.shape[-4] // (r * r), r, r))  # C, r, r, H, W, 2
    x = move_axis(x, (-3, -5, -2, -4, -6), (-6, -5, -4, -3, -2))  # H, r, W, r, C, 2
    return move_axis(x.flatten(-6, -5).flatten(-4, -3), -2, -4)


@operation
def pixel_unshuffle(input: Pair, downscale_factor: int) -> Pair:
    """Shrink an image by moving each block of r by r pixels into its channels.

    It computes `out[c * r^2 + i * r + j, h, w] = input[c, h * r + i, w * r + j]`, which undoes
    `pixel_shuffle`.

    Args:
        input: A pair tensor.
        downscale_factor: The factor r by which the height and the width shrink.

    Shape:
        `(*, C, H * r, W * r, 2)` to `(*, C * r^2, H, W, 2)`.

    Examples:
        >>> z = pairnn.from_real(torch.tensor([[[0.0, 1.0], [2.0, 3.0]]]))
        >>> y = pnn.functional.pixel_unshuffle(z, 2)
        >>> y.shape, pairnn.real(y).flatten()
        (torch.Size([4, 1, 1, 2]), tensor([0., 1., 2., 3.]))
    """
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
