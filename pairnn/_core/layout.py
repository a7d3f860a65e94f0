"""The other ways to see a pair tensor: as two parts, as a complex tensor, as real channels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .paths import is_compile, is_eager
from .types import Ints, Pair, RealTensor


def is_channels_last(x: Tensor, rank: int) -> bool:
    """Whether, of the first `rank` axes, axis 1 runs fastest in memory. Never so in a trace."""
    return rank > 2 and is_eager(x) and x.shape[1] > 1 and 0 < x.stride(1) < x.stride(rank - 1)


def move_axis(x: Tensor, source: Ints, destination: Ints) -> Tensor:
    """`x.movedim` for formulas: the TorchScript exporter writes a negative source into ONNX."""
    old, new = [(dims,) if isinstance(dims, int) else dims for dims in (source, destination)]
    return x.movedim([dim % x.ndim for dim in old], [dim % x.ndim for dim in new])


def split_axis(x: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """`x.unflatten` for formulas: after that one, the TorchScript exporter fixes every size."""
    dim %= x.ndim
    return x.view(*x.shape[:dim], *sizes, *x.shape[dim + 1 :])


def parts(x: Pair) -> tuple[RealTensor, ...]:
    """The real and the imaginary part, as views."""
    # unbind has the cheaper backward. But Inductor saves its results with the example's strides
    # frozen in, which breaks dynamic spatial sizes.
    return (x.select(-1, 0), x.select(-1, 1)) if torch.compiler.is_compiling() else x.unbind(-1)


def join(re: RealTensor, im: RealTensor) -> Pair:
    """The inverse of `parts`. Channels-last parts give a channels-last pair."""
    if is_channels_last(re, re.ndim):
        return move_axis(torch.stack((re.movedim(1, -1), im.movedim(1, -1)), dim=-1), -2, 1)
    return torch.stack((re, im), dim=-1)


def aligned(x: Pair) -> Pair:
    """`x`, or a copy of it where `torch.view_as_complex` would refuse its offset or strides."""
    *outer, inner = x.stride()
    if inner == 1 and x.storage_offset() % 2 == 0 and not any(step % 2 for step in outer):
        return x
    return x.clone(memory_format=torch.contiguous_format)


def view_complex(x: Pair) -> Tensor:
    """`as_native` for a fast path, which is known to run in eager mode."""
    try:
        return torch.view_as_complex(x)
    except RuntimeError:  # rare, and asking first would slow every small call
        return torch.view_as_complex(aligned(x))


def view_pair(z: Tensor) -> Pair:
    """`as_pair` for a fast path, which is known to run in eager mode."""
    z = z.resolve_conj() if z.is_conj() else z
    if not z.requires_grad:
        return torch.view_as_real(z)
    if z.numel() <= 1024:  # negating twice aligns the gradient too, for less than a Function costs
        return torch.view_as_real(z).neg().neg_()
    return _AsPair.apply(z)


def as_native(x: Pair) -> Tensor:
    """A float32 or float64 pair tensor as a complex one; in eager mode, a view where possible."""
    # A traced graph cannot know its input's offset, and Inductor removes a defensive clone.
    return view_complex(x) if is_eager(x) else torch.complex(*parts(x))


def as_pair(z: Tensor) -> Pair:
    """A complex *intermediate* as a pair tensor; in eager mode, without a copy of a large one."""
    if is_compile():  # the gradients of `z.real` and `z.imag` can get strides that Inductor refuses
        return _AsPair.apply(z.resolve_conj())
    return view_pair(z) if is_eager(z) else join(z.real, z.imag)


class _AsPair(torch.autograd.Function):
    """`view_as_real`, whose own backward refuses odd offsets and discards the memory order."""

    @staticmethod
    def forward(ctx: Any, z: Tensor) -> Pair:
        # Autograd forbids in-place changes to a view made in a Function, but not to an alias.
        pair = torch.view_as_real(z)
        return pair.clone() if torch.compiler.is_compiling() else pair.detach()

    @staticmethod
    def backward(ctx: Any, grad: Pair) -> Tensor:
        return as_native(grad)


def pack_channels(x: Pair) -> RealTensor:
    """`(N, C, *S, 2)` as a real channels-last `(N, 2C, *S)`, with the parts interleaved.

    This is a view if the memory order is N, *S, C, 2, which is what `unpack_channels` returns.
    """
    return move_axis(x.movedim(1, -2).contiguous().flatten(-2), -1, 1)


def unpack_channels(x: RealTensor) -> Pair:
    """The inverse of `pack_channels`; a view if `x` is channels-last."""
    return move_axis(split_axis(x.movedim(1, -1).contiguous(), -1, (x.shape[1] // 2, 2)), -2, 1)


def suits_channels_last(x: Tensor) -> bool:
    """Whether torch's kernels on this device should be given channels-last tensors.

    On MPS their backward pass is up to 30 times slower for a convolution (pytorch#193349), and
    wrong or fatal for an average pool (pytorch#175190).
    """
    return x.device.type != "mps"


def standard_order(x: Tensor) -> Tensor:
    """`x` with the standard strides, even on axes of size 1. Its gradient gets them too."""
    return x.contiguous().view(-1).view(x.shape)


def on_channels(
    function: Callable[[RealTensor], RealTensor], x: Pair, rank: int, last: bool = True
) -> Pair:
    """Apply a real function of `(N, 2C, *S)` to a pair signal with `rank` spatial axes.

    `x` may be unbatched. Whatever treats channels alike and is linear over the reals (average
    pooling, padding, resampling) is its own complex version this way. Both of the function's passes
    get channels-last tensors, unless the device or `last` asks for the standard order.
    """
    if x.ndim == rank + 2:
        return on_channels(function, x.unsqueeze(0), rank, last).squeeze(0)
    if last and suits_channels_last(x):
        y = unpack_channels(function(pack_channels(x)))
        # Given a slice of the channels, as from `cat`, torch would change to the standard order.
        dense = is_eager(y) and y.requires_grad and len(y) == 1
        return move_axis(standard_order(y.movedim(1, -2)), -2, 1) if dense else y
    channels = standard_order(move_axis(x, -1, 2).flatten(1, 2))
    return unpack_channels(standard_order(function(channels)))


def block_weight(weight: Pair, conjugate: bool = False) -> RealTensor:
    """The real `(2 out, 2 in, *K)` weight that acts on interleaved parts as `(out, in, *K, 2)`.

    Each a + bi becomes the block [[a, -b], [b, a]]. The result is channels-last.
    """
    # Through a flat view, the gradient gets the parameter's own strides, which DDP looks for.
    re, im = weight.reshape(-1).view(weight.shape).movedim(1, -2).unbind(-1)
    im = -im if conjugate else im
    top, bottom = torch.stack((re, -im), dim=-1), torch.stack((im, re), dim=-1)
    rows = torch.stack((top, bottom), dim=1)  # (out, 2, *K, in, 2)
    return move_axis(rows.flatten(-2).flatten(0, 1), -1, 1)
