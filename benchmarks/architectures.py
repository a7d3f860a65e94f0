"""Networks with published shapes, written once for the layers of any library."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

import pairnn
import pairnn.nn as pnn

from .libraries import PAIRNN, Library, equalise
from .timing import REAL


class TwoRealLayers(nn.Module):
    """The product rule, for a library that lacks a layer or whose own does not run."""

    def __init__(self, library: Library, make: Callable[[], nn.Module]) -> None:
        super().__init__()
        self.join, self.real, self.imag = library.join, make(), make()

    def forward(self, z: Any) -> Any:
        stacked = torch.cat((z.real, z.imag))
        (a, b), (c, d) = (_output(f(stacked)).chunk(2) for f in (self.real, self.imag))
        return self.join(a - d, b + c)


def _output(result: Any) -> Any:
    return result[0] if isinstance(result, tuple) else result


@cache
def _norm_gain(make: Callable[[int], nn.Module], enter: Callable[[Tensor], Any]) -> float:
    z = torch.randn(64, 2, 8, 8, dtype=torch.complex64, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        y = make(2)(enter(z))
    return float((y if make is pnn.BatchNorm2d else torch.stack((y.real, y.imag))).norm())


class Parts:
    """Makes one library's layers, and then gives them the weights that every library gets."""

    def __init__(self, library: Library) -> None:
        self.library, self.weighted = library, nn.Sequential()

    def layer(self, kind: str, *args: Any) -> nn.Module:
        make = self.library.layers.get(kind)
        if make is None or (self.library.name, kind) == ("cplxmodule", "ConvTranspose2d"):
            self.weighted.append(TwoRealLayers(self.library, partial(getattr(nn, kind), *args)))
        else:
            self.weighted.append(make(*args))
        return self.weighted[-1]

    def relu(self) -> nn.Module:
        return self.library.layers["CReLU"]()

    @torch.no_grad()
    def norm(self, width: int) -> nn.Module:
        make = self.library.layers["BatchNorm2d"]
        norm = make(width)
        if self.library.name != REAL:  # some start with a gain that is larger by sqrt 2
            ours = _norm_gain(pnn.BatchNorm2d, PAIRNN.from_native)
            for p in norm.parameters():
                p.mul_(ours / _norm_gain(make, self.library.from_native))
        return norm

    def block(self, kind: str, channels: int, width: int, *args: Any) -> nn.Sequential:
        return nn.Sequential(
            self.layer(kind, channels, width, *args), self.norm(width), self.relu()
        )

    def lstm(self, features: int, width: int) -> nn.Module:
        torch.manual_seed(features)
        make = partial(nn.LSTM, features, width, batch_first=True)
        if self.library is PAIRNN:
            return pnn.ProductRule(make(), make())
        return make() if self.library.name == REAL else TwoRealLayers(self.library, make)

    def moved(self, move: Callable[..., Tensor], *values: Any) -> Any:
        """`move` only moves values, and counts its axes from the front."""
        if isinstance(values[0], Tensor):
            return move(*values)
        return self.library.join(
            *(move(*[getattr(z, p) for z in values]) for p in ("real", "imag"))
        )

    def as_complex_code(self, function: Callable[[Tensor], Tensor], x: Any) -> Any:
        if self.library is PAIRNN:
            return pairnn.from_complex(function(pairnn.as_complex(x)))
        if self.library.name == REAL:
            return function(x.to(torch.complex64)).real
        z = function(self.library.to_native(x))
        return z if isinstance(x, Tensor) else self.library.join(z.real, z.imag)


class _Sum(nn.Module):
    def __init__(self, first: nn.Module, second: nn.Module) -> None:
        super().__init__()
        self.first, self.second = first, second

    def forward(self, x: Any) -> Any:
        return self.first(x) + self.second(x)


