"""Transforms that change magnitudes and phases, and leave each value where it is."""

from __future__ import annotations

import math

import torch

from .._core.checks import check_choice, check_positive, logical_shape
from .._core.devices import has_float64
from .._core.layout import join
from .._core.operation import takes_complex
from .._core.precision import widen
from .._core.types import Ints, Pair, RealTensor
from .._tensor.arithmetic import mul, scale
from .._tensor.modulus import magnitude
from .._tensor.reductions import count, root_sum_square
from ..linalg import vector_norm
from ._base import Change, Range, Transform, uniform


def _turned(x: Pair, angle: RealTensor) -> Pair:
    return mul(x, join(angle.cos(), angle.sin()))


def _along(x: Pair, dim: int, angles: RealTensor) -> RealTensor:
    return angles.reshape(-1, *[1] * (x.ndim - 2 - dim))


def _rms(x: Pair, dims: tuple[int, ...]) -> RealTensor:
    return root_sum_square(x, dims, True, count(x, dims))


class RandomPhase(Transform):
    """Turn all values by one random phase: `z exp(i t)`.

    Args:
        radians: The range `(low, high)` of t, or one number a for `(-a, a)`.
        input_only: Whether to change only the first tensor of a call, and leave its targets alone.

    Shape:
        `(*, 2)` to `(*, 2)`.

    Examples:
        >>> pairnn.abs(pairnn.transforms.RandomPhase()(torch.tensor([3.0, 4.0]))).round()
        tensor(5.)
    """

    _options = ("radians", "input_only")
    _is_pointwise = _only_turns = True

    def __init__(self, radians: Range = math.pi, *, input_only: bool = False) -> None:
        super().__init__()
        self.radians, self.input_only = self._range("radians", radians), input_only

    def _draw(self, input: Pair) -> Change:
        angle = uniform(self.radians, input)
        return lambda x: _turned(x, angle)


