"""3x3 convolution by Winograd's F(4x4, 3x3) (Lavin and Gray, arXiv:1509.09308), in both passes.

A 6x6 tile d of the input and a 3x3 kernel g give a 4x4 tile of the output as
A^T [(G g G^T) * (B^T d B)] A: 36 products where the direct sum takes 144. Summed over channels,
each of the 36 is one complex matrix product. The three transforms are real, so they are small real
matrix products on the interleaved parts.

The input's gradient is the same convolution of the output's gradient with the flipped kernel, and
the weight's gradient reuses those transformed tiles. So only tiles that are read ever overlap.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ..._core.backward import through_formula
from ..._core.layout import view_complex
from ..._core.paths import is_plain_backward
from ..._core.types import Pair
from ._conv_tiles import Tiler, Tiling

_POINTS = (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)  # with the usual 0, +-1, +-2 the error is doubled


def _evaluation(terms: int) -> Tensor:
    """The matrix from a polynomial's coefficients to its values at the points and at infinity."""
    rows = [[point**k for k in range(terms)] for point in _POINTS] + [[0] * (terms - 1) + [1]]
    return torch.tensor(rows, dtype=torch.float64, device="cpu")


_BT, _A = _evaluation(6).inverse().T, _evaluation(4)
_GG = torch.kron(_evaluation(3), _evaluation(3))  # G g G^T, for the nine taps in a row


def _kernels(taps: Tensor, transform: Tensor, lanes: int) -> Tensor:
    """Complex `(out, in, 3, 3)` as 36 matrices `(out, in)` for each lane."""
    rows = torch.view_as_real(taps.permute(2, 3, 0, 1).contiguous()).view(9, -1)
    points = transform.to(rows.dtype).repeat(lanes, 1) @ rows
    return torch.view_as_complex(points.view(-1, *taps.shape[:2], 2))


def _weight(kernels: Tensor, transform: Tensor, lanes: int) -> Pair:
    """The adjoint of `_kernels`, as a pair tensor."""
    points = torch.view_as_real(kernels).flatten(1)
    rows = transform.to(points.dtype).repeat(lanes, 1).T @ points
    taps = torch.view_as_complex(rows.view(3, 3, *kernels.shape[1:], 2)).permute(2, 3, 0, 1)
    return torch.view_as_real(taps.clone(memory_format=torch.contiguous_format))


def _image(x: Pair) -> Tensor:
    return x.movedim(1, -2).contiguous().flatten(-2)


def _signal(image: Tensor) -> Pair:
    return image.unflatten(-1, (-1, 2)).movedim(-2, 1).detach()


def _reached(image: Tensor, padding: tuple[int, int]) -> Tensor:
    """`(N, H', W', 1)`: 1 where an output's window holds any value but zero, and 0 elsewhere."""
    occupied = (image.amax(-1) != 0) | (image.amin(-1) != 0)
    top, left = padding
    padded = F.pad(occupied.to(image.dtype), (left, left, top, top))
    return F.max_pool2d(padded, 3, 1).unsqueeze(-1)


class Winograd(torch.autograd.Function):
    """`formula(x, weight, bias)`, a convolution of `(N, C, H, W, 2)` with zero padding up to 2.

    With few channels the transforms cost what they save, unless two gradients share them.
    `backward_only` then leaves the forward pass to the formula.
    """

    @staticmethod
    def forward(
        ctx: Any,
        x: Pair,
        weight: Pair,
        bias: Pair | None,
        formula: Callable[..., Pair],
        padding: tuple[int, int],
        backward_only: bool,
    ) -> Pair:
        ctx.save_for_backward(x, weight, bias)
        ctx.formula, ctx.padding = formula, padding
        if backward_only:
            return formula(x, weight, bias).detach()
        size = [n + 2 * p - 2 for n, p in zip(x.shape[2:4], padding, strict=True)]
        output = x.new_empty(len(x), *size, 2 * len(weight))
        image, tiling = _image(x), Tiling(output, max(weight.shape[:2]))
        inputs, outputs = Tiler(image, _BT, tiling, padding), Tiler(output, _A, tiling)
        kernels = _kernels(view_complex(weight), _GG, tiling.lanes).mT
        for chunk in tiling.chunks:
            outputs.gather(chunk, inputs.spread(chunk), kernels)
        # A window of zeros must give exactly zero, not its tile's rounding noise: noise has a
        # phase, which ModReLU or `angle` would raise to full size beside every masked region.
        offset = x.new_zeros(output.shape[-1]) if bias is None else bias.flatten()
        return _signal(torch.addcmul(offset, output, _reached(image, padding), out=output))

    @staticmethod
    def backward(ctx: Any, grad: Pair) -> tuple[Tensor | None, ...]:
        x, weight, bias = ctx.saved_tensors
        if not is_plain_backward(grad):
            return through_formula(ctx, ctx.formula, (x, weight, bias), grad)
        needs_x, needs_weight, needs_bias = ctx.needs_input_grad[:3]
        image, incoming, flipped = _image(x), _image(grad), _GG.flip(1)
        tiling = Tiling(image, max(weight.shape[:2]))
        outputs = Tiler(incoming, _BT, tiling, tuple(2 - p for p in ctx.padding))
        inputs, d_x, d_kernels = Tiler(image, _A, tiling), None, None
        if needs_x:
            kernels = _kernels(view_complex(weight).conj_physical(), flipped, tiling.lanes)
            d_image = torch.empty_like(image)
            d_inputs, d_x = Tiler(d_image, _A, tiling), _signal(d_image)
        for chunk in tiling.chunks if needs_x or needs_weight else ():
            points = outputs.spread(chunk)
            if needs_x:
                d_inputs.gather(chunk, points, kernels)
            if needs_weight:
                factors = points.mT, inputs.spread(chunk).conj_physical_()
                if d_kernels is not None:
                    d_kernels.baddbmm_(*factors)
                else:  # with a single chunk the kernels are done with, and their memory serves
                    spare = kernels if needs_x and len(tiling.chunks) == 1 else None
                    d_kernels = torch.bmm(*factors, out=spare)
        d_weight = None if d_kernels is None else _weight(d_kernels, flipped, tiling.lanes)
        d_bias = incoming.sum((0, 1, 2)).view(-1, 2) if needs_bias else None
        return d_x, d_weight, d_bias, None, None, None
