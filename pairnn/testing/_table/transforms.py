"""Records of the transforms. Most samples draw from a range of one value, so they repeat."""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from pairnn import transforms

from .._record import Record
from .._samples import BATCH, Sample, built, pair
from ._common import along, on_parts
from .sampling import RECORDS as _SAMPLING

_IMAGE, _SIGNAL, _LARGE = pair(BATCH, 2, 6, 5), pair(BATCH, 7), pair(BATCH, 24, 24)
_SCAN = pair(BATCH, 5, 6)
_WARP_GAPS = next(r.gaps for r in _SAMPLING if r.name == "nn.functional.grid_sample")


def _crop(m: Any, z: Tensor, first: Tensor) -> Tensor:
    """Also the reference of a random crop, which has the same shape and power."""
    for dim, kept in enumerate(m.size, -len(m.size)):
        z = z.index_select(dim, torch.arange(kept) - kept // 2 + z.shape[dim] // 2)
    return z


def _resize(m: Any, z: Tensor, first: Tensor) -> Tensor:
    """The Fourier series, summed at the new points. The samples have no Nyquist bin in common."""
    for dim, new in enumerate(m.size, -len(m.size)):
        old = z.shape[dim]
        k = torch.arange(min(old, new)).double() - min(old, new) // 2
        before, after = (torch.exp(2j * math.pi * k.outer(torch.arange(n)) / n) for n in (old, new))
        z = (z.movedim(dim, -1) @ before.mH @ after / old).movedim(-1, dim)
    return z


def _flip(m: Any, z: Tensor, first: Tensor) -> Tensor:
    return z.flip(m.dim) if m.p else z


def _affine(m: Any, z: Tensor, first: Tensor) -> Tensor:
    """The warp as a matrix on (right, down), inverted numerically."""
    turn, lean = m.scale[0] * cmath.exp(1j * math.radians(m.degrees[0])), math.radians(m.shear[0])
    rotation = z.real.new_tensor([[turn.real, turn.imag], [-turn.imag, turn.real]])
    shear = z.real.new_tensor([[1, -math.tan(lean)], [0, 1]])
    pixels = z.real.new_tensor([z.shape[-1], z.shape[-2]]).diag()
    theta = F.pad((rotation @ shear @ pixels).inverse() @ pixels, (0, 1))
    planes = z.reshape(1, -1, *z.shape[-2:])
    grid = F.affine_grid(theta[None], list(planes.shape), align_corners=False)
    warped = on_parts(lambda x: F.grid_sample(x, grid, m.interpolation, "zeros", False), planes)
    return warped.reshape(z.shape)


def _wave(z: Tensor, dim: int, step: float, origin: int = 0) -> Tensor:
    n = torch.arange(z.shape[dim]).double() - origin
    return z * along(torch.exp(2j * math.pi * step * n), z, dim)


def _ramp(m: Any, z: Tensor, first: Tensor) -> Tensor:
    for dim in m.dim:
        z = _wave(z, dim, m.cycles[0] / z.shape[dim], z.shape[dim] // 2)
    return z


def _rms(m: Any, z: Tensor) -> Tensor:
    return (z.abs() ** 2).mean(m.dim, keepdim=True).sqrt()


def _noise(m: Any, z: Tensor, first: Tensor) -> Tensor:
    return z + torch.randn_like(z) * _rms(m, z) * 10 ** (-m.snr_db[0] / 20)


def _normalize(m: Any, z: Tensor, first: Tensor) -> Tensor:
    return z / (_rms(m, first) if m.mode == "rms" else first.abs().amax(m.dim, keepdim=True))


def _flipped_scan(m: Any, kspace: Tensor, image: Tensor) -> list[Tensor]:
    rows = torch.fft.fftshift(torch.fft.ifft(torch.fft.ifftshift(kspace, -1)), -1).flip(-1)
    return [torch.fft.fftshift(torch.fft.fft(torch.fft.ifftshift(rows, -1)), -1), image.flip(-1)]


def _record(
    transform: type, change: Callable[..., Tensor], samples: Sequence[Sample], **properties: Any
) -> Record:
    def reference(m: Any, first: Tensor, *targets: Tensor) -> list[Tensor]:
        changed = [z if m.input_only else change(m, z, first) for z in targets]
        return [change(m, first, first), *changed]

    name = f"transforms.{transform.__name__}"
    return Record(name, transform, reference, samples, symmetry="equivariant", **properties)


RECORDS = [
    _record(transforms.CenterCrop, _crop, [built(3)(_IMAGE, _IMAGE), built((4,))(_SIGNAL)]),
    _record(transforms.RandomCrop, _crop, [built((20, 22))(_LARGE).random()]),
    _record(transforms.FourierResize, _resize, [built((3, 8))(_IMAGE), built((5,))(_SIGNAL)]),
    _record(transforms.RandomFlip, _flip, [built((-2, -1), 1)(_IMAGE), built(p=0)(_SIGNAL)]),
    _record(transforms.RandomRotation, _affine, [built((25, 25))(_IMAGE)], gaps=_WARP_GAPS),
    _record(
        transforms.RandomAffine,
        _affine,
        [built((-20, -20), scale=1.2, shear=(10, 10), interpolation="bicubic")(_IMAGE)],
        gaps=_WARP_GAPS,
    ),
    _record(
        transforms.RandomPhase,
        lambda m, z, first: z * cmath.exp(1j * m.radians[0]),
        [built((2, 2))(_IMAGE, _SIGNAL), built((1, 1), input_only=True)(_SIGNAL, _SIGNAL)],
    ),
    _record(transforms.RandomPhaseRamp, _ramp, [built((1.3, 1.3))(_IMAGE)]),
    _record(
        transforms.RandomFrequencyOffset,
        lambda m, z, first: _wave(z, m.dim, m.offset[0] / m.sample_rate),
        [built((30, 30), 100)(_SIGNAL), built((-0.1, -0.1), dim=-2)(_IMAGE)],
    ),
    _record(transforms.GaussianNoise, _noise, [built(0, (1, 2))(_LARGE).random()]),
    _record(
        transforms.Normalize,
        _normalize,
        [built(dim=-1)(_SIGNAL, _SIGNAL), built("peak", (-2, -1))(_IMAGE), built()(pair(4, 3))],
    ),
    _record(
        transforms.LogAmplitude,
        lambda m, z, first: z.sgn() * (1 + z.abs() / m.reference).log(),
        [built(0.5)(_SIGNAL)],
    ),
    Record(
        "transforms.Compose",
        transforms.Compose,
        _flipped_scan,
        [built([transforms.RandomFlip(p=1)], ("kspace", "image"))(_SCAN, _SCAN)],
        symmetry="equivariant",
    ),
]
