"""Gates for the channels. They depend on magnitudes alone, so a common phase passes through."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from ..._core.checks import check_counts, check_rank, check_shape
from ..._core.operation import operation
from ..._core.types import Pair, RealTensor
from ..._tensor.masking import known_finite, not_finite, zeroed
from ._on_views import on_views


def check_odd(op: str, kernel_size: int) -> None:
    check_counts(op, kernel_size=kernel_size)
    if kernel_size % 2 == 0:
        raise ValueError(f"{op}: the filter's length must be odd, but is {kernel_size}.")


def _signal(op: str, input: Pair, padding_mask: Tensor | None) -> Pair:
    """`input`, checked, and with 0 for padding that is NaN or infinite."""
    check_rank(op, input, (3, 4, 5))
    if padding_mask is not None and getattr(padding_mask, "dtype", None) != torch.bool:
        raise TypeError(
            f"{op}: `padding_mask` must be a tensor of torch.bool that is true at the positions to "
            f"leave out, but got {getattr(padding_mask, 'dtype', type(padding_mask).__name__)}."
        )
    check_shape(op, "padding_mask", padding_mask, (input.shape[0], *input.shape[2:-1]))
    if padding_mask is None or known_finite(input):
        return input
    return zeroed(padding_mask.unsqueeze(1) & not_finite(input), input)[0]


def _strengths(z: Tensor, padding_mask: Tensor | None) -> RealTensor:
    """Each channel's mean magnitude, `(N, C)`. The mean of z itself would cancel."""
    if padding_mask is None:
        return z.abs().flatten(2).mean(2)
    ignored = padding_mask.unsqueeze(1)
    count = (~ignored).flatten(2).sum(2).clamp_min(1)
    return z.abs().masked_fill(ignored, 0).flatten(2).sum(2) / count


def _gated(z: Tensor, logits: RealTensor) -> Tensor:
    return z * logits.sigmoid()[(..., *[None] * (z.ndim - 2))]


@on_views
def _squeeze_excite(
    z: Pair, w1: RealTensor, b1: RealTensor, w2: RealTensor, b2: RealTensor, mask: Tensor | None
) -> Pair:
    return _gated(z, F.linear(F.linear(_strengths(z, mask), w1, b1).relu(), w2, b2))


@operation
def squeeze_excite(
    input: Pair,
    weight1: RealTensor,
    bias1: RealTensor,
    weight2: RealTensor,
    bias2: RealTensor,
    padding_mask: Tensor | None = None,
) -> Pair:
    """z sigmoid(W2 relu(W1 s + b1) + b2), where s holds each channel's mean magnitude.

    Args:
        input: z.
        weight1, bias1: The real hidden layer, `(hidden, C)` and `(hidden,)`.
        weight2, bias2: The real output layer, `(C, hidden)` and `(C,)`.
        padding_mask: True at the positions to leave out of the mean. A NaN there gives 0.

    Shape:
        `(N, C, *S, 2)` to the same, with 1 to 3 axes in S. `padding_mask` is `(N, *S)`.

    Examples:
        >>> w, b = torch.zeros(1, 1), torch.zeros(1)
        >>> pnn.functional.squeeze_excite(torch.tensor([[[[3.0, 4.0]]]]), w, b, w, b)
        tensor([[[[1.5000, 2.0000]]]])
    """
    op = "squeeze_excite"
    input = _signal(op, input, padding_mask)
    hidden, channels = bias1.numel(), input.shape[1]
    check_shape(op, "weight1", weight1, (hidden, channels))
    check_shape(op, "weight2", weight2, (channels, hidden))
    check_shape(op, "bias2", bias2, (channels,))
    return _squeeze_excite(input, weight1, bias1, weight2, bias2, padding_mask)


@on_views
def _efficient_channel_attention(z: Pair, w: RealTensor, mask: Tensor | None) -> Pair:
    strengths = _strengths(z, mask).unsqueeze(1)
    return _gated(z, F.conv1d(strengths, w[None, None], padding=int(w.shape[0]) // 2)[:, 0])


@operation
def efficient_channel_attention(
    input: Pair, weight: RealTensor, padding_mask: Tensor | None = None
) -> Pair:
    """z sigmoid(w * s), where s holds each channel's mean magnitude, and `*` filters along them.

    Args:
        input: z.
        weight: The real filter w, of odd length.
        padding_mask: True at the positions to leave out of the mean. A NaN there gives 0.

    Shape:
        `(N, C, *S, 2)` to the same, with 1 to 3 axes in S. `padding_mask` is `(N, *S)`.

    Examples:
        >>> z = torch.tensor([[[[3.0, 4.0]]]])
        >>> pnn.functional.efficient_channel_attention(z, torch.zeros(3))
        tensor([[[[1.5000, 2.0000]]]])
    """
    op = "efficient_channel_attention"
    input = _signal(op, input, padding_mask)
    check_shape(op, "weight", weight, (weight.numel(),))
    check_odd(op, weight.numel())
    return _efficient_channel_attention(input, weight, padding_mask)
