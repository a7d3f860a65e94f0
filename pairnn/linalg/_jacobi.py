"""Singular values and Hermitian eigenvalues by Jacobi's rotations, for ONNX, which has neither.

A graph cannot stop when it has converged, so the number of sweeps is fixed by the size.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor

from .._core.layout import join, parts
from .._core.types import Pair, RealTensor
from .._tensor.creation import eye
from .._tensor.products import adjoint, matmul
from .._tensor.reductions import root_sum_square

_LARGEST = 32  # the number of sweeps is known to suffice up to here


def _tournament(n: int) -> list[list[int]]:
    """Each round's partner for each of n players, so that all meet. One who rests has itself."""
    circle = n - 1 + n % 2
    rounds = []
    for k in range(circle):
        partners = [(2 * k - i) % circle for i in range(circle)]
        if circle < n:
            partners[k] = circle
            partners.append(k)
        rounds.append(partners)
    return rounds


def _rotate(x: Pair, partners: Tensor, order: RealTensor, length: int, gentle: bool) -> Pair:
    """Turn each row and its partner, so that their first `length` values become orthogonal.

    `order` is 1 for the earlier of two partners, -1 for the later, and 0 for a row that rests.
    """
    y = x.index_select(-3, partners)
    re, im = parts(y)
    iy = join(-im, re)
    power, a, b = [(x * z).narrow(-2, 0, length).sum((-2, -1), keepdim=True) for z in (x, y, iy)]
    # Partners must agree on the angle, also where rounding alone decides it.
    a, b = (a + a.index_select(-3, partners)) / 2, (b - b.index_select(-3, partners)) / 2
    excess = (power.index_select(-3, partners) - power) / 2
    floor = (torch.finfo(x.dtype).eps / 100) ** 2  # such short rows are rounding errors
    divisor = (excess.abs() + (excess * excess + a * a + b * b).sqrt()).clamp_min(floor)
    gain = torch.where(excess == 0, order, excess.sign()) / divisor
    if gentle:
        gain = gain.masked_fill(divisor > 2.02 * excess.abs(), 0)  # angles above 0.1
    a, b = gain * a, gain * b  # the tangent of the angle, with a phase
    return (x - a * y - b * iy) / (1 + a * a + b * b).sqrt()


def _orthogonal_rows(A: Pair) -> tuple[RealTensor, Pair, Pair]:
    """`(S, W, Q)` with Q A = diag(S) W, for m <= n. Q is unitary, and W has orthonormal rows."""
    m, n = A.shape[-3:-1]
    if m > _LARGEST:
        raise ValueError(
            f"linalg: eigenvalues, singular values and pseudoinverses export to ONNX only for "
            f"matrices whose shorter side is at most {_LARGEST}, but it is {m}. "
            "Compute them outside the exported model."
        )
    size = A.abs().amax((-3, -2, -1), keepdim=True)
    size = size.masked_fill(size == 0, 1)
    identity = eye(m, dtype=A.dtype, device=A.device).expand(*A.shape[:-2], m, 2)
    x = torch.cat((A / size, identity), dim=-2)
    rounds = [torch.tensor(partners, device=A.device) for partners in _tournament(m)]
    orders = [(p - torch.arange(m, device=A.device)).sign().to(A.dtype) for p in rounds]
    sweeps = (4 if A.dtype == torch.float64 else 2) * math.ceil(math.log2(m)) + 2
    for left in range(sweeps, 0, -1):
        # Rows of equal length turn by wide angles for ever, and so undo the sweep's other work.
        # Some late sweeps leave them alone.
        gentle = m > 2 and left % 2 == 0 and left <= max(4, sweeps // 2)
        for partners, order in zip(rounds, orders, strict=True):
            x = _rotate(x, partners, order.view(m, 1, 1), n, gentle)
    # Rounding lets the rows drift in length, and those of Q show by how much.
    x = x / x[..., n:, :].square().sum((-2, -1), keepdim=True).sqrt()
    S = x[..., :n, :].square().sum((-2, -1), keepdim=True).sqrt()
    return (S * size).flatten(-3), x[..., :n, :] / S.masked_fill(S == 0, 1), x[..., n:, :]


def svdvals(A: Pair) -> RealTensor:
    S, _, _ = _orthogonal_rows(adjoint(A) if A.shape[-3] > A.shape[-2] else A)
    return S.sort(descending=True).values


def pinv(A: Pair, atol: RealTensor, rtol: RealTensor) -> Pair:
    if A.shape[-3] > A.shape[-2]:
        return adjoint(pinv(adjoint(A), atol, rtol))
    S, W, Q = _orthogonal_rows(A)
    least = torch.maximum(atol.unsqueeze(-1), rtol.unsqueeze(-1) * S.amax(-1, keepdim=True))
    return matmul(adjoint(W), Q / S.masked_fill(least >= S, math.inf)[..., None, None])


def eigh(A: Pair) -> tuple[RealTensor, Pair]:
    """For a matrix that is Hermitian in both triangles."""
    # With no eigenvalue negative, they are the singular values.
    shift = root_sum_square(A, (A.ndim - 3, A.ndim - 2), keepdim=True).unsqueeze(-1)
    _, _, Q = _orthogonal_rows(A + shift * eye(A.shape[-2], dtype=A.dtype, device=A.device))
    w, order = (matmul(Q, A) * Q).sum((-2, -1)).sort()
    return w, adjoint(Q.gather(-3, order[..., None, None].expand_as(Q)))
