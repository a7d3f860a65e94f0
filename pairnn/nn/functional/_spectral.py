"""Convolution and pooling in the frequency domain.

Spectra are taken with `norm="forward"`. A bin then holds a wave's amplitude, which is the same at
every resolution and stays within the range of float16.
"""

from __future__ import annotations

import torch
from torch import Tensor

from ..._core.checks import (
    check_pair,
    check_rank,
    check_real,
    check_same_dtype,
    check_shape,
    check_size,
    per_axis,
)
from ..._core.operation import operation
from ..._core.precision import result_dtype, widen
from ..._core.types import Ints, Pair, PairOrReal
from ..._tensor.products import contract
from ..._tensor.subscripts import larger_first
from ...fft._axes import along, excerpt, resize
from ...fft._transform import transform


def _band(spectrum: Pair, dim: int, size: int) -> Pair:
    """Crop a spectrum to an odd `size`, or pad one of odd size: no Nyquist bin is involved."""
    old = spectrum.shape[dim]
    if size == old:
        return spectrum
    kept = size if size < old else old  # `min` would stay symbolic in an export
    positive, _, negative = spectrum.split([(kept + 1) // 2, old - kept, kept // 2], dim)
    gap = spectrum.new_zeros(*spectrum.shape[:dim], size - kept, *spectrum.shape[dim + 1 :])
    return torch.cat((positive, gap, negative), dim)


def _check_conv(
    op: str, rank: int, input: PairOrReal, weight: Pair, bias: Tensor | None, pair_input: bool
) -> None:
    check_signal = check_pair if pair_input else check_real
    check_signal(op, "input", input)
    check_rank(op, weight, (rank + 2,), "weight")
    if not pair_input and input.ndim not in (rank + 1, rank + 2):
        raise ValueError(
            f"{op}: with `pair_input=False`, `input` must be real, with {rank + 1} or {rank + 2} "
            f"axes, but has shape {tuple(input.shape)}."
        )
    signal = input if pair_input else input.unsqueeze(-1)
    check_rank(op, signal, (rank + 1, rank + 2))
    check_size(op, signal, -rank - 1, weight.shape[1], "channels")
    if bias is not None:
        check_signal(op, "bias", bias)
        check_shape(op, "bias", bias, (weight.shape[0], 2) if pair_input else weight.shape[:1])
    check_same_dtype(op, input=input, weight=weight, bias=bias)
    if any(size % 2 == 0 for size in weight.shape[2 : -1 if pair_input else -2]):
        raise ValueError(
            f"{op}: an axis of `weight` that holds both positive and negative frequencies must "
            f"have size 2 * modes - 1, an odd number, but `weight` has shape {tuple(weight.shape)}."
        )


def _spectral_conv(
    rank: int, input: PairOrReal, weight: Pair, bias: Tensor | None, pair_input: bool
) -> PairOrReal:
    op = f"spectral_conv{rank}d"
    _check_conv(op, rank, input, weight, bias, pair_input)
    batched = input.ndim == rank + (3 if pair_input else 2)
    x, weight = widen(input if batched else input.unsqueeze(0)), widen(weight)
    sizes = {dim: x.shape[dim] for dim in range(2, rank + 2)}
    halved = None if pair_input else rank + 1

    # One axis at a time, so that each later transform sees only the band that is kept.
    for dim in reversed(range(2, rank + 2)):
        modes = (sizes[dim] + 1) // 2  # an even grid's Nyquist bin has no sign, and is left out
        crop, size = (resize, modes) if dim == halved else (_band, 2 * modes - 1)
        x = transform(op, "rfft" if dim == halved else "fft", x, None, dim, "forward")
        if size < weight.shape[dim]:
            weight = crop(weight, dim, size)
        x = crop(x, dim, weight.shape[dim])

    bins = [f"k{axis}" for axis in range(rank)]
    operands, terms = (x, weight.to(x.dtype)), (["b", "i", *bins], ["o", "i", *bins])
    i, j = larger_first((0, 1), operands)
    x = widen(contract(operands[i], operands[j], terms[i], terms[j], ["b", "o", *bins]))

    for dim, size in sizes.items():
        if dim == halved:
            x = transform(op, "irfft", x, size, dim, "forward")
        else:
            x = transform(op, "ifft", _band(x, dim, size), None, dim, "forward")
    if bias is not None:
        x = x + bias.reshape(bias.shape[0], *[1] * rank, *bias.shape[1:])
    return (x if batched else x.squeeze(0)).to(result_dtype(input))


@operation
def spectral_conv1d(
    input: PairOrReal, weight: Pair, bias: PairOrReal | None = None, *, pair_input: bool = True
) -> PairOrReal:
    """Mix the channels of a signal at each low frequency, as `SpectralConv1d` does.

    It computes `ifft(weight[k] fft(input)[k]) + bias`, and removes the frequencies k that `weight`
    has no matrix for.

    Args:
        input: A pair tensor, or a real tensor if `pair_input` is false.
        weight: A complex matrix for each frequency, in the order of an FFT:
            `0, ..., modes - 1, 1 - modes, ..., -1`. For real input, the last frequency axis holds
            only `0, ..., modes - 1`.
        bias: An optional constant for each output channel.
        pair_input: If false, the input, the output and the bias are real, with no pair axis.

    Shape:
        `(N, C_in, L, 2)` to `(N, C_out, L, 2)`. The batch axis N may be absent. `weight` is
        `(C_out, C_in, 2 * modes - 1, 2)`, and `bias` is `(C_out, 2)`.

    Examples:
        >>> z = pairnn.from_complex(torch.tensor([[5 + 2j, 1 + 4j]]))
        >>> weight = pairnn.full((1, 1, 1), 2)  # doubles the mean, and removes the rest
        >>> pairnn.to_complex(pnn.functional.spectral_conv1d(z, weight))
        tensor([[6.+6.j, 6.+6.j]])
    """
    return _spectral_conv(1, input, weight, bias, pair_input)


@operation
def spectral_conv2d(
    input: PairOrReal, weight: Pair, bias: PairOrReal | None = None, *, pair_input: bool = True
) -> PairOrReal:
    """Mix the channels of an image at each low frequency, as `SpectralConv2d` does.

    The arguments are those of `spectral_conv1d`, and so is the formula.

    Shape:
        `(N, C_in, H, W, 2)` to `(N, C_out, H, W, 2)`. The batch axis N may be absent. `weight` has
        two frequency axes.

    Examples:
        >>> z = pairnn.from_complex(torch.tensor([[[5 + 2j, 1 + 4j]]]))
        >>> weight = pairnn.full((1, 1, 1, 1), 2)  # doubles the mean, and removes the rest
        >>> pairnn.to_complex(pnn.functional.spectral_conv2d(z, weight))
        tensor([[[6.+6.j, 6.+6.j]]])
    """
    return _spectral_conv(2, input, weight, bias, pair_input)


@operation
def spectral_conv3d(
    input: PairOrReal, weight: Pair, bias: PairOrReal | None = None, *, pair_input: bool = True
) -> PairOrReal:
    """Mix the channels of a volume at each low frequency, as `SpectralConv3d` does.

    The arguments are those of `spectral_conv1d`, and so is the formula.

    Shape:
        `(N, C_in, D, H, W, 2)` to `(N, C_out, D, H, W, 2)`. The batch axis N may be absent.
        `weight` has three frequency axes.

    Examples:
        >>> z = pairnn.from_complex(torch.tensor([[[[5 + 2j, 1 + 4j]]]]))
        >>> weight = pairnn.full((1, 1, 1, 1, 1), 2)  # doubles the mean, and removes the rest
        >>> pairnn.to_complex(pnn.functional.spectral_conv3d(z, weight))
        tensor([[[[6.+6.j, 6.+6.j]]]])
    """
    return _spectral_conv(3, input, weight, bias, pair_input)


def _resampled(spectrum: Pair, dim: int, size: int) -> Pair:
    """The spectrum on a grid of `size` points, of the waves that both grids can hold.

    A Nyquist bin stands for both signs of its frequency: the old one gives half to each, and the
    new one takes both.
    """
    old, bins = spectrum.shape[dim], torch.arange(size, device=spectrum.device)

    def share(k: Tensor) -> Tensor:
        halves = ((old - 2 * k).sign() + 1) * (2 * k <= size)
        return along(spectrum, dim, halves.to(spectrum.dtype) / 2)

    positive, negative = excerpt(spectrum, dim, 0, size), excerpt(spectrum, dim, old - size, size)
    return torch.addcmul(positive * share(bins), negative, share(size - bins))


def _spectral_pool(rank: int, input: Pair, output_size: Ints) -> Pair:
    op = f"spectral_pool{rank}d"
    check_rank(op, input, (rank + 1, rank + 2))
    sizes = per_axis(op, "output_size", output_size, rank)
    dims = tuple(range(input.ndim - 1 - rank, input.ndim - 1))
    x = transform(op, "fft", widen(input), None, dims, "forward")
    for dim, size in zip(dims, sizes, strict=True):
        x = _resampled(x, dim, size)
    return transform(op, "ifft", x, None, dims, "forward").to(result_dtype(input))


@operation
def spectral_pool1d(input: Pair, output_size: Ints) -> Pair:
    """Resample the signal `input` by keeping only its low frequencies.

    The other arguments are those of `SpectralPool1d`, and so is the method.

    Shape:
        `(N, C, L, 2)` to `(N, C, output_size, 2)`. The batch axis N may be absent.

    Examples:
        >>> z = pairnn.from_complex(torch.tensor([[5 + 2j, 1 + 4j]]))
        >>> pairnn.to_complex(pnn.functional.spectral_pool1d(z, 1))  # only the mean is left
        tensor([[3.+3.j]])
    """
    return _spectral_pool(1, input, output_size)


@operation
def spectral_pool2d(input: Pair, output_size: Ints) -> Pair:
    """Resample the image `input` by keeping only its low frequencies.

    The other arguments are those of `SpectralPool1d`, and so is the method.

    Shape:
        `(N, C, H, W, 2)` to `(N, C, *output_size, 2)`. The batch axis N may be absent.

    Examples:
        >>> z = pairnn.from_complex(torch.tensor([[[5 + 2j, 1 + 4j]]]))
        >>> pairnn.to_complex(pnn.functional.spectral_pool2d(z, 1))  # only the mean is left
        tensor([[[3.+3.j]]])
    """
    return _spectral_pool(2, input, output_size)


@operation
def spectral_pool3d(input: Pair, output_size: Ints) -> Pair:
    """Resample the volume `input` by keeping only its low frequencies.

    The other arguments are those of `SpectralPool1d`, and so is the method.

    Shape:
        `(N, C, D, H, W, 2)` to `(N, C, *output_size, 2)`. The batch axis N may be absent.

    Examples:
        >>> z = pairnn.from_complex(torch.tensor([[[[5 + 2j, 1 + 4j]]]]))
        >>> pairnn.to_complex(pnn.functional.spectral_pool3d(z, 1))  # only the mean is left
        tensor([[[[3.+3.j]]]])
    """
    return _spectral_pool(3, input, output_size)
