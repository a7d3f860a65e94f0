"""Rules for Fourier transforms, and for the layers' functions."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .. import fft
from .._core.paths import is_onnx_export
from .._core.view import is_complex
from ..fft._short_time import istft, stft
from ..nn import functional
from .kinds import by_function, composite, each_part, ours, primitive, register

for _name in ("fft", "ifft", "rfft", "irfft"):
    for _axes in ("", "2", "n"):
        _rule = by_function(getattr(fft, _name + _axes), autocast=True)
        register(f"fft.{_name}{_axes}", _rule, makes=True)
ours(fft, "fftshift ifftshift", "fft.")

# Only these take autocast's lower precision.
ours(functional, "linear bilinear scaled_dot_product_attention", "F.", autocast=True)
ours(functional, "conv1d conv2d conv3d", "F.", autocast=True)
ours(functional, "conv_transpose1d conv_transpose2d conv_transpose3d", "F.", autocast=True)

# torch has most of these for real tensors alone, but each has only one complex meaning.
ours(functional, "fold unfold grid_sample interpolate avg_pool1d avg_pool2d avg_pool3d", "F.")
ours(functional, "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d", "F.")
ours(functional, "dropout dropout1d dropout3d embedding", "F.")
each_part("F.channel_shuffle")

_drop_1d, _drop_2d = by_function(functional.dropout1d), by_function(functional.dropout2d)


@primitive("F.dropout2d")
def _dropout2d(input: Tensor, *args: Any, **kwargs: Any) -> Any:
    """torch reads three axes as a batch of signals, where pairnn's function reads one image."""
    return (_drop_1d if input.ndim == 3 else _drop_2d)(input, *args, **kwargs)


_OPPOSITE = {None: "forward", "backward": "forward", "forward": "backward", "ortho": "ortho"}


def _hermitian(axes: str) -> None:
    """`hfft` is `irfft` of the conjugate, and `ihfft` that of `rfft`, scaled in reverse."""

    def through(function: Any, input: Tensor, args: Any, kwargs: Any) -> Tensor:
        norm = args[2] if len(args) > 2 else kwargs.pop("norm", None)
        return function(input, *args[:2], **kwargs, norm=_OPPOSITE.get(norm, norm))

    @composite(f"fft.hfft{axes}", makes=True)
    def _(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return through(getattr(torch.fft, f"irfft{axes}"), input.conj(), args, kwargs)

    @composite(f"fft.ihfft{axes}", makes=True)
    def _(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return through(getattr(torch.fft, f"rfft{axes}"), input, args, kwargs).conj_physical()


for _axes in ("", "2", "n"):
    _hermitian(_axes)


@primitive("fft.fftfreq", makes=True)
def _frequencies(n: int, d: float = 1.0, *, dtype: Any = None, device: Any = None) -> Any:
    """These are real, but go with every transform, and torch's do not export to ONNX."""
    if not is_onnx_export():
        return NotImplemented
    steps = (torch.arange(n, device=device) + n // 2) % n - n // 2
    return steps.to(dtype or torch.get_default_dtype()) / (n * d)


_analyse, _synthesise = (by_function(f, autocast=True) for f in (stft, istft))


@primitive("stft", makes=True)
def _stft(input: Tensor, *args: Any, return_complex: bool | None = None, **kwargs: Any) -> Any:
    if return_complex is None and not is_complex(input):
        return NotImplemented  # torch asks the caller to say
    spectra = _analyse(input, *args, **kwargs, pair_input=is_complex(input))
    return torch.view_as_real(spectra) if return_complex is False else spectra


@primitive("istft")
def _istft(input: Tensor, *args: Any, return_complex: bool = False, **kwargs: Any) -> Any:
    pair_input = args[8] if len(args) > 8 else return_complex
    return _synthesise(input, *args[:8], **kwargs, pair_input=pair_input)
