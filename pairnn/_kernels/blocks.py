"""A complex weight and bias as the real ones that cuDNN and cuBLAS take, in one launch each way."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._core.backward import through_formula
from .._core.checks import autocast_enabled
from .._core.layout import block_weight
from .._core.paths import is_eager
from .._core.types import Pair, RealTensor
from .dispatch import kernel, use_kernel_backward
from .gpu import Sample, Trial, attempt, trials, use_triton


def _new_reals(pairs: list[Tensor], conjugate: bool, dtype: torch.dtype) -> list[Tensor]:
    (outs, ins, *taps, _), biases = pairs[0].shape, pairs[1:]
    shapes = (2 * outs, *taps, 2 * ins), *[(bias.numel(),) for bias in biases]
    return [pairs[0].new_empty(shape, dtype=dtype) for shape in shapes]


@kernel(_new_reals)
def expand_blocks(pairs: list[Tensor], conjugate: bool, dtype: torch.dtype) -> list[Tensor]:
    """`[weight, bias]` as `(2 out, *K, 2 in)` blocks and a flat bias. The bias may be left out."""
    from .gpu import blocks

    reals = _new_reals(pairs, conjugate, dtype)
    blocks.convert([x.resolve_neg().contiguous() for x in pairs], reals, conjugate, fold=False)
    return reals


def _new_pairs(grads: list[Tensor], like: list[Tensor], conjugate: bool) -> list[Tensor]:
    return [x.new_empty(x.shape) for x in like]


@kernel(_new_pairs)
def fold_blocks(grads: list[Tensor], like: list[Tensor], conjugate: bool) -> list[Tensor]:
    """The gradients of `like`, from those of `expand_blocks(like)`."""
    from .gpu import blocks

    pairs = _new_pairs(grads, like, conjugate)
    blocks.convert(pairs, [x.resolve_neg().contiguous() for x in grads], conjugate, fold=True)
    return pairs


def joined(tensors: Sequence[Tensor]) -> Tensor:
    """Several results as the one that `through_formula` takes."""
    return torch.cat([x.reshape(-1) for x in tensors])


class _Expand(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, weight: Pair, bias: Pair | None, conjugate: bool, dtype: torch.dtype
    ) -> tuple[Tensor, ...]:
        pairs, ctx.conjugate = [weight] if bias is None else [weight, bias], conjugate
        ctx.save_for_backward(*pairs)
        reals = expand_blocks(pairs, conjugate, dtype)
        # A frozen weight must not cost the convolution its gradient.
        needs = zip(reals, ctx.needs_input_grad, strict=False)
        ctx.mark_non_differentiable(*[x for x, need in needs if not need])
        return tuple(reals)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        def formula(weight: Pair, *bias: Pair) -> Tensor:
            return joined([block_weight(weight, ctx.conjugate).movedim(1, -1), *bias])

        pairs = list(ctx.saved_tensors)
        if all(map(use_kernel_backward, grads)):
            with attempt():
                return *fold_blocks(list(grads), pairs, ctx.conjugate), *[None] * (4 - len(pairs))
        return through_formula(ctx, formula, pairs, joined(grads))


def product_dtype(weight: Tensor) -> torch.dtype:
    """The dtype in which a float32 or half-precision weight is multiplied."""
    return (
        torch.get_autocast_dtype(weight.device.type) if autocast_enabled(weight) else weight.dtype
    )


def expands(weight: Pair, bias: Pair | None) -> bool:
    """Whether the kernel runs. A compiler makes its own from the formula."""
    return is_eager() and use_triton("block weights", weight, bias)


def real_weights(
    weight: Pair, bias: Pair | None, conjugate: bool = False
) -> tuple[RealTensor, RealTensor | None]:
    """`block_weight(weight)` and the flat bias. The kernel casts both as autocast would."""
    if expands(weight, bias):
        with attempt():
            blocks, *offset = _Expand.apply(weight, bias, conjugate, product_dtype(weight))
            return blocks.movedim(-1, 1), offset[0] if offset else None
    return block_weight(weight, conjugate), None if bias is None else bias.flatten()


def _tried(conjugate: bool, autocast: bool, weight: Pair, bias: Pair | None) -> list[Tensor]:
    with torch.autocast(weight.device.type, torch.float16, enabled=autocast):
        return [x for x in real_weights(weight, bias, conjugate) if x is not None]


@trials("block weights")
def _trials(sample: Sample) -> Iterator[Trial]:
    yield partial(_tried, False, False), sample(7, 5, 3, 3, 2), sample(7, 2)
    yield partial(_tried, True, False), sample(3, 5, 2, 2), None
    yield partial(_tried, False, True), sample(16, 16, 2), sample(16, 2)
