"""3x3 convolution by Winograd's F(4x4, 3x3) (Lavin and Gray, arXiv:1509.09308), in both passes.

A 6x6 tile d of the input and a 3x3 kernel g give a 4x4 tile of the output as
A^T [(G g G^T) * (B^T d B)] A: 36 products where the direct sum takes 144. Summed over channels,
each of the 36 is one complex matrix product. The three transforms are real, so they are small real
matrix products on the interleaved parts.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._core.backward import through_formula
from ..._core.layout import block_weight, pack_channels, unpack_channels, view_complex
from ..._core.types import Pair

_POINTS = (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)  # with the usual 0, +-1, +-2 the error is doubled
CHUNK_BYTES = 2 << 20  # of transformed tiles, so that each step finds the last one's in the cache
CHUNK_TILES = 128  # at least, or the products would wait for the kernels to load

Chunk = tuple[slice, slice]


def _evaluation(terms: int) -> Tensor:
    """The matrix from a polynomial's coefficients to its values at the points and at infinity."""
    rows = [[point**k for k in range(terms)] for point in _POINTS] + [[0] * (terms - 1) + [1]]
    return torch.tensor(rows, dtype=torch.float64, device="cpu")


_BT, _G, _A = _evaluation(6).inverse().T, _evaluation(3), _evaluation(4)


