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
    """y = x W^T + b, with no conjugation.

    Shapes: `input` is `(*, in, 2)`, `weight` `(out, in, 2)`, `bias` `(out, 2)`, and the result
    `(*, out, 2)`.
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
    """y_k = x1^T W_k x2 + b_k, with no conjugation.

    Shapes: the inputs are `(*, in1, 2)` and `(*, in2, 2)`, `weight` is `(out, in1, in2, 2)`,
    `bias` `(out, 2)`, and the result `(*, out, 2)`.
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
    """Look up rows of `weight`, `(rows, features, 2)`: indices `(*)` give `(*, features, 2)`.

    As in torch, `max_norm` rescales the rows that are looked up, in place.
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
        shrink = (max_norm / norms).clamp_max(1)[..., None, None]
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


@operation
def phase_shift(input: Pair, weight: RealTensor, dim: int = 1) -> Pair:
    """z e^(i t), with one angle t in `weight`, `(C,)`, for each channel along `dim`.

    The shape is kept.
    """
    turn = widen(along("phase_shift", weight, input, dim))
    return mul(input, join(turn.cos(), turn.sin())).to(input.dtype)


@operation
def scale(input: Pair, weight: Pair, dim: int = 1) -> Pair:
    """w z, with one complex gain in `weight`, `(C, 2)`, for each channel along `dim`.

    The shape is kept. To multiply by a real tensor, use `pairnn.scale`.
    """
    return mul(input, along("scale", weight, input, dim, tail=1)).to(input.dtype)
