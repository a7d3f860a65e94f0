"""A convolution with a norm folded in, by the algorithms of a complex one.

`fuse_conv_bn` stores a real weight whose 2x2 blocks are M [[c, -d], [d, c]]: a complex filter
c + id, then one real matrix M for each output channel. The two are recovered from it, so the
filter can take the faster algorithms, and M is applied to their results.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._core.checks import autocast_enabled
from ..._core.layout import pack_channels, unpack_channels
from ..._core.paths import learns
from ..._core.types import Pair
from .. import library
from ..dispatch import kernel, use_kernel
from . import cpu
from .plan import Options


class Factors(NamedTuple):
    weight: Pair
    mix: Tensor
    """`(2, out, 2)`: M z is z * mix[0] + swap(z) * mix[1]."""


def _factorise(blocks: Tensor, transposed: bool, groups: int) -> Factors | None:
    """None if the weight has been changed into one that has no such factors."""
    split = blocks.double().unflatten(1, (-1, 2)).unflatten(0, (groups, -1, 2))
    if transposed:
        split = split.transpose(1, 3).transpose(2, 4)
    rows = split.movedim(4, -1).flatten(0, 1).flatten(2, -2)  # (out, row, in * taps, column)
    # Each row is (c, -d) of a multiple of the filter. The longer one is the safer to divide by.
    power = rows.square().sum((2, 3))
    top = torch.where((power[:, 0] >= power[:, 1])[:, None, None], rows[:, 0], rows[:, 1])
    c, d = top[..., 0], -top[..., 1]
    basis = torch.stack((top, torch.stack((d, c), -1)), 1).flatten(2)  # two orthogonal rows
    matrix = rows.flatten(2) @ basis.mT / power.amax(1).clamp_min(1e-300)[:, None, None]
    error = rows - (matrix @ basis).view(rows.shape)
    if not bool((error.square().sum(3) <= 1e-12 * rows.square().sum(3)).all()):
        return None
    weight = torch.stack((c, d), -1).view(groups, split.shape[1], -1, *blocks.shape[2:], 2)
    weight = (weight.transpose(1, 2) if transposed else weight).flatten(0, 1)
    mix = torch.stack((matrix.diagonal(0, 1, 2), matrix.flip(2).diagonal(0, 1, 2)))
    return Factors(weight.to(blocks.dtype).contiguous(), mix.to(blocks.dtype).contiguous())


# By storage, so that an entry lasts as long as its weight, whichever alias of it is passed.
_known: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = weakref.WeakKeyDictionary()


def _same_bits(blocks: Tensor, copy: Tensor) -> bool:
    """`copy` is dense, with the channels last, which is how `fuse_conv_bn` leaves its weight."""
    same = blocks.new_empty((), dtype=torch.bool)
    library.call("conv_same_weight", blocks.movedim(1, -1).contiguous(), copy, copy.numel(), same)
    return bool(same)


def _factors(blocks: Tensor, transposed: bool, groups: int) -> Factors | None:
    """`_factorise`, remembered until the weight changes.

    A write through `.data` or NumPy leaves no trace but the values, so they are all compared.
    """
    entries = _known.setdefault(blocks.untyped_storage(), {})
    key = blocks.storage_offset(), blocks.shape, transposed, groups
    if key not in entries or not _same_bits(blocks, entries[key][0]):
        copy = blocks.detach().movedim(1, -1).clone(memory_format=torch.contiguous_format)
        entries[key] = copy, _factorise(copy.movedim(-1, 1), transposed, groups)
    return entries[key][1]


def _pair_shape(blocks: Tensor) -> tuple[int, ...]:
    return blocks.shape[0] // 2, blocks.shape[1] // 2, *blocks.shape[2:], 2


def _real(x: Pair, blocks: Tensor, bias: Tensor, options: Options) -> Pair:
    return unpack_channels(torch.convolution(pack_channels(x), blocks, bias, *options))


def _fake(x: Tensor, blocks: Tensor, bias: Tensor, *options: Any) -> Tensor:
    return cpu.fake_output(x, x.new_empty(_pair_shape(blocks)), None, *options)


@kernel(_fake)
def _fused_conv(
    x: Tensor,
    blocks: Tensor,
    bias: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Tensor:
    options = Options.of(stride, padding, dilation, transposed, output_padding, groups)
    factors = _factors(blocks, transposed, groups)
    if factors is None:
        return _real(x, blocks, bias, options)
    return cpu.output(x, factors.weight, bias.view(-1, 2), options, factors.mix)


def use_fused(x: Pair, blocks: Tensor, bias: Tensor) -> bool:
    """Whether `convolve_fused` is legal. It has no backward pass."""
    if not use_kernel(x, blocks, bias) or autocast_enabled(x) or x.numel() == 0:
        return False
    return not learns(x, blocks, bias)


def convolve_fused(x: Pair, blocks: Tensor, bias: Tensor, options: Options) -> Pair:
    """The real convolution of the interleaved parts of `x`, batched or not."""
    if x.ndim == blocks.ndim:
        return convolve_fused(x.unsqueeze(0), blocks, bias, options).squeeze(0)
    return _fused_conv(x, blocks, bias, *options)
