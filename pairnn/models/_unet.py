"""An encoder and a decoder with skip connections."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

import torch
from torch import nn

import pairnn
import pairnn.nn as pnn

from .._core.checks import check_choice, check_counts, check_real, check_shape
from .._core.operation import operation, takes_complex
from .._core.precision import widen
from .._core.types import Device, Pair, RealTensor
from .._tensor.reductions import count, root_sum_square
from ._common import check_input, check_widths, layer_for


@operation  # so that torch.fx does not trace into it
def _at_unit_size(x: Pair) -> tuple[Pair, RealTensor]:
    """Each sample divided by its root mean square, and that size, shaped to multiply a pair."""
    dims = tuple(range(1, x.ndim - 1))
    size = root_sum_square(widen(x), dims, True, count(x, dims)).unsqueeze(-1)
    return (x / size.masked_fill(size == 0, 1)).to(x.dtype), size


@operation
def _check_condition(input: Pair, condition: RealTensor | None, features: int | None) -> None:
    if features is None and condition is not None:
        raise TypeError("UNet: to pass a `condition`, build the model with `condition_features`.")
    if features is not None:
        check_real("UNet", "condition", condition)
        check_shape("UNet", "condition", condition, (input.shape[0], features))


class UNet(nn.Module):
    """A U-Net, which maps a signal, an image or a volume to another of the same size.

    Each level has half the resolution of the one before, with two convolutions on the way down and
    two on the way up. Its norms belong to one sample, so it trains at batch size 1.

    Args:
        in_channels, out_channels: The channels of the input and of the output.
        widths: The channels of each level.
        spatial_dims: The axes of a signal: 1, 2 or 3.
        scaling: Set this for data far from unit size, such as raw MRI values. The network then sees
            each sample divided by its root mean square. With `"equivariant"` the output is
            multiplied by it again, so `f(s x) = s f(x)` for any s > 0, as a reconstruction needs.
            With `"invariant"` it is not, so `f(s x) = f(x)`, as a segmentation needs.
        equivariant: Whether turning the input's phase turns the output's by as much. The network
            then has no complex biases, and `ModReLU` in place of `CReLU`.
        condition_features: If given, the call is `unet(input, condition)`. From the condition,
            such as a noise level or a timestep's embedding, a small real network finds a real
            gain for each channel of each level.
        device, dtype: Where the parameters live, and the dtype of their parts.

    Shape:
        `(N, in_channels, *S, 2)` to `(N, out_channels, *S, 2)`, with S of any size. `condition`
        is real, with shape `(N, condition_features)`.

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
        *,
        scaling: Literal["equivariant", "invariant"] | None = None,
        equivariant: bool = False,
        condition_features: int | None = None,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_counts("UNet", in_channels=in_channels, out_channels=out_channels)
        check_widths("UNet", widths)
        check_choice("UNet", "scaling", scaling, (None, "equivariant", "invariant"))
        check_choice("UNet", "equivariant", equivariant, (False, True))
        factory: dict[str, Any] = {"device": device, "dtype": dtype}
        conv = layer_for("UNet", "Conv", spatial_dims)

        def keeping_phase(channels: int, width: int, stride: int) -> list[nn.Module]:
            return [
                conv(channels, width, 3, stride, padding=1, bias=False, **factory),
                pnn.GroupNorm(1, width, bias=False, **factory),
                pnn.ModReLU(width, init=-0.5, dim=1, **factory),  # at 0 it would be linear
            ]

        def block(channels: int, width: int, stride: int = 1) -> nn.Sequential:
            if equivariant:
                return nn.Sequential(
                    *keeping_phase(channels, width, stride), *keeping_phase(width, width, 1)
                )
            return nn.Sequential(
                conv(channels, width, 3, stride, padding=1, **factory),
                pnn.GroupNorm(1, width, crelu=True, **factory),
                nn.Identity(),  # stored state dicts number the next layers 3 and 4
                conv(width, width, 3, padding=1, **factory),
                pnn.GroupNorm(1, width, crelu=True, **factory),
            )

        self.spatial_dims, self.scaling = spatial_dims, scaling
        steps = list(pairwise(widths))
        self.stem = block(in_channels, widths[0])
        self.down = nn.ModuleList(block(fine, coarse, stride=2) for fine, coarse in steps)
        self.up = nn.ModuleList(block(fine + coarse, fine) for fine, coarse in reversed(steps))
        self.head = conv(widths[0], out_channels, 1, bias=not equivariant, **factory)
        self.condition_features = condition_features
        if condition_features is not None:
            check_counts("UNet", condition_features=condition_features)
            self.block_widths, hidden = [*widths, *widths[-2::-1]], 2 * max(widths)
            self.gains = nn.Sequential(
                nn.Linear(condition_features, hidden, **factory),
                nn.SiLU(),
                nn.Linear(hidden, sum(self.block_widths), **factory),
            )

    @takes_complex
    def forward(self, input: Pair, condition: RealTensor | None = None) -> Pair:
        check_input("UNet", input, [None] * self.spatial_dims)
        _check_condition(input, condition, self.condition_features)
        if self.scaling is None:
            return self._levels(input, condition)
        unit, size = _at_unit_size(input)
        output = self._levels(unit, condition)
        return output if self.scaling == "invariant" else (output * size).to(input.dtype)

    def _levels(self, input: Pair, condition: RealTensor | None) -> Pair:
        gains = []
        if self.condition_features is not None:
            every = (1 + self.gains(condition))[(..., *[None] * (self.spatial_dims + 1))]
            each = every.split(self.block_widths, dim=1)
            gains = [each[index] for index in range(len(self.block_widths))]

        def run(block: nn.Module, x: Pair) -> Pair:
            return block(x) * gains.pop(0) if gains else block(x)

        x, skips = run(self.stem, input), []
        for down in self.down:
            skips.append(x)
            x = run(down, x)
        for up, skip in zip(self.up, reversed(skips), strict=True):
            x = pnn.functional.interpolate(x, size=skip.shape[2:-1], mode="nearest")
            x = run(up, pairnn.cat([skip, x], dim=1))
        return self.head(x)
