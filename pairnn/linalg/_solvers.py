"""Linear systems, inverses and Cholesky factors."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from .._core.checks import LOGICAL, check_broadcast, check_same_dtype, logical_shape
from .._core.layout import as_native, as_pair, join
from .._core.operation import operation
from .._core.paths import is_onnx_export, is_real_only
from .._core.precision import no_autocast, widen
from .._core.types import Pair
from .._tensor.arithmetic import conj, mul
from .._tensor.creation import eye
from .._tensor.operands import result_dtype
from .._tensor.products import adjoint, matmul
from ._embedding import (
    eliminate,
    factorize,
    from_blocks,
    from_columns,
    to_blocks,
    to_columns,
    with_real_diagonal,
)
from ._matrices import (
    change,
    check_square,
    holds_vectors,
    is_transformed,
    needs_real_form,
    with_hermitian_tangent,
)


def _on_blocks(function: Callable[..., Tensor], failure: str, *matrices: Tensor) -> Tensor:
    try:
        return function(*matrices)
    except torch.linalg.LinAlgError as error:
        # torch's message counts rows of the real matrix, which the caller has never seen.
        raise type(error)(failure) from error


def solution(op: str, A: Pair, B: Pair, check: bool = True) -> Pair:
    """A^-1 B in the working precision. The `check` for a singular A makes the host wait."""
    solver = torch.linalg.solve if check else lambda A, B: torch.linalg.solve_ex(A, B)[0]
    # With one axis fewer than A, torch could take B for a batch of vectors.
    B = B.reshape(*[1] * (A.ndim - B.ndim), *B.shape)
    if is_onnx_export():
        return from_columns(eliminate(to_blocks(A), to_columns(B)))
    if is_real_only():
        failure = f"{op}: `A`, or a matrix of its batch, is singular."
        return from_columns(_on_blocks(solver, failure, to_blocks(A), to_columns(B)))
    return as_pair(solver(as_native(A), as_native(B)))


@operation
def solve(A: Pair, B: Pair, *, left: bool = True) -> Pair:
    """Solve the linear system `A X = B` for X.

    Args:
        A: A square matrix or a batch of them, as a pair tensor.
        B: The right-hand side, as a pair tensor of the same dtype.
        left: If false, the system is `X A = B`, and B must hold matrices `(*, k, n, 2)`.

    Raises:
        torch.linalg.LinAlgError: If a matrix A is singular.

    Shape:
        A `(*, n, n, 2)` and B `(*, n, k, 2)`, where the two `*` broadcast, give `(*, n, k, 2)`. B
        is taken to hold vectors if it is `(n, 2)`, or `(*, n, 2)` with exactly the batch axes of A.
        The result is then `(*, n, 2)`.

    Examples:
        >>> A = pairnn.from_complex(torch.tensor([[2, 0], [0, 1j]]))
        >>> pairnn.linalg.solve(A, pairnn.full((2,), 2 + 4j))
        tensor([[ 1.,  2.],
                [ 4., -2.]])
    """
    check_square("solve", A)
    check_same_dtype("solve", A=A, B=B)
    vectors = holds_vectors(A, B)
    if vectors and not left:
        raise ValueError(
            "solve: with left=False, `B` must hold matrices, but its logical shape "
            f"{logical_shape(B)} is that of vectors. Use pairnn.unsqueeze(B, -2). {LOGICAL}"
        )
    if B.ndim == 1 or B.shape[-3 if left and not vectors else -2] != A.shape[-2]:
        raise ValueError(
            f"solve: the logical shapes of `A` {logical_shape(A)} and `B` {logical_shape(B)} "
            f"do not fit the equation {'A X = B' if left else 'X A = B'}. {LOGICAL}"
        )
    matrix, columns = widen(A), widen(B.unsqueeze(-2) if vectors else B)
    check_broadcast("solve", A=matrix.shape[:-3], B=columns.shape[:-3])
    if left:
        X = solution("solve", matrix, columns)
    else:
        X = solution("solve", matrix.transpose(-3, -2), columns.transpose(-3, -2)).transpose(-3, -2)
    return (X.squeeze(-2) if vectors else X).to(result_dtype([A, B]))


@operation
def inv(A: Pair) -> Pair:
    """Invert square matrices.

    To multiply something by the inverse, use `solve`, which is faster and more accurate.

    Args:
        A: A square matrix or a batch of them, as a pair tensor.

    Raises:
        torch.linalg.LinAlgError: If a matrix is singular.

    Shape:
        `(*, n, n, 2)` to `(*, n, n, 2)`.

    Examples:
        >>> pairnn.linalg.inv(pairnn.full((1, 1), 3 + 4j))
        tensor([[[ 0.1200, -0.1600]]])
    """
    check_square("inv", A)
    matrix = widen(A)
    if needs_real_form():
        identity = eye(A.shape[-2], dtype=matrix.dtype, device=A.device)
        return solution("inv", matrix, identity).to(A.dtype)
    return as_pair(torch.linalg.inv(as_native(matrix))).to(A.dtype)


def _with_column_phases(L: Pair, A: Pair) -> Pair:
    """`L`, with the one term of torch's derivative that the real matrix lacks.

    To torch, a change dA that is not Hermitian turns column k by Im (L^-1 dA L^-H)[k, k] / 2.
    """
    inverse = inv(L.detach())
    with no_autocast(A):
        turn = mul(matmul(inverse, change(A)), conj(inverse)).sum(-2).select(-1, 1) / 2
    return mul(L, join(torch.ones_like(turn), turn).unsqueeze(-3))


@operation
def cholesky(A: Pair, *, upper: bool = False) -> Pair:
    """Compute the Cholesky factor of Hermitian positive-definite matrices.

    It finds the lower triangular L with `A = L L^H`, where `^H` is the conjugate transpose. Only
    one triangle of A is read, so it is not checked that A is Hermitian.

    Under `real_only`, second derivatives equal torch's only along Hermitian changes of A, such as
    those of a covariance.

    Args:
        A: A Hermitian matrix or a batch of them, as a pair tensor.
        upper: If true, the upper triangle of A is read in place of the lower, and the result is the
            upper triangular `L^H`.

    Raises:
        torch.linalg.LinAlgError: If a matrix is not positive definite.

    Shape:
        `(*, n, n, 2)` to `(*, n, n, 2)`.

    Examples:
        >>> pairnn.linalg.cholesky(pairnn.full((1, 1), 4))
        tensor([[[2., 0.]]])
    """
    check_square("cholesky", A)
    matrix = widen(A)
    if not (needs_real_form() or is_transformed(A)):
        return as_pair(torch.linalg.cholesky(as_native(matrix), upper=upper)).to(A.dtype)
    lower = with_hermitian_tangent(adjoint(matrix) if upper else matrix)
    failure = "cholesky: `A`, or a matrix of its batch, is not positive-definite."
    function = factorize if is_onnx_export() else torch.linalg.cholesky
    factor = _on_blocks(function, failure, to_blocks(with_real_diagonal(lower)))
    L = with_real_diagonal(from_blocks(factor))
    if (matrix.requires_grad or is_transformed(A)) and not is_onnx_export():
        L = _with_column_phases(L, matrix)
    return (adjoint(L) if upper else L).to(A.dtype)
