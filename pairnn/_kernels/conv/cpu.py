"""Launchers of the compiled convolutions. csrc/conv/conv.h describes the call that all take."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from .. import library
from ..affine import Passes
from ..dispatch import kernel
from ..order import dense, new
from .plan import Options, Plan, Sizes, channels_last, output_shape, plan


def _in_order(x: Tensor, strides: Sizes) -> Tensor:
    """A tensor whose memory holds `x` in the order N, *S, C, 2."""
    return x if x.stride() == strides else dense(x, x.shape, last=True)


def _checked(name: str, x: Tensor | None, shape: Sizes) -> Tensor | None:
    if x is not None and x.shape != shape:
        raise ValueError(f"`{name}` must have shape {shape}, but has {tuple(x.shape)}.")
    return x


def fill_output(
    plan: Plan, x: Tensor, weight: Tensor, bias: Tensor | None, y: Tensor, mix: Tensor | None = None
) -> Tensor:
    """Fill `y`. It and `x` are in the kernels' memory order."""
    if bias is not None:
        _checked("bias", bias, (plan.output_shape[1], 2))
        bias = bias.contiguous()
    library.call(*plan.forward, x, weight.contiguous(), mix, bias, y, None, None)
    return y


def gradients(
    plan: Plan, grad: Tensor, x: Tensor | None, weight: Tensor, d_x: Tensor | None, bias: bool
) -> list[Tensor]:
    """`d_x` if it is given, then the weight's gradient if `x` is, then the bias's if asked for."""
    d_weight = None if x is None else new(weight, weight.shape)
    if d_x is not None:  # both gradients then share the transform of `grad`
        library.call(*plan.backward, grad, weight.contiguous(), None, None, d_x, x, d_weight)
    elif x is not None:
        library.call(*plan.forward, x, weight.contiguous(), None, None, None, grad, d_weight)
    grads = [g for g in (d_x, d_weight) if g is not None]
    if bias:
        floats = 2 * plan.output_shape[1]
        grads.append(grad.new_empty(floats // 2, 2))
        library.call("conv_bias_gradient", grad, grad.numel() // floats, floats, grads[-1])
    return grads


def output(
    x: Tensor, weight: Tensor, bias: Tensor | None, options: Options, mix: Tensor | None = None
) -> Tensor:
    """The forward pass. `mix` is for the `Epilogue` of the C++: contiguous `(2, out, 2)`."""
    p = plan(x.shape, weight.shape, options)
    y = library.fresh(x.new_empty_strided(p.output_shape, p.output_strides))
    mix = _checked("mix", mix, (2, p.output_shape[1], 2))
    return fill_output(p, _in_order(x, p.input_strides), weight, bias, y, mix)


def fake_output(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    shape = output_shape(x.shape, weight.shape, Options(*options))
    return x.new_empty_strided(shape, channels_last(shape))


def fake_gradients(
    grad: Tensor, x: Tensor, weight: Tensor, needs: Sequence[bool], *options: Any
) -> list[Tensor]:
    d_x = x.new_empty_strided(x.shape, channels_last(x.shape))
    grads = d_x, weight.new_empty(weight.shape), grad.new_empty(grad.shape[1], 2)
    return [g for g, need in zip(grads, needs, strict=True) if need]


@kernel(fake_output)
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Tensor:
    options = Options.of(stride, padding, dilation, transposed, output_padding, groups)
    return output(x, weight, bias, options)


@kernel(fake_gradients)
def conv_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    needs: Sequence[bool],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> list[Tensor]:
    options = Options.of(stride, padding, dilation, transposed, output_padding, groups)
    p = plan(x.shape, weight.shape, options)
    _checked("grad", grad, p.output_shape)
    d_x = library.fresh(x.new_empty_strided(x.shape, p.input_strides)) if needs[0] else None
    values = _in_order(x, p.input_strides) if needs[1] else None
    return gradients(p, _in_order(grad, p.output_strides), values, weight, d_x, needs[2])


COMPILED = Passes(conv, conv_backward)
