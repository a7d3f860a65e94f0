"""The three ways to normalise a complex value. Every norm layer is built on these.

In each mode a variance, a gain and a weight have the same trailing shape, `tail`: a 2x2 matrix
indexed [output part, input part], a number for each part, or one number. A gain brings the
variance to E|y|^2 = 1.
"""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from ..._core.checks import check_choice
from ..._core.layout import join, parts, split_axis
from ..._core.paths import is_eager
from ..._core.types import Pair
from ._sums import spread

Average = Callable[[Tensor], Tensor]
"""Averages over the axes being normalised, keeping them with size 1."""


def _matrix(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    return split_axis(torch.stack((a, b, c, d), dim=-1), -1, (2, 2))


def entries(matrix: Tensor) -> list[Tensor]:
    """a, b, c, d of `(..., 2, 2)` matrices [[a, b], [c, d]]."""
    return [entry for row in parts(matrix.transpose(-2, -1)) for entry in parts(row)]


def _is_readable(x: Tensor) -> bool:
    return x.is_cpu and is_eager(x)


class Mode:
    name: str
    tail: tuple[int, ...]

    def variance(self, x: Pair, average: Average) -> Tensor:
        """The second moments of `x` that this mode needs."""
        raise NotImplementedError

    def from_covariance(self, covariance: Tensor) -> Tensor:
        """The same, out of the full `(..., 2, 2)` covariance."""
        raise NotImplementedError

    def gain(self, variance: Tensor, eps: float) -> Tensor:
        raise NotImplementedError

    def as_matrix(self, gain: Tensor) -> Tensor:
        raise NotImplementedError

    def apply(self, gain: Tensor, x: Pair) -> Pair:
        raise NotImplementedError

    def compose(self, weight: Tensor, gain: Tensor) -> Tensor:
        """The one gain that applies `gain`, then `weight`."""
        return weight * gain

    def matrix(self, variance: Tensor, weight: Tensor | None, eps: float) -> Tensor:
        """All that the norm does to a centred value, as one `(..., 2, 2)` matrix."""
        gain = self.gain(variance, eps)
        return self.as_matrix(gain if weight is None else self.compose(weight, gain))

    def is_degenerate(self, variance: Tensor, eps: float) -> bool:
        """Whether rounding has spoilt the gain of this variance. Only the CPU is asked."""
        return False

    def turn(self, variance: Tensor) -> Tensor | None:
        """A constant rotation of the values after which rounding cannot spoil their gain."""
        return None

    def identity(self, like: Tensor) -> Tensor:
        """The weight that changes nothing."""
        return torch.ones_like(like)

    def unit_variance(self, like: Tensor) -> Tensor:
        """The variance of white noise with E|z|^2 = 1."""
        return self.identity(like) / 2


class Whiten(Mode):
    """(2 (V + eps I))^(-1/2), for the covariance V of the two parts."""

    name, tail = "whiten", (2, 2)

    def variance(self, x: Pair, average: Average) -> Tensor:
        re, im = parts(x)
        cross = average(re * im)
        return _matrix(average(re * re), cross, cross, average(im * im))

    def from_covariance(self, covariance: Tensor) -> Tensor:
        return covariance

    def gain(self, variance: Tensor, eps: float) -> Tensor:
        rr, ri, _, ii = entries(variance)
        # Work on V / size, or the determinant of a field of 1e12 would overflow.
        size = (rr + ii).detach().clamp_min(eps)
        rr, ri, ii, small = rr / size, ri / size, ii / size, eps / size
        # det(V + eps I), expanded: for a signal with one fixed phase det V cancels to rounding
        # noise of either sign, which must not swallow the terms in eps. The floor is far below
        # that noise; it takes over only when the signal is so large that eps is too.
        det = (rr * ii - ri * ri).clamp_min(0) + small * (rr + ii + small)
        limits = torch.finfo(variance.dtype)
        det = det.maximum(((16 * limits.eps) ** 2 * rr * ii).detach().clamp_min(limits.tiny**0.5))
        # For 2x2 matrices, M^(-1/2) = (adj M + s I) / (s t), s = sqrt(det M), t^2 = tr M + 2 s.
        s = det.sqrt()
        shift = small + s
        factor = (2 * (rr + ii + 2 * shift)).rsqrt() * size.rsqrt() / s
        return _matrix(ii + shift, -ri, -ri, rr + shift) * factor[..., None, None]

    def as_matrix(self, gain: Tensor) -> Tensor:
        return gain

    def apply(self, gain: Tensor, x: Pair) -> Pair:
        re, im = parts(x)
        a, b, c, d = (spread(entry, re) for entry in entries(gain))
        return join(re * a + im * b, re * c + im * d)

    def compose(self, weight: Tensor, gain: Tensor) -> Tensor:
        # Written out because autocast would run a matmul in half precision.
        return weight[..., :1] * gain[..., :1, :] + weight[..., 1:] * gain[..., 1:, :]

    def is_degenerate(self, variance: Tensor, eps: float) -> bool:
        if not _is_readable(variance):
            return False
        # For a signal of nearly one phase, the determinant is a small difference of large products.
        rr, ri, _, ii = entries(variance.detach().double())
        return bool((ri * ri > 0.999 * (rr + eps) * (ii + eps)).any())

    def turn(self, variance: Tensor) -> Tensor:
        # Jacobi's rotation, which makes V diagonal. A real signal stays exactly where it is.
        rr, ri, _, ii = entries(variance.detach())
        size = (rr + ii).clamp_min(torch.finfo(variance.dtype).tiny)
        gap, cross = (rr - ii) / size, 2 * ri / size
        reach = (gap.abs() + (gap * gap + cross * cross).sqrt()).clamp_min(1e-3)
        tangent = torch.where(gap < 0, -cross, cross) / reach
        cos = (1 + tangent * tangent).rsqrt()
        return _matrix(cos, tangent * cos, -tangent * cos, cos)

    def identity(self, like: Tensor) -> Tensor:
        return torch.eye(2, dtype=like.dtype, device=like.device).expand_as(like)


class Split(Mode):
    """(2 (v + eps))^(-1/2), for the variance v of each part."""

    name, tail = "split", (2,)

    def variance(self, x: Pair, average: Average) -> Tensor:
        return average(x * x)

    def from_covariance(self, covariance: Tensor) -> Tensor:
        return covariance.diagonal(dim1=-2, dim2=-1)

    def gain(self, variance: Tensor, eps: float) -> Tensor:
        return _inverse_root(variance, eps) * 0.5**0.5

    def as_matrix(self, gain: Tensor) -> Tensor:
        return torch.diag_embed(gain)

    def apply(self, gain: Tensor, x: Pair) -> Pair:
        return x * spread(gain, x)


class Circular(Mode):
    """(E|z|^2 + eps)^(-1/2): one scale, which commutes with a turn of phase."""

    name, tail = "circular", ()

    def variance(self, x: Pair, average: Average) -> Tensor:
        return average(x * x).sum(-1)

    def from_covariance(self, covariance: Tensor) -> Tensor:
        return covariance[..., 0, 0] + covariance[..., 1, 1]

    def gain(self, variance: Tensor, eps: float) -> Tensor:
        return _inverse_root(variance, eps)

    def as_matrix(self, gain: Tensor) -> Tensor:
        return torch.diag_embed(torch.stack((gain, gain), dim=-1))

    def apply(self, gain: Tensor, x: Pair) -> Pair:
        return x * spread(gain.unsqueeze(-1), x)

    def unit_variance(self, like: Tensor) -> Tensor:
        return self.identity(like)


def _inverse_root(variance: Tensor, eps: float) -> Tensor:
    # The clamp is for ONNX, whose optimiser deletes the addition of an eps of 1e-8 or less. The
    # derivative of rsqrt would take its cube, which vanishes for a field of 1e15.
    return (variance + eps).clamp_min(eps / 2).sqrt().reciprocal()


_MODES = {mode.name: mode for mode in (Whiten(), Split(), Circular())}


def get_mode(op: str, name: str) -> Mode:
    check_choice(op, "mode", name, _MODES)
    return _MODES[name]


def centre(x: Pair, average: Average) -> tuple[Pair, Pair]:
    """`x` less its mean, and the mean."""
    # The second step removes the first one's rounding error, which a gain of eps^(-1/2) would
    # otherwise raise into the output of a constant signal.
    rough = average(x.detach())
    x = x - rough
    rest = average(x)
    return x - spread(rest, x), rough + rest


def rescale(
    mode: Mode,
    centred: Pair,
    variance: Tensor,
    weight: Tensor | None,
    bias: Pair | None,
    eps: float,
    by_channel: bool = True,
    turn: Tensor | None = None,
) -> Pair:
    """weight gain(variance) centred + bias, where everything broadcasts.

    A weight `by_channel` is small, and is merged with the gain. One for each value is not.
    If the values and their variance have been given a `turn`, the gain takes it back.
    """
    gain = mode.gain(variance, eps)
    if turn is not None:
        gain = mode.compose(turn.transpose(-2, -1), gain)
    if weight is None or by_channel:
        output = mode.apply(gain if weight is None else mode.compose(weight, gain), centred)
    else:
        output = mode.apply(weight, mode.apply(gain, centred))
    return output if bias is None else output + spread(bias, output)


def normalise(
    mode: Mode,
    average: Average,
    eps: float,
    x: Pair,
    weight: Tensor | None,
    bias: Pair | None,
    by_channel: bool = True,
) -> tuple[Pair, Pair, Tensor]:
    """The formula of every norm: the output, with the mean and the variance that it used."""
    centred, mean = centre(x, average)
    variance = mode.variance(centred, average)
    degenerate = mode.is_degenerate(variance, eps)
    if degenerate and x.dtype == torch.float32:
        weight, bias = (t if t is None else t.double() for t in (weight, bias))
        output, mean, variance = normalise(mode, average, eps, x.double(), weight, bias, by_channel)
        return output.float(), mean.float(), variance.float()
    # Values that cannot be looked at may be degenerate too.
    turn = mode.turn(variance) if degenerate or not _is_readable(variance) else None
    used = variance
    if turn is not None:
        centred = mode.apply(turn, centred)
        used = mode.variance(centred, average)
    return rescale(mode, centred, used, weight, bias, eps, by_channel, turn), mean, variance
