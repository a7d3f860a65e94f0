"""Records of pooling, resampling and padding."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import pairnn.nn as pnn

from .._record import Record
from .._samples import BATCH, Input, Sample, Shape, built, pair, sample
from ._common import SIZES, on_parts

_OPTIONS = (
    *("kernel_size", "stride", "padding", "dilation", "ceil_mode", "count_include_pad"),
    *("divisor_override", "output_size", "size", "scale_factor", "mode", "align_corners"),
    *("upscale_factor", "downscale_factor"),
)


def _stock(layer: Any, **extra: Any) -> nn.Module:
    """torch's real layer of the same name and options."""
    options = {name: getattr(layer, name) for name in _OPTIONS if hasattr(layer, name)}
    return getattr(nn, type(layer).__name__)(**options, **extra)


def _each_part(layer: Any, z: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return on_parts(lambda x: _stock(layer)(x, *args, **kwargs), z)


def _largest(rank: int) -> Callable[..., Any]:
    def reference(layer: Any, z: Tensor) -> Any:
        _, indices = _stock(layer, return_indices=True)(z.abs())
        output = z.flatten(-rank).gather(-1, indices.flatten(-rank)).view(indices.shape)
        return (output, indices) if layer.return_indices else output

    return reference


def _distinct_indices(noise: Tensor) -> Tensor:
    """Indices that never repeat within a plane, and fit one of twice the size."""
    return (2 * noise.flatten(2).argsort(-1)).view(noise.shape)


def _record(name: str, functional: str, reference: Callable[..., Any], *samples: Sample) -> Record:
    layer, covers = getattr(pnn, name), (f"nn.functional.{functional}",)
    return Record(f"nn.{name}", layer, reference, samples, covers=covers, symmetry="equivariant")


def _of_rank(n: int) -> list[Record]:
    x, unbatched = pair(BATCH, 3, *SIZES[n]), pair(2, *SIZES[n])
    small: Shape = (BATCH, 3, *(3, 2, 2)[:n])
    pooled = pair(*small), Input("constant", small, _distinct_indices)
    divisor = {"divisor_override": 3} if n > 1 else {}
    return [
        _record(
            f"AvgPool{n}d",
            f"avg_pool{n}d",
            _each_part,
            built(2)(x),
            built(3, 2, 1, ceil_mode=True, count_include_pad=False)(x),
            built(2, 1, **divisor)(unbatched),
        ),
        _record(
            f"AdaptiveAvgPool{n}d",
            f"adaptive_avg_pool{n}d",
            _each_part,
            built(2)(x),
            built(1)(x),
            built((3, None, 2)[:n])(unbatched),
        ),
        _record(
            f"MaxPool{n}d",
            f"max_pool{n}d",
            _largest(n),
            built(3, 2, 1, return_indices=True)(x),
            built(2, ceil_mode=True)(x),
            built(2, 1, dilation=2)(unbatched),
        ),
        _record(
            f"AdaptiveMaxPool{n}d",
            f"adaptive_max_pool{n}d",
            _largest(n),
            built(2, return_indices=True)(x),
            built((3, None, 2)[:n])(unbatched),
        ),
        _record(
            f"MaxUnpool{n}d",
            f"max_unpool{n}d",
            _each_part,
            built(2)(*pooled),
            built(2)(*pooled, output_size=(7, 4, 5)[:n]),
        ),
        _record(
            f"ZeroPad{n}d",
            "pad",
            lambda layer, z: F.pad(z, layer.padding),
            built((1, 2, 0, 1, -1, 2)[: 2 * n])(x),
            built(1)(unbatched),
        ),
    ]


_IMAGE = pair(BATCH, 3, 5, 2)

RECORDS = [
    *(record for rank in SIZES for record in _of_rank(rank)),
    _record(
        "Upsample",
        "interpolate",
        _each_part,
        built(scale_factor=2, mode="bilinear")(_IMAGE),
        built(size=(7, 3), mode="bicubic", align_corners=True)(_IMAGE),
        built(scale_factor=1.5, mode="linear")(pair(BATCH, 2, 5)),
        built(size=3, mode="trilinear")(pair(BATCH, 2, 2, 3, 2)),
        built(scale_factor=2)(_IMAGE),
        built(size=2, mode="area")(_IMAGE),
    ),
    _record(
        "PixelShuffle",
        "pixel_shuffle",
        _each_part,
        built(2)(pair(BATCH, 12, 5, 2)),
        built(3)(pair(9, 2, 2)),
    ),
    _record(
        "PixelUnshuffle",
        "pixel_unshuffle",
        _each_part,
        built(2)(pair(BATCH, 3, 6, 4)),
        built(3)(pair(2, 3, 6)),
    ),
    Record(
        "nn.functional.pad",
        pnn.functional.pad,
        lambda z, pad, mode="constant", value=0: (
            torch.constant_pad_nd(z, pad, value) if mode == "constant" else F.pad(z, pad, mode)
        ),
        [
            sample(_IMAGE, (1, 0, 2, 1), "reflect"),
            sample(_IMAGE, (3, 1, 0, 2), "replicate"),
            sample(pair(3, 5), (2, 3), "circular"),
            sample(_IMAGE, (1, 2), value=1 - 2j),
            sample(pair(2, 2), (1, 0, 0, 2)),
        ],
    ),
]
