"""Matrix products and contractions, and the diagonals and adjoints that go with them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._core.checks import (
    LOGICAL,
    autocast_enabled,
    check_broadcast,
    check_counts,
    check_pair,
    check_rank,
    check_same_dtype,
    logical_shape,
)
from .._core.dims import resolve_dims
from .._core.layout import join, parts, split_axis, view_complex, view_pair
from .._core.operation import operation
from .._core.paths import use_complex_kernel
from .._core.precision import no_autocast
from .._core.types import Pair, RealTensor
from . import subscripts
from .arithmetic import conj, mul
from .operands import result_dtype
from .subscripts import Term


def check_matrices(op: str, name: str, x: Pair) -> None:
    if x.ndim < 3:
        raise ValueError(
            f"{op}: `{name}` must be a matrix or a batch of matrices, "
            f"but has logical shape {logical_shape(x)}. {LOGICAL}"
        )


def _times_one_and_i(x: Pair, dim: int) -> RealTensor:
    """x and ix along a new axis: (a + bi) x = a x + b (ix) is then a real contraction over it.

    Being one sum, ac - bd is rounded once, also in half precision.
    """
    re, im = parts(x)
    return torch.stack((x, join(-im, re)), dim)


@operation
def matmul(input: Pair, other: Pair) -> Pair:
    """Multiply complex matrices.

    It computes `out[i, j] = sum_k input[i, k] * other[k, j]`. Nothing is conjugated, and autocast
    does not lower its precision.

    Args:
        input, other: Pair tensors of the same dtype. Each is a vector, a matrix or a batch of
            matrices, as in `torch.matmul`.

    Shape:
        `(*, m, k, 2)` times `(*, k, n, 2)` gives `(*, m, n, 2)`, where the two `*` broadcast. If an
        operand is a vector `(k, 2)`, the result lacks its axis m or n.

    Examples:
        >>> i = torch.tensor([[0.0, 1.0]])
        >>> pairnn.matmul(i, i)
        tensor([-1.,  0.])
    """
    if input.dtype != other.dtype:
        check_same_dtype("matmul", input=input, other=other)
        dtype = result_dtype([input, other])
        input, other = input.to(dtype), other.to(dtype)
    if min(input.ndim, other.ndim) < 2 or input.shape[-2] != other.shape[-min(other.ndim, 3)]:
        raise ValueError(
            f"matmul: cannot multiply the logical shapes {logical_shape(input)} and "
            f"{logical_shape(other)}: they must be (..., k) and (..., k, n), or (..., k) and (k,). "
            f"{LOGICAL}"
        )
    if input.ndim > 3 and other.ndim > 3:
        check_broadcast("matmul", input=input.shape[:-3], other=other.shape[:-3])
    if use_complex_kernel(input, other):
        return view_pair(view_complex(input) @ view_complex(other))
    matrix = other if other.ndim > 2 else other.unsqueeze(1)
    blocks = _times_one_and_i(matrix, -3).flatten(-2).flatten(-3, -2)  # (*, 2k, 2n)
    with no_autocast(input):
        result = input.flatten(-2) @ blocks
    return split_axis(result, -1, (other.shape[-2], 2)) if other.ndim > 2 else result


def contract(x: Pair, y: Pair, x_term: Term, y_term: Term, output: Term) -> Pair:
    """An `einsum` of two operands that follows autocast, as a layer's product does."""
    if use_complex_kernel(x, y) and not autocast_enabled(x):
        equation = subscripts.spell([x_term, y_term], output)
        return view_pair(torch.einsum(equation, view_complex(x), view_complex(y)))
    equation = subscripts.spell([[*x_term, "in"], [*y_term, "in", "out"]], [*output, "out"])
    return torch.einsum(equation, x, _times_one_and_i(y, -2))


@operation
def einsum(equation: str | Pair, *operands: Any) -> Pair:
    """Sum products of complex tensors, written in Einstein's notation as for `torch.einsum`.

    Nothing is conjugated. Ellipses, an implicit output, repeated subscripts, a list of operands and
    torch's sublist format all work. Operands are contracted two at a time, in a cheap order that
    opt_einsum finds, so the order in which you give them does not matter.

    Args:
        equation: The subscripts, such as `"ij,jk->ik"`. They leave out the pair axis. In the
            sublist format, the first operand stands here.
        operands: The pair tensors.

    Shape:
        Each operand has an axis for each of its subscripts and then the pair axis, and so has the
        result.

    Examples:
        >>> z = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
        >>> pairnn.einsum("i,i->", pairnn.conj(z), z)
        tensor([30.,  0.])
        >>> weights, matrices = pairnn.randn(4), pairnn.randn(3, 4, 4)
        >>> pairnn.einsum("i,...ij,j", pairnn.conj(weights), matrices, weights).shape
        torch.Size([3, 2])
    """
    equation, tensors = subscripts.arguments(equation, operands)
    for index, x in enumerate(tensors):
        check_pair("einsum", f"operands[{index}]", x)
    shapes = [logical_shape(x) for x in tensors]
    terms, output = subscripts.parse(equation, shapes)
    dtype = result_dtype(tensors)
    tensors = [x.to(dtype) for x in tensors]
    if len(tensors) == 1:
        return torch.einsum(subscripts.spell([[*terms[0], "out"]], [*output, "out"]), tensors[0])
    for pair in subscripts.contraction_order(terms, output, shapes):
        i, j = subscripts.larger_first(pair, tensors)
        others = [k for k in range(len(tensors)) if k not in pair]
        kept = subscripts.kept([terms[i], terms[j]], [terms[k] for k in others], output)
        with no_autocast(tensors[i]):
            result = contract(tensors[i], tensors[j], terms[i], terms[j], kept)
        tensors = [*[tensors[k] for k in others], result]
        terms = [*[terms[k] for k in others], kept]
    return tensors[0]


