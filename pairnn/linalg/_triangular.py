"""Systems with a triangular matrix, or with a Cholesky factor."""

from __future__ import annotations

import torch

from .._core.checks import check_broadcast, check_same_dtype, logical_shape
from .._core.layout import as_native, as_pair
from .._core.operation import operation
from .._core.paths import is_onnx_export, is_real_only, use_complex_kernel
from .._core.precision import widen
from .._core.types import Pair
from .._tensor.arithmetic import conj, product, quotient
from .._tensor.modulus import sgn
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
            f"do not fit the equation {'A X = B' if left else 'X A = B'}."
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
    """The X with A X = B, or with X A = B if not `left`, for a triangular A.

    A is `(*, n, n, 2)`, and `B` is `(*, n, k, 2)`, or `(*, k, n, 2)` if not `left`. Only the upper
    or the lower triangle is read, and with `unitriangular` the diagonal is taken to be 1. As in
    torch, a zero on the diagonal gives infinities or NaN, not an error.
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
    """The X with L L^H X = B, as `torch.cholesky_solve(B, L)`: the factor comes second.

    B is `(*, n, k, 2)` and L is `(*, n, n, 2)`, as `cholesky` gives it for the same `upper`.

    Examples:
        >>> L = pairnn.linalg.cholesky(pairnn.full((1, 1), 4))
        >>> pairnn.cholesky_solve(pairnn.full((1, 1), 8 + 4j), L)
        tensor([[[2., 1.]]])
    """
    _check_system("cholesky_solve", True, input2=input2, input=input)
    B, L = widen(input), widen(adjoint(input2) if upper else input2)
    if is_onnx_export():
        X = _substitute(adjoint(L), _substitute(L, B, upper=False), upper=True)
    elif is_real_only():
        # Turning its columns keeps L L^H, and with a real diagonal the real matrix is triangular.
        turns = conj(sgn(diagonal(L.detach(), 0, -2, -1))).unsqueeze(-3)
        X = from_columns(torch.cholesky_solve(to_columns(B), to_blocks(product(L, turns))))
    else:
        X = as_pair(torch.cholesky_solve(as_native(B), as_native(L)))
    return X.to(result_dtype([input, input2]))
