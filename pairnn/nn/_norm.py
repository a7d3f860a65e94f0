"""Norms whose statistics belong to one sample."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import nn

from .._core.checks import check_counts, check_divisible, check_range, per_axis
from .._core.types import Device, Ints, Pair
from ._base import Layer
from .functional._norm import group_norm, layer_norm, rms_norm
from .functional._norm_modes import get_mode


class _Norm(Layer):
    """A norm's `eps`, its `mode`, and the weight and bias that follow it."""

    crelu = False

    def __init__(
        self,
        shape: tuple[int, ...],
        eps: float | None,
        weight: bool,
        bias: bool,
        mode: str,
        device: Device,
        dtype: torch.dtype | None,
    ) -> None:
        super().__init__()
        tail = get_mode(type(self).__name__, mode).tail
        if eps is not None:
            check_range(type(self).__name__, "eps", eps, 0)
        self.mode = mode
        self.weight = self._parameter(*shape, *tail, device=device, dtype=dtype) if weight else None
        self.bias = self._parameter(*shape, 2, device=device, dtype=dtype) if bias else None

    @torch.no_grad()
    def reset_parameters(self) -> None:
        if self.weight is not None:
            self.weight.copy_(get_mode(type(self).__name__, self.mode).identity(self.weight))
        if self.bias is not None:
            nn.init.zeros_(self.bias)


def _shape(op: str, shape: Ints) -> tuple[int, ...]:
    return per_axis(
        op, "normalized_shape", shape, len(shape) or 1 if isinstance(shape, Sequence) else 1
    )


class LayerNorm(_Norm):
    """Normalise over the last logical axes: `(*, *normalized_shape, 2)`, with the shape kept.

    By default y = w (z - E z) / sqrt(E|z - E z|^2 + eps) + b, with a real w and a complex b for
    each element. `mode` is as in `BatchNorm2d`, with `normalized_shape` in the place of C.

    Examples:
        >>> y = pnn.LayerNorm(64)(5 * torch.randn(3, 64, 2))
        >>> pairnn.abs_square(y).mean(-1).detach()
        tensor([1.0000, 1.0000, 1.0000])
    """

    _options = ("normalized_shape", "eps", "elementwise_affine", "mode")

    def __init__(
        self,
        normalized_shape: Ints,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        mode: str = "circular",
    ) -> None:
        shape, affine = _shape("LayerNorm", normalized_shape), elementwise_affine
        super().__init__(shape, eps, affine, affine and bias, mode, device, dtype)
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, affine
        self.reset_parameters()

    def forward(self, input: Pair) -> Pair:
        shape = self.normalized_shape
        return layer_norm(input, shape, self.weight, self.bias, self.eps, mode=self.mode)


class RMSNorm(_Norm):
    """y = w z / sqrt(E|z|^2 + eps) over the last logical axes, with a real w for each element.

    The shape is kept. It is phase-equivariant. The default `eps` is the resolution of float32 (of
    float64, for float64 input). torch's layer, given complex numbers, squares z where this squares
    |z|.
    """

    _options = ("normalized_shape", "eps", "elementwise_affine")

    def __init__(
        self,
        normalized_shape: Ints,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        shape = _shape("RMSNorm", normalized_shape)
        super().__init__(shape, eps, elementwise_affine, False, "circular", device, dtype)
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine
        self.reset_parameters()

    def forward(self, input: Pair) -> Pair:
        return rms_norm(input, self.normalized_shape, self.weight, self.eps)


class GroupNorm(_Norm):
    """Normalise each sample's groups of channels: `(N, num_channels, *, 2)`, with the shape kept.

    By default y = w (z - E z) / sqrt(E|z - E z|^2 + eps) + b, with a real w and a complex b for
    each channel. `mode` and `crelu` are as in `BatchNorm2d`.
    """

    _options = ("num_groups", "num_channels", "eps", "affine", "mode", "crelu")

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        bias: bool = True,
        mode: str = "circular",
        crelu: bool = False,
    ) -> None:
        check_counts("GroupNorm", num_groups=num_groups, num_channels=num_channels)
        check_divisible("GroupNorm", "num_channels", num_channels, "num_groups", num_groups)
        super().__init__((num_channels,), eps, affine, affine and bias, mode, device, dtype)
        self.num_groups, self.num_channels = num_groups, num_channels
        self.eps, self.affine, self.crelu = eps, affine, crelu
        self.reset_parameters()

    def forward(self, input: Pair) -> Pair:
        arguments = self.num_groups, self.weight, self.bias, self.eps
        return group_norm(input, *arguments, mode=self.mode, crelu=self.crelu)
