"""Eigenvalue and singular-value decompositions whose derivatives hold at repeated values.

Vectors i and j turn into each other at a rate with the gap between their values as its divisor.
Where the two values are equal, a loss that is well defined does not feel that turn: its term is
0 / 0, or rounding error over rounding error. It is left out here, or replaced by its limit.

Everything in this file works on torch's own tensors, complex or real.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._core.paths import is_plain_backward
from .._core.precision import no_autocast

_ROUNDINGS = 4  # how many times eps a value or a gradient may be off, relative to its scale


def _gaps(values: Tensor) -> Tensor:
    """values[j] - values[i] at (i, j)."""
    return values.unsqueeze(-2) - values.unsqueeze(-1)


def _sums(values: Tensor) -> Tensor:
    return values.unsqueeze(-2) + values.unsqueeze(-1)


def _skew(X: Tensor) -> Tensor:
    return (X - X.mH) / 2


def _diagonal(X: Tensor) -> Tensor:
    return X.diagonal(0, -2, -1)


def _largest(X: Tensor) -> Tensor:
    """The largest magnitude in each row, or 0 if the rows are empty."""
    return X.abs().amax(-1) if X.shape[-1] else X.abs().sum(-1)


def _over(terms: Tensor, gaps: Tensor, values: Tensor, roundings: int = 32) -> Tensor:
    """terms / gaps, with 0 where a gap is within so many rounding errors of `values`."""
    error = torch.finfo(values.dtype).eps * _largest(values)[..., None, None]
    tied = gaps.abs() <= roundings * error
    return (terms / gaps.masked_fill(tied, 1)).masked_fill(tied, 0)


def _gradient_over(
    terms: Tensor, gaps: Tensor, values: Tensor, scale: Tensor, eps: float
) -> Tensor:
    """`_over` for a backward pass, which can see whether the loss feels a turn.

    If it does not, the term is only a rounding error of `scale`, and no small gap may magnify it.
    If it does, the term counts down to the smallest gap that the values resolve.
    """
    left_out = _left_out(terms, gaps, values, scale, eps)
    return (terms / gaps.masked_fill(left_out, 1)).masked_fill(left_out, 0)


def _left_out(terms: Tensor, gaps: Tensor, values: Tensor, scale: Tensor, eps: float) -> Tensor:
    largest = _largest(values)[..., None, None]
    tied = gaps.abs() <= _ROUNDINGS * torch.finfo(values.dtype).eps * largest
    return tied | ((gaps.abs() <= eps**0.5 * largest) & (terms.abs() < _ROUNDINGS * eps * scale))


def _turns_gradient(P: Tensor, values: Tensor, g: Tensor, scale: Tensor, eps: float) -> Tensor:
    """`_gradient_over` for orthonormal vectors, with the limit of each term that it leaves out.

    For a loss on V f(w) V^H whose gradient is M in the basis V, that limit is f' M. Among equal
    values P is 2 f M and their gradient `g` is f' diag(M), so the two diagonals give f' / 2f. Only
    their differences are used, to which a loss on the values alone adds nothing where they are
    equal. Where they are only close it does, so the limit must agree with the term that is seen.
    """
    arguments = _skew(P), _gaps(values), values, _sums(scale), eps
    unit = _sums(scale).masked_fill(_sums(scale) == 0, 1)
    steps = _gaps(_diagonal(P).real) / unit
    left_out = _left_out(*arguments) & ~torch.eye(P.shape[-1], dtype=torch.bool, device=P.device)
    flat = steps.abs() <= eps**0.5
    expected = _gaps(g) * _gaps(values) / (steps.masked_fill(flat, 1) * unit) * (P - _skew(P))
    left_out = left_out & (flat | ((expected - _skew(P)).abs() <= _ROUNDINGS * eps * unit))
    steps = steps.masked_fill(~left_out | flat, 0)
    top, bottom = _sums((_gaps(g) * steps).sum(-1)), _sums((steps * steps * unit).sum(-1))
    slope = (top / bottom.masked_fill(bottom == 0, 1)).masked_fill(~left_out, 0)
    return _gradient_over(*arguments) + slope * (P - _skew(P))


def _check_phases(op: str, overlaps: Tensor, scale: Tensor) -> None:
    """Refuse, as torch does, a loss that changes when a vector is turned by a phase."""
    readable = overlaps.is_complex() and not overlaps.is_meta and is_plain_backward(overlaps)
    if readable and (_diagonal(overlaps).imag.abs() > 0.01 + 0.05 * scale).any():
        raise RuntimeError(
            f"{op}: the loss depends on the phase of an eigenvector or singular vector v. That "
            "phase is arbitrary, so the loss has no gradient. Use magnitudes, or products in which "
            "the phases cancel, such as v v^H."
        )


class _Decomposition(torch.autograd.Function):
    """Takes `(A, eps, *options)`, where `eps` is the precision in which gradients come back."""

    generate_vmap_rule = True

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.eps = inputs[1]
        ctx.save_for_backward(*output)
        if not torch.compiler.is_compiling():
            ctx.save_for_forward(*output)


class _Eigh(_Decomposition):
    @staticmethod
    def forward(A: Tensor, eps: float, UPLO: str) -> tuple[Tensor, Tensor]:
        w, V = torch.linalg.eigh(A, UPLO)
        return w, V

    @staticmethod
    def backward(ctx: Any, gw: Tensor, gV: Tensor) -> tuple[Tensor, None, None]:
        w, V = ctx.saved_tensors
        with no_autocast(V):
            P, scale = V.mH @ gV, _largest(gV.mT)
            _check_phases("eigh", P, scale)
            core = gw.diag_embed() + _turns_gradient(P, w, gw, scale, ctx.eps)
            return V @ core @ V.mH, None, None


class _EighWithTangents(_Eigh):
    @staticmethod
    def jvp(ctx: Any, dA: Tensor, *_: None) -> tuple[Tensor, Tensor]:
        w, V = ctx.saved_tensors
        with no_autocast(V):
            M = V.mH @ (dA - _skew(dA)) @ V
            return _diagonal(M).real, V @ _over(M, _gaps(w), w)


class _Eig(_Decomposition):
    @staticmethod
    def forward(A: Tensor, eps: float) -> tuple[Tensor, Tensor]:
        w, V = torch.linalg.eig(A)
        return w, V

    @staticmethod
    def backward(ctx: Any, gw: Tensor, gV: Tensor) -> tuple[Tensor, None]:
        w, V = ctx.saved_tensors
        P, scale = V.mH @ gV, _largest(gV.mT)
        _check_phases("eig", P, scale)
        P = P - V.mH @ V * _diagonal(P).real.unsqueeze(-2)  # the vectors keep unit length
        core = gw.diag_embed() + _gradient_over(P, _gaps(w).conj(), w, _sums(scale), ctx.eps)
        return torch.linalg.solve(V.mH, core @ V.mH), None


class _EigWithTangents(_Eig):
    @staticmethod
    def jvp(ctx: Any, dA: Tensor, *_: None) -> tuple[Tensor, Tensor]:
        w, V = ctx.saved_tensors
        M = torch.linalg.solve(V, dA @ V)
        dV = V @ _over(M, _gaps(w), w)
        return _diagonal(M), dV - V * (V.conj() * dV).real.sum(-2, keepdim=True)


def _split(U: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The columns that have a singular value, and the further ones of `full_matrices`."""
    return U.narrow(-1, 0, k), U.narrow(-1, k, U.shape[-1] - k)


