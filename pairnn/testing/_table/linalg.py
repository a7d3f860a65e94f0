"""Records of `pairnn.linalg`."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from pairnn import linalg

from .._record import Record
from .._samples import BATCH, pair, sample


def _spread(z: Tensor) -> Tensor:
    """Well-conditioned matrices whose singular values lie apart."""
    m, n = z.shape[-2:]
    return z / 4 + torch.eye(m, n) * torch.arange(2, 2 * n + 1, 2)


def _pivoting(z: Tensor) -> Tensor:
    return 1j * _spread(z).flip(-1)


def _positive(z: Tensor) -> Tensor:
    return _spread(z + z.mH)


def _outer_products(columns: Tensor, rows: Tensor) -> Tensor:
    """Column k times row k, for each k: the arbitrary phases cancel."""
    return columns.mT.unsqueeze(-1) * rows.unsqueeze(-2)


def _svd_summary(U: Tensor, S: Tensor, Vh: Tensor) -> tuple[Tensor, ...]:
    k = S.shape[-1]
    # Nothing but unitarity fixes the further vectors of `full_matrices`, which take no gradient.
    grams = (U.mH @ U).detach(), (Vh @ Vh.mH).detach()
    return S, _outer_products(U[..., :k], Vh[..., :k, :]), *grams


_SQUARE = pair(BATCH, 3, 3, domain=_pivoting)
_POSITIVE, _SMALL_POSITIVE = pair(BATCH, 3, 3, domain=_positive), pair(2, 2, domain=_positive)
_TALL, _WIDE = pair(BATCH, 5, 2, domain=_spread), pair(2, 3, domain=_spread)
_DECOMPOSITION_GAPS = {
    "real_only": "it needs torch's complex kernel",
    "onnx": "ONNX has no matrix decompositions",
}
_SVD_GAPS = dict.fromkeys(
    ("meta", "func", "batched_gradients", "compile", "inductor"),
    "torch's backward reads values, to check the phases",
)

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
        summary=lambda w, V: (w, _outer_products(V, V.mH)),
        singular_at_zero=True,
        gaps=_DECOMPOSITION_GAPS,
    ),
    Record(
        "linalg.svd",
        linalg.svd,
        torch.linalg.svd,
        [sample(_TALL, full_matrices=False), sample(_WIDE)],
        summary=_svd_summary,
        singular_at_zero=True,
        gaps=_DECOMPOSITION_GAPS | _SVD_GAPS,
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
]
