"""Records of `pairnn.linalg`."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from pairnn import linalg

from .._record import Record
from .._samples import BATCH, pair, sample
from ._common import native


def _spread(z: Tensor) -> Tensor:
    """Well-conditioned matrices whose singular values lie apart."""
    m, n = z.shape[-2:]
    return z / 4 + torch.eye(m, n) * torch.arange(2, 2 * n + 1, 2)


def _pivoting(z: Tensor) -> Tensor:
    return 1j * _spread(z).flip(-1)


def _positive(z: Tensor) -> Tensor:
    return _spread(z + z.mH)


def _factor(z: Tensor) -> Tensor:
    return (1 + 1j) * _spread(z).tril()


def _eig_summary(w: Tensor, V: Tensor) -> tuple[Tensor, ...]:
    # Weights that tell the eigenvalues apart make the sums independent of their order.
    weights = torch.stack((w / 4, (w / 4) ** 2, (w / 4) ** 3), dim=-2)
    return weights.sum(-1), (V.unsqueeze(-3) * weights.unsqueeze(-2)) @ V.mH.unsqueeze(-3)


def _outer_products(columns: Tensor, rows: Tensor) -> Tensor:
    """Column k times row k, for each k: the arbitrary phases cancel."""
    return columns.mT.unsqueeze(-1) * rows.unsqueeze(-2)


def _eigh_summary(w: Tensor, V: Tensor) -> tuple[Tensor, ...]:
    V = V if V.is_complex() else native(V)  # ONNX Runtime is compared with eager's pairs
    return w, _outer_products(V, V.mH)


def _svd_summary(U: Tensor, S: Tensor, Vh: Tensor) -> tuple[Tensor, ...]:
    k = S.shape[-1]
    # Nothing but unitarity fixes the further vectors of `full_matrices`, which take no gradient.
    grams = (U.mH @ U).detach(), (Vh @ Vh.mH).detach()
    return S, _outer_products(U[..., :k], Vh[..., :k, :]), *grams


_SQUARE = pair(BATCH, 3, 3, domain=_pivoting)
_POSITIVE, _SMALL_POSITIVE = pair(BATCH, 3, 3, domain=_positive), pair(2, 2, domain=_positive)
_TALL, _WIDE = pair(BATCH, 5, 2, domain=_spread), pair(2, 3, domain=_spread)
_COMPLEX_KERNEL = {"real_only": "it needs torch's complex kernel"}
_DECOMPOSITION_GAPS = {**_COMPLEX_KERNEL, "onnx": "ONNX has no matrix decompositions"}
_TRIANGULAR, _FACTOR = pair(BATCH, 3, 3, domain=_spread), pair(BATCH, 3, 3, domain=_factor)
_SQUARES = [sample(_SQUARE), sample(pair(2, 2, domain=_pivoting)), sample(pair(1, 1))]

RECORDS = [
    Record(
        "linalg.vector_norm",
        linalg.vector_norm,
        torch.linalg.vector_norm,
        [
            sample(pair(BATCH, 5, 2), dim=-1),
            sample(pair(2, 3, 2), 3, (0, -1), True),
            *[sample(pair(3, 2), ord) for ord in (0, 0.5, 1, -2, math.inf, -math.inf)],
            sample(pair()),
        ],
        symmetry="invariant",
    ),
    Record(
        "linalg.solve",
        linalg.solve,
        torch.linalg.solve,
        [
            sample(_SQUARE, pair(BATCH, 3, 2)),
            sample(_SQUARE, pair(BATCH, 3)),
            sample(pair(2, 2, 2, domain=_pivoting), pair(2)),
            sample(pair(2, 2, domain=_pivoting), pair(BATCH, 5, 2), left=False),
        ],
        symmetry="invariant",
        singular_at_zero=True,
    ),
    Record(
        "linalg.inv",
        linalg.inv,
        torch.linalg.inv,
        [sample(_SQUARE), sample(pair(2, 2, domain=_pivoting))],
        singular_at_zero=True,
    ),
    Record(
        "linalg.cholesky",
        linalg.cholesky,
        torch.linalg.cholesky,
        [sample(_POSITIVE), sample(_SMALL_POSITIVE, upper=True)],
        singular_at_zero=True,
    ),
    Record(
        "linalg.eigh",
        linalg.eigh,
        torch.linalg.eigh,
        [sample(_POSITIVE), sample(_SMALL_POSITIVE, "U")],
        summary=_eigh_summary,
        singular_at_zero=True,
        gaps=_COMPLEX_KERNEL,
    ),
    Record(
        "linalg.svd",
        linalg.svd,
        torch.linalg.svd,
        [sample(_TALL, full_matrices=False), sample(_WIDE)],
        summary=_svd_summary,
        singular_at_zero=True,
        gaps=_DECOMPOSITION_GAPS,
    ),
    Record(
        "linalg.qr",
        linalg.qr,
        torch.linalg.qr,
        [sample(_TALL), sample(_WIDE, "complete")],
        summary=lambda Q, R: (_outer_products(Q, R), R.abs()),
        singular_at_zero=True,
        gaps=_DECOMPOSITION_GAPS,
    ),
    Record(
        "linalg.eig",
        linalg.eig,
        torch.linalg.eig,
        [sample(_TRIANGULAR), sample(pair(2, 2, domain=_spread))],
        summary=_eig_summary,
        singular_at_zero=True,
        gaps=_DECOMPOSITION_GAPS,
    ),
    Record(
        "linalg.eigvalsh",
        linalg.eigvalsh,
        torch.linalg.eigvalsh,
        [sample(_POSITIVE), sample(pair(2, 2, domain=_spread), "U")],
    ),
    Record(
        "linalg.svdvals",
        linalg.svdvals,
        torch.linalg.svdvals,
        [sample(_TALL), sample(_WIDE)],
        symmetry="invariant",
    ),
    Record(
        "linalg.pinv",
        linalg.pinv,
        torch.linalg.pinv,
        [
            sample(_TALL),
            sample(_WIDE, atol=3.0),
            sample(_WIDE, 0.7),
            sample(_SMALL_POSITIVE, hermitian=True),
        ],
    ),
    Record(
        "linalg.lstsq",
        linalg.lstsq,
        torch.linalg.lstsq,
        [
            sample(_TALL, pair(BATCH, 5, 4), driver="gelsd"),
            sample(_TALL, pair(BATCH, 5), driver="gels"),
            sample(_WIDE, pair(2), driver="gelsy"),
        ],
        symmetry="invariant",
    ),
    Record("linalg.det", linalg.det, torch.linalg.det, _SQUARES),
    Record("linalg.slogdet", linalg.slogdet, torch.linalg.slogdet, _SQUARES, singular_at_zero=True),
    Record(
        "linalg.matrix_exp",
        linalg.matrix_exp,
        torch.linalg.matrix_exp,
        [sample(pair(BATCH, 3, 3)), sample(pair(2, 2))],
    ),
    Record(
        "linalg.solve_triangular",
        linalg.solve_triangular,
        torch.linalg.solve_triangular,
        [
            sample(_TRIANGULAR, pair(BATCH, 3, 2), upper=True),
            sample(_TRIANGULAR, pair(2, 3), upper=True, left=False),
            sample(pair(2, 2), pair(BATCH, 2, 2), upper=False, unitriangular=True),
        ],
        singular_at_zero=True,
    ),
    Record(
        "linalg.cholesky_solve",
        linalg.cholesky_solve,
        # Before 2.16, torch's gradient also reaches the triangle that is not read.
        lambda B, L, upper=False: torch.cholesky_solve(B, L.triu() if upper else L.tril(), upper),
        [
            sample(pair(BATCH, 3, 2), _FACTOR),
            sample(pair(BATCH, 2, 2), pair(2, 2, domain=lambda z: _factor(z).mH), upper=True),
        ],
        covers=["cholesky_solve"],
        singular_at_zero=True,
    ),
    Record(
        "linalg.matrix_norm",
        linalg.matrix_norm,
        torch.linalg.matrix_norm,
        [
            sample(pair(BATCH, 5, 2), 1),
            sample(pair(2, 3, 2), dim=(0, -1), keepdim=True),
            sample(pair(2, 4, 3), -math.inf, (-1, 0), True),
            *[sample(_WIDE, ord) for ord in ("nuc", 2, -2, -1, math.inf)],
        ],
        symmetry="invariant",
    ),
    Record(
        "linalg.norm",
        linalg.norm,
        torch.linalg.norm,
        [
            sample(pair(BATCH, 5, 2), dim=(1, 2)),
            sample(pair(2, 3, 2), keepdim=True),
            sample(pair(2, 3, 2), 3, -1),
            sample(pair(2), 1),
            sample(_WIDE, 2),
            sample(pair()),
        ],
        symmetry="invariant",
    ),
    Record(
        "linalg.vecdot",
        linalg.vecdot,
        torch.linalg.vecdot,
        [sample(pair(BATCH, 1, 5), pair(2, 5)), sample(pair(2, 3), pair(3), dim=0)],
        symmetry="invariant",
    ),
]
