"""Systems with a triangular matrix, or with a Cholesky factor."""

from __future__ import annotations

import torch

from .._core.checks import LOGICAL, check_broadcast, check_same_dtype, logical_shape
from .._core.layout import as_native, as_pair
from .._core.operation import operation
from .._core.paths import is_onnx_export, use_complex_kernel
from .._core.precision import widen
from .._core.types import Pair
from .._tensor.arithmetic import product, quotient
from .._tensor.operands import result_dtype
from .._tensor.products import adjoint, check_matrices, diagonal
from ._embedding import from_columns, to_blocks, to_columns
from ._matrices import check_square


def _check_system(op: str, left: bool, **matrices: Pair) -> None:
    (a, A), (b, B) = matrices.items()
    check_square(op, A, a)
    check_matrices(op, b, B)
    check_same_dtype(op, **matrices)
    if B.shape[-3 if left else -2] != A.shape[-2]:
        raise ValueError(
            f"{op}: the logical shapes of `{a}` {logical_shape(A)} and `{b}` {logical_shape(B)} "
            f"do not fit the equation {'A X = B' if left else 'X A = B'}. {LOGICAL}"
        )
    check_broadcast(op, **{a: A.shape[:-3], b: B.shape[:-3]})


def _substitute(A: Pair, B: Pair, upper: bool, unitriangular: bool = False) -> Pair:
    """A^-1 B in real operations.

    Each row is first divided by its diagonal entry, whose 2x2 block would stick out of the real
    triangle. That leaves (I + N) X = B, where N is strictly triangular.
    """
    n = A.shape[-2]
    columns = torch.arange(n, device=A.device).unsqueeze(-1)
    rows = columns.unsqueeze(-1)
    N = A.masked_fill(rows >= columns if upper else rows <= columns, 0)
    if not unitriangular:
        divisors = diagonal(A, 0, -2, -1).unsqueeze(-2)
        N, B = quotient(N, divisors), quotient(B, divisors)
    if is_onnx_export():
        for k in range(n - 1, -1, -1) if upper else range(n):
            B = B - product(N[..., k : k + 1, :], B[..., k : k + 1, :, :])
        return B
    X = torch.linalg.solve_triangular(to_blocks(N), to_columns(B), upper=upper, unitriangular=True)
    return from_columns(X)


@operation
def solve_triangular(
    input: Pair, B: Pair, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Pair:
    """Solve the linear system `A X = B` for X, where A is triangular.

    As in torch, a zero on the diagonal of A gives infinities or NaN, and raises no error.

    Args:
        input: The square matrix A or a batch of them, as a pair tensor.
        B: The right-hand side, as a pair tensor of the same dtype.
        upper: Whether A is upper triangular or lower. The other triangle is not read.
        left: If false, the system is `X A = B`.
        unitriangular: Whether to take the diagonal of A to be all ones, whatever it holds.

    Shape:
        A `(*, n, n, 2)` and B `(*, n, k, 2)`, where the two `*` broadcast, give `(*, n, k, 2)`.
        With `left=False`, B and the result are `(*, k, n, 2)`.

    Examples:
        >>> A = pairnn.from_complex(torch.tensor([[1, 0], [1j, 1]]))
        >>> X = pairnn.linalg.solve_triangular(A, pairnn.full((2, 1), 1 + 2j), upper=False)
        >>> pairnn.to_complex(X)
        tensor([[1.+2.j],
                [3.+1.j]])
    """
    _check_system("solve_triangular", left, input=input, B=B)
    A, C = widen(input), widen(B)
    # Not in a trace either: Inductor expects the wrong strides from the complex kernel's backward.
    if use_complex_kernel(A, C):
        options = {"upper": upper, "left": left, "unitriangular": unitriangular}
        X = as_pair(torch.linalg.solve_triangular(as_native(A), as_native(C), **options))
    elif left:
        X = _substitute(A, C, upper, unitriangular)
    else:
        X = _substitute(A.transpose(-3, -2), C.transpose(-3, -2), not upper, unitriangular)
        X = X.transpose(-3, -2)
    return X.to(result_dtype([input, B]))


@operation
def cholesky_solve(input: Pair, input2: Pair, upper: bool = False) -> Pair:
    """Solve the linear system `A X = B` for X, given the Cholesky factor L of `A = L L^H`.

    As in `torch.cholesky_solve(B, L)`, the right-hand side comes first and the factor second.

    Args:
        input: The right-hand side B, as a pair tensor.
        input2: The factor, as `linalg.cholesky` returns it.
        upper: Whether the factor is upper triangular. Give the value that you gave to `cholesky`.

    Shape:
        B `(*, n, k, 2)` and L `(*, n, n, 2)`, where the two `*` broadcast, give `(*, n, k, 2)`.

    Examples:
        >>> L = pairnn.linalg.cholesky(pairnn.full((1, 1), 4))
        >>> pairnn.cholesky_solve(pairnn.full((1, 1), 8 + 4j), L)
        tensor([[[2., 1.]]])
    """
    _check_system("cholesky_solve", True, input2=input2, input=input)
    B, L = widen(input), widen(adjoint(input2) if upper else input2)
    X = solve_triangular(adjoint(L), solve_triangular(L, B, upper=False), upper=True)
    return X.to(result_dtype([input, input2]))
