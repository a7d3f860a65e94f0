"""Linear maps of the last axis, of indices, and of each channel."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ..._core.checks import (
    check_choice,
    check_rank,
    check_same_dtype,
    check_shape,
    check_size,
    logical_shape,
)
from ..._core.dims import resolve_dim
from ..._core.layout import join, split_axis
from ..._core.operation import operation
from ..._core.paths import is_eager
from ..._core.precision import widen
from ..._core.types import Pair, RealTensor
from ..._kernels import linear as kernels
from ..._kernels.blocks import real_weights
from ..._tensor.arithmetic import mul
from ..._tensor.modulus import magnitude
from ._channels import along


def _by_blocks(x: Pair, weight: Pair, bias: Pair | None) -> Pair:
    y = F.linear(x.flatten(-2), *real_weights(weight, bias))
    return split_axis(y, -1, (weight.shape[0], 2))


@operation
def linear(input: Pair, weight: Pair, bias: Pair | None = None) -> Pair:
    """A complex linear map of the last axis: `y = x W^T + b`, with no conjugation.

    Args:
        input: The vectors x.
        weight: The matrix W.
        bias: The vector b, if there is one.

    Shape:
        `input` is `(*, in, 2)`, `weight` `(out, in, 2)`, `bias` `(out, 2)`, and the result
        `(*, out, 2)`.

    Examples:
        >>> pnn.functional.linear(torch.tensor([[3.0, 4.0]]), torch.tensor([[[0.0, 1.0]]]))
        tensor([[-4.,  3.]])
    """
    shape, dtype = weight.shape, weight.dtype
    usual = (
        len(shape) == 3 and input.ndim > 1 and input.shape[-2] == shape[1] and input.dtype == dtype
    )
    if not (usual and (bias is None or (bias.shape == (shape[0], 2) and bias.dtype == dtype))):
        # The slower checks, which can say what is wrong.
        check_rank("linear", weight, (2,), "weight")
        check_size("linear", input, -1, shape[1], "features")
        check_shape("linear", "bias", bias, (shape[0], 2))
        check_same_dtype("linear", input=input, weight=weight, bias=bias)
    return kernels.linear(_by_blocks, input, weight, bias)


@operation
def bilinear(input1: Pair, input2: Pair, weight: Pair, bias: Pair | None = None) -> Pair:
    """A map that is linear in each of two inputs: `y_k = x1^T W_k x2 + b_k`, with no conjugation.

    Args:
        input1, input2: The vectors x1 and x2.
        weight: One matrix W for each output.
        bias: The vector b, if there is one.

    Shape:
        The inputs are `(*, in1, 2)` and `(*, in2, 2)`, `weight` is `(out, in1, in2, 2)`, `bias`
        `(out, 2)`, and the result `(*, out, 2)`.

    Examples:
        >>> i = torch.tensor([[0.0, 1.0]])
        >>> pnn.functional.bilinear(i, i, pairnn.ones(1, 1, 1))
        tensor([[-1.,  0.]])
    """
    check_rank("bilinear", weight, (3,), "weight")
    out_features, in1_features, in2_features = logical_shape(weight)
    check_size("bilinear", input1, -1, in1_features, "features", "input1")
    check_size("bilinear", input2, -1, in2_features, "features", "input2")
    check_shape("bilinear", "input2", input2, (*input1.shape[:-2], in2_features, 2))
    check_shape("bilinear", "bias", bias, (out_features, 2))
    check_same_dtype("bilinear", input1=input1, input2=input2, weight=weight, bias=bias)
    rows = split_axis(linear(input2, weight.flatten(0, 1)), -2, (out_features, in1_features))
    output = mul(widen(rows), input1.unsqueeze(-3)).sum(-2)
    return (output if bias is None else output + bias).to(rows.dtype)


@operation
def embedding(
    input: Tensor,
    weight: Pair,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Pair:
    """Look up rows of a table of complex vectors.

    Args:
        input: The indices.
        weight: The table.
        padding_idx: A row that gets no gradient.
        max_norm: If given, each row that is looked up is first shrunk, in place, to this norm.
        norm_type: The order of that norm, which is taken of the magnitudes.
        scale_grad_by_freq: Whether to divide a row's gradient by how often the batch uses it.
        sparse: Whether the gradient of `weight` is a sparse tensor.

    Shape:
        Integer indices `(*)` and `weight` `(rows, features, 2)` give `(*, features, 2)`.

    Examples:
        >>> pnn.functional.embedding(torch.tensor(1), torch.tensor([[[1.0, 2.0]], [[3.0, 4.0]]]))
        tensor([[3., 4.]])
    """
    if not isinstance(input, Tensor) or input.dtype not in (torch.int32, torch.int64):
        came = input.dtype if isinstance(input, Tensor) else type(input).__name__
        raise TypeError(f"embedding: `input` must hold indices, but got {came}. Use .long().")
    check_rank("embedding", weight, (2,), "weight")
    if sparse:
        check_choice("sparse embedding", "scale_grad_by_freq", scale_grad_by_freq, (False,))
    if max_norm is not None:
        rows = weight.detach()[input]
        norms = torch.linalg.vector_norm(magnitude(rows), norm_type, dim=-1)
        shrink = torch.where(norms > max_norm, max_norm / (norms + 1e-7), 1)[..., None, None]
        weight.detach()[input] = (rows * shrink).to(weight.dtype)
    if sparse and is_eager(input, weight):
        return _SparseLookup.apply(input, weight, padding_idx)
    output = F.embedding(input, weight.flatten(1), padding_idx, None, 2.0, scale_grad_by_freq)
    return split_axis(output, -1, (weight.shape[1], 2))


class _SparseLookup(torch.autograd.Function):
    """torch's sparse gradient is that of a matrix, and cannot be reshaped to gain the pair axis."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Pair, padding_idx: int | None) -> Pair:
        ctx.save_for_backward(input)
        ctx.shape, ctx.padding_idx = weight.shape, padding_idx
        rows = weight.index_select(0, input.flatten())
        return rows.view(*input.shape, *weight.shape[1:]).detach()

    @staticmethod
    def backward(ctx: Any, grad: Pair) -> tuple[None, Tensor, None]:
        indices, rows = ctx.saved_tensors[0].flatten().long(), grad.reshape(-1, *ctx.shape[1:])
        if ctx.padding_idx is not None:
            learns = indices != ctx.padding_idx % ctx.shape[0]
            indices, rows = indices[learns], rows[learns]
        sparse = torch.sparse_coo_tensor(indices[None], rows, ctx.shape, check_invariants=False)
        return None, sparse, None


