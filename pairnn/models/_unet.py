"""An encoder and a decoder with skip connections."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from torch import nn

import pairnn
import pairnn.nn as pnn

from .._core.checks import check_counts
from .._core.operation import takes_complex
from .._core.types import Pair
from ._common import check_input, check_widths, layer_for


class UNet(nn.Module):
    """A U-Net: `(N, in_channels, *S, 2)` to `(N, out_channels, *S, 2)`.

    S has `spatial_dims` axes, of any size. There is one level for each of `widths`, each at half
    the resolution of the one before, with two convolutions on the way down and two on the way up.
    Its norms belong to one sample, so it trains at batch size 1.

    Examples:
        >>> pairnn.models.UNet(1, 1, widths=(4, 8))(torch.randn(1, 1, 13, 10, 2)).shape
        torch.Size([1, 1, 13, 10, 2])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        widths: Sequence[int] = (16, 32, 64),
        spatial_dims: int = 2,
    ) -> None:
        super().__init__()
        check_counts("UNet", in_channels=in_channels, out_channels=out_channels)
        check_widths("UNet", widths)
        conv = layer_for("UNet", "Conv", spatial_dims)

        def block(channels: int, width: int, stride: int = 1) -> nn.Sequential:
            return nn.Sequential(
                conv(channels, width, 3, stride, padding=1),
                pnn.GroupNorm(1, width, crelu=True),
                nn.Identity(),  # stored state dicts number the next layers 3 and 4
                conv(width, width, 3, padding=1),
                pnn.GroupNorm(1, width, crelu=True),
            )

        self.spatial_dims = spatial_dims
        steps = list(pairwise(widths))
        self.stem = block(in_channels, widths[0])
        self.down = nn.ModuleList(block(fine, coarse, stride=2) for fine, coarse in steps)
        self.up = nn.ModuleList(block(fine + coarse, fine) for fine, coarse in reversed(steps))
        self.head = conv(widths[0], out_channels, 1)

    @takes_complex
    def forward(self, input: Pair) -> Pair:
        check_input("UNet", input, [None] * self.spatial_dims)
        x, skips = self.stem(input), []
        for down in self.down:
            skips.append(x)
            x = down(x)
        for up, skip in zip(self.up, reversed(skips), strict=True):
            x = pnn.functional.interpolate(x, size=skip.shape[2:-1], mode="nearest")
            x = up(pairnn.cat([skip, x], dim=1))
        return self.head(x)
