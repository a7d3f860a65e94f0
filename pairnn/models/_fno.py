"""A Fourier neural operator."""

from __future__ import annotations

from collections.abc import Sequence

from torch import nn

import pairnn.nn as pnn

from .._core.checks import check_counts
from .._core.operation import takes_complex
from .._core.types import Pair
from ._common import layer_for


class FNO(nn.Module):
    """A Fourier neural operator (Li et al., arXiv:2010.08895) for complex fields.

    It maps `(N, in_channels, *S, 2)` to `(N, out_channels, *S, 2)` at any resolution. `modes` has
    one count for each axis of S, as in `pairnn.nn.SpectralConv2d`. Each of the `depth` layers adds
    a spectral and a pointwise convolution of `width` channels, and applies GELU to each part.

    Examples:
        >>> pairnn.models.FNO(1, 1, modes=(4, 4), width=4)(torch.randn(2, 1, 16, 9, 2)).shape
        torch.Size([2, 1, 16, 9, 2])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        modes: Sequence[int],
        width: int = 32,
        depth: int = 4,
    ) -> None:
        super().__init__()
        check_counts(
            "FNO", in_channels=in_channels, out_channels=out_channels, width=width, depth=depth
        )
        if not isinstance(modes, Sequence) or not 1 <= len(modes) <= 3:
            raise ValueError(
                f"FNO: `modes` must hold a count for each of 1 to 3 axes, such as (12, 12), "
                f"but got {modes!r}."
            )
        conv, spectral = (layer_for("FNO", name, len(modes)) for name in ("Conv", "SpectralConv"))
        self.lift = conv(in_channels, width, 1)
        self.spectral = nn.ModuleList(
            spectral(width, width, modes, bias=False) for _ in range(depth)
        )
        self.pointwise = nn.ModuleList(conv(width, width, 1) for _ in range(depth))
        self.activation = pnn.Split(nn.GELU())
        self.project = conv(width, out_channels, 1)

    @takes_complex
    def forward(self, input: Pair) -> Pair:
        x = self.lift(input)
        for spectral, pointwise in zip(self.spectral, self.pointwise, strict=True):
            x = self.activation(pointwise(x) + spectral(x))
        return self.project(x)
