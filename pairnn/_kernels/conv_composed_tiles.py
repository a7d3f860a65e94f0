"""Cutting images into Winograd's tiles and transforming them, in chunks that fit the cache.

An image here is real, `(lanes, N, H, W, 2C)`. The batch is dealt into lanes, one for each thread:
every step splits its work along that leading axis, so a core reads what it wrote itself.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

from .._core import chunks

LEAST_TILES = 128  # in a chunk, or the products would wait for the kernels to load
WIDEST_WITH_LANES = 64  # channels; each lane needs its own copy of the transformed kernels


class Tiling:
    """How to walk over `(N, H, W, ...)` in 4x4 tiles, with scratch memory for up to `channels`.

    That memory serves every chunk: fresh pages would cost as much as the arithmetic.
    """

    def __init__(self, image: Tensor, channels: int) -> None:
        batch, (rows, self.columns) = len(image), (math.ceil(n / 4) for n in image.shape[1:3])
        budget = max(LEAST_TILES, chunks.CHUNK_BYTES // (36 * 2 * channels * image.element_size()))
        worthwhile = channels <= WIDEST_WITH_LANES and batch * rows * self.columns > budget
        self.lanes = math.gcd(batch, torch.get_num_threads()) if worthwhile else 1
        images = batch // self.lanes
        row_step = math.ceil(rows / math.ceil(rows * self.columns / budget))  # even pieces
        image_step = max(1, min(images, budget // (rows * self.columns)))
        length = 36 * self.lanes * image_step * row_step * self.columns * 2 * channels
        self.middle, self.tiles = (
            image.new_empty(length),
            {n: image.new_empty(length) for n in (4, 6)},
        )
        self.chunks = [  # runs of whole images, or of one large image's rows of tiles
            (slice(n, n + image_step), range(row, min(row + row_step, rows)))
            for n in range(0, images, image_step)
            for row in range(0, rows, row_step)
        ]


class _Views(NamedTuple):
    """Where a chunk lies in the scratch memory at each step."""

    canvas: Tensor  # the chunk, padded to whole tiles
    place: Tensor  # the part of the canvas that the image covers
    tiles: Tensor  # (lanes, size, size, N, rows, columns, 2C)
    points: Tensor  # (lanes, 6, 6, the rest)


class Tiler:
    """Moves chunks of an image to 36 complex matrices `(tiles, C)` for each lane, and back.

    `transform` is `(6, 6)` for tiles that overlap and `(6, 4)` for those that do not. The matrices
    last until the next step of a tiler with tiles of the same size.
    """

    def __init__(
        self, image: Tensor, transform: Tensor, tiling: Tiling, padding: tuple[int, ...] = (0, 0)
    ) -> None:
        self.image = image.unflatten(0, (tiling.lanes, -1))
        self.transform, self.size = transform.to(image.dtype), transform.shape[1]
        self.columns, self.padding = tiling.columns, padding
        self.memory, self.middle = tiling.tiles[self.size], tiling.middle
        self.geometry: object = None

    def _locate(self, images: slice, rows: range) -> tuple[Tensor, _Views]:
        (top, left), size = self.padding, self.size
        first, height = 4 * rows.start - top, 4 * len(rows) + size - 4
        part = self.image[:, images, max(first, 0) : first + height]
        geometry = part.shape, height, min(first, 0)
        if geometry != self.geometry:  # otherwise the views still fit, and the margin is still zero
            lanes, n, h, w, k = part.shape
            padded = lanes, n, height, 4 * self.columns + size - 4, k
            canvas = part if part.shape == padded else part.new_zeros(padded)
            place = canvas[:, :, max(-first, 0) :][:, :, :h, left : left + w]
            tiles = _view(self.memory, lanes, size, size, n, len(rows), self.columns, k)
            points = _view(self.memory, lanes, 6, 6, n * len(rows) * self.columns * k)
            self.geometry, self.views = geometry, _Views(canvas, place, tiles, points)
        return part, self.views

    def _cut(self, image: Tensor) -> Tensor:
        return image.unfold(2, self.size, 4).unfold(3, self.size, 4).permute(0, 5, 6, 1, 2, 3, 4)

    def _sandwich(self, matrix: Tensor, tiles: Tensor, out: Tensor) -> None:
        """out = M tiles M^T, over axes 1 and 2."""
        lanes, (rows, columns) = tiles.shape[0], matrix.shape
        half = _view(self.middle, lanes, rows, tiles.numel() // (lanes * columns))
        torch.bmm(matrix.expand(lanes, -1, -1), tiles.view(lanes, columns, -1), out=half)
        half, out = half.view(lanes * rows, columns, -1), out.view(lanes * rows, rows, -1)
        torch.bmm(matrix.expand(lanes * rows, -1, -1), half, out=out)

    def _matrices(self, points: Tensor) -> Tensor:
        channels = self.image.shape[-1] // 2
        return torch.view_as_complex(points.view(36 * points.shape[0], -1, channels, 2))

    def spread(self, chunk: tuple[slice, range]) -> Tensor:
        """The chunk's transformed tiles, `(lanes * 36, tiles, C)`."""
        part, (canvas, place, tiles, points) = self._locate(*chunk)
        if part.shape != canvas.shape:
            place.copy_(part)
        tiles.copy_(self._cut(part if part.shape == canvas.shape else canvas))
        self._sandwich(self.transform, tiles, points)
        return self._matrices(points)

    def gather(self, chunk: tuple[slice, range], left: Tensor, right: Tensor) -> None:
        """Fill the chunk's 4x4 tiles with the adjoint of `spread`, applied to `left @ right`."""
        part, (canvas, place, tiles, points) = self._locate(*chunk)
        torch.bmm(left, right, out=self._matrices(points))
        self._sandwich(self.transform.T, points, tiles)
        self._cut(part if part.shape == canvas.shape else canvas).copy_(tiles)
        if part.shape != canvas.shape:
            part.copy_(place)


def _view(memory: Tensor, *shape: int) -> Tensor:
    return memory[: math.prod(shape)].view(shape)
