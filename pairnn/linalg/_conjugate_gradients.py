"""Conjugate gradients: solving A x = b where A is known only as a function."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from .._core import private
from .._core.checks import check_counts, check_pair, check_range, check_shape, logical_shape
from .._core.dims import resolve_dims
from .._core.layout import as_native
from .._core.operation import operation
from .._core.paths import is_compile, is_eager, is_tracing
from .._core.precision import no_autocast, result_dtype, widen
from .._core.types import Ints, Pair, RealTensor
from .._core.view import Complex, is_complex, pair_of, view_of
from .._tensor.reductions import count

Operator = Callable[[Tensor], Tensor]
Solver = Callable[[Operator, Tensor], Tensor]


def cg(
    operator: Callable[[Pair], Pair],
    b: Pair,
    x0: Pair | None = None,
    *,
    iterations: int = 10,
    dim: Ints | None = None,
    rtol: float | None = None,
    implicit: bool = False,
) -> Pair:
    """Solve `operator(x) = b` by conjugate gradients.

    It always takes `iterations` steps, so it never waits for the device. A system that has
    converged stands still for the remaining steps. The answer is as good at any scale of `b`, and
    `b = 0` gives 0. Autocast is off inside.

    Gradients reach `b`, `x0` and every tensor that `operator` uses, such as a learned weight or
    coil maps. They are those of the steps that were taken. A system that is solved to rounding gets
    the gradient of its exact solution instead, even if `b = 0`. For that the backward pass solves
    one more system, in `iterations` steps. A graph from `torch.fx` or export holds the steps alone.
    First and second derivatives work, if autograd can differentiate `operator`. Under `torch.func`
    the exact gradient takes three more solves, whose steps are stored.

    Args:
        operator: A linear function that is Hermitian and positive definite, such as
            `A^H A x + weight * x`. It gets and returns tensors of the shape and kind of `b`. It may
            use `conj` or take a real part, if it stays symmetric in the product `Re <u, v>`.
        b: The right-hand side.
        x0: The first guess, by default zero.
        iterations: How many steps to take.
        dim: The axes of one system, by default all. The other axes are a batch, which `operator`
            must not mix, and each system in it gets its own step sizes.
        rtol: A system has converged when its residual is below `rtol` times the norm of `b`. The
            default is about 1e-6, or 2e-15 in float64.
        implicit: Whether every system gets the exact solution's gradient, solved or not. No step is
            stored, so memory does not grow with `iterations`, and `x0` gets no gradient.

    Shape:
        `b`, `x0` and the result have one shape `(*, 2)`.

    Examples:
        >>> gains = torch.tensor([2.0, 4.0])
        >>> pairnn.linalg.cg(lambda x: pairnn.scale(x, gains), torch.ones(2, 2))
        tensor([[0.5000, 0.5000],
                [0.2500, 0.2500]])
    """
    if not callable(operator):
        raise TypeError(
            f"cg: `operator` must be a function, but got {type(operator).__name__}. For a matrix "
            "A, pass lambda x: pairnn.matmul(A, x), or use pairnn.linalg.solve."
        )
    check_counts("cg", iterations=iterations)
    if rtol is not None:
        check_range("cg", "rtol", rtol, 0, 1)
    if is_complex(b):  # not `takes_complex`: the operator too must get the caller's kind
        wrap = view_of if isinstance(b, Complex) else as_native
        options: Any = {"iterations": iterations, "dim": dim, "rtol": rtol, "implicit": implicit}
        return wrap(cg(lambda x: _as_pair(operator(wrap(x))), pair_of(b), x0, **options))

    x0 = _as_pair(x0)
    b = _cg(b, x0)

    def apply(x: Pair) -> Pair:
        with no_autocast(x) if isinstance(x, Tensor) else nullcontext():  # x may be torch.fx's
            return _checked_result(operator(x.to(b.dtype)), x)

    steps = partial(_steps, apply, b, x0, iterations=iterations, dim=dim, rtol=rtol)
    if not isinstance(b, Tensor) or (is_tracing() and not is_compile()):
        return steps()[0]
    if not torch.is_grad_enabled() and not private.in_forward_ad():
        return steps()[0]
    with torch.no_grad() if implicit else nullcontext():
        x, solved = steps()
    solve = partial(_solve, iterations=iterations, dim=dim, rtol=rtol if implicit else None)
    if is_compile():
        exact = x.detach()
        exact = exact + _Linear.apply(b - apply(exact), torch.zeros_like(x), partial(solve, apply))
    elif is_eager():
        exact = _with_gradients(x.detach(), apply, b, solve)
    else:
        exact = _with_derivatives(x.detach(), apply, b, solve, dim)
    return exact if implicit else torch.where(solved, exact, x)


def _as_pair(x: Any) -> Any:
    return pair_of(x) if is_complex(x) else x


# The operations below are single steps to torch.fx, which traces through the loop around them.


@operation
def _cg(b: Pair, x0: Pair | None) -> Pair:
    """`b` in the dtype of the solution. Its name is the one that errors show."""
    check_shape("cg", "x0", x0, b.shape)
    return b.to(result_dtype(b))


@operation
def _checked_result(result: Tensor, x: Pair) -> Pair:
    check_pair("cg", "operator(x)", result)
    if result.shape != x.shape:
        raise ValueError(
            f"cg: `operator` must keep the logical shape {logical_shape(x)}, but returned "
            f"{logical_shape(result)}. For a least-squares problem, solve A^H A x = A^H y."
        )
    return result


def _inner(u: Pair, v: Pair, dim: Ints | None) -> RealTensor:
    """Re <u, v> of each system, shaped to multiply a pair."""
    return (u * v).sum((*resolve_dims("cg", dim, u.ndim - 1), u.ndim - 1), keepdim=True)


def _constant(x: Tensor) -> Tensor:
    """`x.detach()`, which a batched backward pass refuses, as it does `vector_norm`."""
    return x if is_eager() and not x.requires_grad else x.detach()


def _norm(x: Pair, dims: tuple[int, ...]) -> RealTensor:
    """The norm of each system, as a constant."""
    axes, sizes = (*dims, x.ndim - 1), _constant(x).abs()
    peak = sizes.amax(axes, True) if count(x, dims) > 0 else sizes.sum(axes, True)
    return peak * (sizes / peak.masked_fill(peak == 0, 1)).square().sum(axes, True).sqrt()


def _ratio(top: RealTensor, bottom: RealTensor, valid: Tensor) -> RealTensor:
    top, bottom = top.masked_fill(~valid, 0), bottom.masked_fill(~valid, 1)
    size = _constant(bottom)
    return (top / size) / (bottom / size)  # the slope top / bottom^2 itself may overflow


@operation
def _start(
    b: Pair, residual: Pair, dim: Ints | None, rtol: float | None
) -> tuple[Pair, RealTensor, RealTensor]:
    """The residual at unit norm, so that squares stay in range; its norm; the square to stop at."""
    dims, residual = resolve_dims("cg", dim, b.ndim - 1), widen(residual)
    size, goal = _norm(residual, dims), _norm(widen(b), dims)
    size = size.masked_fill(size == 0, 1)
    rounding = 10 * torch.finfo(residual.dtype).eps
    # Steps taken on rounding errors alone make a singular system diverge.
    stop = ((rounding if rtol is None else rtol) * goal / size).clamp_min(rounding)
    return residual / size, size, stop.square()


@operation
def _step(
    x: Pair, r: Pair, p: Pair, Ap: Pair, stop: RealTensor, dim: Ints | None
) -> tuple[Pair, Pair, Pair]:
    """The next solution, residual and direction."""
    power, curvature = _inner(r, r, dim), _inner(p, Ap, dim)
    moving = ~((power <= stop) | (curvature == 0))  # so that a NaN moves on, and shows
    alpha = _ratio(power, curvature, moving)
    x, r = x + alpha * p, r - alpha * Ap
    return x, r, r + _ratio(_inner(r, r, dim), power, moving) * p


@operation
def _is_solved(b: Pair, r: Pair, size: RealTensor, dim: Ints | None) -> Tensor:
    """Whether the residual, `r` times `size`, is so small that further steps follow rounding."""
    dims = resolve_dims("cg", dim, b.ndim - 1)
    goal = (_norm(widen(b), dims) / size).clamp_min(1)
    return _norm(r, dims) <= torch.finfo(r.dtype).eps ** (2 / 3) * goal


def _steps(
    apply: Operator,
    b: Pair,
    x0: Pair | None,
    *,
    iterations: int,
    dim: Ints | None,
    rtol: float | None,
) -> tuple[Pair, Tensor]:
    """The last guess, and which systems it solves."""
    r, size, stop = _start(b, b if x0 is None else b - apply(x0), dim, rtol)
    x, p = torch.zeros_like(r), r
    for _ in range(iterations):
        x, r, p = _step(x, r, p, apply(p), stop, dim)
    return (x * size if x0 is None else x0 + x * size).to(b.dtype), _is_solved(b, r, size, dim)


def _solve(apply: Operator, b: Pair, **options: Any) -> Pair:
    return _steps(apply, b, None, **options)[0]


def _with_gradients(x: Pair, apply: Operator, b: Pair, solve: Solver) -> Pair:
    """The solution `x`, with the derivatives that `A x = b` implies.

    A Newton step `x + A^-1 (b - A x)` leaves a solution where it is. Yet with A^-1 held constant,
    one such step has the solution's first derivatives, and two have its second derivatives too.
    """
    if not (b.requires_grad or apply(x).requires_grad):
        return x
    second_order = False

    def newton_step(x: Pair, is_last: bool) -> Pair:
        # These hooks hide the graph from a checkpoint, which would recompute at each iteration.
        with saved_tensors_hooks(Tensor.detach, lambda saved: saved):
            Ax = apply(x)

        def recorded(v: Pair) -> Pair:
            # A is its own adjoint, so its graph applies it. Calling the operator later would be
            # wrong if what it closes over has been rebound, as a loop's variables are.
            return torch.autograd.grad(Ax, x, v.to(Ax.dtype), retain_graph=True)[0]

        def backward(grad: Pair) -> Pair | None:
            nonlocal second_order
            second_order |= torch.is_grad_enabled()
            return _inverse(solve, recorded, grad) if is_last or second_order else None

        return x + _Linear.apply(b - Ax, torch.zeros_like(x), backward)

    return newton_step(newton_step(x.requires_grad_(), is_last=False), is_last=True)


def _with_derivatives(x: Pair, apply: Operator, b: Pair, solve: Solver, dim: Ints | None) -> Pair:
    """`_with_gradients` in plain operations, for `torch.func` and forward mode.

    The steps have no slope at a residual of zero. Beside one that holds some of every eigenvector,
    their slope is A^-1.
    """
    size = _norm(widen(b), resolve_dims("cg", dim, b.ndim - 1))
    largest = _norm(widen(b), tuple(range(b.ndim - 1)))
    size = torch.where(size > 0, size, largest.masked_fill(largest == 0, 1))
    noise = torch.arange(1, b.numel() + 1, device=b.device).square().view(b.shape).sin()
    probe = (noise * size).to(b.dtype)
    response = solve(apply, probe)
    for _ in range(2):
        residual = b - apply(x)
        x = x + (solve(apply, probe + (residual - residual.detach())) - response)
    return x


def _inverse(solve: Solver, apply: Operator, b: Pair) -> Pair:
    """A^-1 b, differentiable in `b` alone."""
    with torch.no_grad():
        x = solve(apply, b)
    return _Linear.apply(b, x, partial(_inverse, solve, apply)) if torch.is_grad_enabled() else x


class _Linear(torch.autograd.Function):
    """A linear map of `input`, given as its `value` there and its `adjoint`."""

    @staticmethod
    def forward(ctx: Any, input: Pair, value: Pair, adjoint: Callable[[Pair], Any]) -> Pair:
        ctx.adjoint = adjoint
        return value.clone()

    @staticmethod
    def backward(ctx: Any, grad: Pair) -> tuple[Pair | None, None, None]:
        return ctx.adjoint(grad), None, None
