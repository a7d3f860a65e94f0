"""Sums that stay accurate over millions of float32 values.

Along one axis torch sums in blocks. Over several that do not merge in memory, it adds one value
after another, and a volume's mean is 1% off. So these take one axis at a time, in both passes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from torch import Tensor

from ..._core.paths import is_tracing


def reduce_over(reduction: Callable[..., Tensor], x: Tensor, dims: Sequence[int]) -> Tensor:
    """`torch.sum` or `torch.mean` over these axes, which are kept with size 1."""
    for dim in reversed(dims):
        x = reduction(x, dim, keepdim=True)
    return x


def spread(values: Tensor, like: Tensor) -> Tensor:
    """`values`, to be broadcast against `like` in a way that sums its gradient axis by axis."""
    if is_tracing() or not values.requires_grad:
        return values  # a compiler orders its own sums, and an exported graph would store this
    sizes = [1] * (like.ndim - values.ndim) + list(values.shape)
    for axis in sorted(range(like.ndim), key=like.size):  # so the longest is summed first
        if sizes[axis] != like.size(axis):
            sizes[axis] = like.size(axis)
            values = values.expand(sizes)
    return values
