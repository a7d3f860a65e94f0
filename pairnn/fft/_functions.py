"""The functions of `torch.fft`, and the analytic signal."""

from __future__ import annotations

from .._core.checks import check_counts
from .._core.dims import resolve_dim, resolve_dims
from .._core.layout import join, parts
from .._core.operation import operation
from .._core.precision import result_dtype, widen
from .._core.types import Ints, Pair, RealTensor
from ._axes import resize, shift
from ._transform import transform


def _one_axis(op: str, n: int | None, dim: int) -> tuple[tuple[int] | None, tuple[int]]:
    """`n` and `dim` as the `s` and `dim` of an N-d transform."""
    if n is None:
        return None, (dim,)
    check_counts(op, n=n)
    return (n,), (dim,)


@operation
def fft(
    input: Pair,
    n: int | None = None,
    dim: int = -1,
    norm: str | None = None,
    *,
    centered: bool = False,
    verify: bool = False,
) -> Pair:
    """X[k] = sum_j x[j] exp(-2 pi i j k / n) along one axis. See `fftn` for the options.

    The shape is kept, but for `n`.

    Examples:
        >>> pairnn.fft.fft(torch.tensor([[1.0, 2.0], [3.0, 4.0]]))
        tensor([[ 4.,  6.],
                [-2., -2.]])
    """
    return transform("fft", "fft", input, *_one_axis("fft", n, dim), norm, centered, verify)


@operation
def fft2(
    input: Pair,
    s: Ints | None = None,
    dim: Ints = (-2, -1),
    norm: str | None = None,
    *,
    centered: bool = False,
    verify: bool = False,
) -> Pair:
    """`fftn` over two axes. With `centered=True, norm="ortho"` it is fastMRI's `fft2c`.

    The shape is kept, but for `s`.
    """
    return transform("fft2", "fft", input, s, dim, norm, centered, verify)


@operation
def fftn(
    input: Pair,
    s: Ints | None = None,
    dim: Ints | None = None,
    norm: str | None = None,
    *,
    centered: bool = False,
    verify: bool = False,
) -> Pair:
    """The discrete Fourier transform, X[k] = sum_j x[j] exp(-2 pi i j k / n), along each of `dim`.

    float16 and bfloat16 are computed in float32, at any length. They are returned as they came,
    but under autocast in float32.

    Args:
        input: A pair tensor. The result has its shape, but for `s`.
        s: The length of each transformed axis, which is trimmed or padded with zeros to it first.
            -1 leaves an axis as it is.
        dim: Logical axes. By default the last `len(s)`, or without `s` all of them.
        norm: Which direction is divided by n: `"backward"` (the default), `"forward"`, or both
            by sqrt(n) with `"ortho"`.
        centered: Count j and k from index n // 2, as `fftshift(fftn(ifftshift(input)))` does.
            `s` then trims or pads both ends, so that the centre stays the centre.
        verify: Check the result's energy and a few of its bins against direct sums, and raise
            `RuntimeError` if it is wrong. This reads values on the host.

    Examples:
        >>> image = torch.randn(8, 5, 6, 2)
        >>> pairnn.fft.fftn(image, s=(8, 8), centered=True, verify=True).shape
        torch.Size([8, 8, 8, 2])
    """
    return transform("fftn", "fft", input, s, dim, norm, centered, verify)


@operation
def ifft(
    input: Pair,
    n: int | None = None,
    dim: int = -1,
    norm: str | None = None,
    *,
    centered: bool = False,
    verify: bool = False,
) -> Pair:
    """x[j] = sum_k X[k] exp(2 pi i j k / n) / n along one axis. See `fftn` for the options.

    The shape is kept, but for `n`.
    """
    return transform("ifft", "ifft", input, *_one_axis("ifft", n, dim), norm, centered, verify)


@operation
def ifft2(
    input: Pair,
    s: Ints | None = None,
    dim: Ints = (-2, -1),
    norm: str | None = None,
    *,
    centered: bool = False,
    verify: bool = False,
) -> Pair:
    """`ifftn` over two axes. With `centered=True, norm="ortho"` it is fastMRI's `ifft2c`.

    The shape is kept, but for `s`.
    """
    return transform("ifft2", "ifft", input, s, dim, norm, centered, verify)


@operation
def ifftn(
    input: Pair,
    s: Ints | None = None,
    dim: Ints | None = None,
    norm: str | None = None,
    *,
    centered: bool = False,
    verify: bool = False,
) -> Pair:
    """The inverse of `fftn`, with its options: x[j] = sum_k X[k] exp(2 pi i j k / n) / n.

    The shape is kept, but for `s`.
    """
    return transform("ifftn", "ifft", input, s, dim, norm, centered, verify)


