"""Layers that change a tensor's shape, or cross between real and pair tensors."""

from __future__ import annotations

from collections.abc import Sequence

from .._core.checks import check_counts
from .._core.types import Pair, RealTensor
from .._tensor import boundary, modulus, shape
from ._base import Layer


class FromReal(Layer):
    """x + 0i: a real tensor `(*)` to a pair tensor `(*, 2)`."""

    def forward(self, input: RealTensor) -> Pair:
        return boundary.from_real(input)


class Real(Layer):
    """Re z: `(*, 2)` to a real tensor `(*)`."""

    def forward(self, input: Pair) -> RealTensor:
        return boundary.real(input)


class Abs(Layer):
    """|z|, with gradient 0 at zero: `(*, 2)` to a real tensor `(*)`."""

    def forward(self, input: Pair) -> RealTensor:
        return modulus.abs(input)


class Angle(Layer):
    """arg z in [-pi, pi], and 0 with gradient 0 at zero: `(*, 2)` to a real tensor `(*)`."""

    def forward(self, input: Pair) -> RealTensor:
        return modulus.angle(input)


class Flatten(Layer):
    """Merge logical axes: by default `(N, *, 2)` to `(N, prod(*), 2)`."""

    _options = ("start_dim", "end_dim")

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Pair) -> Pair:
        return shape.flatten(input, self.start_dim, self.end_dim)


class Unflatten(Layer):
    """Expand logical axis `dim` to `unflattened_size`, in which one size may be -1."""

    _options = ("dim", "unflattened_size")

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        super().__init__()
        if not isinstance(unflattened_size, Sequence):
            raise TypeError(
                f"Unflatten: `unflattened_size` must be a tuple, but got {unflattened_size!r}."
            )
        for size in unflattened_size:
            check_counts("Unflatten", -1, unflattened_size=size)
        self.dim, self.unflattened_size = dim, tuple(unflattened_size)

    def forward(self, input: Pair) -> Pair:
        return shape.unflatten(input, self.dim, self.unflattened_size)
