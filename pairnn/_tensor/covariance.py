"""The covariance matrix of a set of variables."""

from __future__ import annotations

from torch import Tensor

from .._core.checks import check_rank, check_shape
from .._core.operation import operation
from .._core.precision import widen
from .._core.types import Pair, RealTensor
from .masking import without_unweighted
from .products import adjoint, matmul


def _weights(x: Pair, fweights: Tensor | None, aweights: RealTensor | None) -> RealTensor:
    if fweights is not None and (
        not isinstance(fweights, Tensor) or fweights.is_floating_point() or fweights.is_complex()
    ):
        raise TypeError(
            "cov: `fweights` must be an integer tensor. For fractional weights, use `aweights`."
        )
    weights = x.new_ones(x.shape[1])
    for name, factor in (("fweights", fweights), ("aweights", aweights)):
        check_shape("cov", name, factor, weights.shape)
        weights = weights if factor is None else weights * factor.to(x.dtype)
    return weights


@operation
def cov(
    input: Pair,
    *,
    correction: int = 1,
    fweights: Tensor | None = None,
    aweights: RealTensor | None = None,
) -> Pair:
    """Estimate the covariance matrix of complex variables from n observations.

    It computes `sum((x - mean) (x - mean)^H) / (n - correction)` over the observations x, where
    `^H` is the conjugate transpose. The weights act as in `torch.cov`. They must not be negative,
    but that is not checked.

    Args:
        input: A pair tensor with a row for each variable and a column for each observation.
        correction: What is subtracted from n. The default gives the unbiased estimate.
        fweights: An integer tensor that counts how often each observation was made.
        aweights: A real tensor that says how much each observation matters.

    Shape:
        `(v, n, 2)` to `(v, v, 2)`. One variable, `(n, 2)` or `(1, n, 2)`, gives `(2,)`. Each tensor
        of weights is `(n,)`.

    Examples:
        >>> pairnn.cov(torch.tensor([[1.0, 0.0], [0.0, 1.0]]))
        tensor([1., 0.])
    """
    check_rank("cov", input, (0, 1, 2))
    x = widen(input).reshape(*[1] * (3 - input.ndim), *input.shape)
    weights = _weights(x, fweights, aweights)
    if fweights is not None or aweights is not None:
        (x,) = without_unweighted(weights, x)
    total = weights.sum()
    lost = correction if aweights is None else correction * (weights * aweights).sum() / total
    centred = x - (x * (weights / total).unsqueeze(-1)).sum(1, keepdim=True)
    shares = (weights / (total - lost).clamp_min(0)).unsqueeze(-1)
    covariance = matmul(centred * shares.to(x.dtype), adjoint(centred))
    return (covariance[0, 0] if x.shape[0] == 1 else covariance).to(input.dtype)
