"""3x3 convolution by Winograd's F(4x4, 3x3) (Lavin and Gray, arXiv:1509.09308), in torch calls.

It serves wide layers on the CPU where the compiled kernels cannot: in float64, or with no compiler.

A 6x6 tile d of the input and a 3x3 kernel g give a 4x4 tile of the output as
A^T [(G g G^T) * (B^T d B)] A: 36 products where the direct sum takes 144. Summed over channels,
each of the 36 is one complex matrix product. The three transforms are real, so they are small real
matrix products on the interleaved parts.

The input's gradient is the same convolution of the output's gradient with the flipped kernel, and
the weight's gradient reuses those transformed tiles. So only tiles that are read ever overlap.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .._core.layout import view_complex
from .._core.precision import no_autocast
from .._core.types import Pair
from .affine import Passes
from .conv_compiled import fake_gradients, fake_output
from .conv_composed_tiles import Tiler, Tiling
from .conv_plan import Options
from .dispatch import kernel

# Below these sizes the transforms cost what they save.
FEWEST_POSITIONS, NARROWER_SIDE, WIDER_SIDE = 512, 32, 64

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


def _occupied(image: Tensor) -> Tensor:
    """`(N, H, W)`: 1 where any channel is not zero, and 0 elsewhere."""
    return ((image.amax(-1) != 0) | (image.amin(-1) != 0)).to(image.dtype)


def _windows(image: Tensor, padding: Sequence[int]) -> Tensor:
    """`(N, H', W', 3, 3)`: which places in each output's window are occupied.

    A sum of zeros must be exactly zero, not its tile's rounding noise: noise has a phase, which
    ModReLU or Adam would raise to full size beside every masked region.
    """
    top, left = padding
    return F.pad(_occupied(image), (left, left, top, top)).unfold(1, 3, 1).unfold(2, 3, 1)


def suits_composed(x: Pair, shape: Sequence[int], options: Options) -> bool:
    """Whether it applies, and pays, for a weight of this stored shape."""
    stride, padding, dilation, transposed, _, groups = options
    plain = stride == dilation == (1, 1) and not transposed and groups == 1 and max(padding) <= 2
    wide = min(shape[:2]) >= NARROWER_SIDE and max(shape[:2]) >= WIDER_SIDE
    large = x.numel() >= FEWEST_POSITIONS * 2 * x.shape[1]
    return plain and wide and large and shape[2:-1] == (3, 3)


def _options(padding: Sequence[int]) -> Options:
    return Options((1, 1), tuple(padding), (1, 1), False, (0, 0), 1)


# Both passes are operators, so that a dispatch mode never sees their scratch memory being reused.
@kernel(lambda x, weight, bias, padding: fake_output(x, weight, bias, *_options(padding)))
def _winograd(x: Tensor, weight: Tensor, bias: Tensor | None, padding: Sequence[int]) -> Tensor:
    size = [n + 2 * p - 2 for n, p in zip(x.shape[2:4], padding, strict=True)]
    output = x.new_empty(len(x), *size, 2 * len(weight))
    image, tiling = _image(x), Tiling(output, max(weight.shape[:2]))
    inputs, outputs = Tiler(image, _BT, tiling, tuple(padding)), Tiler(output, _A, tiling)
    kernels = _kernels(view_complex(weight), _GG, tiling.lanes).mT
    for chunk in tiling.chunks:
        outputs.gather(chunk, inputs.spread(chunk), kernels)
    offset = x.new_zeros(output.shape[-1]) if bias is None else bias.flatten()
    reached = _windows(image, padding).amax((-2, -1)).unsqueeze(-1)
    return _signal(torch.addcmul(offset, output, reached, out=output))


@kernel(fake_gradients)
def _winograd_backward(
    grad: Tensor, x: Tensor, weight: Tensor, needs: Sequence[bool], padding: Sequence[int]
) -> list[Tensor]:
    needs_x, needs_weight, needs_bias = needs
    image, incoming, flipped = _image(x), _image(grad), _GG.flip(1)
    tiling, margin = Tiling(image, max(weight.shape[:2])), tuple(2 - p for p in padding)
    outputs, inputs = Tiler(incoming, _BT, tiling, margin), Tiler(image, _A, tiling)
    d_kernels, grads = None, []
    if needs_x:
        kernels = _kernels(view_complex(weight).conj_physical(), flipped, tiling.lanes)
        d_image = torch.empty_like(image)
        d_inputs = Tiler(d_image, _A, tiling)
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
    windows = _windows(incoming, margin)
    if needs_x:
        grads.append(_signal(d_image.mul_(windows.amax((-2, -1)).unsqueeze(-1))))
    if d_kernels is not None:
        joined = (windows * _occupied(image)[..., None, None]).amax((0, 1, 2)).flip(0, 1)
        grads.append(_weight(d_kernels, flipped, tiling.lanes).mul_(joined.unsqueeze(-1)))
    if needs_bias:
        grads.append(incoming.sum((0, 1, 2)).view(-1, 2))
    return grads


def _forward(x: Pair, weight: Pair, bias: Pair | None, *options: Any) -> Pair:
    return _winograd(x, weight, bias, Options(*options).padding)


def _backward(
    grad: Pair, x: Pair, weight: Pair, needs: Sequence[bool], *options: Any
) -> list[Pair]:
    with no_autocast(grad):
        return _winograd_backward(grad, x, weight, needs, Options(*options).padding)


COMPOSED = Passes(_forward, _backward)