def _outward_gradient(U: Tensor, gU: Tensor, S: Tensor, eps: float) -> Tensor:
    """The gradient of A V that comes from turning singular vectors out of their span."""
    k = S.shape[-1]
    if U.shape[-2] == k:
        return torch.zeros_like(U)
    (U, rest), (gU, g_rest) = _split(U, k), _split(gU, k)
    terms = gU - U @ (U.mH @ gU) - rest @ (g_rest.mH @ U)
    return _gradient_over(terms, S.unsqueeze(-2), S, _largest(gU.mT).unsqueeze(-2), eps)


def _vector_tangents(U: Tensor, turns: Tensor, dAV: Tensor, S: Tensor) -> Tensor:
    U, rest = _split(U, S.shape[-1])
    outward = _over(dAV - U @ (U.mH @ dAV), S.unsqueeze(-2), S)
    return torch.cat((U @ turns + outward, -U @ (outward.mH @ rest)), dim=-1)


class _Svd(_Decomposition):
    @staticmethod
    def forward(A: Tensor, eps: float, full: bool, driver: str | None) -> tuple[Tensor, ...]:
        U, S, Vh = torch.linalg.svd(A, full, driver=driver)
        return U, S, Vh

    @staticmethod
    def backward(ctx: Any, gU: Tensor, gS: Tensor, gVh: Tensor) -> tuple[Tensor | None, ...]:
        U, S, Vh = ctx.saved_tensors
        with no_autocast(U):
            left = _outward_gradient(U, gU, S, ctx.eps)
            right = _outward_gradient(Vh.mH, gVh.mH, S, ctx.eps)
            U, gU, V, gV = [_split(X, S.shape[-1])[0] for X in (U, gU, Vh.mH, gVh.mH)]
            P, Q, scale = U.mH @ gU, V.mH @ gV, _largest(gU.mT) + _largest(gV.mT)
            _check_phases("svd", P + Q, scale)
            together = _turns_gradient(P + Q, S, gS, scale, ctx.eps)
            apart = _gradient_over(_skew(P - Q), _sums(S), S, _sums(scale), ctx.eps)
            core = gS.diag_embed() + together + apart
            return (U @ core + left) @ V.mH + U @ right.mH, None, None, None


