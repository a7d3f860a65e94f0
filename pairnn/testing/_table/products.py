"""Records of matrix products, contractions and diagonals."""

from __future__ import annotations

import torch

import pairnn

from .._record import Record
from .._samples import BATCH, pair, sample

RECORDS = [
    Record(
        "matmul",
        pairnn.matmul,
        torch.matmul,
        [
            sample(pair(BATCH, 1, 5, 2), pair(4, 2, 3)),
            sample(pair(BATCH, 2, 5), pair(5)),
            sample(pair(5), pair(BATCH, 5, 2)),
            sample(pair(2), pair(2)),
        ],
        matrix_product=True,
    ),
    Record(
        "einsum",
        pairnn.einsum,
        torch.einsum,
        [
            sample("...ij,jk,k->...i", pair(BATCH, 5, 2), pair(2, 4), pair(4)),
            sample("ba,aC", pair(2, 3), pair(3, 5)),
            sample("iij,...j,->j...", pair(2, 2, 3), pair(2, 1), pair()),
        ],
        matrix_product=True,
    ),
    Record(
        "vdot",
        pairnn.vdot,
        torch.vdot,
        [sample(pair(5), pair(5)), sample(pair(2), pair(2))],
        symmetry="invariant",
        matrix_product=True,
    ),
    Record("outer", pairnn.outer, torch.outer, [sample(pair(BATCH), pair(2))]),
    Record(
        "adjoint", pairnn.adjoint, torch.adjoint, [sample(pair(BATCH, 5, 2)), sample(pair(2, 2))]
    ),
    Record(
        "trace",
        pairnn.trace,
        torch.trace,
        [sample(pair(3, 3)), sample(pair(2, 3))],
        symmetry="equivariant",
    ),
    Record(
        "diagonal",
        pairnn.diagonal,
        torch.diagonal,
        [sample(pair(BATCH, 5, 4), 1, -2, -1), sample(pair(2, 3, 2)), sample(pair(2, 2), -1)],
        symmetry="equivariant",
    ),
    Record(
        "diag_embed",
        pairnn.diag_embed,
        torch.diag_embed,
        [sample(pair(BATCH, 2)), sample(pair(2, 3), -1, -1, 0), sample(pair(3), 2)],
        symmetry="equivariant",
    ),
]
