"""The one N-d transform behind every public name: arguments, sizes, centring and precision."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from .._core.checks import LOGICAL, check_choice, check_counts
from .._core.dims import resolve_dims
from .._core.layout import view_complex, view_pair
from .._core.paths import is_onnx_export, use_complex_kernel
from .._core.precision import result_dtype, widen
from .._core.private import is_jit_tracing
from .._core.types import Ints
from . import _routes
from ._axes import resize, shift
from ._verify import find_fault

Kind = Literal["fft", "ifft", "rfft", "irfft"]
NORMS = (None, "backward", "ortho", "forward")


def as_tuple(values: Ints) -> tuple[int, ...]:
    return tuple(values) if isinstance(values, (tuple, list, Sequence)) else (values,)


def check_sizes(op: str, s: Ints, count: int) -> None:
    """Check `s` against the number of transformed axes."""
    sizes = as_tuple(s)
    if len(sizes) != count:
        raise ValueError(f"{op}: `s` must give one size for each of {count} dims, but got {s}.")
    for size in sizes:
        if size != -1:
            check_counts(op, s=size)


def _axes_and_sizes(
    op: str, kind: Kind, x: Tensor, s: Ints | None, dim: Ints | None
) -> tuple[tuple[int, ...], list[int]]:
    """The transformed axes, and the length of the signal along each."""
    shape = x.shape if kind == "rfft" else x.shape[:-1]
    if s is not None and dim is None:
        dim = tuple(range(-len(as_tuple(s)), 0))
    dims = resolve_dims(op, dim, len(shape))
    sizes = [shape[d] for d in dims]
    if not dims and kind in ("rfft", "irfft"):
        raise ValueError(f"{op}: a real transform needs at least one axis, but `dim` names none.")
    if kind == "irfft":
        sizes[-1] = 2 * (sizes[-1] - 1)
    if s is not None:
        check_sizes(op, s, len(dims))
        sizes = [old if new == -1 else new for old, new in zip(sizes, as_tuple(s), strict=True)]
    for d, size in zip(dims, sizes, strict=True):
        if size < 1:
            raise ValueError(
                f"{op}: the signal would have no samples along dim {d} of logical shape "
                f"{tuple(shape)}. Give its length with `n` or `s`. {LOGICAL}"
            )
    return dims, sizes


def _empty(kind: Kind, x: Tensor, dims: tuple[int, ...], n: int) -> Tensor:
    """The result for an empty batch, which MKL refuses; still attached to the autograd graph."""
    shape = list(x.shape)
    if kind == "rfft":
        shape[dims[-1]] = n // 2 + 1
        shape.append(2)
    elif kind == "irfft":
        shape[dims[-1]] = n
        shape.pop()
    return x.reshape(shape).clone()


def transform(
    op: str,
    kind: Kind,
    input: Tensor,
    s: Ints | None,
    dim: Ints | None,
    norm: str | None,
    centered: bool = False,
    verify: bool = False,
) -> Tensor:
    """`torch.fft.fftn`, `ifftn`, `rfftn` or `irfftn`, by `kind`. Errors name `op`."""
    check_choice(op, "norm", norm, NORMS)
    plain = kind in ("fft", "ifft") and s is None and dim is not None and not (centered or verify)
    if plain and use_complex_kernel(input) and input.numel() > 0:  # the commonest call, kept short
        kernel = torch.fft.fftn if kind == "fft" else torch.fft.ifftn
        dims = resolve_dims(op, dim, input.ndim - 1)
        if dims:
            return view_pair(kernel(view_complex(input), None, dims, norm))
    if is_jit_tracing() and torch.onnx.is_in_onnx_export():
        raise NotImplementedError(
            f"{op}: torch.onnx.export(dynamo=False) cannot export a Fourier transform. "
            "Pass dynamo=True, or leave the transform outside the exported model."
        )
    dims, sizes = _axes_and_sizes(op, kind, input, s, dim)
    if not dims:
        return input.to(result_dtype(input), copy=True)
    inverse = kind in ("ifft", "irfft")
    # Half a spectrum starts at frequency 0, centred or not.
    whole_in = dims[:-1] if kind == "irfft" else dims
    whole_out = dims[:-1] if kind == "rfft" else dims

    x = widen(input)
    if is_onnx_export() and not all(isinstance(n, int) for n in sizes):
        x = x.double()  # in float32, ONNX Runtime's DFT is 0.15% off at a length of 5,999
    if s is not None:
        for d, size in zip(whole_in, sizes[: len(whole_in)], strict=True):
            x = resize(x, d, size, centered)
        if kind == "irfft":
            x = resize(x, dims[-1], sizes[-1] // 2 + 1)

    if x.numel() == 0:
        y = _empty(kind, x, dims, sizes[-1])
    elif centered and kind in ("fft", "ifft") and not verify and use_complex_kernel(x):
        y = _routes.centered_by_ramps(x, dims, norm, inverse)
    else:
        if centered:
            x = shift(x, whole_in, inverse=True)
        if kind == "rfft":
            y = _routes.real_to_complex(x, dims, norm)
        elif kind == "irfft":
            y = _routes.complex_to_real(x, dims, norm, sizes[-1])
        else:
            y = _routes.complex_to_complex(x, dims, norm, inverse)
        if verify and not x.is_meta:
            fault = find_fault(x, y, dims, inverse, _routes.gain(sizes, norm, inverse))
            if fault is not None:
                raise RuntimeError(
                    f"{op}: the FFT back end returned a wrong result ({fault}) for a tensor of "
                    f"shape {tuple(input.shape)}, dtype {input.dtype}, on device {input.device}. "
                    "Inside `with pairnn.real_only():` transforms use no FFT library."
                )
        if centered:
            y = shift(y, whole_out)
    return y.to(result_dtype(input))
