"""Eigenvalue, singular-value and QR decompositions."""

from __future__ import annotations

from typing import NamedTuple

import torch

from .._core.checks import check_choice
from .._core.layout import as_native, as_pair
from .._core.operation import operation
from .._core.paths import is_onnx_export, is_real_only
from .._core.precision import widen
from .._core.types import Pair, RealTensor
from .._tensor.products import check_matrices
from . import _derivatives, _jacobi
from ._embedding import to_blocks, with_real_diagonal
from ._matrices import check_square, hermitian_from, with_hermitian_tangent

_TRIANGLES = ("L", "U", "l", "u")


class EigResult(NamedTuple):
    eigenvalues: Pair
    eigenvectors: Pair


class EighResult(NamedTuple):
    eigenvalues: RealTensor
    eigenvectors: Pair


class SVDResult(NamedTuple):
    U: Pair
    S: RealTensor
    Vh: Pair


class QRResult(NamedTuple):
    Q: Pair
    R: Pair


def _once_each(values: RealTensor) -> RealTensor:
    """The real matrix has each value twice. Only their mean has a derivative."""
    return (values[..., ::2] + values[..., 1::2]) / 2


@operation
def eig(input: Pair) -> EigResult:
    """A = V diag(w) V^-1 for `(*, n, n, 2)` matrices.

    Returns the named tuple `(eigenvalues, eigenvectors)`: `(*, n, 2)` in no particular order, and
    the columns of `(*, n, n, 2)`, which have unit length and an arbitrary phase.
    """
    check_square("eig", input, "input")
    w, V = _derivatives.eig(as_native(widen(input)), input.dtype)
    return EigResult(as_pair(w).to(input.dtype), as_pair(V).to(input.dtype))


@operation
def eigh(A: Pair, UPLO: str = "L") -> EighResult:
    """A = V diag(w) V^H for Hermitian `(*, n, n, 2)` matrices, of which triangle `UPLO` is read.

    Returns the named tuple `(eigenvalues, eigenvectors)`: real `(*, n)` in ascending order, and
    the columns of `(*, n, n, 2)`. Each eigenvector's phase is arbitrary, and so is the basis for a
    repeated eigenvalue. Gradients are finite there, and take that basis not to turn.

    Examples:
        >>> A = pairnn.from_complex(torch.tensor([[2, 1j], [-1j, 2]]))
        >>> pairnn.linalg.eigh(A).eigenvalues
        tensor([1., 3.])
    """
    check_square("eigh", A)
    check_choice("eigh", "UPLO", UPLO, _TRIANGLES)
    if is_onnx_export():
        w, V = _jacobi.eigh(hermitian_from(widen(A), UPLO in "Uu"))
    else:
        w, vectors = _derivatives.eigh(as_native(widen(A)), A.dtype, UPLO)
        V = as_pair(vectors)
    return EighResult(w.to(A.dtype), V.to(A.dtype))


@operation
def eigvalsh(input: Pair, UPLO: str = "L") -> RealTensor:
    """The eigenvalues of `eigh` alone: `(*, n, n, 2)` to real `(*, n)`, in ascending order."""
    check_square("eigvalsh", input, "input")
    check_choice("eigvalsh", "UPLO", UPLO, _TRIANGLES)
    if is_onnx_export():
        return eigh(input, UPLO).eigenvalues
    A = widen(input)
    if is_real_only():
        w, _ = _derivatives.eigh(to_blocks(with_real_diagonal(A)), A.dtype, UPLO)
        return _once_each(w).to(input.dtype)
    return torch.linalg.eigvalsh(as_native(with_hermitian_tangent(A)), UPLO).to(input.dtype)


@operation
def svd(A: Pair, full_matrices: bool = True, *, driver: str | None = None) -> SVDResult:
    """A = U diag(S) Vh for `(*, m, n, 2)` matrices, as the named tuple `(U, S, Vh)`.

    `S` is real, `(*, k)` with k = min(m, n), and descending. `U` is `(*, m, m, 2)` and `Vh` is
    `(*, n, n, 2)`, or without `full_matrices` `(*, m, k, 2)` and `(*, k, n, 2)`. The phase of each
    pair of singular vectors is arbitrary, and repeated or zero values are treated as in `eigh`.
    `driver` picks a cuSOLVER method, as in torch.
    """
    check_matrices("svd", "A", A)
    U, S, Vh = _derivatives.svd(as_native(widen(A)), A.dtype, full_matrices, driver)
    return SVDResult(as_pair(U).to(A.dtype), S.to(A.dtype), as_pair(Vh).to(A.dtype))


@operation
def svdvals(A: Pair, *, driver: str | None = None) -> RealTensor:
    """The singular values alone: `(*, m, n, 2)` to real `(*, min(m, n))`, in descending order.

    Examples:
        >>> pairnn.linalg.svdvals(pairnn.from_complex(torch.tensor([[0, 2j], [-3, 0]])))
        tensor([3., 2.])
    """
    check_matrices("svdvals", "A", A)
    matrix = widen(A)
    if is_onnx_export():
        return _jacobi.svdvals(matrix).to(A.dtype)
    if is_real_only():
        _, S, _ = _derivatives.svd(to_blocks(matrix), matrix.dtype, False, driver)
        return _once_each(S).to(A.dtype)
    return torch.linalg.svdvals(as_native(matrix), driver=driver).to(A.dtype)


@operation
def qr(A: Pair, mode: str = "reduced") -> QRResult:
    """A = Q R for `(*, m, n, 2)` matrices, as the named tuple `(Q, R)`.

    `Q` has orthonormal columns, and `R` is upper triangular with a real diagonal. They are
    `(*, m, k, 2)` and `(*, k, n, 2)`, where k is min(m, n) for `mode="reduced"` and m for
    `"complete"`. With `"r"`, `Q` is empty and there is no gradient.
    """
    check_matrices("qr", "A", A)
    check_choice("qr", "mode", mode, ("reduced", "complete", "r"))
    Q, R = torch.linalg.qr(as_native(widen(A)), mode)
    return QRResult(as_pair(Q).to(A.dtype), as_pair(R).to(A.dtype))
