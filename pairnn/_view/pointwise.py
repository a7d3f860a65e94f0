"""Rules for what works element by element."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._core.conjugates import negated, stand_in
from .._core.layout import move_axis, view_complex, view_pair
from .._core.paths import is_eager, use_complex_kernel
from .._core.view import pair_of, view_of
from .._tensor import arithmetic, boundary, elementary, modulus, pointwise
from .kinds import (
    by_function,
    composite,
    composites,
    of_parts,
    ours,
    overwriting,
    primitive,
    register,
    updating,
)
from .operands import part_dtype, promoted, viewed, write
from .routing import RULES, holds_complex

ours(arithmetic, "addcmul addcdiv reciprocal")
ours(elementary, "exp log log1p sqrt sin cos tan sinh cosh tanh sigmoid")
ours(modulus, "abs angle sgn")
ours(pointwise, "isfinite allclose round")
ours(boundary, "complex polar")
register("absolute Tensor.__abs__", by_function(modulus.abs))
register("conj_physical", by_function(arithmetic.conj))
register("pow Tensor.__pow__", by_function(elementary.pow))

_sum, _difference = by_function(arithmetic.add), by_function(arithmetic.sub)
register("add Tensor.__add__ Tensor.__radd__", _sum, in_place=partial(updating, _sum))
register("sub subtract Tensor.__sub__", _difference, in_place=partial(updating, _difference))
_product, _quotient = by_function(arithmetic.mul), by_function(arithmetic.div)


def _keeps_signs(factor: Any) -> bool:
    """Other real factors are promoted, since the sign of a zero picks a branch cut's side."""
    return type(factor) in (int, float) and factor > 0


@primitive("mul multiply Tensor.__mul__ Tensor.__rmul__")
def _mul(input: Any, other: Any) -> Tensor:
    return (
        view_of(pair_of(viewed(input)) * other) if _keeps_signs(other) else _product(input, other)
    )


@primitive("div divide true_divide Tensor.__truediv__")
def _div(input: Any, other: Any, *, rounding_mode: None = None) -> Any:
    if rounding_mode is not None:
        return NotImplemented
    if _keeps_signs(other):
        return view_of(pair_of(viewed(input)) / other)
    return _quotient(input, other)


for _operator, _name in {"iadd": "add_", "isub": "sub_", "imul": "mul_", "ipow": "pow_"}.items():
    register(f"Tensor.__{_operator}__", RULES[getattr(Tensor, _name)])
register("Tensor.__itruediv__ Tensor.__idiv__", partial(overwriting, _div))


@primitive("neg negative Tensor.__neg__")
def _negative(input: Tensor) -> Tensor:
    x = pair_of(viewed(input))  # torch's kernel decides the sign of a zero part, where it may
    return view_of(view_pair(-view_complex(x)) if use_complex_kernel(x) else 0 - x)


@primitive("conj")
def _conjugate(input: Tensor) -> Tensor:
    z = viewed(input)
    return view_of(z.stored, not z.conjugated)


@primitive("resolve_conj")
def _resolved(input: Tensor) -> Tensor:
    z = viewed(input)
    return view_of(pair_of(z)) if z.conjugated else input


@primitive("view_as_real")
def _as_real(input: Tensor) -> Tensor:
    z = viewed(input)
    if not z.conjugated:
        return z.stored
    if is_eager(z.stored):
        raise RuntimeError(
            "view_as_real: a lazy conjugate does not hold its values in memory, so they cannot be "
            "viewed. Call .resolve_conj() first, as for torch's complex tensors."
        )
    return stand_in(pair_of(z))


@primitive("view_as_complex", makes=True)
def _as_complex(input: Tensor) -> Tensor:
    return boundary.as_complex(input)


@primitive("real")
def _real(input: Tensor) -> Tensor:
    return viewed(input).stored.select(-1, 0)


@primitive("imag")
def _imag(input: Tensor) -> Tensor:
    z = viewed(input)
    return negated(z.stored.select(-1, 1)) if z.conjugated else z.stored.select(-1, 1)


register("resolve_neg", lambda input: input)
_where = by_function(pointwise.where)
RULES[torch.where] = _where
register("Tensor.where", lambda input, condition, other: _where(condition, input, other))
register("Tensor.fill_", lambda input, value: write(input, value))
register("zero_", lambda input: write(input, 0))
of_parts("isnan", lambda a, b: a.isnan() | b.isnan())
of_parts("isinf", lambda a, b: a.isinf() | b.isinf())
of_parts("isreal", lambda a, b: b == 0)


