"""The pseudoinverse, and least squares through it."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from .._core.checks import LOGICAL, check_broadcast, check_choice, check_same_dtype, logical_shape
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
    """Compute the Moore-Penrose pseudoinverse of matrices.

    For `A = U diag(S) V^H` it is `V diag(1 / S) U^H`, where singular values that count as zero are
    left out.

    Args:
        input: A matrix or a batch of matrices, as a pair tensor.
        rcond: Another name for `rtol`. It cannot be given together with `atol` or `rtol`.
        hermitian: Whether the matrices are Hermitian. If so, only the lower triangle is read.
        atol: Singular values up to this count as zero. By default it is 0.
        rtol: Singular values up to this times the largest one count as zero. By default it is
            `max(m, n)` times the machine epsilon, or 0 if `atol` is positive.

    Shape:
        `(*, m, n, 2)` to `(*, n, m, 2)`.

    Examples:
        >>> pairnn.linalg.pinv(pairnn.full((2, 1), 1 + 1j))
        tensor([[[ 0.2500, -0.2500],
                 [ 0.2500, -0.2500]]])
    """
    check_matrices("pinv", "input", input)
    if hermitian:
        check_square("pinv", input, "input")
    if rcond is not None and (atol is not None or rtol is not None):
        raise ValueError("pinv: give either `rcond` or the tolerances `atol` and `rtol`, not both.")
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
    """Solve `A X = B` in the least-squares sense.

    It finds the X that minimises `|A X - B|`. If several do, it takes the one with the smallest
    norm. The method is always the singular value decomposition, but as in torch, `driver` decides
    which further results are filled in. The others are empty.

    - `"gelsy"`, the default on the CPU, gives the rank.
    - `"gels"`, the default elsewhere, gives the squared residual of each column if m > n. It
      assumes that A has full rank, and ignores `rcond`.
    - `"gelsd"` and `"gelss"` give those residuals, the rank and the singular values. Unlike
      torch's, they give residuals even if a matrix is rank-deficient.

    Args:
        input: The matrix A or a batch of them, as a pair tensor.
        b: The right-hand side B, as a pair tensor of the same dtype.
        rcond: Singular values up to this times the largest one count as zero. The default is that
            of `pinv`.
        driver: One of the four names above.

    Returns:
        The named tuple `(solution, residuals, rank, singular_values)`.

    Shape:
        A `(*, m, n, 2)` and B `(*, m, k, 2)` give a solution `(*, n, k, 2)`. As in `solve`, B may
        instead hold vectors `(*, m, 2)`, which give `(*, n, 2)`.

    Examples:
        >>> b = torch.tensor([[1.0, 2.0], [2.0, 3.0]])
        >>> pairnn.linalg.lstsq(pairnn.ones(2, 1), b).solution  # the best constant is the mean
        tensor([[1.5000, 2.5000]])
    """
    check_matrices("lstsq", "input", input)
    check_same_dtype("lstsq", input=input, b=b)
    driver = ("gelsy" if input.is_cpu else "gels") if driver is None else driver.lower()
    check_choice("lstsq", "driver", driver, ("gels", "gelsy", "gelsd", "gelss"))
    vectors = holds_vectors(input, b)
    if b.ndim == 1 or b.shape[-2 if vectors else -3] != input.shape[-3]:
        raise ValueError(
            f"lstsq: the logical shapes of `input` {logical_shape(input)} and `b` "
            f"{logical_shape(b)} do not fit the equation A X = B. {LOGICAL}"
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
