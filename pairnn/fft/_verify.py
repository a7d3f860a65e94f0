"""`verify=True`: hold a transform's result to Parseval's theorem and to a few direct sums.

Nothing here calls an FFT, a complex kernel or a matrix product, whose faults it is to catch.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor

from .._core.layout import join
from .._core.types import Pair
from ._axes import along, resize
from ._tables import roots

TOLERANCE = {torch.float32: 1e-3, torch.float64: 1e-9}
PROBES = (0.0, 0.382, 0.854)
"""Where bins are summed directly, as fractions of each axis. The largest bin is summed too."""


def _mirrored(x: Pair, dims: tuple[int, ...]) -> Pair:
    """conj(x[-k])."""
    re, im = x.flip(dims).roll([1] * len(dims), dims).unbind(-1)
    return join(re, -im)


def _whole_spectrum(half: Pair, dims: tuple[int, ...], n: int) -> Pair:
    last, count = dims[-1], half.shape[dims[-1]]
    rest = _mirrored(resize(half, last, n), dims).narrow(last, count, n - count)
    return torch.cat((half, rest), last)


def _signals(x: Pair, dims: tuple[int, ...]) -> Pair:
    """`(signal, *transformed axes, 2)`."""
    x = x.movedim(dims, tuple(range(-len(dims) - 1, -1)))
    return x.reshape(-1, *x.shape[-len(dims) - 1 :])


def _norms(x: Pair) -> Tensor:
    return x.square().flatten(1).sum(1).sqrt()  # `sum` adds in a cascade; `norm` drifts


def _direct_sum(x: Pair, bins: Tensor, sign: int) -> Pair:
    """One bin of each signal's plain DFT, given by its flat index."""
    re, im = x.unbind(-1)
    for n in reversed(x.shape[1:-1]):
        j = torch.arange(n, device=x.device)
        factors = roots(sign * j, n, x.dtype)[(bins % n)[:, None] * j % n]
        cos, sin = factors.view(len(bins), *[1] * (re.ndim - 2), n, 2).unbind(-1)
        re, im = (re * cos - im * sin).sum(-1), (re * sin + im * cos).sum(-1)
        bins = bins // n
    return join(re, im)


def find_fault(
    x: Tensor, y: Tensor, dims: tuple[int, ...], inverse: bool, gain: float
) -> str | None:
    """How `y` fails to be the transform of `x`, if it does. A real side has no pair axis."""
    x, y = x.detach(), y.detach()
    to_real = y.ndim < x.ndim
    if to_real:
        x, y = _whole_spectrum(x, dims, y.shape[dims[-1]]), join(y, torch.zeros_like(y))
    elif x.ndim < y.ndim:
        x, y = join(x, torch.zeros_like(x)), _whole_spectrum(y, dims, x.shape[dims[-1]])
    x, y = _signals(x, dims), _signals(y, dims)
    sizes = x.shape[1:-1]
    count, limits, tolerance = math.prod(sizes), torch.finfo(x.dtype), TOLERANCE[x.dtype]

    # Where rounding, underflow or overflow may spoil an honest result, there is no verdict.
    peak = x.abs().flatten(1).amax(1)
    underflows = (peak > 0) & (peak < limits.tiny / limits.eps * count)
    overflows = (peak > limits.max / (4 * count)) & ~y.isfinite().flatten(1).all(1)
    excused = ~peak.isfinite() | underflows | overflows

    # At peak 1 no square leaves the range. From here on, y should be the unitary transform of x.
    unit = along(x, 0, peak.clamp_min(limits.tiny))
    x, y = x / unit, (y / unit).div_(gain * math.sqrt(count))
    size = _norms(x)
    if to_real:
        x = (x + _mirrored(x, tuple(range(1, x.ndim - 1)))) / 2  # the part that `irfft` uses
    if not (((_norms(y) - _norms(x)).abs() <= tolerance * size) | excused).all():
        return "its energy differs from the input's"

    y = y.reshape(len(y), count, 2)
    probes = [y.abs().flatten(1).argmax(1) // 2]
    for fraction in PROBES:
        index = 0
        for n in sizes:
            index = index * n + int(fraction * n)
        probes.append(torch.tensor([index], device=x.device))
    # A bin's rounding error grows with the whole signal, not only with the bin or a typical one.
    slack = size * (tolerance / math.sqrt(count) + 32 * limits.eps)
    for bins in probes:
        expected = _direct_sum(x, bins, 1 if inverse else -1) / math.sqrt(count)
        error = _norms(y[torch.arange(len(y), device=y.device), bins] - expected)
        if not ((error <= tolerance * _norms(expected) + slack) | excused).all():
            return "a bin differs from its direct sum"
    return None
