"""The rules for functions and tensor methods.

A rule takes the arguments of its key, with a pair for each floating-point tensor, and returns
pairs likewise. Each is the original on every real input, not just on likely ones, and none works
in place. A method's key is its name, and an attribute's its name after a dot.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .._core.layout import join, parts
from .._core.operation import operation
from .._core.types import Pair
from .._tensor import arithmetic, elementary, modulus, products, reductions, shape
from .._tensor.boundary import from_real, real
from ..nn import functional as P
from ._program import call_method, is_float, map_floats

Function = Callable[..., Any]


def lift(values: Any) -> Any:
    """x + 0i for each floating-point tensor in `values`."""
    return map_floats(from_real, values)


@operation
def of_real_part(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """f(Re z) + 0i. For gates: a sigmoid of each part would make 0.5i out of nothing."""
    args, kwargs = map_floats(real, (args, kwargs))
    return lift(function(*args, **kwargs))


def method_of_real_part(name: str, /, *args: Any, **kwargs: Any) -> Any:
    return of_real_part(call_method, name, *args, **kwargs)


@operation
def of_each_part(function: Function, input: Pair, /, *args: Any, **kwargs: Any) -> Pair:
    """f(Re z) + i f(Im z), for an f with f(0) = 0."""
    if kwargs.get("return_indices"):
        raise ValueError("the two parts have different indices")
    return join(*[function(part, *args, **kwargs) for part in parts(input)])


def functional_of_each_part(name: str, /, *args: Any, **kwargs: Any) -> Pair:
    return of_each_part(getattr(F, name), *args, **kwargs)  # torch's max pools cannot be pickled


def real_valued(function: Function, /, *args: Any, **kwargs: Any) -> Pair:
    return from_real(function(*args, **kwargs))


def with_sizes(function: Function, input: Pair, /, *sizes: Any, **named: Any) -> Pair:
    """For what takes `(2, 3)` or `2, 3` alike."""
    sizes = (*sizes, *named.values())
    return function(input, sizes[0] if isinstance(sizes[0], Sequence) else sizes)


def _as_operand(value: Any, other: Any) -> Any:
    """A mask or an integer tensor as a pair; a pair or a number as it is."""
    if isinstance(value, Tensor) and not is_float(value):
        return from_real(value.to(other.dtype))
    return value


@operation
def add(input: Any, other: Any, *, alpha: Any = 1) -> Pair:
    return arithmetic.add(_as_operand(input, other), _as_operand(other, input), alpha=alpha)


@operation
def sub(input: Any, other: Any, *, alpha: Any = 1) -> Pair:
    return arithmetic.sub(_as_operand(input, other), _as_operand(other, input), alpha=alpha)


@operation
def mul(input: Any, other: Any) -> Pair:
    if not isinstance(input, Tensor) or not isinstance(other, Tensor):
        return input * other
    return arithmetic.mul(_as_operand(input, other), _as_operand(other, input))


@operation
def div(input: Any, other: Any) -> Pair:
    if not isinstance(other, Tensor):
        return input / other
    return arithmetic.div(_as_operand(input, other), _as_operand(other, input))


def rsqrt(input: Pair) -> Pair:
    return arithmetic.reciprocal(elementary.sqrt(input))


def square(input: Pair) -> Pair:
    return arithmetic.mul(input, input)


@operation
def clamp(input: Pair, min: float | None = None, max: float | None = None) -> Pair:
    """Each part clamped, and the imaginary one moved so that 0 stays 0."""
    if isinstance(min, Tensor) or isinstance(max, Tensor):
        raise TypeError("the bounds of clamp must be numbers")
    re, im = parts(input.clamp(min, max))
    return join(re, im - im.new_zeros(()).clamp(min, max))


def hardtanh(input: Pair, min_val: float = -1.0, max_val: float = 1.0) -> Pair:
    return clamp(input, min_val, max_val)


@operation
def getitem(input: Pair, index: Any) -> Pair:
    # The last slice keeps an ellipsis off the pair axis.
    return input[(*index, slice(None))] if isinstance(index, tuple) else input[index, :]


@operation
def where(condition: Tensor, input: Any, other: Any) -> Pair:
    like = input if is_float(input) else other
    input, other = (
        _as_operand(x, like) if isinstance(x, Tensor) else from_real(like.new_full((), x))
        for x in (input, other)
    )
    return torch.where(condition.unsqueeze(-1), input, other)


def masked_fill(input: Pair, mask: Tensor, value: Any) -> Pair:
    return where(mask, value, input)


def expand(input: Pair, size: Sequence[int]) -> Pair:
    return input.expand(*size, 2)


def expand_as(input: Pair, other: Pair) -> Pair:
    return input.expand_as(other)


def repeat(input: Pair, repeats: Sequence[int]) -> Pair:
    return input.repeat(*repeats, 1)


def reshape_as(input: Pair, other: Pair) -> Pair:
    return input.reshape_as(other)


@operation
def unbind(input: Pair, dim: int = 0) -> tuple[Pair, ...]:
    return shape.movedim(input, dim, 0).unbind(0)


@operation
def reverse_axes(input: Pair, _: str = "T") -> Pair:
    return shape.permute(input, list(range(input.ndim - 2, -1, -1)))


def swap_last_axes(input: Pair, _: str) -> Pair:
    return shape.transpose(input, -2, -1)


def same(input: Pair, memory_format: torch.memory_format | None = None) -> Pair:
    """The layers choose their own memory order."""
    return input


@operation
def cast(name: str, input: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`to` and its kin, which may also cross between floating-point and integer dtypes."""
    result = call_method(name, input, *args, **kwargs)
    if is_float(input) == is_float(result):
        return result
    return from_real(result) if is_float(result) else result[..., 0]


