"""Losses. Each takes `input` and `target` of one shape `(*, 2)`, and returns a real tensor."""

from __future__ import annotations

from .._core.checks import check_range
from .._core.types import Ints, Pair, RealTensor
from ._base import Layer
from .functional import _loss as F


class _Loss(Layer):
    _options: tuple[str, ...] = ("reduction",)

    def __init__(self, *, reduction: str = "mean") -> None:
        super().__init__()
        F.check_reduction(type(self).__name__, reduction)
        self.reduction = reduction


class MSELoss(_Loss):
    """The mean of |input - target|^2, which is twice what `torch.nn.MSELoss` gives on pairs.

    Both have one shape `(*, 2)`. `reduction` is `"mean"` or `"sum"` for a scalar, or `"none"` for
    the real shape `(*)`. A real `weight` of shape `(*)`, given to the call, makes a weighted mean.

    Examples:
        >>> pnn.MSELoss()(torch.tensor([[3.0, 4.0]]), torch.zeros(1, 2))
        tensor(25.)
    """

    def forward(self, input: Pair, target: Pair, weight: RealTensor | None = None) -> RealTensor:
        return F.mse_loss(input, target, reduction=self.reduction, weight=weight)


class L1Loss(_Loss):
    """The mean of the modulus |input - target|, with gradient 0 where the two are equal.

    Shapes and `weight` are as in `MSELoss`.

    Examples:
        >>> pnn.L1Loss()(torch.tensor([[3.0, 4.0]]), torch.zeros(1, 2))
        tensor(5.)
    """

    def forward(self, input: Pair, target: Pair, weight: RealTensor | None = None) -> RealTensor:
        return F.l1_loss(input, target, reduction=self.reduction, weight=weight)


class SmoothL1Loss(_Loss):
    """With r = |input - target|, the mean of r^2 / (2 beta) below beta and r - beta / 2 above.

    Shapes are as in `MSELoss`.
    """

    _options = ("reduction", "beta")

    def __init__(self, *, reduction: str = "mean", beta: float = 1.0) -> None:
        super().__init__(reduction=reduction)
        check_range("SmoothL1Loss", "beta", beta, 0)
        self.beta = beta

    def forward(self, input: Pair, target: Pair) -> RealTensor:
        return F.smooth_l1_loss(input, target, reduction=self.reduction, beta=self.beta)


class NMSELoss(_Loss):
    """sum |input - target|^2 / sum |target|^2 over `dim`, by default over everything.

    Shapes are as in `MSELoss`. `reduction` acts on the axes that are left. An all-zero target
    counts as having unit power.

    Examples:
        >>> target = torch.randn(4, 100, 2)
        >>> 10 * pnn.NMSELoss(dim=-1)(0.9 * target, target).log10()
        tensor(-20.0000)
    """

    _options = ("reduction", "dim")

    def __init__(self, *, reduction: str = "mean", dim: Ints | None = None) -> None:
        super().__init__(reduction=reduction)
        self.dim = dim

    def forward(self, input: Pair, target: Pair) -> RealTensor:
        return F.nmse_loss(input, target, reduction=self.reduction, dim=self.dim)


class PhaseLoss(_Loss):
    """The mean wrapped phase error |arg(input conj(target))|, in radians from 0 to pi.

    Where either value is zero, the loss and its gradient are 0. Shapes and `weight` are as in
    `MSELoss`; `weight=pairnn.abs(target)` discounts the faint values.

    Examples:
        >>> z = pairnn.polar(torch.tensor(1.0), torch.tensor([3.1, -3.1]))
        >>> pnn.PhaseLoss()(z[0], z[1])
        tensor(0.0832)
    """

    def forward(self, input: Pair, target: Pair, weight: RealTensor | None = None) -> RealTensor:
        return F.phase_loss(input, target, reduction=self.reduction, weight=weight)


class CompressedSpectralLoss(_Loss):
    """The power-compressed loss of speech enhancement (Braun and Tashev, arXiv:2009.12286).

    With C(z) = |z|^power z / |z| and a = `complex_weight`, it is the mean of

        (1 - a) (|C(input)| - |C(target)|)^2 + a |C(input) - C(target)|^2.

    Below a magnitude of `eps`, C is a straight line through zero, so its slope is bounded.
    Shapes are as in `MSELoss`.
    """

    _options = ("reduction", "power", "complex_weight", "eps")

    def __init__(
        self,
        *,
        reduction: str = "mean",
        power: float = 0.3,
        complex_weight: float = 0.3,
        eps: float = 1e-5,
    ) -> None:
        super().__init__(reduction=reduction)
        F.check_compression("CompressedSpectralLoss", power, complex_weight, eps)
        self.power, self.complex_weight, self.eps = power, complex_weight, eps

    def forward(self, input: Pair, target: Pair) -> RealTensor:
        return F.compressed_spectral_loss(
            input,
            target,
            reduction=self.reduction,
            power=self.power,
            complex_weight=self.complex_weight,
            eps=self.eps,
        )
