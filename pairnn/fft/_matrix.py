"""The DFT as real matrix products: the route of `real_only`.

A transform works on *planes* `(2, n, M)`: the real and the imaginary part of M signals of length
n. With the signals innermost, each step is one large product however short its factor is.
`sign` is that of the exponent, so -1 is the forward transform.

The bins 0 and n / 2 meet no factor but 1 and -1, so those of a real signal are exactly real.
"""

from __future__ import annotations

import math
import operator

import torch
import torch.nn.functional as F
from torch import Tensor

from .._core.chunks import CHUNK_BYTES, chunks
from .._core.layout import join
from .._core.paths import is_eager
from .._core.precision import no_autocast
from .._core.types import Pair
from ._tables import cached, roots

LONGEST_DIRECT = 64
LONGEST_DIRECT_PRIME = 256  # up to here one dense product is less work than Bluestein's two FFTs
LONGEST_TWO_PRODUCTS = 1024


def matrix_dft(x: Pair, dims: tuple[int, ...], sign: int, gain: float = 1.0) -> Pair:
    """`gain` times the plain sum over `dims` of x[j] exp(sign 2 pi i j k / n)."""
    with no_autocast(x):
        leading = min(dims)
        if not (is_eager(x) and x.is_cpu and leading > 0 and x.nbytes > 2 * CHUNK_BYTES):
            return _each_axis(x, dims, sign, gain)
        signals, dims = x.flatten(0, leading - 1), tuple(dim - leading + 1 for dim in dims)
        spectra = [_each_axis(chunk, dims, sign, gain) for (chunk,) in chunks(signals)]
        return torch.cat(spectra).view(x.shape)


def _each_axis(x: Pair, dims: tuple[int, ...], sign: int, gain: float) -> Pair:
    x = x.movedim(-1, 0)
    for dim in sorted(dims):
        x = _dft(x.movedim(dim + 1, 1), sign).movedim(1, dim + 1)
    return join(*(x if gain == 1 else x * gain).unbind(0))


def _dft(x: Tensor, sign: int) -> Tensor:
    """Transform axis 1 of `(2, n, *)`, which may have any strides."""
    n = operator.index(x.shape[1])  # the algorithm depends on it, so a compiler must fix it
    short = _factor(n)
    if n <= LONGEST_DIRECT or (short == 1 and n <= LONGEST_DIRECT_PRIME):
        method = _direct
    elif short == 1:
        method = _bluestein
    elif n <= LONGEST_TWO_PRODUCTS and n // short <= LONGEST_DIRECT_PRIME:
        method = _two_products
    else:
        method = _four_step
    return method(x, n, sign).reshape(x.shape)


def _factor(n: int) -> int:
    """The largest divisor of n up to its square root: 1 for a prime."""
    return max([d for d in range(1, int(math.sqrt(n)) + 1) if n % d == 0])


