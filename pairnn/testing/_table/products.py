"""Records of matrix products, contractions and diagonals."""

from __future__ import annotations

import torch

import pairnn

from .._record import Record
from .._samples import BATCH, pair, sample

_COUNTS = torch.tensor([1, 3, 0, 2])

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
    ),
    Record(
        "vdot",
        pairnn.vdot,
        torch.vdot,
        [sample(pair(5), pair(5)), sample(pair(2), pair(2))],
        symmetry="invariant",
    ),
    Record(
        "tensordot",
        pairnn.tensordot,
        torch.tensordot,
        [
            sample(pair(BATCH, 5, 2), pair(5, 2, 4)),
            sample(pair(2, 3, 4), pair(4, 5, 1), ([-1, 0], [0, -1])),
            sample(pair(2), pair(), 0),
        ],
    ),
    Record(
        "kron",
        pairnn.kron,
        torch.kron,
        [
            sample(pair(BATCH, 2, 3), pair(4, 2)),
            sample(pair(2), pair(2, 3)),
            sample(pair(), pair()),
        ],
    ),
    Record(
        "cov",
        pairnn.cov,
        torch.cov,
        [
            sample(pair(3, 7)),
            sample(pair(5), correction=0),
            sample(pair(2, 4), fweights=_COUNTS),
            sample(pair(2, 4), fweights=_COUNTS, aweights=torch.tensor([0.5, 2.0, 1.0, 0.25])),
        ],
        symmetry="invariant",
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
