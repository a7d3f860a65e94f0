"""The three transforms on checked float32 or float64 input, each by the route that is open."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .._core.layout import as_native, as_pair
from .._core.paths import is_eager, is_onnx_export, is_real_only
from .._core.types import Pair, RealTensor
from ._axes import along, never_imaginary, one_sided, resize, with_real_ends
from ._dynamic import unguarded
from ._matrix import matrix_dft
from ._tables import cached, roots


def gain(sizes: Sequence[int], norm: str | None, inverse: bool) -> float:
    """The factor that `norm` puts before the plain sum."""
    if norm == "ortho":
        return math.prod(sizes) ** -0.5
    return 1 / math.prod(sizes) if inverse != (norm == "forward") else 1.0


def _use_matrices(sizes: Sequence[int]) -> bool:
    # Few runtimes have ONNX's DFT, and it is little faster at best. But it serves an open length.
    return is_real_only() or (is_onnx_export() and all(isinstance(n, int) for n in sizes))


def complex_to_complex(x: Pair, dims: tuple[int, ...], norm: str | None, inverse: bool) -> Pair:
    sizes = [x.shape[dim] for dim in dims]
    if _use_matrices(sizes):
        return matrix_dft(x, dims, 1 if inverse else -1, gain(sizes, norm, inverse))
    kernel = torch.fft.ifftn if inverse else torch.fft.fftn
    y = as_pair(unguarded(kernel, as_native(x), None, dims, norm))
    if not is_onnx_export():
        return y
    is_real = x[..., 1:].abs().sum(dims, keepdim=True) == 0
    return y.masked_fill(never_imaginary(y, dims, sizes) & is_real, 0)  # as in `real_to_complex`


def real_to_complex(x: RealTensor, dims: tuple[int, ...], norm: str | None) -> Pair:
    sizes = [x.shape[dim] for dim in dims]
    if not _use_matrices(sizes):
        y = as_pair(unguarded(torch.fft.rfftn, x, None, dims, norm))
        # A DFT node leaves rounding noise in a real bin, whose phase then flips between pi and -pi.
        return y.masked_fill(never_imaginary(y, dims, sizes), 0) if is_onnx_export() else y
    pair = F.pad(x.unsqueeze(-1), (0, 1))  # an exporter would store a tensor of zeros in the file
    full = matrix_dft(pair, dims[-1:], -1, gain(sizes, norm, False))
    half = resize(full, dims[-1], sizes[-1] // 2 + 1)
    return matrix_dft(half, dims[:-1], -1) if dims[:-1] else half.contiguous()


def complex_to_real(x: Pair, dims: tuple[int, ...], norm: str | None, n: int) -> RealTensor:
    """`x` has n // 2 + 1 bins on the last of `dims`."""
    others, last = dims[:-1], dims[-1]
    sizes = [*[x.shape[dim] for dim in others], n]
    if _use_matrices(sizes):
        half = with_real_ends(matrix_dft(x, others, 1) if others else x, last, n)
        analytic = matrix_dft(one_sided(half, last, n), (last,), 1, gain(sizes, norm, True))
        return analytic.select(-1, 0).contiguous()
    if x.is_cpu and is_eager(x):
        return torch.fft.irfftn(as_native(x), sizes, dims, norm)
    if others:
        x = complex_to_complex(x, others, norm, True)
    if is_onnx_export():  # ONNX Runtime's irfft needs a fixed length
        return complex_to_complex(one_sided(x, last, n), (last,), norm, True).select(-1, 0)
    # The CPU's kernel ignores these parts by itself; cuFFT uses them at some sizes.
    return unguarded(torch.fft.irfftn, as_native(with_real_ends(x, last, n)), [n], [last], norm)


def centered_by_ramps(x: Pair, dims: tuple[int, ...], norm: str | None, inverse: bool) -> Pair:
    """The centred transform with no shift: a phase ramp before the kernel and again after it.

    With c = n // 2, (j - c)(k - c) = j k + c (c / 2 - j) + c (c / 2 - k). For even n the ramp only
    alternates in sign. Two rolls over two axes would allocate four tensors; this allocates one.
    """
    ramps = [as_native(along(x, d, _ramp(x, x.shape[d], 1 if inverse else -1))) for d in dims]
    ramp = math.prod(ramps[1:], start=ramps[0])
    kernel = torch.fft.ifftn if inverse else torch.fft.fftn
    return as_pair(kernel(as_native(x) * ramp, None, dims, norm).mul_(ramp))


@cached
def _ramp(dtype: torch.dtype, device: torch.device, n: int, sign: int) -> Tensor:
    c = n // 2
    return roots(sign * c * (c - 2 * torch.arange(n, device=device)), 2 * n, dtype)
