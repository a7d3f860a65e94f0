"""Fourier transforms as layers."""

from __future__ import annotations

from numbers import Integral

import torch

from .. import fft
from .._core.checks import check_choice, check_counts, check_dtype, check_real
from .._core.types import Device, Ints, Pair, PairOrReal, RealTensor
from ..fft._short_time import check_framing, check_padding, istft, stft
from ..fft._transform import NORMS, as_tuple, check_sizes
from ._base import Layer


class _Transform(Layer):
    _options = ("dim", "norm", "centered", "s", "verify")

    def __init__(
        self,
        dim: Ints,
        norm: str | None = None,
        centered: bool = False,
        *,
        s: Ints | None = None,
        verify: bool = False,
    ) -> None:
        super().__init__()
        op, dims = type(self).__name__, as_tuple(dim)
        if not all(isinstance(d, Integral) for d in dims):
            raise TypeError(f"{op}: `dim` must be one integer or several, but got {dim!r}.")
        if not dims or len(set(dims)) != len(dims):
            raise ValueError(f"{op}: `dim` must name one axis or more, each once, but got {dim}.")
        check_choice(op, "norm", norm, NORMS)
        check_choice(op, "centered", centered, (False, True))
        if s is not None:
            check_sizes(op, s, len(dims))
        self.dim, self.norm, self.centered, self.s, self.verify = dim, norm, centered, s, verify


class FFT(_Transform):
    """`pairnn.fft.fftn` over `dim`, one logical axis or several, with its other options.

    The shape is kept, but for `s`. `dim` has no default, because torch's would transform the batch
    axis too.

    Examples:
        >>> to_kspace = pnn.FFT(dim=(-2, -1), norm="ortho", centered=True)
        >>> to_kspace(torch.randn(4, 8, 32, 32, 2)).shape
        torch.Size([4, 8, 32, 32, 2])
    """

    def forward(self, input: Pair) -> Pair:
        return fft.fftn(
            input, self.s, self.dim, self.norm, centered=self.centered, verify=self.verify
        )


class IFFT(_Transform):
    """`pairnn.fft.ifftn` over `dim`: the inverse of an `FFT` with the same options.

    The shape is kept, but for `s`.
    """

    def forward(self, input: Pair) -> Pair:
        return fft.ifftn(
            input, self.s, self.dim, self.norm, centered=self.centered, verify=self.verify
        )


class RFFT(_Transform):
    """`pairnn.fft.rfftn` over `dim`: a real tensor in, a pair with the last of `dim` halved out.

    Over the last axis, `(*, n)` gives `(*, n // 2 + 1, 2)`.

    Examples:
        >>> pnn.RFFT(dim=-1)(torch.randn(4, 9)).shape
        torch.Size([4, 5, 2])
    """

    def forward(self, input: RealTensor) -> Pair:
        return fft.rfftn(
            input, self.s, self.dim, self.norm, centered=self.centered, verify=self.verify
        )


class IRFFT(_Transform):
    """`pairnn.fft.irfftn` over `dim`: the inverse of `RFFT`. An odd length needs `s`.

    Over the last axis, `(*, m, 2)` gives `(*, 2 (m - 1))` or `(*, s)`.

    Examples:
        >>> pnn.IRFFT(dim=-1, s=9)(torch.randn(4, 5, 2)).shape
        torch.Size([4, 9])
    """

    def forward(self, input: Pair) -> RealTensor:
        return fft.irfftn(
            input, self.s, self.dim, self.norm, centered=self.centered, verify=self.verify
        )


class _ShortTime(Layer):
    window: RealTensor | None

    def _keep_window(
        self, window: RealTensor | None, device: Device, dtype: torch.dtype | None
    ) -> None:
        check_dtype(type(self).__name__, dtype)
        if window is not None:
            check_real(type(self).__name__, "window", window)
            # A copy, so that `load_state_dict` cannot write into the caller's tensor.
            window = window.detach().to(device=device, dtype=dtype, copy=True)
        self.register_buffer("window", window)


class STFT(_ShortTime):
    """`pairnn.stft`, with the window as a buffer: `(*, L)` to `(*, bins, frames, 2)`.

    Examples:
        >>> pnn.STFT(64, window=torch.hann_window(64))(torch.randn(4, 1000)).shape
        torch.Size([4, 33, 63, 2])
    """

    _options = (
        "n_fft",
        "hop_length",
        "win_length",
        "center",
        "pad_mode",
        "normalized",
        "onesided",
        "align_to_window",
        "pair_input",
    )

    def __init__(
        self,
        n_fft: int,
        hop_length: int | None = None,
        win_length: int | None = None,
        window: RealTensor | None = None,
        center: bool = True,
        pad_mode: str = "reflect",
        normalized: bool = False,
        onesided: bool | None = None,
        *,
        align_to_window: bool | None = None,
        pair_input: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self._keep_window(window, device, dtype)
        self.hop_length, self.win_length = check_framing(
            "STFT", n_fft, hop_length, win_length, window, onesided, pair_input
        )
        check_padding("STFT", center, pad_mode, align_to_window)
        self.n_fft, self.center, self.pad_mode = n_fft, center, pad_mode
        self.normalized, self.onesided = normalized, onesided
        self.align_to_window, self.pair_input = align_to_window, pair_input

    def forward(self, input: PairOrReal) -> Pair:
        return stft(
            input, window=self.window, **{name: getattr(self, name) for name in STFT._options}
        )


@torch.fx.wrap  # to a tracer, an argument left at None is a proxy like any other
def _given_or(length: int | None, default: int | None) -> int | None:
    return default if length is None else length


class ISTFT(_ShortTime):
    """`pairnn.istft`, with the window as a buffer: `(*, bins, frames, 2)` to `(*, L)`.

    A `length` given to the call takes the place of the one given here.

    Examples:
        >>> inverse = pnn.ISTFT(64, window=torch.hann_window(64))
        >>> inverse(torch.randn(4, 33, 63, 2), length=1000).shape
        torch.Size([4, 1000])
    """

    _options = (
        "n_fft",
        "hop_length",
        "win_length",
        "center",
        "normalized",
        "onesided",
        "length",
        "pair_input",
    )

    def __init__(
        self,
        n_fft: int,
        hop_length: int | None = None,
        win_length: int | None = None,
        window: RealTensor | None = None,
        center: bool = True,
        normalized: bool = False,
        onesided: bool | None = None,
        length: int | None = None,
        *,
        pair_input: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self._keep_window(window, device, dtype)
        self.hop_length, self.win_length = check_framing(
            "ISTFT", n_fft, hop_length, win_length, window, onesided, pair_input, inverse=True
        )
        if length is not None:
            check_counts("ISTFT", length=length)
        self.n_fft, self.center, self.normalized = n_fft, center, normalized
        self.onesided, self.length, self.pair_input = onesided, length, pair_input

    def forward(self, input: Pair, length: int | None = None) -> PairOrReal:
        options = {name: getattr(self, name) for name in ISTFT._options}
        options["length"] = _given_or(length, self.length)
        return istft(input, window=self.window, **options)