def _contracted_dims(dims: Any, a: Pair, b: Pair) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The axes of each operand, from any of the ways to give `dims` to `torch.tensordot`."""
    if isinstance(dims, Tensor):
        dims = dims.tolist() if dims.numel() > 1 else int(dims)
    if not isinstance(dims, (list, tuple)):
        check_counts("tensordot", 0, dims=dims)
        dims = list(range(-dims, 0)), list(range(dims))
    if len(dims) != 2:
        raise ValueError(f"tensordot: `dims` must be a count or two lists of dims, not {dims!r}.")
    left = resolve_dims("tensordot", dims[0], a.ndim - 1)
    right = resolve_dims("tensordot", dims[1], b.ndim - 1)
    sizes = [(a.shape[i], b.shape[j]) for i, j in zip(left, right, strict=False)]
    if len(left) != len(right) or any(m != n and m != 1 and n != 1 for m, n in sizes):
        raise ValueError(
            f"tensordot: dims {left} of the logical shape {logical_shape(a)} do not match "
            f"dims {right} of {logical_shape(b)}. {LOGICAL}"
        )
    return left, right


@operation
def tensordot(a: Pair, b: Pair, dims: int | Sequence[Sequence[int]] | Tensor = 2) -> Pair:
    """Multiply two tensors and sum over matching axes, as `torch.tensordot` does.

    Nothing is conjugated.

    Args:
        a, b: Pair tensors of the same dtype.
        dims: A count d, which matches the last d axes of `a` with the first d of `b`; or two lists,
            which name the matching axes of `a` and of `b`. The pair axis is not counted.

    Shape:
        With a count, `(*A, *K, 2)` and `(*K, *B, 2)` give `(*A, *B, 2)`. In general the result has
        the remaining axes of `a`, and then those of `b`.

    Examples:
        >>> pairnn.tensordot(pairnn.ones(3, 4), pairnn.full((3, 4), 1j))
        tensor([ 0., 12.])
        >>> pairnn.tensordot(pairnn.ones(3, 4, 5), pairnn.ones(4, 6), ([1], [0])).shape
        torch.Size([3, 5, 6, 2])
    """
    check_same_dtype("tensordot", a=a, b=b)
    left, right = _contracted_dims(dims, a, b)
    a_term = [f"a{k}" for k in range(a.ndim - 1)]
    b_term = [a_term[left[right.index(k)]] if k in right else f"b{k}" for k in range(b.ndim - 1)]
    output = [label for label in a_term + b_term if (label in a_term) != (label in b_term)]
    dtype = result_dtype([a, b])
    with no_autocast(a):
        return contract(a.to(dtype), b.to(dtype), a_term, b_term, output)


@operation
def kron(input: Pair, other: Pair) -> Pair:
    """Compute the Kronecker product of two tensors.

    Each value of `input` is replaced by a block, which is that value times `other`.

    Args:
        input, other: Pair tensors. If one has fewer axes, it is given leading axes of size 1.

    Shape:
        `(m, n, 2)` and `(p, q, 2)` give `(m p, n q, 2)`, and likewise for any number of axes.

    Examples:
        >>> z = pairnn.from_real(torch.tensor([1.0, 10.0]))
        >>> pairnn.real(pairnn.kron(z, pairnn.from_real(torch.tensor([2.0, 3.0]))))
        tensor([ 2.,  3., 20., 30.])
    """
    rank = max(input.ndim, other.ndim) - 1
    x, y = [z.reshape(*[1] * (rank + 1 - z.ndim), *z.shape) for z in (input, other)]
    shape = [x.shape[k] * y.shape[k] for k in range(rank)]
    for k in range(rank):
        x, y = x.unsqueeze(2 * k + 1), y.unsqueeze(2 * k)
    return mul(x, y).reshape(*shape, 2)


@operation
def vdot(input: Pair, other: Pair) -> Pair:
    """Compute the inner product `sum(conj(input) * other)` of two vectors.

    Args:
        input: The vector that is conjugated.
        other: A vector of the same length and dtype.

    Shape:
        Two vectors `(n, 2)` give `(2,)`. For batches, use `linalg.vecdot`.

    Examples:
        >>> z = torch.tensor([[3.0, 4.0]])
        >>> pairnn.vdot(z, z)
        tensor([25.,  0.])
    """
    check_same_dtype("vdot", input=input, other=other)
    if input.ndim != 2 or input.shape != other.shape:
        raise ValueError(
            "vdot: `input` and `other` must be vectors of one length, "
            f"but have logical shapes {logical_shape(input)} and {logical_shape(other)}. {LOGICAL}"
        )
    return matmul(conj(input), other)


@operation
def outer(input: Pair, vec2: Pair) -> Pair:
    """Compute the outer product of two vectors.

    It computes `out[i, j] = input[i] * vec2[j]`. Nothing is conjugated.

    Args:
        input, vec2: The two vectors, as pair tensors.

    Shape:
        `(m, 2)` and `(n, 2)` give `(m, n, 2)`.

    Examples:
        >>> z = pairnn.from_complex(torch.tensor([1, 2j]))
        >>> pairnn.to_complex(pairnn.outer(z, z))
        tensor([[ 1.+0.j,  0.+2.j],
                [ 0.+2.j, -4.+0.j]])
    """
    check_rank("outer", input, (1,))
    check_rank("outer", vec2, (1,), "vec2")
    return mul(input.unsqueeze(1), vec2)


@operation
def adjoint(input: Pair) -> Pair:
    """Return the conjugate transpose of each matrix, as a copy.

    It computes `out[i, j] = conj(input[j, i])`.

    Args:
        input: A matrix or a batch of matrices, as a pair tensor.

    Shape:
        `(*, m, n, 2)` to `(*, n, m, 2)`.

    Examples:
        >>> pairnn.to_complex(pairnn.adjoint(pairnn.from_complex(torch.tensor([[1 + 2j, 3 + 4j]]))))
        tensor([[1.-2.j],
                [3.-4.j]])
    """
    check_matrices("adjoint", "input", input)
    return conj(input.transpose(-3, -2))


@operation
def trace(input: Pair) -> Pair:
    """Sum the diagonal of a matrix.

    Args:
        input: One matrix, as a pair tensor. For a batch of them, use `einsum("...ii", x)`.

    Shape:
        `(m, n, 2)` to `(2,)`.

    Examples:
        >>> pairnn.trace(pairnn.full((3, 3), 1 + 2j))
        tensor([3., 6.])
    """
    check_rank("trace", input, (2,))
    return diagonal(input).sum(0)


@operation
def diagonal(input: Pair, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Pair:
    """Return a diagonal of each matrix, as a view that shares the input's memory.

    Args:
        input: A pair tensor with at least two axes before the pair axis.
        offset: Which diagonal: 0 is the main one, positive ones lie above it, and negative ones
            below.
        dim1, dim2: The axes of the rows and of the columns. The pair axis is not counted.

    Shape:
        `dim1` and `dim2` are removed, and the diagonal becomes the last axis before the pair axis.
        By default `(n, n, *, 2)` gives `(*, n, 2)`.

    Examples:
        >>> pairnn.diagonal(pairnn.from_complex(torch.tensor([[1, 2], [3, 4j]])))
        tensor([[1., 0.],
                [0., 4.]])
    """
    dims = resolve_dims("diagonal", (dim1, dim2), input.ndim - 1)
    return input.diagonal(offset, *dims).transpose(-2, -1)


@operation
def diag_embed(input: Pair, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Pair:
    """Make matrices that have the given vectors on a diagonal and zeros elsewhere.

    Args:
        input: A vector or a batch of vectors, as a pair tensor.
        offset: Which diagonal: 0 is the main one, positive ones lie above it, and negative ones
            below.
        dim1, dim2: The axes of the result that hold the rows and the columns. The pair axis is not
            counted.

    Shape:
        By default `(*, n, 2)` to `(*, n, n, 2)`. An offset adds `abs(offset)` rows and columns.

    Examples:
        >>> pairnn.imag(pairnn.diag_embed(pairnn.full((2,), 3j)))
        tensor([[3., 0.],
                [0., 3.]])
    """
    if input.ndim == 1:
        raise ValueError(
            "diag_embed: `input` must be a vector or a batch of vectors, (*, n, 2), but is a "
            "single pair of shape (2,)."
        )
    dims = resolve_dims("diag_embed", (dim1, dim2), input.ndim)
    # To torch the pair axis is the last batch axis, so it ends up behind all the logical ones.
    return torch.diag_embed(input.transpose(-2, -1), offset, *dims)