@primitive("nan_to_num")
def _nan_to_num(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return view_of(pair_of(viewed(input)).nan_to_num(*args, **kwargs))


@primitive("eq Tensor.__eq__")
def _equals(input: Tensor, other: Any) -> Tensor:
    dtype = part_dtype([input, other])
    same = move_axis(promoted(input, dtype) == promoted(other, dtype, input.device), -1, 0)
    return same[0] & same[1]


def _of_truth(function: Any) -> Any:
    """For a function that asks only whether values are zero."""
    return lambda *args, **kwargs: function(
        *[x != 0 if holds_complex([x]) else x for x in args], **kwargs
    )


for _name in ("not", "and", "or", "xor"):
    composite(f"logical_{_name}")(_of_truth(getattr(torch, f"logical_{_name}")))
for _name in ("all", "any", "nonzero", "nonzero_static", "argwhere", "count_nonzero"):
    composite(_name)(_of_truth(getattr(torch, _name)))


@composite("isclose")
def _is_close(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    distance = (input - other).abs()
    close = (input == other) | (distance.isfinite() & (distance <= atol + rtol * other.abs()))
    return close | (input.isnan() & other.isnan()) if equal_nan else close


def _roots(z: Tensor) -> tuple[Tensor, Tensor]:
    """sqrt(1 - z) and sqrt(1 + z), from which Kahan's formulas keep digits and branch cuts."""
    return torch.complex(1 - z.real, -z.imag).sqrt(), torch.complex(1 + z.real, z.imag).sqrt()


def _times_i(z: Tensor, sign: int = 1) -> Tensor:
    return torch.complex(-sign * z.imag, sign * z.real)  # `1j * z` would lose the sign of a zero


@composite("asin arcsin")
def _asin(input: Tensor) -> Tensor:
    p, q = _roots(input)
    return torch.complex(torch.atan2(input.real, (p * q).real), (p.conj() * q).imag.asinh())


@composite("acos arccos")
def _acos(input: Tensor) -> Tensor:
    p, q = _roots(input)
    return torch.complex(2 * torch.atan2(p.real, q.real), (q.conj() * p).imag.asinh())


@composite("acosh arccosh")
def _acosh(input: Tensor) -> Tensor:
    p, q = torch.complex(input.real - 1, input.imag).sqrt(), _roots(input)[1]
    return torch.complex((p.conj() * q).real.asinh(), 2 * torch.atan2(p.imag, q.real))


@composite("expm1 special.expm1")
def _expm1(input: Tensor) -> Tensor:
    a, b = input.real, input.imag
    expm1 = (a / 2).tanh() * (a.exp() + 1)  # ONNX has no operator for it, and this does not cancel
    return torch.complex(expm1 * b.cos() - 2 * (b / 2).sin().square(), a.exp() * b.sin())


@composite("sinc special.sinc")
def _sinc(input: Tensor) -> Tensor:
    zero = input == 0
    angle = math.pi * input.masked_fill(zero, 1)
    return (angle.sin() / angle).masked_fill(zero, 1)


@composite("logaddexp")
def _log_add_exp(input: Tensor, other: Tensor) -> Tensor:
    first = input.real >= other.real
    larger, smaller = torch.where(first, input, other), torch.where(first, other, input)
    gap = (smaller - larger).masked_fill(smaller.real == -math.inf, -math.inf)
    return larger + gap.exp().log1p()


@composite("masked_fill")
def _masked_fill(input: Tensor, mask: Tensor, value: Any) -> Any:
    return torch.where(mask, value, input).to(input.dtype) if input.is_complex() else NotImplemented


composites(
    {
        "rsub Tensor.__rsub__": lambda input, other, *, alpha=1: torch.add(-alpha * input, other),
        "Tensor.__rtruediv__ Tensor.__rdiv__": lambda input, other: input.reciprocal() * other,
        "Tensor.__rpow__": lambda input, other: torch.pow(other, input),
        "ne not_equal Tensor.__ne__": lambda input, other: ~input.eq(other),
        "equal": lambda input, other: input.shape == other.shape and bool(input.eq(other).all()),
        "fill": lambda input, value: input.clone().fill_(value),
        "square": lambda input: input * input,
        "rsqrt": lambda input: input.sqrt().reciprocal(),
        "exp2 special.exp2": lambda input: (math.log(2) * input).exp(),
        "log2": lambda input: input.log() / math.log(2),
        "log10": lambda input: input.log() / math.log(10),
        "ldexp": lambda input, other: input * 2.0**other,
        "lerp": lambda input, end, weight: input + weight * (end - input),
        "asinh arcsinh": lambda input: _times_i(_times_i(input).asin(), -1),
        "atanh arctanh": lambda input: (input.log1p() - _times_i(_times_i(input)).log1p()) / 2,
        "atan arctan": lambda input: _times_i(_times_i(input).atanh(), -1),
        "special.expit": lambda input: input.sigmoid(),
        "F.softsign": lambda input: input / (1 + input.abs()),
        "F.tanhshrink": lambda input: input - input.tanh(),
        "F.silu": lambda input, inplace=False: (
            NotImplemented if inplace else input * input.sigmoid()
        ),
    }
)