def _affine(normalised: Pair, weight: Pair | None, bias: Pair | None) -> Pair:
    output = normalised if weight is None else arithmetic.mul(normalised, weight)
    return output if bias is None else output + bias


def layer_norm(
    input: Pair,
    normalized_shape: Sequence[int],
    weight: Pair | None = None,
    bias: Pair | None = None,
    eps: float = 1e-5,
) -> Pair:
    return _affine(P.layer_norm(input, normalized_shape, eps=eps), weight, bias)


@operation
def normalize(
    input: Pair, p: float = 2.0, dim: int = 1, eps: float = 1e-12, out: None = None
) -> Pair:
    norm = torch.linalg.vector_norm(modulus.abs(input), p, dim, keepdim=True)
    return input / norm.clamp_min(eps).unsqueeze(-1)


@operation
def attention(
    query: Pair, key: Pair, value: Pair, attn_mask: Any = None, *args: Any, **kwargs: Any
) -> Pair:
    mask = map_floats(real, attn_mask)
    return P.scaled_dot_product_attention(query, key, value, mask, *args, **kwargs)


def _ranked(*patterns: str) -> list[str]:
    return [pattern.format(rank) for pattern in patterns for rank in (1, 2, 3)]


def _named(namespace: Any, *names: str) -> dict[str, Any]:
    return {name: getattr(namespace, name) for name in names}


_COMPARISONS = _named(operator, "lt", "le", "gt", "ge", "eq", "ne")
_OF_REAL_PART = _named(torch, "sigmoid", "softmax", "log_softmax", "argmax", "argmin")
_LIKE = _named(torch, "zeros_like", "ones_like", "full_like")
_ABOUT = "size", "dim", "numel", "new_zeros", "new_ones", "new_full"

# Each of these is the rule for torch.<name>, operator.<name> and Tensor.<name>, where they exist.
_TENSOR_RULES: dict[str, Any] = {
    **_named(shape, "cat", "chunk", "flatten", "gather", "movedim", "narrow", "roll", "split"),
    **_named(shape, "squeeze", "stack", "transpose", "unflatten", "unsqueeze"),
    **_named(reductions, "cumsum", "mean", "sum"),
    **_named(products, "einsum", "matmul"),
    **_named(elementary, "cos", "exp", "log", "pow", "sin", "sqrt"),
    **dict.fromkeys(["concat", "concatenate"], shape.cat),
    **dict.fromkeys(["swapaxes", "swapdims"], shape.transpose),
    **dict.fromkeys(["mm", "bmm"], products.matmul),
    **dict.fromkeys(["div", "truediv"], div),
    **dict.fromkeys(["clamp", "clip"], clamp),
    **dict.fromkeys(["view", "reshape"], partial(with_sizes, shape.reshape)),
    **dict.fromkeys(["view_as", "reshape_as"], reshape_as),
    **{f.__name__: f for f in (add, sub, mul, rsqrt, square, getitem, masked_fill, expand_as)},
    **{f.__name__: partial(with_sizes, f) for f in (shape.permute, shape.flip, expand, repeat)},
    **{f.__name__: partial(real_valued, f) for f in (modulus.abs, reductions.var, reductions.std)},
    **{name: partial(call_method, name) for name in ("neg", "clone", "detach")},
    **{name: partial(cast, name) for name in ("to", "type_as", "float")},
    **{name: partial(of_each_part, getattr(torch, name)) for name in ("tanh", "amax", "amin")},
    **{k: partial(of_real_part, f) for k, f in (_COMPARISONS | _OF_REAL_PART | _LIKE).items()},
    **{name: partial(method_of_real_part, name) for name in _ABOUT},
    "relu": P.crelu,
    "contiguous": same,
    "t": reverse_axes,
    "unbind": unbind,
}

# These are names in torch.nn.functional.
_IN_PAIRNN = (
    *("linear", "bilinear", "embedding", "pad", "interpolate", "pixel_shuffle", "pixel_unshuffle"),
    *_ranked("conv{}d", "conv_transpose{}d", "avg_pool{}d", "adaptive_avg_pool{}d", "dropout{}d"),
    "dropout",
)
_SPLIT = (
    *("relu6", "leaky_relu", "elu", "selu", "celu", "gelu", "silu", "mish", "hardswish"),
    # By magnitude, a maximum would be the real one only on input that is never negative.
    *_ranked("max_pool{}d", "adaptive_max_pool{}d"),
    "softsign",
)
_GATES = F.hardsigmoid, F.logsigmoid, F.softplus, F.softmax, F.log_softmax

FUNCTION_RULES: dict[Any, Any] = {
    **_TENSOR_RULES,
    **{
        getattr(namespace, name): rule
        for name, rule in _TENSOR_RULES.items()
        for namespace in (torch, operator)
        if callable(getattr(namespace, name, None))
    },
    **{f".{name}": partial(of_real_part, getattr) for name in ("shape", "ndim", "dtype", "device")},
    **{getattr(F, name): getattr(P, name) for name in _IN_PAIRNN},
    **{getattr(F, name): partial(functional_of_each_part, name) for name in _SPLIT},
    **{gate: partial(of_real_part, gate) for gate in _GATES},
    ".T": reverse_axes,
    ".mT": swap_last_axes,
    torch.where: where,
    F.relu: P.crelu,
    F.hardtanh: hardtanh,
    F.layer_norm: layer_norm,
    F.normalize: normalize,
    F.scaled_dot_product_attention: attention,
}