def _covering(op: str, values: RealTensor, input: Pair, dim: int | None) -> RealTensor:
    """Shape `values` to broadcast over the logical axes from `dim` on, by default the last ones."""
    shape = logical_shape(input)
    fits = values.ndim <= len(shape)
    covered = shape[-values.ndim if dim is None or not fits else resolve_dim(op, dim, len(shape)) :]
    sizes = zip(values.shape, covered, strict=False)
    if len(covered) < values.ndim or any(size != 1 and size != full for size, full in sizes):
        raise ValueError(
            f"{op}: `weight` has shape {tuple(values.shape)}, but `input`, of logical shape "
            f"{shape}, has {covered} there. Name the first axis that it covers with `dim=`."
        )
    return values.reshape(*values.shape, *[1] * (len(covered) - values.ndim))


@operation
def phase_shift(input: Pair, weight: RealTensor, dim: int | None = None) -> Pair:
    """Turn each channel, or each pixel, by an angle: `z exp(i t)`.

    Args:
        input: The values z.
        weight: The angles t, in radians. A size of 1 shares one angle along that axis.
        dim: The first axis that `weight` covers. If it is left out, a `weight` of one axis lies
            along dim 1, and one of more axes covers the last ones.

    Shape:
        `(*, 2)` to `(*, 2)`. `weight` is real, such as `(C,)` or `(H, W)`.

    Examples:
        >>> pairnn.angle(pnn.functional.phase_shift(pairnn.ones(1, 2), torch.tensor([0.5, 1.0])))
        tensor([[0.5000, 1.0000]])
    """
    place = _covering if weight.ndim > 1 else along
    turn = widen(place("phase_shift", weight, input, dim))
    return mul(input, join(turn.cos(), turn.sin())).to(input.dtype)


@operation
def scale(input: Pair, weight: Pair, dim: int | None = None) -> Pair:
    """Multiply each channel by a complex gain: `w z`. For a real factor, use `pairnn.scale`.

    Args:
        input: The values z.
        weight: The gains w.
        dim: The logical axis of the channels. If it is left out, it is 1.

    Shape:
        `(*, 2)` to `(*, 2)`. `weight` is `(C, 2)`, or `(1, 2)` for one gain in all.

    Examples:
        >>> pnn.functional.scale(torch.tensor([3.0, 4.0]), torch.tensor([[0.0, 1.0]]))
        tensor([-4.,  3.])
    """
    return mul(input, along("scale", weight, input, dim, tail=1)).to(input.dtype)