class RandomPhaseRamp(Transform):
    """Multiply by a random linear phase: `z[n] exp(2 pi i c (n - N // 2) / N)` along each axis.

    On an image this moves the spectrum by c bins. On a centred spectrum it moves the image by -c
    pixels, where c need not be whole.

    Args:
        cycles: The range `(low, high)` of c, the turns over the whole axis, or one number a for
            `(-a, a)`.
        dim: The axes, each of which gets its own c.
        input_only: Whether to change only the first tensor of a call, and leave its targets alone.

    Shape:
        `(*, 2)` to `(*, 2)`.

    Examples:
        >>> ramp = pairnn.transforms.RandomPhaseRamp((0.5, 0.5), dim=-1)
        >>> pairnn.angle(ramp(pairnn.ones(4)))
        tensor([-1.5708, -0.7854,  0.0000,  0.7854])
    """

    _options = ("cycles", "dim", "input_only")
    _only_turns = True

    def __init__(self, cycles: Range, dim: Ints = (-2, -1), *, input_only: bool = False) -> None:
        super().__init__()
        self.cycles, self.dim, self.input_only = self._range("cycles", cycles), dim, input_only

    def _draw(self, input: Pair) -> Change:
        ramps = []
        for dim in self._dims(self.dim, input):
            size = input.shape[dim]
            place = (torch.arange(size, dtype=input.dtype, device=input.device) - size // 2) / size
            ramps.append(2 * math.pi * uniform(self.cycles, input) * place)

        def tilt(x: Pair) -> Pair:
            self._check_aligned(self.dim, input, x)
            for dim, ramp in zip(self._dims(self.dim, x), ramps, strict=True):
                x = _turned(x, _along(x, dim, ramp))
            return x

        return tilt


class RandomFrequencyOffset(Transform):
    """Shift a signal by a random frequency f: `z[n] exp(2 pi i f n / sample_rate)`.

    This is what a receiver's mistuned oscillator does. The first sample keeps its phase.

    Args:
        offset: The range `(low, high)` of f, or one number a for `(-a, a)`.
        sample_rate: In the unit of `offset`. With 1, f is in cycles per sample.
        dim: The axis of time.
        input_only: Whether to change only the first tensor of a call, and leave its targets alone.

    Shape:
        `(*, 2)` to `(*, 2)`. All tensors that it changes have the same length.

    Examples:
        >>> mistune = pairnn.transforms.RandomFrequencyOffset((100, 100), sample_rate=800)
        >>> pairnn.angle(mistune(pairnn.ones(3)))
        tensor([0.0000, 0.7854, 1.5708])
    """

    _options = ("offset", "sample_rate", "dim", "input_only")
    _only_turns = True

    def __init__(
        self, offset: Range, sample_rate: float = 1.0, dim: int = -1, *, input_only: bool = False
    ) -> None:
        super().__init__()
        check_positive("RandomFrequencyOffset", sample_rate=sample_rate)
        self.offset, self.sample_rate = self._range("offset", offset), sample_rate
        self.dim, self.input_only = dim, input_only

    def _draw(self, input: Pair) -> Change:
        # In float32 the phase of the millionth sample would be off by degrees.
        exact = torch.compiler.is_compiling() or has_float64(input.device)
        like = input.new_empty((), dtype=torch.float64 if exact else input.dtype)
        step = uniform(self.offset, like) / self.sample_rate

        def shift(x: Pair) -> Pair:
            self._check_aligned(self.dim, input, x)
            (dim,) = self._dims(self.dim, x)
            turns = step * torch.arange(x.shape[dim], dtype=step.dtype, device=x.device)
            return _turned(x, _along(x, dim, 2 * math.pi * (turns - turns.round()).to(x.dtype)))

        return shift


class GaussianNoise(Transform):
    """Add circular complex noise at a signal-to-noise ratio. Targets stay clean.

    The noise has the power `mean |z|^2 / 10^(snr_db / 10)`, half of it in each part. So silence
    stays silent. Only the first tensor of a call is changed.

    Args:
        snr_db: The ratio in decibels, or a range `(low, high)` to draw it from.
        dim: The axes over which the signal's power is measured, by default all. With `dim=-1`, each
            signal of a batch `(N, L, 2)` gets noise to suit its own power.

    Shape:
        `(*, 2)` to `(*, 2)`.

    Examples:
        >>> clean = torch.randn(100_000, 2)
        >>> noisy, target = pairnn.transforms.GaussianNoise(20)(clean, clean)
        >>> (-10 * pnn.functional.nmse_loss(noisy, target).log10()).round()
        tensor(20.)
    """

    _options = ("snr_db", "dim")
    input_only = _is_pointwise = True

    def __init__(self, snr_db: Range, dim: Ints | None = None) -> None:
        super().__init__()
        self.snr_db, self.dim = self._range("snr_db", snr_db, symmetric=False), dim

    def _draw(self, input: Pair) -> Change:
        gain = 10 ** (uniform(self.snr_db, input) / -20) / math.sqrt(2)
        noise = scale(torch.randn_like(input), gain * _rms(input, self._dims(self.dim, input)))
        return lambda x: x + noise


class Normalize(Transform):
    """Divide by the input's size, at any scale. Phases are kept, and no mean is subtracted.

    Targets are divided by the same number as the input, since their own size is not known when the
    model is used. An input that is all zero is divided by 1.

    Args:
        mode: `"rms"` makes the mean of `|z|^2` 1, and `"peak"` makes the largest magnitude 1.
        dim: The axes over which the size is measured, by default all.
        input_only: Whether to change only the first tensor of a call, and leave its targets alone.

    Shape:
        `(*, 2)` to `(*, 2)`.

    Examples:
        >>> normalize, x = pairnn.transforms.Normalize("peak"), torch.tensor([[3e-6, 4e-6]])
        >>> normalize(x), normalize.divisor(x)
        (tensor([[0.6000, 0.8000]]), tensor(5.0000e-06))
    """

    _options = ("mode", "dim", "input_only")
    _is_pointwise = True

    def __init__(
        self, mode: str = "rms", dim: Ints | None = None, *, input_only: bool = False
    ) -> None:
        super().__init__()
        check_choice("Normalize", "mode", mode, ("rms", "peak"))
        self.mode, self.dim, self.input_only = mode, dim, input_only

    @takes_complex
    def divisor(self, input: Pair) -> RealTensor:
        """What `input` is divided by. `pairnn.scale(output, divisor)` restores the units."""
        x, dims = widen(input), self._dims(self.dim, input)
        if self.mode == "peak" and count(x, dims) > 0:
            size = vector_norm(x, math.inf, dims, keepdim=True)
        else:
            size = _rms(x, dims)
        size = size.masked_fill(size == 0, 1)
        return size.reshape(()) if self.dim is None else size

    def _on_kspace(self, change: Change, x: Pair, axes: tuple[int, ...]) -> Pair:
        if not set(self._dims(axes, x)) <= set(self._dims(self.dim, x)):
            raise ValueError(
                f"Normalize: dim={self.dim} would scale the parts of k-space differently, which "
                f"changes its image. Include {axes} in `dim`."
            )
        return change(x)

    def _draw(self, input: Pair) -> Change:
        divisor = self.divisor(input)

        def divide(x: Pair) -> Pair:
            sizes = zip(divisor.shape, logical_shape(x), strict=False)
            if divisor.ndim and (x.ndim != input.ndim or any(n not in (1, m) for n, m in sizes)):
                raise ValueError(
                    f"Normalize: the input's sizes have shape {tuple(divisor.shape)}, which does "
                    f"not fit a target of logical shape {logical_shape(x)}. Add the axes that "
                    "differ to `dim`, or leave `dim` out."
                )
            return x / divisor.unsqueeze(-1)

        return divide


class LogAmplitude(Transform):
    """Compress magnitudes and keep phases: `log(1 + |z| / reference) z / |z|`.

    It suits data whose bright points are orders of magnitude above the rest, such as radar images
    and k-space. Each member's own values are compressed, so k-space ceases to be the
    spectrum of an image beside it. Zero stays zero.

    Args:
        reference: The magnitude at which compression sets in. Fainter values are only scaled.
        input_only: Whether to change only the first tensor of a call, and leave its targets alone.

    Shape:
        `(*, 2)` to `(*, 2)`.

    Examples:
        >>> pairnn.transforms.LogAmplitude()(torch.tensor([0.0, -1e6]))
        tensor([  0.0000, -13.8155])
    """

    _options = ("reference", "input_only")
    _is_pointwise = True

    def __init__(self, reference: float = 1.0, *, input_only: bool = False) -> None:
        super().__init__()
        check_positive("LogAmplitude", reference=reference)
        self.reference, self.input_only = reference, input_only

    def _draw(self, input: Pair) -> Change:
        def compress(x: Pair) -> Pair:
            x = x / self.reference
            r = magnitude(x).clamp_min(torch.finfo(x.dtype).eps)  # log(1 + r) / r is 1 below this
            return x / r.unsqueeze(-1) * r.log1p().unsqueeze(-1)

        return compress