def _sandwich(matrix: Tensor, tiles: Tensor, spare: Tensor, out: Tensor) -> None:
    """out = M tiles M^T, over the two leading axes of contiguous tiles. `spare` is flat scratch."""
    rows, columns = matrix.shape
    half = spare[: tiles.numel() // columns * rows].view(rows, -1)
    torch.mm(matrix, tiles.view(columns, -1), out=half)
    torch.bmm(
        matrix.expand(rows, -1, -1), half.view(rows, columns, -1), out=out.view(rows, rows, -1)
    )


def _chunks(x: Pair, weight: Pair, padding: tuple[int, int]) -> tuple[list[Chunk], int, int]:
    """Runs of whole images, or of one large image's tile rows; tile columns; the most tiles."""
    rows, columns = (
        -(-(size + 2 * p - 2) // 4) for size, p in zip(x.shape[2:4], padding, strict=True)
    )
    budget = max(CHUNK_TILES, CHUNK_BYTES // (36 * 2 * max(weight.shape[:2]) * x.element_size()))
    row_step = max(1, min(rows, budget // columns))
    image_step = max(1, min(len(x), budget // (rows * columns)))
    chunks = [
        (slice(n, n + image_step), slice(row, min(row + row_step, rows)))
        for n in range(0, len(x), image_step)
        for row in range(0, rows, row_step)
    ]
    return chunks, columns, image_step * row_step * columns


class _Tiler:
    """Moves chunks of an image `(N, H, W, 2C)` to 36 complex matrices `(tiles, C)`, and back.

    Its scratch memory serves every chunk: fresh pages would cost as much as the arithmetic.
    """

    def __init__(
        self, image: Tensor, transform: Tensor, padding: tuple[int, int], columns: int, tiles: int
    ) -> None:
        self.image, self.transform = image, transform.to(image.dtype)
        self.size = transform.shape[1]
        self.padding, self.columns = padding, columns
        self.canvas, self.tiles, self.points = image.new_empty(3, 36 * tiles * image.shape[3])

    def _views(self, chunk: Chunk) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """The image's part, its place on a padded canvas, that canvas, the tiles and the points."""
        (images, rows), (top, left), size = chunk, self.padding, self.size
        first, count = 4 * rows.start - top, rows.stop - rows.start
        height, width = 4 * count + size - 4, 4 * self.columns + size - 4
        part = self.image[images, max(first, 0) : max(first + height, 0)]
        n, h, w, k = part.shape
        canvas = self.canvas[: n * height * width * k].view(n, height, width, k)
        place = canvas[:, max(-first, 0) :][:, :h, left : left + w]
        values = n * count * self.columns * k
        tiles = self.tiles[: size * size * values].view(size, size, n, count, self.columns, k)
        return part, place, canvas, tiles, self.points[: 36 * values].view(36, -1, k // 2, 2)

    def _cut(self, image: Tensor) -> Tensor:
        return image.unfold(1, self.size, 4).unfold(2, self.size, 4).permute(4, 5, 0, 1, 2, 3)

    def spread(self, chunk: Chunk) -> Tensor:
        part, place, canvas, tiles, points = self._views(chunk)
        if part.shape != canvas.shape:
            canvas.zero_()
            place.copy_(part)
        tiles.copy_(self._cut(part if part.shape == canvas.shape else canvas))
        _sandwich(self.transform, tiles, self.canvas, points)
        return torch.view_as_complex(points)

    def gather(self, chunk: Chunk, left: Tensor, right: Tensor) -> None:
        """Put the adjoint of `spread`, applied to `left @ right`, into the image.

        Tiles of size 6 overlap, so they add to the image; tiles of size 4 overwrite it.
        """
        part, place, canvas, tiles, points = self._views(chunk)
        torch.bmm(left, right, out=torch.view_as_complex(points))
        _sandwich(self.transform.T, points, self.canvas, tiles)
        if self.size == 6:
            targets = self._cut(canvas.zero_())
            for rows in (slice(4), slice(4, 6)):
                for columns in (slice(4), slice(4, 6)):
                    targets[rows, columns].add_(tiles[rows, columns])
            part.add_(place)
        elif part.shape == canvas.shape:
            self._cut(part).copy_(tiles)
        else:
            self._cut(canvas).copy_(tiles)
            part.copy_(place)


def _kernels(weight: Pair) -> Tensor:
    """`(out, in, 3, 3, 2)` as 36 complex matrices `(out, in)`."""
    taps = torch.view_as_real(view_complex(weight).permute(2, 3, 0, 1).contiguous())
    points = torch.kron(_G, _G).to(weight.dtype) @ taps.view(9, -1)
    return torch.view_as_complex(points.view(36, *weight.shape[:2], 2))


def _image(x: Pair) -> Tensor:
    return x.movedim(1, -2).contiguous().flatten(-2)


def _signal(image: Tensor) -> Pair:
    return image.unflatten(-1, (-1, 2)).movedim(-2, 1).detach()


class Winograd(torch.autograd.Function):
    """`formula(x, weight, bias)`, a convolution of `(N, C, H, W, 2)` with this zero padding.

    With few channels the transforms cost what they save, except against the direct weight gradient,
    which is slow. `weight_only` then leaves the other two passes to the block weight.
    """

    @staticmethod
    def forward(
        ctx: Any,
        x: Pair,
        weight: Pair,
        bias: Pair | None,
        formula: Callable[..., Pair],
        padding: tuple[int, int],
        weight_only: bool,
    ) -> Pair:
        ctx.save_for_backward(x, weight, bias)
        ctx.formula, ctx.padding, ctx.weight_only = formula, padding, weight_only
        if weight_only:
            return formula(x, weight, bias).detach()
        chunks, *sizes = _chunks(x, weight, padding)
        size = [n + 2 * p - 2 for n, p in zip(x.shape[2:4], padding, strict=True)]
        inputs, kernels = _Tiler(_image(x), _BT, padding, *sizes), _kernels(weight).mT
        outputs = _Tiler(x.new_empty(len(x), *size, 2 * len(weight)), _A, (0, 0), *sizes)
        for chunk in chunks:
            outputs.gather(chunk, inputs.spread(chunk), kernels)
        return _signal(outputs.image if bias is None else outputs.image.add_(bias.flatten()))

    @staticmethod
    def backward(ctx: Any, grad: Pair) -> tuple[Tensor | None, ...]:
        x, weight, bias = ctx.saved_tensors
        if torch.is_grad_enabled():
            return through_formula(ctx, ctx.formula, (x, weight, bias), grad)
        needs_x, needs_weight, needs_bias = ctx.needs_input_grad[:3]
        chunks, *sizes = _chunks(x, weight, ctx.padding)
        outputs = _Tiler(_image(grad), _A, (0, 0), *sizes)
        inputs = _Tiler(_image(x), _BT, ctx.padding, *sizes)
        d_x = d_weight = d_kernels = None
        if needs_x and ctx.weight_only:
            packed = torch.conv_transpose2d(
                pack_channels(grad), block_weight(weight), None, 1, ctx.padding
            )
            d_x, needs_x = unpack_channels(packed), False
        if needs_x:
            kernels = _kernels(torch.stack((weight[..., 0], -weight[..., 1]), -1))
            d_inputs = _Tiler(torch.zeros_like(inputs.image), _BT, ctx.padding, *sizes)
            d_x = _signal(d_inputs.image)
        for chunk in chunks if needs_x or needs_weight else ():
            products = outputs.spread(chunk)
            if needs_x:
                d_inputs.gather(chunk, products, kernels)
            if needs_weight:
                factors = products.mT, inputs.spread(chunk).conj_physical_()
                if d_kernels is not None:
                    d_kernels.baddbmm_(*factors)
                else:  # with a single chunk the kernels are done with, and their memory serves
                    d_kernels = torch.bmm(
                        *factors, out=kernels if needs_x and len(chunks) == 1 else None
                    )
        if d_kernels is not None:
            taps = torch.kron(_G, _G).T.to(x.dtype) @ torch.view_as_real(d_kernels).view(36, -1)
            taps = torch.view_as_complex(taps.view(3, 3, *weight.shape[:2], 2))
            d_weight = torch.view_as_real(
                taps.permute(2, 3, 0, 1).clone(memory_format=torch.contiguous_format)
            )
        d_bias = outputs.image.sum((0, 1, 2)).view(-1, 2) if needs_bias else None
        return d_x, d_weight, d_bias, None, None, None
