"""Transforms that move values about. A label map moves with its image."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from .._core.checks import check_choice, check_positive, check_range, logical_shape, per_axis
from .._core.layout import join
from .._core.precision import widen
from .._core.types import Ints, Pair
from .._tensor.arithmetic import mul
from ..nn import functional
from ._base import Change, Range, Transform, uniform
from ._sample import COMPLEX, DECLARE, FOURIER_AXES, Member


def _is_map(x: Tensor) -> bool:
    return x.shape[-1] == 1


def _shape(member: Member) -> tuple[int, ...]:
    return logical_shape(member.value) if member.kind in COMPLEX else tuple(member.value.shape)


class _Geometric(Transform):
    """Its change also takes a label map, with a last axis of 1 in place of the pair axis."""

    _rank: int
    """How many of the last axes it needs."""

    def _on_map(self, change: Change, x: Tensor) -> Tensor:
        return change(x.unsqueeze(-1)).squeeze(-1)

    def _labels_kind(self, labels: Tensor, input: Pair, sample: list[Member]) -> str:
        """A map or classes, where the shape allows only one of the two."""
        shape, shapes = tuple(labels.shape), [_shape(m) for m in sample if m.kind in COMPLEX]
        moved = [size for m in sample if m.kind in COMPLEX for size in self._sizes(m.value)]
        if len(shape) == 0 or (len(shape) == 1 and shape[0] not in moved):
            return "keep"
        # Beside k-space it could be a sampling mask, and beside a batch a row for each sample.
        in_images = not any(m.kind in FOURIER_AXES for m in sample)
        by_sample = len(shape) < min(3, input.ndim - 1) and shape[0] == input.shape[0]
        count = 1 if len(shape) == self._rank == 1 and input.ndim <= 3 else max(self._rank, 2)
        if in_images and not by_sample and shape[-count:] in [s[-count:] for s in shapes]:
            return "map"
        raise ValueError(
            f"{type(self).__name__}: cannot tell whether labels of shape {shape} lie along an "
            f"input of logical shape {logical_shape(input)}. {DECLARE}: "
            '"map", "kspace_mask" or "keep".'
        )

    def _sizes(self, x: Pair) -> tuple[int, ...]:
        if x.ndim <= self._rank:
            raise ValueError(
                f"{type(self).__name__}: a tensor must have {self._rank} axes or more before the "
                f"pair axis, but has logical shape {logical_shape(x)}."
            )
        return logical_shape(x)[-self._rank :]


class _Sized(_Geometric):
    _options = ("size",)

    def __init__(self, size: Ints) -> None:
        super().__init__()
        self._rank = len(size) if isinstance(size, Sequence) else 2
        check_choice(type(self).__name__, "len(size)", self._rank, (1, 2, 3))
        self.size = per_axis(type(self).__name__, "size", size, self._rank)

    def _picked(self, x: Tensor, indices: Sequence[Tensor]) -> Tensor:
        for dim, index in enumerate(indices, x.ndim - 1 - self._rank):
            x = x.index_select(dim, index)
        return x


class _Crop(_Sized):
    def _sizes(self, x: Pair) -> tuple[int, ...]:
        sizes = super()._sizes(x)
        if any(kept > size for kept, size in zip(self.size, sizes, strict=True)):
            raise ValueError(
                f"{type(self).__name__}: cannot crop {self.size} out of {sizes}. "
                "Pad first, with pairnn.nn.functional.pad."
            )
        return sizes


class CenterCrop(_Crop):
    """Keep the middle of the last axes.

    Index `n // 2` becomes index `size // 2`, so a centred spectrum keeps its origin in the centre.

    Args:
        size: The sizes of the last 1 to 3 axes. One integer means a square; for a signal, pass
            `(length,)`.

    Shape:
        `(*, H, W, 2)` to `(*, *size, 2)`. The tensors of a call may differ in H and W, as an
        oversampled scan and its target do. Each loses its own border.

    Examples:
        >>> pairnn.transforms.CenterCrop(4)(torch.randn(3, 8, 9, 2)).shape
        torch.Size([3, 4, 4, 2])
    """

    def _draw(self, input: Pair) -> Change:
        def crop(x: Tensor) -> Tensor:
            for index, (kept, size) in enumerate(zip(self.size, self._sizes(x), strict=True)):
                x = x.narrow(index - self._rank - 1, size // 2 - kept // 2, kept)
            return x

        return crop


class RandomCrop(_Crop):
    """Keep a window of the last axes, at a random place.

    Args:
        size: The sizes of the last 1 to 3 axes. One integer means a square; for a signal, pass
            `(length,)`.

    Shape:
        `(*, H, W, 2)` to `(*, *size, 2)`. All tensors of a call have the same H and W.

    Examples:
        >>> signal = torch.randn(100, 2)
        >>> x, y = pairnn.transforms.RandomCrop((16,))(signal, 2 * signal)
        >>> torch.equal(2 * x, y)
        True
    """

    def _draw(self, input: Pair) -> Change:
        indices = [
            torch.arange(kept, device=input.device)
            + torch.randint(size - kept + 1, (), device=input.device)
            for kept, size in zip(self.size, self._sizes(input), strict=True)
        ]

        def crop(x: Tensor) -> Tensor:
            self._check_aligned(tuple(range(-self._rank, 0)), input, x)
            return self._picked(x, indices)

        return crop


class FourierResize(_Sized):
    """Resize by cropping the spectrum, or by padding it with zeros.

    Frequencies that fit keep their amplitude and phase, where other interpolation dims a fast phase
    ramp. The image is taken as periodic and index 0 stays in place, as in `scipy.signal.resample`.
    A label map takes the nearest label.

    Args:
        size: The sizes of the last 1 to 3 axes. One integer means a square; for a signal, pass
            `(length,)`.

    Shape:
        `(*, H, W, 2)` to `(*, *size, 2)`. All tensors of a call have the same H and W.

    Examples:
        >>> pairnn.transforms.FourierResize((2,))(torch.ones(4, 2))
        tensor([[1., 1.],
                [1., 1.]])
    """

    def _draw(self, input: Pair) -> Change:
        def resize(x: Tensor) -> Tensor:
            sizes = self._sizes(x)
            self._check_aligned(tuple(range(-self._rank, 0)), input, x)
            if not _is_map(x):
                pool = getattr(functional, f"spectral_pool{self._rank}d")
                resized = pool(x.reshape(-1, 1, *sizes, 2), self.size)
                return resized.reshape(*x.shape[: -self._rank - 1], *self.size, 2)
            nearest = [
                (torch.arange(new, device=x.device) * old + new // 2) // new % old
                for new, old in zip(self.size, sizes, strict=True)
            ]
            return self._picked(x, nearest)

        return resize


class RandomFlip(_Geometric):
    """Reverse axes at random. Nothing is conjugated.

    Tensors of different sizes are taken to share their centre, as a scan and its `CenterCrop` do,
    and stay aligned. If one size is odd and one even, the larger tensor is also rolled by one.

    Args:
        dim: The axis, or several that each get their own draw. They count from the end, so that
            they mean the same in every tensor: -1 flips left and right, and -2 up and down.
        p: The probability of each flip.

    Shape:
        `(*, 2)` to `(*, 2)`.

    Examples:
        >>> pairnn.transforms.RandomFlip(p=1.0)(torch.tensor([[1.0, 2.0], [3.0, 4.0]]))
        tensor([[3., 4.],
                [1., 2.]])
    """

    _options = ("dim", "p")

    def __init__(self, dim: Ints = -1, p: float = 0.5) -> None:
        super().__init__()
        check_range("RandomFlip", "p", p, 0, 1)
        dims = dim if isinstance(dim, Sequence) else (dim,)
        if not dims or max(dims) >= 0:
            raise ValueError(
                f"RandomFlip: `dim` must count from the end, such as -1 for left and right, but "
                f"got {dim!r}. To give a probability, pass it as `p=`."
            )
        self.dim, self.p, self._rank = dim, p, -min(dims)

    def _results(self, input: Pair, sample: list[Member]) -> list[Tensor]:
        dims = [dim - input.ndim + 1 for dim in self._dims(self.dim, input)]
        ends = (0.0, 1.0) if 0 < self.p < 1 else (0.5, 0.5)
        flips = [uniform(ends, widen(input)) < self.p for _ in dims]
        spectra = [FOURIER_AXES[m.kind] for m in sample if m.kind in FOURIER_AXES]
        axes = FOURIER_AXES | {"kspace_mask": spectra[0] if spectra else FOURIER_AXES["kspace"]}
        results = [m.value if m.kind in COMPLEX else m.value.unsqueeze(-1) for m in sample]
        for dim, flipped in zip(dims, flips, strict=True):
            lag = self._lag(dim, sample)
            for index, (x, member) in enumerate(zip(results, sample, strict=True)):
                if x.ndim > -dim:  # a mask may lack the axis
                    is_spectrum = dim in axes.get(member.kind or "", ())
                    mirrored = _mirrored_spectrum if is_spectrum else _mirrored
                    results[index] = torch.where(flipped, mirrored(x, dim - 1, lag), x)
        return [x.squeeze(-1) if _is_map(x) else x for x in results]

    def _lag(self, dim: int, sample: list[Member]) -> int:
        """The lag at which `_mirrored` just reverses the smallest member."""
        masks = [m for m in sample if m.kind == "kspace_mask"]
        whole = [m for m in sample if m.kind != "kspace_mask"]
        shapes = [self._sizes(m.value if m.kind in COMPLEX else m.value[..., None]) for m in whole]
        sizes = [shape[dim] for shape in shapes if shape[dim] != 1] or [1]
        for mask in masks:
            if mask.value.ndim >= -dim and mask.value.shape[dim] not in (1, *sizes):
                raise ValueError(
                    f"RandomFlip: a k-space mask of shape {_shape(mask)} fits no member along dim "
                    f"{dim}. It must broadcast against k-space without the pair axis."
                )
        least = min(sizes)
        if least % 2 == 1 and any(size % (2 * least) == 0 for size in sizes):
            raise ValueError(
                f"RandomFlip: the sizes {sizes} along dim {dim} may be those of a crop or of a "
                "coarser grid, which flip differently. Flip first, and then crop or downsample."
            )
        return 1 - least % 2


def _mirrored(x: Tensor, axis: int, lag: int) -> Tensor:
    """`y[n] = x[-n - lag]`, where n counts from index `size // 2` and wraps around."""
    shift = 1 - x.shape[axis] % 2 - lag
    return x.flip(axis).roll(shift, axis) if shift else x.flip(axis)


def _mirrored_spectrum(x: Tensor, axis: int, lag: int) -> Tensor:
    """The centred spectrum of that: `Y[k] = X[-k] exp(2 pi i k lag / size)`. A mask only moves."""
    y, size = _mirrored(x, axis, 0), x.shape[axis]
    if _is_map(x) or not lag:
        return y
    k = torch.arange(size, dtype=widen(x).dtype, device=x.device) - size // 2
    angle = (2 * math.pi / size * k).reshape(-1, *[1] * (-axis - 2))
    return mul(widen(y), join(angle.cos(), angle.sin())).to(x.dtype)


class RandomAffine(_Geometric):
    """Shear, zoom, rotate and shift an image about its centre, in that order.

    Both parts are interpolated with the same real weights, and zeros fill what comes in from
    outside. That dims a phase which turns quickly from pixel to pixel: enlarge such an image with
    `FourierResize` first. A label map takes the nearest label.

    Args:
        degrees: The angle, counter-clockwise with row 0 at the top: a range `(low, high)`, or one
            number a for `(-a, a)`.
        translate: The largest shift to either side, as fractions of the width and of the height.
        scale: The range `(low, high)` of the zoom, or one fixed zoom. Above 1 it enlarges.
        shear: The angle in degrees by which columns lean to the right, given like `degrees`.
        interpolation: `"nearest"`, `"bilinear"` or `"bicubic"`.

    Shape:
        `(*, H, W, 2)` to the same. All tensors of a call have the same H and W.

    Examples:
        >>> warp = pairnn.transforms.RandomAffine(10, translate=(0.1, 0.1), scale=(0.9, 1.1))
        >>> warp(torch.randn(3, 8, 9, 2)).shape
        torch.Size([3, 8, 9, 2])
    """

    _options: tuple[str, ...] = ("degrees", "translate", "scale", "shear", "interpolation")
    _rank = 2

    def __init__(
        self,
        degrees: Range,
        translate: Sequence[float] = (0.0, 0.0),
        scale: Range = 1.0,
        shear: Range = 0.0,
        interpolation: str = "bilinear",
    ) -> None:
        super().__init__()
        op = type(self).__name__
        check_choice(op, "interpolation", interpolation, ("nearest", "bilinear", "bicubic"))
        if not isinstance(translate, Sequence) or len(translate) != 2:
            raise ValueError(
                f"{op}: `translate` must be two fractions, of the width and of the height, "
                f"but got {translate!r}."
            )
        for fraction in translate:
            check_range(op, "translate", fraction, 0, 1)
        self.degrees, self.shear = self._range("degrees", degrees), self._range("shear", shear)
        self.scale = self._range("scale", scale, symmetric=False)
        check_positive(op, scale=self.scale[0])
        self.translate, self.interpolation = tuple(translate), interpolation

    def _grid(self, like: Pair) -> Tensor:
        """Where each pixel comes from: the steps of the warp undone, the last one first."""
        height, width = self._sizes(like)
        angle, lean = (uniform(ends, like) * (math.pi / 180) for ends in (self.degrees, self.shear))
        zoom = uniform(self.scale, like)
        x, y = (
            torch.arange(n, dtype=like.dtype, device=like.device)
            - ((n - 1) / 2 + n * uniform((-most, most), like))
            for n, most in zip((width, height), self.translate, strict=True)
        )
        cos, sin, y = angle.cos() / zoom, angle.sin() / zoom, y.unsqueeze(-1)
        x, y = cos * x - sin * y, sin * x + cos * y
        return torch.stack(((x + lean.tan() * y) * (2 / width), y * (2 / height)), -1).unsqueeze(0)

    def _draw(self, input: Pair) -> Change:
        grid = self._grid(input)
        height, width = self._sizes(input)

        def warp(x: Tensor) -> Tensor:
            self._check_aligned((-2, -1), input, x)
            if _is_map(x):
                return _nearest_labels(x, grid)
            planes = x.movedim(-1, -3).reshape(-1, 2, height, width)
            grids = grid.to(x.dtype).expand(planes.shape[0], -1, -1, -1)
            warped = F.grid_sample(planes, grids, self.interpolation, align_corners=False)
            return warped.movedim(1, -1).contiguous().view(x.shape)

        return warp


def _nearest_labels(labels: Tensor, grid: Tensor) -> Tensor:
    """By indexing, since a float cannot hold every integer."""
    height, width = labels.shape[-3:-1]
    x, y = (((grid[0, ..., i] + 1) * (n / 2)).floor().long() for i, n in enumerate((width, height)))
    column, row = x.clamp(0, width - 1), y.clamp(0, height - 1)
    return labels[..., row, column, :].masked_fill(((column != x) | (row != y)).unsqueeze(-1), 0)


class RandomRotation(RandomAffine):
    """Rotate an image about its centre, as `RandomAffine` does. Phases are not turned.

    Args:
        degrees: The angle, counter-clockwise with row 0 at the top: a range `(low, high)`, or one
            number a for `(-a, a)`.
        interpolation: `"nearest"`, `"bilinear"` or `"bicubic"`.

    Shape:
        `(*, H, W, 2)` to the same. All tensors of a call have the same H and W.

    Examples:
        >>> image = torch.randn(5, 5, 2)
        >>> turned = pairnn.transforms.RandomRotation((90, 90), "nearest")(image)
        >>> torch.equal(turned, image.rot90())
        True
    """

    _options = ("degrees", "interpolation")

    def __init__(self, degrees: Range, interpolation: str = "bilinear") -> None:
        super().__init__(degrees, interpolation=interpolation)
