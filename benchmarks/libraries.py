"""The contestants: how each holds a complex value, and how it spells each layer."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

import pairnn.nn as pnn
from pairnn.nn._base import Function

CONVS = [f"Conv{kind}{rank}d" for kind in ("", "Transpose") for rank in (1, 2, 3)]
LINEAR = ["Linear", *CONVS]
THRESHOLD = 0.5  # of every ModReLU


@dataclass(frozen=True)
class Library:
    name: str
    layers: dict[str, Callable[..., nn.Module]]
    from_native: Callable[[Tensor], Any] = lambda z: z
    to_native: Callable[[Any], Tensor] = lambda z: z
    join: Callable[[Tensor, Tensor], Any] = torch.complex


def tensors_of(value: Any) -> list[Tensor]:
    """The tensors in which a library holds one value."""
    return [value] if isinstance(value, Tensor) else [value.real, value.imag]


def _each_part(layer: type[nn.Module]) -> Callable[..., nn.Module]:
    """A stock layer on each part, for a library that lacks it or whose own does not run."""

    def build(*args: Any) -> nn.Module:
        real = layer(*args)
        return Function(lambda z: torch.complex(real(z.real), real(z.imag)))

    return build


class _Whitening(nn.Module):
    """Trabelsi's batch norm in training, as it is written with complex tensors and stock calls."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.eye(2).view(4, 1).repeat(1, channels))
        self.bias = nn.Parameter(torch.zeros(2, channels))

    def forward(self, z: Tensor) -> Tensor:
        axes, shape = (0, *range(2, z.ndim)), (-1, z.shape[1], *[1] * (z.ndim - 2))
        z = z - z.mean(axes, keepdim=True)
        x, y = z.real, z.imag
        rr, ri, ii = (v.mean(axes, keepdim=True) for v in (x * x, x * y, y * y))
        rr, ii = rr + 1e-5, ii + 1e-5
        root = (rr * ii - ri * ri).sqrt()
        gain = 1 / (root * (rr + ii + 2 * root).sqrt())
        x, y = gain * (ii + root) * x - gain * ri * y, gain * (rr + root) * y - gain * ri * x
        w, b = self.weight.view(shape), self.bias.view(shape)
        return torch.complex(w[0] * x + w[1] * y + b[0], w[2] * x + w[3] * y + b[1])


def _torchcvnn_modrelu(channels: int) -> nn.Module:
    import torchcvnn.nn as cv

    layer = cv.modReLU()
    nn.init.constant_(layer.b, -THRESHOLD)
    return layer


def _named(module: Any, names: list[str], prefix: str = "") -> dict[str, Any]:
    return {name: getattr(module, prefix + name) for name in names}


_NATIVE = {name: partial(getattr(nn, name), dtype=torch.complex64) for name in LINEAR}
NORMS, POOLS = ([f"{name}{rank}d" for rank in (1, 2, 3)] for name in ("BatchNorm", "AvgPool"))
_COMMON = ["CReLU", "MaxPool2d", "LayerNorm"]

PAIRNN = Library(
    "pairnn",
    _named(pnn, LINEAR + NORMS + POOLS + _COMMON)
    | {"ModReLU": lambda c: pnn.ModReLU(c, -THRESHOLD)},
    lambda z: torch.view_as_real(z).clone(),
    lambda x: torch.view_as_complex(x.float()) if x.shape[-1] == 2 else x,  # `abs` is real
)
NATIVE = Library("native", _NATIVE)
BY_HAND = Library(
    NATIVE.name,
    _NATIVE
    | dict.fromkeys(NORMS, _Whitening)
    | {name: _each_part(getattr(nn, name)) for name in POOLS}
    | {"CReLU": _each_part(nn.ReLU)},
)
"""Native complex tensors, with the layers that torch lacks for them written out."""


def _complextorch() -> Library:
    import complextorch.nn as ct

    return Library(
        "complextorch",
        _named(ct, [*LINEAR, *NORMS, *POOLS, "LayerNorm"])
        | {
            "CReLU": partial(ct.CReLU, inplace=False),
            "MaxPool2d": ct.MagMaxPool2d,
            "ModReLU": lambda c: ct.AdaptiveModReLU(c, -THRESHOLD),
        },
    )


def _torchcvnn() -> Library:
    import torchcvnn.nn as cv

    return Library(
        "torchcvnn",
        _named(cv, NORMS[:2] + _COMMON)
        | {name: _each_part(getattr(nn, name)) for name in POOLS}
        | {"ModReLU": _torchcvnn_modrelu}
        | _NATIVE,
    )


def _cplxmodule() -> Library:
    import cplxmodule
    import cplxmodule.nn as cm

    return Library(
        "cplxmodule",
        _named(cm, [*LINEAR, *NORMS, "MaxPool2d"], "Cplx")
        | {name: cm.CplxToCplx[getattr(nn, name)] for name in POOLS}
        | {
            "CReLU": cm.CplxToCplx[nn.ReLU],
            "ModReLU": lambda c: cm.CplxAdaptiveModReLU(c, 1, 1),
        },
        lambda z: cplxmodule.Cplx(z.real.clone(), z.imag.clone()),
        lambda z: torch.complex(z.real.float(), z.imag.float()),
        cplxmodule.Cplx,
    )


def _complexpytorch() -> Library:
    import complexPyTorch.complexLayers as cpt

    return Library(
        "complexPyTorch",
        _named(cpt, ["Linear", "Conv2d", "ConvTranspose2d", "BatchNorm2d", "MaxPool2d"], "Complex")
        | {"CReLU": cpt.ComplexReLU, "AvgPool2d": _each_part(nn.AvgPool2d)},
    )


def _torchcomplex() -> Library:
    import torchcomplex.nn as tc

    return Library(
        "torchcomplex",
        _named(tc, [*LINEAR, *NORMS, "AvgPool2d", *_COMMON])
        | {name: _each_part(getattr(nn, name)) for name in POOLS[::2]}
        | {"ModReLU": lambda c: tc.AdaptiveCmodReLU(c, 1, 1)},
    )


_MAKERS = {
    "complextorch": _complextorch,
    "torchcvnn": _torchcvnn,
    "cplxmodule": _cplxmodule,
    "complexPyTorch": _complexpytorch,
    "torchcomplex": _torchcomplex,
}
PEERS = [make() for package, make in _MAKERS.items() if find_spec(package)]
"""Those that are installed."""
ALL = [PAIRNN, NATIVE, *PEERS]


@torch.no_grad()
def equalise(model: nn.Module) -> nn.Module:
    """Give any library's layers the same weights, zero biases and the same thresholds."""
    generator = torch.Generator().manual_seed(0)
    for layer in model if isinstance(model, nn.Sequential) else [model]:
        kind, drawn = type(layer).__name__, None
        for key, p in layer.named_parameters():
            if key == "threshold":
                p.fill_(THRESHOLD)
            elif "bias" in key and "ReLU" not in kind:
                p.zero_()
            elif re.search("Conv|Linear|TwoRealLayers", kind):
                is_pair = type(layer).__module__.startswith("pairnn")
                if drawn is None:
                    shape = p.shape[:-1] if is_pair else p.shape
                    drawn = torch.randn(*shape, 2, generator=generator) / shape[1:].numel() ** 0.5
                if is_pair or p.is_complex():
                    p.copy_(drawn if is_pair else torch.view_as_complex(drawn))
                else:
                    p.copy_(drawn[..., int(bool(re.search(r"imag|_i\.", key)))])
    return model
