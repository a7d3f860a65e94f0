"""Each complex weight a + bi as the real block [[a, -b], [b, a]], and the way back for gradients.

A weight is `(out, in, taps, 2)` in memory, and its blocks are `(out, 2, taps, in, 2)`. The bias
rides along, so that one launch casts both.
"""

# mypy: allow-untyped-defs

from __future__ import annotations

import triton
import triton.language as tl
from torch import Tensor

from .launching import launch

BLOCK = 256


@triton.jit
def _places(ins, taps, BLOCK: tl.constexpr):
    """This program's numbers; where their weights lie; where their blocks' two rows do."""
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    row = ins * taps
    out, within = at // row, at % row
    top = 2 * (2 * out * row + within)
    return at, 2 * (out * row + within % ins * taps + within // ins), top, top + 2 * row


@triton.jit
def _copy_pairs(source, target, at, count):
    parts, inside = 2 * at[:, None] + tl.arange(0, 2)[None, :], at[:, None] < count
    tl.store(target + parts, tl.load(source + parts, inside).to(tl.float32), inside)


@triton.jit
def _expand(weight, blocks, bias, offset, count, biases, ins, taps, sign, BLOCK: tl.constexpr):
    at, pair, top, bottom = _places(ins, taps, BLOCK)
    inside = at < count
    a = tl.load(weight + pair, inside).to(tl.float32)
    b = tl.load(weight + pair + 1, inside).to(tl.float32) * sign
    tl.store(blocks + top, a, inside)
    tl.store(blocks + top + 1, -b, inside)
    tl.store(blocks + bottom, b, inside)
    tl.store(blocks + bottom + 1, a, inside)
    if bias is not None:
        _copy_pairs(bias, offset, at, biases)


@triton.jit
def _fold(weight, blocks, bias, offset, count, biases, ins, taps, sign, BLOCK: tl.constexpr):
    at, pair, top, bottom = _places(ins, taps, BLOCK)
    inside = at < count
    a = tl.load(blocks + top, inside).to(tl.float32)
    a += tl.load(blocks + bottom + 1, inside).to(tl.float32)
    b = tl.load(blocks + bottom, inside).to(tl.float32)
    b -= tl.load(blocks + top + 1, inside).to(tl.float32)
    tl.store(weight + pair, a, inside)
    tl.store(weight + pair + 1, b * sign, inside)
    if bias is not None:
        _copy_pairs(offset, bias, at, biases)


def convert(pairs: list[Tensor], reals: list[Tensor], conjugate: bool, fold: bool) -> None:
    """Write contiguous `[blocks, offset]` from `[weight, bias]`, or with `fold` the other way.

    Both lists may lack their second entry.
    """
    weight, blocks = pairs[0], reals[0]
    bias, offset, biases = (pairs[1], reals[1], len(pairs[1])) if pairs[1:] else (None, None, 0)
    count, sign = weight.numel() // 2, -1.0 if conjugate else 1.0
    arguments = bias, offset, count, biases, weight.shape[1], weight.shape[2:-1].numel(), sign
    grid = triton.cdiv(count, BLOCK)
    launch(_fold if fold else _expand, grid, weight, blocks, *arguments, BLOCK=BLOCK)
