"""Fast paths of the norms whose statistics belong to one sample.

Once the complex mean is gone, a circular norm is a real norm over both parts together: E|z|^2 is
twice their mean square. So torch's fused kernels do the rest.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ..._core.layout import pack_channels, unpack_channels, view_complex
from ..._core.paths import is_plain_backward
from ..._core.types import Pair, RealTensor


class _Centre(torch.autograd.Function):
    """z - mean over some axes. It is a projection, and so its own backward."""

    @staticmethod
    def forward(ctx: Any, x: Pair, dims: list[int]) -> Pair:
        ctx.dims, z = dims, view_complex(x)
        # Taking one of the values off first leaves a constant signal at exactly zero.
        z = z - z[tuple(slice(1) if axis in dims else slice(None) for axis in range(z.ndim))]
        mean = z
        for axis in dims:  # torch is slow to reduce over several axes that are not adjacent
            mean = mean.mean(axis, keepdim=True)
        return torch.view_as_real(z.sub_(mean)).detach()

    @staticmethod
    def backward(ctx: Any, grad: Pair) -> tuple[Pair, None]:
        if not is_plain_backward(grad):
            return grad - grad.mean(ctx.dims, keepdim=True), None
        return _Centre.apply(grad, ctx.dims), None


def _real_affine(
    x: Pair, count: int, weight: RealTensor | None, bias: Pair | None
) -> tuple[Tensor, Tensor | None]:
    gain = x.new_ones(count) if weight is None else weight.to(x.dtype).flatten()
    gain = (gain * 0.5**0.5).unsqueeze(-1).expand(-1, 2).flatten()
    return gain, None if bias is None else bias.to(x.dtype).flatten()


def circular_layer_norm(
    x: Pair, axes: int, weight: RealTensor | None, bias: Pair | None, eps: float
) -> Pair:
    count = math.prod(x.shape[-axes - 1 : -1])
    rows = _Centre.apply(x.reshape(-1, count, 2), [1]).flatten(1)
    output = F.layer_norm(rows, [2 * count], *_real_affine(x, count, weight, bias), eps / 2)
    return output.view(x.shape)


def circular_group_norm(
    x: Pair, groups: int, weight: RealTensor | None, bias: Pair | None, eps: float
) -> Pair:
    batch, channels = x.shape[:2]
    positions = x.movedim(1, -2).reshape(batch, -1, groups, channels // groups, 2)
    centred: Tensor = _Centre.apply(positions, [1, 3])
    # As an image one pixel wide, since only 4-D and 5-D tensors have a channels-last kernel.
    image = pack_channels(centred.reshape(batch, -1, 1, channels, 2).movedim(-2, 1))
    output = F.group_norm(image, groups, *_real_affine(x, channels, weight, bias), eps / 2)
    return unpack_channels(output).view(x.shape)
