"""Rules for products and linear algebra."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from .. import linalg
from .._tensor import products
from .kinds import by_function, composite, composites, ours, register
from .routing import Declined

ours(products, "einsum vdot outer tensordot kron")
ours(linalg, "cholesky_solve")
ours(linalg, "solve solve_triangular inv pinv lstsq cholesky det slogdet matrix_exp", "linalg.")
ours(linalg, "vecdot eig eigh eigvalsh svd svdvals qr", "linalg.")
register("matmul linalg.matmul mm bmm mv dot Tensor.__matmul__", by_function(products.matmul))


def _plus_product(product: Any) -> Any:
    def rule(input: Tensor, *factors: Tensor, beta: Any = 1, alpha: Any = 1, **named: Any) -> Any:
        a, b = list(factors) + [named[key] for key in sorted(named)]  # such as mat1 and mat2
        result = product(a, b) if alpha == 1 else alpha * product(a, b)
        # As in torch, a beta of 0 ignores the input, even if it holds NaN.
        return result if beta == 0 else torch.add(result, input, alpha=beta)

    return rule


@composite("inner")
def _inner(input: Tensor, other: Tensor) -> Tensor:
    if input.ndim == 0 or other.ndim == 0:
        return input * other
    return torch.tensordot(input, other, ([-1], [-1]))


@composite("linalg.cross")
def _cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Any:
    if input.shape[dim] != 3 or other.shape[dim] != 3:
        return NotImplemented
    return input.roll(-1, dim) * other.roll(1, dim) - input.roll(1, dim) * other.roll(-1, dim)


def _identity_like(A: Tensor) -> Tensor:
    return torch.eye(A.shape[-1], dtype=A.dtype, device=A.device).expand(A.shape)


@composite("matrix_power linalg.matrix_power")
def _matrix_power(input: Tensor, n: int) -> Tensor:
    if n < 0:
        return _matrix_power(input.inverse(), -n)
    if n < 2:
        return input.where(input.new_full((), n == 1, dtype=torch.bool), _identity_like(input))
    even = _matrix_power(input @ input, n // 2)
    return even @ input if n % 2 else even


@composite("linalg.vander")
def _vander(x: Tensor, *, N: int | None = None) -> Tensor:
    x = torch.atleast_1d(x).unsqueeze(-1)
    powers = x.expand(*x.shape[:-1], (N or x.shape[-2]) - 1).cumprod(-1)
    return torch.cat((torch.ones_like(x), powers), -1)


@composite("linalg.tensorinv")
def _tensor_inverse(A: Tensor, ind: int = 2) -> Tensor:
    size = math.prod(A.shape[ind:])
    return A.reshape(size, size).inverse().reshape(A.shape[ind:] + A.shape[:ind])


@composite("logdet")
def _log_det(input: Tensor) -> Tensor:
    sign, log_size = torch.linalg.slogdet(input)
    return sign.log() + log_size


def _with_info(function: Any, result_type: Any) -> Any:
    """torch's `*_ex` report a failure in `info`; ours raise, or give values that are not finite."""

    def rule(A: Tensor, *args: Any, check_errors: bool = False, **kwargs: Any) -> Any:
        try:
            result = function(A, *args, **kwargs)
        except torch.linalg.LinAlgError as error:
            raise Declined from error  # so that torch's kernel gets to fill in `info`
        return result_type((result, torch.zeros(A.shape[:-2], dtype=torch.int32, device=A.device)))

    return rule


composites(
    {
        f"linalg.{name}_ex": _with_info(
            getattr(torch.linalg, name), getattr(torch.return_types, f"linalg_{name}_ex")
        )
        for name in ("cholesky", "inv", "solve")
    }
)
composites(
    {
        "Tensor.__rmatmul__": lambda input, other: other @ input,
        "addmm addmv baddbmm": _plus_product(torch.matmul),
        "addbmm": _plus_product(lambda a, b: (a @ b).sum(0)),
        "addr": _plus_product(torch.outer),
        "ger": torch.outer,
        "cross": lambda input, other, dim=None: _cross(
            input, other, dim=input.shape.index(3) if dim is None else dim
        ),
        "linalg.multi_dot": lambda tensors: reduce(torch.matmul, tensors),
        "inverse": lambda input: torch.linalg.inv(input),
        "pinverse": lambda input, rcond=1e-15: torch.linalg.pinv(input, rtol=rcond),
        "det": lambda input: torch.linalg.det(input),
        "slogdet": lambda input: torch.linalg.slogdet(input),
        "matrix_exp": torch.linalg.matrix_exp,
        "cholesky_inverse": lambda L, upper=False: torch.cholesky_solve(
            _identity_like(L), L, upper
        ),
    }
)
