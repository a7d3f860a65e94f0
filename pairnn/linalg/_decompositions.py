"""Eigenvalue, singular-value and QR decompositions. They need torch's complex kernels."""

from __future__ import annotations

import torch
from torch import Tensor

from .._core.checks import check_choice
from .._core.layout import as_complex, as_pair
from .._core.operation import operation
from .._core.precision import widen
from .._core.types import Pair, RealTensor
from .._tensor.products import check_matrices
from ._matrices import check_square, with_hermitian_tangent


def _is_rounded(A: Pair, vectors: Tensor) -> bool:
    """Whether gradients will come back to `vectors` through half precision."""
    return vectors.requires_grad and A.dtype in (torch.float16, torch.bfloat16)


def _phase_lock(vectors: Tensor) -> Tensor:
    """For each column a factor equal to 1, whose derivative cancels that of the column's phase.

    torch's backward raises if the loss depends on these arbitrary phases, and would take the
    rounding errors of half precision for such a dependence.
    """
    drift = (vectors.detach().conj() * vectors).sum(-2, keepdim=True).imag
    return torch.exp(-1j * (drift - drift.detach()))


@operation
def eigh(A: Pair, UPLO: str = "L") -> tuple[RealTensor, Pair]:
    """A = V diag(w) V^H for Hermitian `(*, n, n, 2)` matrices, of which triangle `UPLO` is read.

    Returns the named tuple `(eigenvalues, eigenvectors)`: real `(*, n)` in ascending order, and
    the columns of `(*, n, n, 2)`. Each eigenvector's phase is arbitrary.

    Examples:
        >>> A = pairnn.from_complex(torch.tensor([[2, 1j], [-1j, 2]]))
        >>> pairnn.linalg.eigh(A).eigenvalues
        tensor([1., 3.])
    """
    check_square("eigh", A)
    check_choice("eigh", "UPLO", UPLO, ("L", "U", "l", "u"))
    w, V = torch.linalg.eigh(as_complex(with_hermitian_tangent(widen(A))), UPLO)
    if _is_rounded(A, V):
        V = V * _phase_lock(V)
    return torch.return_types.linalg_eigh((w.to(A.dtype), as_pair(V).to(A.dtype)))  # type: ignore[attr-defined]


@operation
def svd(
    A: Pair, full_matrices: bool = True, *, driver: str | None = None
) -> tuple[Pair, RealTensor, Pair]:
    """A = U diag(S) Vh for `(*, m, n, 2)` matrices, as the named tuple `(U, S, Vh)`.

    `S` is real, `(*, k)` with k = min(m, n), and descending. `U` is `(*, m, m, 2)` and `Vh` is
    `(*, n, n, 2)`, or without `full_matrices` `(*, m, k, 2)` and `(*, k, n, 2)`. The phase of each
    pair of singular vectors is arbitrary. `driver` picks a cuSOLVER method, as in torch.
    """
    check_matrices("svd", "A", A)
    U, S, Vh = torch.linalg.svd(as_complex(widen(A)), full_matrices, driver=driver)
    if _is_rounded(A, U):
        k = S.shape[-1]
        lock = _phase_lock(U[..., :k])
        U = torch.cat((U[..., :k] * lock, U[..., k:]), dim=-1)
        Vh = torch.cat((Vh[..., :k, :] * lock.mH, Vh[..., k:, :]), dim=-2)
    results = as_pair(U).to(A.dtype), S.to(A.dtype), as_pair(Vh).to(A.dtype)
    return torch.return_types.linalg_svd(results)  # type: ignore[attr-defined]


@operation
def qr(A: Pair, mode: str = "reduced") -> tuple[Pair, Pair]:
    """A = Q R for `(*, m, n, 2)` matrices, as the named tuple `(Q, R)`.

    `Q` has orthonormal columns, and `R` is upper triangular with a real diagonal. They are
    `(*, m, k, 2)` and `(*, k, n, 2)`, where k is min(m, n) for `mode="reduced"` and m for
    `"complete"`. With `"r"`, `Q` is empty and there is no gradient.
    """
    check_matrices("qr", "A", A)
    check_choice("qr", "mode", mode, ("reduced", "complete", "r"))
    Q, R = torch.linalg.qr(as_complex(widen(A)), mode)
    return torch.return_types.linalg_qr((as_pair(Q).to(A.dtype), as_pair(R).to(A.dtype)))  # type: ignore[attr-defined]
