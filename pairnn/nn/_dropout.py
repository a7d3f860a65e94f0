"""Dropout of whole complex values: both parts share one mask."""

from __future__ import annotations

from .._core.checks import check_range
from .._core.operation import leaf
from .._core.types import Pair
from ._base import Layer
from .functional._dropout import dropout, dropout1d, dropout2d, dropout3d


class _Dropout(Layer):
    _options = ("p", "inplace")

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        check_range(type(self).__name__, "p", p, 0, 1)
        self.p, self.inplace = p, inplace


class Dropout(_Dropout):
    """In training, zero each value with probability `p`, and scale the rest by 1 / (1 - p).

    The shape is kept.
    """

    @leaf
    def forward(self, input: Pair) -> Pair:
        return dropout(input, self.p, self.training, self.inplace)


class Dropout1d(_Dropout):
    """`Dropout` of whole channels of `(N, C, L, 2)` or `(C, L, 2)`."""

    @leaf
    def forward(self, input: Pair) -> Pair:
        return dropout1d(input, self.p, self.training, self.inplace)


class Dropout2d(_Dropout):
    """`Dropout` of whole channels of `(N, C, H, W, 2)` or `(C, H, W, 2)`."""

    @leaf
    def forward(self, input: Pair) -> Pair:
        return dropout2d(input, self.p, self.training, self.inplace)


class Dropout3d(_Dropout):
    """`Dropout` of whole channels of `(N, C, D, H, W, 2)` or `(C, D, H, W, 2)`."""

    @leaf
    def forward(self, input: Pair) -> Pair:
        return dropout3d(input, self.p, self.training, self.inplace)
