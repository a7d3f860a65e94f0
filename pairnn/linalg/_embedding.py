"""Complex linear systems as real ones of twice the size.

Writing each a + bi as the block [[a, -b], [b, a]] keeps sums, products and adjoints, and so also
inverses, pseudoinverses, exponentials and Cholesky factors. Singular values, and a Hermitian
matrix's eigenvalues, come twice each.
"""

from __future__ import annotations

import torch

from .._core.layout import join, parts, split_axis
from .._core.types import Pair, RealTensor


def to_columns(X: Pair) -> RealTensor:
    """`(*, n, k, 2)` as `(*, 2n, k)`: the first column of each block, which determines it."""
    return X.transpose(-2, -1).flatten(-3, -2)


def from_columns(X: RealTensor) -> Pair:
    """The inverse of `to_columns`."""
    return split_axis(X, -2, (X.shape[-2] // 2, 2)).transpose(-2, -1).contiguous()


def to_blocks(A: Pair) -> RealTensor:
    """`(*, m, n, 2)` as `(*, 2m, 2n)`."""
    re, im = parts(A)
    return torch.stack((to_columns(A), to_columns(join(-im, re))), dim=-1).flatten(-2)


def from_blocks(A: RealTensor) -> Pair:
    """The inverse of `to_blocks`."""
    return from_columns(A[..., ::2])


def with_real_diagonal(A: Pair) -> Pair:
    index = torch.arange(A.shape[-2], device=A.device)
    imaginary = torch.arange(2, device=A.device) == 1
    return A.masked_fill((index.unsqueeze(-1) == index).unsqueeze(-1) & imaginary, 0)


def eliminate(A: RealTensor, B: RealTensor) -> RealTensor:
    """A^-1 B by Gauss-Jordan elimination with partial pivoting, for ONNX, which has no solver."""
    n = A.shape[-1]
    A, B = A + torch.zeros_like(B[..., :1]), B + torch.zeros_like(A[..., :1])  # one batch shape
    system = torch.cat((A, B), dim=-1)
    rows = torch.arange(n, device=A.device).unsqueeze(-1)
    for k in range(n):  # each step uses up the first column
        best = system[..., k:, :1].abs().argmax(-2, keepdim=True) + k
        swapped = torch.where(rows == k, best, torch.where(rows == best, k, rows))
        system = system.gather(-2, swapped.expand_as(system))
        column, rest = system[..., :1], system[..., 1:]
        pivot_row = rest[..., k : k + 1, :] / column[..., k : k + 1, :]
        system = torch.where(rows == k, pivot_row, rest - column * pivot_row)
    return system


def factorize(A: RealTensor) -> RealTensor:
    """The Cholesky factor from the lower triangle, column by column, for ONNX likewise."""
    rows = torch.arange(A.shape[-1], device=A.device).unsqueeze(-1)
    columns = []
    for k in range(A.shape[-1]):
        column = (A[..., k : k + 1] / A[..., k : k + 1, k : k + 1].sqrt()).masked_fill(rows < k, 0)
        A = A - column * column.transpose(-2, -1)
        columns.append(column)
    return torch.cat(columns, dim=-1)