class _Hourglass(nn.Module):
    """Each level is (width, kernel, stride). Every output on the way down joins the way up."""

    def __init__(self, parts: Parts, levels: list[tuple[Any, ...]]) -> None:
        super().__init__()
        self.parts, self.down, self.up, channels = parts, nn.ModuleList(), nn.ModuleList(), 1
        for width, kernel, stride in levels:
            geometry = kernel, stride, tuple((n - 1) // 2 for n in kernel)
            self.down.append(parts.block("Conv2d", channels, width, *geometry))
            back = parts.block if channels > 1 else parts.layer
            self.up.insert(0, back("ConvTranspose2d", 2 * width, channels, *geometry))
            channels = width

    def bottom(self, x: Any) -> Any:
        return x

    def forward(self, x: Any) -> Any:
        skips = [x := down(x) for down in self.down]
        x = self.bottom(x)
        for up, skip in zip(self.up, reversed(skips), strict=True):
            x = up(self.parts.moved(lambda *both: torch.cat(both, 1), x, skip))
        return x


class _DCCRN(_Hourglass):
    def __init__(self, parts: Parts) -> None:
        super().__init__(parts, [(w, (5, 2), (2, 1)) for w in (16, 32, 64, 128, 128, 128)])
        self.recurrent = nn.ModuleList(parts.lstm(features, 128) for features in (640, 128))
        self.linear = parts.layer("Linear", 128, 640)

    def bottom(self, x: Any) -> Any:
        x = self.parts.moved(lambda t: t.flatten(1, 2).transpose(1, 2), x)
        for lstm in self.recurrent:
            x = _output(lstm(x))
        return self.parts.moved(lambda t: t.transpose(1, 2).unflatten(1, (128, 5)), self.linear(x))


def _dcunet(parts: Parts) -> nn.Module:
    levels = [(32, (7, 5), 2), (64, (7, 5), 2), (64, (5, 3), 2), (64, (5, 3), 2)]
    return _Hourglass(parts, [*levels, (64, (5, 3), (2, 1))])


def _resnet(parts: Parts) -> nn.Module:
    model = parts.block("Conv2d", 1, 64, 7, 4, 3)
    for channels, width in pairwise((64, 64, 64, 128, 128, 256, 256, 512, 512)):
        stride, shortcut = width // channels, nn.Sequential()
        branch = parts.block("Conv2d", channels, width, 3, stride, 1)
        branch.extend([parts.layer("Conv2d", width, width, 3, 1, 1), parts.norm(width)])
        if stride > 1:
            shortcut.extend([parts.layer("Conv2d", channels, width, 1, stride), parts.norm(width)])
        model.extend([_Sum(branch, shortcut), parts.relu()])
    return model


class _Unrolled(nn.Module):
    """Three rounds of a small denoiser and a gradient step on eight coils' undersampled data."""

    def __init__(self, parts: Parts) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.register_buffer("coils", torch.randn(8, 256, 256, dtype=torch.complex64) / 3)
        self.register_buffer("lines", (torch.rand(256) < 0.3).float())
        self.parts, self.denoisers = parts, nn.ModuleList()
        for _ in range(3):
            a, b, c = (parts.layer("Conv2d", *n, 3, 1, 1) for n in pairwise((1, 32, 32, 1)))
            self.denoisers.append(nn.Sequential(a, parts.relu(), b, parts.relu(), c))

    def consistent(self, image: Tensor) -> Tensor:
        coils = self.coils
        measured = torch.fft.fft2(image * coils, norm="ortho") * self.lines
        return image - (torch.fft.ifft2(measured, norm="ortho") * coils.conj()).sum(1, keepdim=True)

    def forward(self, x: Any) -> Any:
        for denoiser in self.denoisers:
            x = self.parts.as_complex_code(self.consistent, x + denoiser(x))
        return x


def _vit_linear_layers(parts: Parts) -> nn.Module:
    def block() -> nn.Module:
        layers = parts.layer("Linear", 192, 768), parts.relu(), parts.layer("Linear", 768, 192)
        return _Sum(nn.Identity(), nn.Sequential(*layers))

    return nn.Sequential(*(block() for _ in range(4)))


PUBLISHED: dict[str, tuple[Callable[[Parts], nn.Module], tuple[int, ...]]] = {
    "DCCRN": (_DCCRN, (2, 1, 257, 100)),
    "DCUNet": (_dcunet, (2, 1, 257, 129)),
    "ResNet-18": (_resnet, (8, 1, 128, 128)),
    "unrolled MRI": (_Unrolled, (1, 1, 256, 256)),
    "ViT's linear layers": (_vit_linear_layers, (8, 197, 192)),
}
"""Each with the shape of its input."""


def published(library: Library, name: str) -> tuple[nn.Module, tuple[int, ...]]:
    (build, shape), parts = PUBLISHED[name], Parts(library)
    model = build(parts)
    equalise(parts.weighted)
    return model, shape
