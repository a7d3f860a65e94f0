"""The pseudoinverse, and least squares through it."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from .._core.checks import check_broadcast, check_choice, check_same_dtype, logical_shape
from .._core.operation import operation
from .._core.paths import is_onnx_export
from .._core.precision import no_autocast, widen
from .._core.types import Pair, RealTensor
from .._tensor.arithmetic import abs_square
from .._tensor.operands import result_dtype
from .._tensor.products import check_matrices, matmul
from . import _jacobi
from ._decompositions import svdvals
from ._embedding import from_blocks, to_blocks
from ._matrices import change, check_square, hermitian_from, holds_vectors


class LstsqResult(NamedTuple):
    solution: Pair
    residuals: RealTensor
    rank: Tensor
    singular_values: RealTensor


def _default_rtol(A: Pair) -> float:
    return torch.finfo(A.dtype).eps * max(A.shape[-3], A.shape[-2])


@operation
def pinv(
    input: Pair,
    rcond: RealTensor | float | None = None,
    hermitian: bool = False,
    *,
    atol: RealTensor | float | None = None,
    rtol: RealTensor | float | None = None,
) -> Pair:
    """The Moore-Penrose pseudoinverse: `(*, m, n, 2)` to `(*, n, m, 2)`.

    Singular values up to `atol`, or up to `rtol` times the largest, count as zero. By default
    `rtol` is max(m, n) times the precision, or 0 if `atol` is positive; `rcond` is another name
    for it. With `hermitian`, only the lower triangle is read.

    Examples:
        >>> A = pairnn.randn(5, 2)
        >>> pairnn.allclose(pairnn.matmul(pairnn.linalg.pinv(A), A), pairnn.eye(2), atol=1e-4)
        True
    """
    check_matrices("pinv", "input", input)
    if hermitian:
        check_square("pinv", input, "input")
    if rcond is not None and (atol is not None or rtol is not None):
        raise ValueError("pinv: give `rcond`, or `atol` and `rtol`, not both.")
    A = widen(input)

    def tensor(tolerance: RealTensor | float) -> RealTensor:
        return tolerance if isinstance(tolerance, Tensor) else A.new_full((), tolerance)

    # The default is spelled out, since torch would take it from the size of the real matrix.
    atol, rtol = tensor(0 if atol is None else atol), rcond if rtol is None else rtol
    rtol = tensor(_default_rtol(A)) * (atol <= 0) if rtol is None else tensor(rtol)
    if hermitian:  # as in torch, both triangles take the gradient
        A = hermitian_from(A.detach()) + change(A)
    if is_onnx_export():
        return _jacobi.pinv(A, atol, rtol).to(input.dtype)
    # Always on the real matrix: under a dispatch mode, torch's complex kernel loses a conjugate.
    with no_autocast(A):
        inverse = torch.linalg.pinv(to_blocks(A), atol=atol, rtol=rtol, hermitian=hermitian)
    return from_blocks(inverse).to(input.dtype)


@operation
def lstsq(
    input: Pair, b: Pair, rcond: float | None = None, *, driver: str | None = None
) -> LstsqResult:
    """The X of least norm among those that minimise |A X - B|, as `torch.linalg.lstsq`.

    A is `(*, m, n, 2)`, and B is `(*, m, k, 2)` or holds vectors, as in `solve`. Singular values up
    to `rcond` times the largest count as zero, as in `pinv`.

    Returns the named tuple `(solution, residuals, rank, singular_values)`. The method is always the
    SVD, but as in torch `driver` decides which of the last three are empty:

    - `"gelsy"`, the default on the CPU, gives the rank.
    - `"gels"`, the default elsewhere, gives each column's squared residual if m > n. It takes the
      rank to be full, and ignores `rcond`.
    - `"gelsd"` and `"gelss"` give all three.

    Examples:
        >>> A, x = pairnn.randn(5, 2), pairnn.randn(2)
        >>> pairnn.allclose(pairnn.linalg.lstsq(A, pairnn.matmul(A, x)).solution, x, atol=1e-4)
        True
    """
    check_matrices("lstsq", "input", input)
    check_same_dtype("lstsq", input=input, b=b)
    driver = ("gelsy" if input.is_cpu else "gels") if driver is None else driver.lower()
    check_choice("lstsq", "driver", driver, ("gels", "gelsy", "gelsd", "gelss"))
    vectors = holds_vectors(input, b)
    if b.ndim == 1 or b.shape[-2 if vectors else -3] != input.shape[-3]:
        raise ValueError(
            f"lstsq: the logical shapes of `input` {logical_shape(input)} and `b` "
            f"{logical_shape(b)} do not fit the equation A X = B."
        )
    A, B, dtype = widen(input), widen(b.unsqueeze(-2) if vectors else b), result_dtype([input, b])
    check_broadcast("lstsq", input=A.shape[:-3], b=B.shape[:-3])
    if driver == "gels":
        rcond = 0.0
    elif rcond is None or rcond < 0:
        rcond = _default_rtol(A) if rcond is None else torch.finfo(A.dtype).eps
    residuals, rank, S = A.new_empty(0), A.new_empty(0, dtype=torch.int64), A.new_empty(0)
    with no_autocast(A):
        X = matmul(pinv(A, rcond), B)
        if driver != "gelsy" and A.shape[-3] > A.shape[-2]:
            residuals = abs_square(matmul(A, X) - B).sum(-2)
    if driver != "gels":
        values = svdvals(A.detach())
        rank, S = (values > rcond * values[..., :1]).sum(-1), S if driver == "gelsy" else values
    solution = X.squeeze(-2) if vectors else X
    return LstsqResult(solution.to(dtype), residuals.to(dtype), rank, S.to(dtype))