def _split(n: int) -> tuple[int, int]:
    """n = p q, with q even if n is. Bin n / 2 then needs no twiddle factor."""
    p = _factor(n)
    return (n // p, p) if p % 2 == 0 and n // p % 2 == 1 else (p, n // p)


def _direct(x: Tensor, n: int, sign: int) -> Tensor:
    return _dense(x, n, sign) @ x.reshape(2 * n, -1)


def _two_products(x: Tensor, n: int, sign: int) -> Tensor:
    """Cooley-Tukey for n = p q, with the twiddle factors folded into the first matrices.

    Sample q a + b goes to bin c + p d with the factor w_n^((q a + b) c) w_q^(b d). One copy sorts
    the samples by b; the sums over a and then b leave the bins in their natural order.
    """
    p, q = _split(n)
    by_b = x.unflatten(1, (p, q)).movedim(2, 0).reshape(q, 2 * p, -1)
    partial = torch.bmm(_twiddled(x, p, q, sign), by_b)  # (b, part and c, M)
    return _dense(x, q, sign, True) @ partial.reshape(2 * q, -1)


def _four_step(x: Tensor, n: int, sign: int) -> Tensor:
    """The same split for long lengths, with twiddle factors of their own and any p and q."""
    p, q = _split(n)
    partial = _dft(x.reshape(2, p, q, -1), sign)  # (part, c, b, M)
    return _dft(_times(partial, _twiddles(x, p, q, sign)).transpose(1, 2), sign)


def _bluestein(x: Tensor, n: int, sign: int) -> Tensor:
    """2 j k = j^2 + k^2 - (k - j)^2 makes the DFT a convolution, which may be of any length."""
    chirp, response = _chirp(x, n, sign), _chirp_response(x, n, sign)
    x = x.reshape(2, n, -1)
    padded = F.pad(_times(x, chirp), (0, 0, 0, response.shape[1] - n))
    convolved = _dft(_times(_dft(padded, -1), response), 1)
    return torch.cat((x.sum(1, keepdim=True), _times(convolved[:, 1:n], chirp[:, 1:])), 1)


def _times(x: Tensor, factors: Tensor) -> Tensor:
    """The complex product of planes with factors that are the same for all M signals."""
    (a, b), (c, d) = x.unbind(0), factors.unsqueeze(-1).unbind(0)
    return torch.stack((a * c - b * d, a * d + b * c))


def _blocks(w: Pair) -> Tensor:
    """Complex matrices `(*, rows, columns, 2)` as real ones `(*, 2, rows, 2, columns)`."""
    re, im = w.unbind(-1)
    return torch.stack((torch.stack((re, -im), -2), torch.stack((im, re), -2)), -4)


@cached
def _dense(
    dtype: torch.dtype, device: torch.device, n: int, sign: int, interleaved: bool = False
) -> Tensor:
    """The DFT matrix, `(2n, 2n)`. An `interleaved` one takes each sample's parts in turn."""
    j = torch.arange(n, device=device)
    blocks = _blocks(roots(sign * j[:, None] * j, n, dtype))
    return (blocks.transpose(-1, -2) if interleaved else blocks).reshape(2 * n, 2 * n)


@cached
def _twiddled(dtype: torch.dtype, device: torch.device, p: int, q: int, sign: int) -> Tensor:
    """For each b, the matrix w_n^((q a + b) c) with rows c and columns a: `(q, 2p, 2p)`."""
    a, b = torch.arange(p, device=device), torch.arange(q, device=device)
    exponents = (q * a + b[:, None, None]) * a[:, None]
    return _blocks(roots(sign * exponents, p * q, dtype)).reshape(q, 2 * p, 2 * p)


@cached
def _twiddles(dtype: torch.dtype, device: torch.device, p: int, q: int, sign: int) -> Tensor:
    """w_n^(c b), as planes `(2, p, q)`."""
    c, b = torch.arange(p, device=device), torch.arange(q, device=device)
    return roots(sign * c[:, None] * b, p * q, dtype).movedim(-1, 0).contiguous()


@cached
def _chirp(dtype: torch.dtype, device: torch.device, n: int, sign: int) -> Tensor:
    """w_n^(j^2 / 2), as planes `(2, n)`."""
    j = torch.arange(n, device=device)
    return roots(sign * j * j, 2 * n, dtype).movedim(-1, 0).contiguous()


@cached
def _chirp_response(dtype: torch.dtype, device: torch.device, n: int, sign: int) -> Tensor:
    """The spectrum of the conjugate chirp over m, which the inverse transform needs: `(2, m)`."""
    # The lags run from 1 - n to n - 1, but the two ends are equal and can share a place.
    m = 4
    while m < 2 * n - 2:
        m *= 2
    if 3 * m // 4 >= 2 * n - 2:
        m = 3 * m // 4
    j = torch.arange(m, device=device)
    lag = torch.minimum(j, m - j)
    kernel = roots(-sign * lag * lag, 2 * n, dtype).movedim(-1, 0)
    with no_autocast(kernel):
        return _dft(kernel, -1) / m
