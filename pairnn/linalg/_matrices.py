"""What the solvers and the decompositions share."""

from __future__ import annotations

import torch

from .._core.checks import logical_shape
from .._core.paths import is_eager
from .._core.types import Pair
from .._tensor.products import adjoint, check_matrices


def check_square(op: str, A: Pair) -> None:
    check_matrices(op, "A", A)
    if A.shape[-3] != A.shape[-2]:
        raise ValueError(f"{op}: `A` must be square, but has logical shape {logical_shape(A)}.")


def is_transformed(A: Pair) -> bool:
    """Whether `A` may carry a forward-mode tangent."""
    return not (is_eager(A) or torch.compiler.is_compiling())


def change(A: Pair) -> Pair:
    """Zeros with the derivative of `A`, whatever an unread triangle of it holds."""
    return (A - A.detach()).nan_to_num()


def with_hermitian_tangent(A: Pair) -> Pair:
    """`A`, made to pass on only the Hermitian part of a forward-mode tangent.

    torch's backward does that to gradients, while its forward mode assumes it. This way they agree.
    """
    return A.detach() + (change(A) + adjoint(change(A))) / 2 if is_transformed(A) else A
