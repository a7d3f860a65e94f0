"""`pairnn.models.UNet` in each library. No peer has its norm, so that is written out here."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import pairnn

from .libraries import PAIRNN, Library, equalise
from .timing import REAL

WIDTHS = (16, 32, 64)


class _NormAndCReLU(nn.Module):
    def __init__(self, library: Library, width: int) -> None:
        super().__init__()
        self.join = library.join
        self.weight = nn.Parameter(torch.ones(width, 1, 1))
        self.bias = nn.Parameter(torch.zeros(2, width, 1, 1))

    def forward(self, z: Any) -> Any:
        re, im = (part - part.mean((1, 2, 3), keepdim=True) for part in (z.real, z.imag))
        gain = self.weight * ((re * re + im * im).mean((1, 2, 3), keepdim=True) + 1e-5).rsqrt()
        return self.join(
            *(b.addcmul(x, gain).relu() for b, x in zip(self.bias, (re, im), strict=True))
        )


class _UNet(nn.Module):
    def __init__(self, library: Library) -> None:
        super().__init__()
        conv, self.join = library.layers["Conv2d"], library.join

        def norm(width: int) -> nn.Module:
            if library.name == REAL:
                return nn.Sequential(nn.GroupNorm(1, width), nn.ReLU())
            return _NormAndCReLU(library, width)

        def block(channels: int, width: int, stride: int = 1) -> nn.Sequential:
            first, second = conv(channels, width, 3, stride, 1), conv(width, width, 3, 1, 1)
            return nn.Sequential(first, norm(width), second, norm(width))

        steps = list(pairwise(WIDTHS))
        self.stem = block(1, WIDTHS[0])
        self.down = nn.ModuleList(block(fine, coarse, 2) for fine, coarse in steps)
        self.up = nn.ModuleList(block(fine + coarse, fine) for fine, coarse in reversed(steps))
        self.head = conv(WIDTHS[0], 1, 1)

    def _joined(self, skip: Any, x: Any) -> Any:
        def join(skip: Tensor, x: Tensor) -> Tensor:
            return torch.cat((skip, F.interpolate(x, skip.shape[2:])), 1)

        if isinstance(x, Tensor) and not x.is_complex():
            return join(skip, x)
        return self.join(join(skip.real, x.real), join(skip.imag, x.imag))

    def forward(self, x: Any) -> Any:
        x, skips = self.stem(x), []
        for down in self.down:
            skips.append(x)
            x = down(x)
        for up, skip in zip(self.up, reversed(skips), strict=True):
            x = up(self._joined(skip, x))
        return self.head(x)


def unet(library: Library) -> nn.Module:
    model = pairnn.models.UNet(1, 1, WIDTHS) if library is PAIRNN else _UNet(library)
    blocks = model.stem, *model.down, *model.up, [model.head]
    equalise(nn.Sequential(*(m for block in blocks for m in block if "Conv" in type(m).__name__)))
    return model