class _SvdWithTangents(_Svd):
    @staticmethod
    def jvp(ctx: Any, dA: Tensor, *_: None) -> tuple[Tensor, ...]:
        U, S, Vh = ctx.saved_tensors
        with no_autocast(U):
            thin_U, thin_V = [_split(X, S.shape[-1])[0] for X in (U, Vh.mH)]
            M = thin_U.mH @ dA @ thin_V
            together, apart = _over(M - _skew(M), _gaps(S), S), _over(_skew(M), _sums(S), S)
            dU = _vector_tangents(U, together + apart, dA @ thin_V, S)
            dV = _vector_tangents(Vh.mH, together - apart, dA.mH @ thin_U, S)
            return dU, _diagonal(M).real, dV.mH.resolve_conj()


def _precision(dtype: torch.dtype) -> float:
    """Half precision rounds a gradient once, where the working precision piles up errors."""
    return torch.finfo(dtype).eps / (_ROUNDINGS if dtype.itemsize == 2 else 1)


# torch.compile refuses a Function that has a forward mode, so each comes without one too.


def eigh(A: Tensor, dtype: torch.dtype, UPLO: str) -> tuple[Tensor, Tensor]:
    """`torch.linalg.eigh`, for a caller who will round the results to `dtype`."""
    function = _Eigh if torch.compiler.is_compiling() else _EighWithTangents
    return function.apply(A, _precision(dtype), UPLO)


def eig(A: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    function = _Eig if torch.compiler.is_compiling() else _EigWithTangents
    return function.apply(A, _precision(dtype))


def svd(A: Tensor, dtype: torch.dtype, full: bool, driver: str | None) -> tuple[Tensor, ...]:
    function = _Svd if torch.compiler.is_compiling() else _SvdWithTangents
    return function.apply(A, _precision(dtype), full, driver)
