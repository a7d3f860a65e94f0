"""A layer that sees both a signal and its conjugate."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from .._core.checks import check_module, logical_shape
from .._core.layout import join
from .._core.operation import operation
from .._core.precision import widen
from .._core.types import Pair
from .._tensor.arithmetic import conj
from ._base import Layer
from ._conv import Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
from ._linear import Linear

_TWINS: dict[type, Any] = {
    getattr(nn, ours.__name__): ours
    for ours in (Linear, Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d)
}
_CONV_OPTIONS = ("kernel_size", "stride", "padding", "dilation", "padding_mode")


@operation  # so that torch.fx does not trace into it
def _check_outputs(direct: Pair, mirrored: Pair) -> None:
    if direct.shape != mirrored.shape:
        raise ValueError(
            "WidelyLinear: `layer` and `conjugate_layer` must give outputs of one shape, "
            f"but gave {logical_shape(direct)} and {logical_shape(mirrored)}."
        )


def _ungrouped(weight: Tensor, groups: int) -> Tensor:
    """The weight of the same convolution with one group, which is zero between the groups."""
    same = torch.eye(groups, dtype=weight.dtype, device=weight.device)
    blocks = torch.einsum("goi...,gh->gohi...", weight.unflatten(0, (groups, -1)), same)
    return blocks.flatten(2, 3).flatten(0, 1)


def _parts(x: Tensor, dim: int, interleaved: bool) -> tuple[Tensor, ...]:
    return x.unflatten(dim, (-1, 2)).unbind(dim + 1) if interleaved else x.chunk(2, dim)


class WidelyLinear(Layer):
    """Add a layer of the input to a layer of its conjugate: `y = W z + V conj(z)`.

    A complex layer alone treats all phases alike. With the conjugate, it can treat the real and the
    imaginary part differently, as I/Q imbalance and partial Fourier imaging require. Every real
    linear map of the two parts has this form, and `from_real` finds it.

    Args:
        layer: The complex layer W.
        conjugate_layer: The complex layer V, with the same output shape. One bias serves both, so
            build this one with `bias=False`.

    Shape:
        The shapes that both layers take and give.

    Examples:
        >>> layer = pnn.WidelyLinear(pnn.Conv1d(1, 4, 3), pnn.Conv1d(1, 4, 3, bias=False))
        >>> layer(pairnn.randn(8, 1, 16)).shape
        torch.Size([8, 4, 14, 2])
    """

    def __init__(self, layer: nn.Module, conjugate_layer: nn.Module) -> None:
        super().__init__()
        check_module("WidelyLinear", layer=layer, conjugate_layer=conjugate_layer)
        for name, module in (("layer", layer), ("conjugate_layer", conjugate_layer)):
            if isinstance(module, tuple(_TWINS)):
                raise TypeError(
                    f"WidelyLinear: `{name}` must be a complex layer, but got torch's {module!r}. "
                    "Use pairnn's, or import a real one with WidelyLinear.from_real."
                )
        self.layer, self.conjugate_layer = layer, conjugate_layer

    def forward(self, input: Pair) -> Pair:
        mirrored = self.conjugate_layer(conj(input))
        direct = self.layer(input)
        _check_outputs(direct, mirrored)
        return direct + mirrored

    @classmethod
    @torch.no_grad()
    def from_real(cls, layer: nn.Module, *, interleaved: bool = True) -> WidelyLinear:
        """Return the layer that does to pairs what a real one does to their parts as channels.

        Args:
            layer: torch's `Linear`, convolution or transposed convolution, with an even number of
                channels on each side. Its weights are copied.
            interleaved: Whether its channels are re, im, re, im, as `pairnn.to_channels` gives
                them. If false, all the real parts come first, as after `torch.cat([re, im], 1)`.

        Examples:
            >>> real, x = torch.nn.Conv1d(2, 6, 3), pairnn.randn(8, 1, 16)
            >>> y = pnn.WidelyLinear.from_real(real)(x)
            >>> torch.allclose(pairnn.to_channels(y), real(pairnn.to_channels(x)), atol=1e-5)
            True
        """
        op = "WidelyLinear.from_real"
        check_module(op, layer=layer)
        real: Any = layer
        twin = _TWINS.get(parametrize.type_before_parametrizations(layer))
        if twin is None or not real.weight.is_floating_point():
            raise TypeError(
                f"{op}: `layer` must be torch's own Linear, ConvNd or ConvTransposeNd with real "
                f"weights, but got {layer!r}. Run any other module between pairnn.to_channels and "
                "pairnn.from_channels."
            )
        if any(isinstance(vars(layer).get(name), Tensor) for name in ("weight", "bias")):
            raise TypeError(
                f"{op}: a hook computes this layer's weight or bias, which may be out of date. "
                "Remove it first, as with torch.nn.utils.remove_weight_norm or prune.remove."
            )
        weight, groups = widen(real.weight), getattr(layer, "groups", 1)
        if groups > 1 and (not interleaved or len(weight) // groups % 2 or weight.shape[1] % 2):
            weight, groups = _ungrouped(weight, groups), 1  # a value's parts lie in two groups
        transposed = getattr(layer, "transposed", False)
        sizes = (weight.shape[1] * groups, len(weight))[:: -1 if transposed else 1]
        if sizes[0] % 2 or sizes[1] % 2:
            raise ValueError(
                f"{op}: `layer` needs two channels for each complex one, but takes {sizes[0]} and "
                f"gives {sizes[1]}."
            )
        options = {"device": weight.device, "dtype": real.weight.dtype}
        if twin is not Linear:
            names = (*_CONV_OPTIONS, *["output_padding"] * transposed)
            options |= {name: getattr(layer, name) for name in names} | {"groups": groups}
        direct, mirrored = (
            nn.utils.skip_init(twin, sizes[0] // 2, sizes[1] // 2, bias=bias, **options)
            for bias in (real.bias is not None, False)
        )

        # The real map [[a, b], [c, d]] of (re, im). A transposed convolution lists inputs first.
        (a, b), (c, d) = (_parts(row, 1, interleaved) for row in _parts(weight, 0, interleaved))
        b, c = (c, b) if transposed else (b, c)
        direct.weight.copy_(join(a + d, c - b) / 2)
        mirrored.weight.copy_(join(a - d, c + b) / 2)
        if real.bias is not None:
            direct.bias.copy_(join(*_parts(real.bias, 0, interleaved)))
        return cls(direct, mirrored).train(layer.training)
