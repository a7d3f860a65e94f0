"""The ways to run a checked convolution, and the one place that chooses among them."""

from __future__ import annotations

import math
from functools import partial
from typing import Literal, NamedTuple

import torch

from ..._core.checks import autocast_enabled
from ..._core.layout import block_weight, pack_channels, unpack_channels
from ..._core.paths import use_complex_kernel
from ..._core.types import Pair
from ..._tensor.arithmetic import conj
from ._conv_depthwise import Depthwise
from ._conv_gauss import Gauss
from ._conv_shifts import Shifts
from ._conv_winograd import Winograd

Sizes = tuple[int, ...]
Algorithm = Literal["blocks", "winograd", "winograd backward", "shifts", "depthwise", "gauss"]


class Options(NamedTuple):
    """The arguments of `torch.convolution` that follow the tensors."""

    stride: Sizes
    padding: Sizes
    dilation: Sizes
    transposed: bool
    output_padding: Sizes
    groups: int


def choose(x: Pair, weight: Pair, bias: Pair | None, options: Options) -> Algorithm:
    """By shape alone, so a run repeats exactly. The limits were measured on a CPU with AVX2."""
    if not x.is_cpu or not use_complex_kernel(x, weight, bias) or autocast_enabled(x):
        return "blocks"
    if x.numel() < 512 * 2 * x.shape[1]:  # too few positions to pay for rearranging the weight
        return "blocks"
    kernel, channels = weight.shape[2:-1], min(weight.shape[:2])
    if options.groups == 1 and not options.transposed and max(options.stride) == 1:
        small = kernel == (3, 3) and options.dilation == (1, 1) and max(options.padding) <= 2
        if small and channels >= 16:
            wide = channels >= 32 and max(weight.shape[:2]) >= 64
            return "winograd" if wide else "winograd backward"
        if len(kernel) == 1 and kernel[0] > 1 and channels * kernel[0] >= 128 and x.shape[2] >= 128:
            return "shifts"
    if weight.shape[1] == 1 and options.groups >= 8:
        return "depthwise" if len(weight) == options.groups and not options.transposed else "gauss"
    return "gauss" if channels >= 32 and channels * math.prod(kernel) >= 512 else "blocks"


def _by_blocks(options: Options, x: Pair, weight: Pair, bias: Pair | None) -> Pair:
    """The formula: one real channels-last call, with each complex weight as a 2x2 block."""
    stride, padding, dilation, transposed, output_padding, groups = options
    channels, offset = pack_channels(x), None if bias is None else bias.flatten()
    if transposed:  # the weight is (in, out), and the transposed blocks are the conjugate's
        transpose = (torch.conv_transpose1d, torch.conv_transpose2d, torch.conv_transpose3d)[
            len(stride) - 1
        ]
        blocks = block_weight(conj(weight))
        return unpack_channels(
            transpose(channels, blocks, offset, stride, padding, output_padding, groups, dilation)
        )
    direct = (torch.conv1d, torch.conv2d, torch.conv3d)[len(stride) - 1]
    return unpack_channels(
        direct(channels, block_weight(weight), offset, stride, padding, dilation, groups)
    )


def convolve(x: Pair, weight: Pair, bias: Pair | None, options: Options) -> Pair:
    """Any rank, batched or not."""
    if x.ndim < weight.ndim:
        return convolve(x.unsqueeze(0), weight, bias, options).squeeze(0)
    algorithm, formula = choose(x, weight, bias, options), partial(_by_blocks, options)
    stride, padding, dilation, transposed, output_padding, groups = options
    if algorithm == "shifts":
        return Shifts.apply(x, weight, bias, formula, *padding, *dilation)
    if algorithm.startswith("winograd"):
        return Winograd.apply(x, weight, bias, formula, padding, algorithm != "winograd")
    if len(stride) == 1:  # torch's 1-D convolution would copy its input to channels-first
        options = Options(
            (1, *stride), (0, *padding), (1, *dilation), transposed, (0, *output_padding), groups
        )
        return convolve(x.unsqueeze(2), weight.unsqueeze(2), bias, options).squeeze(2)
    if algorithm == "depthwise":
        return Depthwise.apply(x, weight, bias, formula, options)
    if algorithm == "gauss":
        return Gauss.apply(x, weight, bias, formula, options)
    return formula(x, weight, bias)