@operation
def rfft(
    input: RealTensor,
    n: int | None = None,
    dim: int = -1,
    norm: str | None = None,
    *,
    centered: bool = False,
    verify: bool = False,
) -> Pair:
    """Bins 0 to n // 2 of a real signal's `fft`: `(*, n)` to `(*, n // 2 + 1, 2)`.

    Examples:
        >>> pairnn.fft.rfft(torch.tensor([3.0, 1.0]))
        tensor([[4., 0.],
                [2., 0.]])
    """
    return transform("rfft", "rfft", input, *_one_axis("rfft", n, dim), norm, centered, verify)


@operation
def rfft2(
    input: RealTensor,
    s: Ints | None = None,
    dim: Ints = (-2, -1),
    norm: str | None = None,
    *,
    centered: bool = False,
    verify: bool = False,
) -> Pair:
    """`rfftn` over two axes: `(*, H, W)` to `(*, H, W // 2 + 1, 2)`."""
    return transform("rfft2", "rfft", input, s, dim, norm, centered, verify)


@operation
def rfftn(
    input: RealTensor,
    s: Ints | None = None,
    dim: Ints | None = None,
    norm: str | None = None,
    *,
    centered: bool = False,
    verify: bool = False,
) -> Pair:
    """`fftn` of a real tensor, keeping only bins 0 to n // 2 of the last of `dim`.

    The result gains the pair axis. The options are those of `fftn`. With `centered`, the halved
    axis still starts at frequency 0.
    """
    return transform("rfftn", "rfft", input, s, dim, norm, centered, verify)


@operation
def irfft(
    input: Pair,
    n: int | None = None,
    dim: int = -1,
    norm: str | None = None,
    *,
    centered: bool = False,
    verify: bool = False,
) -> RealTensor:
    """The inverse of `rfft`: `(*, m, 2)` to `(*, n)`. By default n = 2 (m - 1); see `irfftn`."""
    return transform("irfft", "irfft", input, *_one_axis("irfft", n, dim), norm, centered, verify)


@operation
def irfft2(
    input: Pair,
    s: Ints | None = None,
    dim: Ints = (-2, -1),
    norm: str | None = None,
    *,
    centered: bool = False,
    verify: bool = False,
) -> RealTensor:
    """`irfftn` over two axes: `(*, H, m, 2)` to `(*, H, W)`. By default W = 2 (m - 1)."""
    return transform("irfft2", "irfft", input, s, dim, norm, centered, verify)


@operation
def irfftn(
    input: Pair,
    s: Ints | None = None,
    dim: Ints | None = None,
    norm: str | None = None,
    *,
    centered: bool = False,
    verify: bool = False,
) -> RealTensor:
    """The inverse of `rfftn`, a real tensor. The options are those of `fftn`.

    `s` is the size of the result. From m bins the last of `dim` gets 2 (m - 1) samples by default,
    so an odd length must be given. The imaginary parts of the DC and Nyquist bins, which no real
    signal has, are ignored on every device.
    """
    return transform("irfftn", "irfft", input, s, dim, norm, centered, verify)


@operation
def fftshift(input: Pair, dim: Ints | None = None) -> Pair:
    """Roll index 0 to the centre, n // 2, of each of `dim` (by default every logical axis).

    The shape is kept. For a real tensor use `torch.fft.fftshift`.

    Examples:
        >>> pairnn.fft.fftshift(torch.tensor([[1.0, 2.0], [3.0, 4.0]]))
        tensor([[3., 4.],
                [1., 2.]])
    """
    return shift(input, resolve_dims("fftshift", dim, input.ndim - 1))


@operation
def ifftshift(input: Pair, dim: Ints | None = None) -> Pair:
    """The inverse of `fftshift`, from which it differs at odd sizes. The shape is kept."""
    return shift(input, resolve_dims("ifftshift", dim, input.ndim - 1), inverse=True)


@operation
def hilbert(input: RealTensor, n: int | None = None, dim: int = -1) -> Pair:
    """The analytic signal x + i H(x), as `scipy.signal.hilbert`: `(*, n)` to `(*, n, 2)`.

    Positive frequencies are doubled and negative ones removed. `abs` of the result is the
    envelope, and `angle` the instantaneous phase. `n` trims the signal or pads it with zeros first.

    Examples:
        >>> cosine = torch.tensor([1.0, 0.0, -1.0, 0.0])
        >>> pairnn.imag(pairnn.fft.hilbert(cosine))
        tensor([ 0.,  1.,  0., -1.])
    """
    dim = resolve_dim("hilbert", dim, input.ndim)
    x = widen(input)
    re, im = parts(transform("hilbert", "rfft", x, *_one_axis("hilbert", n, dim), None))
    n = x.shape[dim] if n is None else n
    # H multiplies by -i. That leaves the DC and Nyquist bins imaginary, so `irfft` drops them.
    quadrature = transform("hilbert", "irfft", join(im, -re), n, dim, None)
    return join(resize(x, dim, n), quadrature).to(result_dtype(input))
