"""Attention. Re(q conj k) is the real dot product of the parts, so torch's kernels serve."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from ..._core.checks import (
    check_broadcast,
    check_counts,
    check_divisible,
    check_range,
    check_rank,
    check_same_dtype,
    check_shape,
    check_size,
    logical_shape,
)
from ..._core.dims import resolve_dim
from ..._core.layout import join, split_axis
from ..._core.operation import operation
from ..._core.paths import is_onnx_export
from ..._core.precision import widen
from ..._core.private import is_jit_tracing
from ..._core.types import Pair, RealTensor
from ..._tensor.arithmetic import mul
from ..._tensor.boundary import as_complex, polar
from ..._tensor.masking import known_finite, nan_where, set_aside, zeroed
from ._linear import linear
from ._normalize import normalize
from ._on_views import on_views


def _check_mask(op: str, name: str, mask: object) -> None:
    if not isinstance(mask, Tensor) or not (mask.dtype == torch.bool or mask.is_floating_point()):
        got = mask.dtype if isinstance(mask, Tensor) else type(mask).__name__
        raise TypeError(f"{op}: `{name}` must be a boolean or real float tensor, but got {got}.")


def _additive(masks: Sequence[Tensor], like: Tensor) -> RealTensor:
    """Float masks, and boolean ones that are true where attention is forbidden, as a score term."""
    *others, mask = masks
    if mask.is_floating_point():
        return _additive(others, like) + mask.to(like.dtype) if others else mask.to(like.dtype)
    return torch.where(mask, -math.inf, _additive(others, like) if others else like.new_zeros(()))


def _is_blind(term: RealTensor) -> Tensor:
    """Marks the queries that are allowed no key."""
    return (term == -math.inf).all(-1, keepdim=True)


def _with_future(masks: Sequence[Tensor], query: Pair, key: Pair, offset: int = 0) -> list[Tensor]:
    """`masks` and the causal one: query i, at position `offset + i`, sees the keys up to there."""
    queries, keys = [torch.arange(x.shape[-3], device=x.device) for x in (query, key)]
    future = keys > queries[:, None] + offset
    if masks and masks[0].dtype == torch.bool and masks[0].ndim == 2:
        return [masks[0] | future, *masks[1:]]  # a byte for each score, where a term takes four
    return [*masks[:1], future, *masks[1:]]


def _finite_operands(
    q: RealTensor, k: RealTensor, v: RealTensor, mask: RealTensor | None, is_causal: bool
) -> tuple[RealTensor, RealTensor, RealTensor, RealTensor | None]:
    """Q, K and V without NaN or infinity, and a term that is NaN for the queries that read one.

    A masked key has a weight of 0, which would let its NaN through to every query.
    """
    if (mask is None and not is_causal) or known_finite(q, k, v):
        return q, k, v, None
    (q, spoilt), (k, in_keys), (v, in_values) = set_aside(q), set_aside(k), set_aside(v)

    def for_each_head(x: Tensor) -> Tensor:  # a group of query heads may share one
        shared = x.shape[-2] != q.shape[-3] and x.shape[-2] != 1 and q.shape[-3] != 1
        return x.repeat_interleave(q.shape[-3] // x.shape[-2], -2) if shared else x

    bad = for_each_head(in_keys) | for_each_head(in_values)
    if mask is None:
        first = (bad.long().cumsum(-1) == 0).sum(-1, keepdim=True)
        reads = (torch.arange(q.shape[-2], device=q.device) >= first) & bad.any(-1, keepdim=True)
    else:
        allowed = mask > torch.finfo(mask.dtype).min
        rank = max(allowed.ndim, bad.ndim + 1)
        operands = [x[(None,) * (rank - x.ndim)].to(q.dtype) for x in (allowed, bad.unsqueeze(-1))]
        # torch's matmul would copy the mask for each head, and ONNX's Einsum infers wrong shapes.
        product = torch.matmul if is_onnx_export() else partial(torch.einsum, "...ls,...sk->...lk")
        reads = product(*operands).squeeze(-1) > 0
        spoilt = spoilt & allowed.any(-1)
    return q, k, v, nan_where(spoilt | reads, q)


@operation
def scaled_dot_product_attention(
    query: Pair,
    key: Pair,
    value: Pair,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Pair:
    """softmax(Re(Q K^H) / sqrt d) V (Eilers and Jiang, arXiv:2306.09827).

    It is one call to torch's real attention, on views with 2d features. As there, second
    derivatives need `sdpa_kernel(SDPBackend.MATH)`, and the CPU's fused kernel runs only with
    dv = d, no dropout and at most two batch axes. CUDA's flash kernel takes 256 real features,
    so it runs only up to d = 128.

    Args:
        query, key, value: Q, K and V.
        attn_mask: Broadcasts to `(*, L, S)`, with no pair axis. Boolean, true where attention is
            *allowed*; or real, added to the scores. A query that is allowed no key gives 0, and
            a NaN in a key or a value reaches only the queries that are allowed it.
        dropout_p: The chance of dropping a weight. It applies in training and evaluation alike.
        is_causal: Query i sees only keys 0 to i. It combines with `attn_mask`.
        scale: Replaces 1 / sqrt d.
        enable_gqa: Groups of query heads, at logical dim -3, share one key and value head.

    Shape:
        Queries `(*, L, d, 2)`, keys `(*, S, d, 2)` and values `(*, S, dv, 2)` to `(*, L, dv, 2)`.

    Examples:
        >>> x = pairnn.randn(4, 10, 8)
        >>> pnn.functional.scaled_dot_product_attention(x, x, x, is_causal=True).shape
        torch.Size([4, 10, 8, 2])
    """
    op = "scaled_dot_product_attention"
    least = 3 if enable_gqa else 2
    given = {"query": query, "key": key, "value": value}
    for name, x in given.items():
        if x.ndim - 1 < least:
            raise ValueError(
                f"{op}: `{name}` must have at least {least} axes before the pair axis, "
                f"but has logical shape {logical_shape(x)}."
            )
        if enable_gqa:
            check_divisible(op, "query heads", query.shape[-4], f"{name} heads", x.shape[-4])
    check_same_dtype(op, **given)
    check_size(op, key, -1, query.shape[-2], "features", "key")
    check_size(op, value, -2, key.shape[-3], "positions", "value")
    check_broadcast(op, **{name: x.shape[: -least - 1] for name, x in given.items()})
    check_range(op, "dropout_p", dropout_p, 0, 1)

    if attn_mask is not None:
        _check_mask(op, "attn_mask", attn_mask)
        batch = torch.broadcast_shapes(query.shape[: -least - 1], key.shape[: -least - 1])
        scores = (*batch, *query.shape[-least - 1 : -2], key.shape[-3])
        check_broadcast(op, attn_mask=attn_mask.shape, scores=scores)
        if torch.broadcast_shapes(attn_mask.shape, scores) != scores:
            raise ValueError(
                f"{op}: `attn_mask` {tuple(attn_mask.shape)} is larger than the scores {scores}."
            )
        mask = attn_mask if attn_mask.is_floating_point() else ~attn_mask
        attn_mask = _additive(_with_future([mask], query, key) if is_causal else [mask], query)
        is_causal = False
    if enable_gqa and is_jit_tracing():  # the TorchScript exporter lacks this option
        key, value = [x.repeat_interleave(query.shape[-4] // x.shape[-4], -4) for x in (key, value)]
        enable_gqa = False

    def four_axes(x: RealTensor) -> RealTensor:  # with fewer, torch passes over its fused kernels
        return x[(None,) * (4 - x.ndim)]

    q, k, v = [four_axes(x.flatten(-2)) for x in (query, key, value)]
    attn_mask = None if attn_mask is None else four_axes(attn_mask)
    q, k, v, nans = _finite_operands(q, k, v, attn_mask, is_causal)
    out = F.scaled_dot_product_attention(
        q,
        k,
        v,
        attn_mask,
        dropout_p,
        is_causal,
        scale=1 / math.sqrt(query.shape[-2]) if scale is None else scale,
        enable_gqa=enable_gqa,
    )
    if attn_mask is not None and is_jit_tracing():  # its exported softmax would give NaN
        out = out.masked_fill(_is_blind(attn_mask), 0)
    out = split_axis(out if nans is None else out + nans.to(out.dtype), -1, value.shape[-2:])
    return out[(0,) * (out.ndim - max(query.ndim, key.ndim, value.ndim))]


@operation
def rotary_embedding(
    input: Pair, offset: int | Tensor = 0, base: float = 10000.0, dim: int = -2
) -> Pair:
    """Turn feature k of d by the angle position x base^(-k / d) (Su et al., arXiv:2104.09864).

    Applied to queries and keys, it makes their scores depend on position only through the
    difference of positions.

    Args:
        input: Queries or keys, whose last logical axis holds the features.
        offset: The first position, for decoding step by step. A tensor of no axes keeps it
            variable in an exported graph.
        base: Sets the slowest rate of turning; at least 1.
        dim: The logical axis of the positions.

    Shape:
        By default `(*, L, d, 2)` to the same.

    Examples:
        >>> pnn.functional.rotary_embedding(torch.tensor([[[1.0, 0.0]]]), offset=1)
        tensor([[[0.5403, 0.8415]]])
    """
    op = "rotary_embedding"
    axis = resolve_dim(op, dim, input.ndim - 1)
    if axis == input.ndim - 2:
        raise ValueError(f"{op}: `dim` ({dim}) names the feature axis, not an axis of positions.")
    check_range(op, "base", base, 1)
    if isinstance(offset, Tensor):
        check_shape(op, "offset", offset, ())
    # In float32, an angle of a million radians is off by 0.03. MPS has nothing wider.
    exact = torch.float32 if input.device.type == "mps" else torch.float64
    length, features = input.shape[axis], input.shape[-2]
    positions = torch.arange(length, device=input.device, dtype=exact) + offset
    rates = base ** (-torch.arange(features, device=input.device, dtype=exact) / features)
    x = widen(input)
    angles = torch.outer(positions, rates).remainder(math.tau).to(x.dtype)
    turns = join(angles.cos(), angles.sin())
    return mul(x, turns.view(length, *[1] * (x.ndim - 3 - axis), features, 2)).to(input.dtype)


def _project(
    query: Pair, key: Pair, value: Pair, weights: Sequence[Pair], bias: Pair | None
) -> Sequence[Pair]:
    if len(weights) == 1:
        if query is key and key is value:
            return linear(query, weights[0], bias).chunk(3, dim=-2)
        weights = weights[0].chunk(3)
    biases = (None, None, None) if bias is None else bias.chunk(3)
    return [linear(*args) for args in zip((query, key, value), weights, biases, strict=True)]


def _without_padding(key: Pair, value: Pair, mask: Tensor, batch_dim: int) -> list[Pair]:
    """Zeros for the padding, where a NaN would reach the gradients of the projections."""
    op, swapped = "multi_head_attention", key.ndim == 4 and batch_dim == 1
    _check_mask(op, "key_padding_mask", mask)
    check_shape(op, "key_padding_mask", mask, key.shape[1::-1] if swapped else key.shape[:-2])
    padding = mask == -math.inf if mask.is_floating_point() else mask
    return zeroed((padding.transpose(0, 1) if swapped else padding).unsqueeze(-1), key, value)


def _given_masks(
    q: Pair, k: Pair, attn_mask: Tensor | None, key_padding_mask: Tensor | None, batched: bool
) -> list[Tensor]:
    """The masks, checked and shaped to broadcast to the scores `(N, heads, L, S)`."""
    op = "multi_head_attention"
    batch, heads, targets, sources = *q.shape[:3], k.shape[2]
    masks = []
    if attn_mask is not None:
        _check_mask(op, "attn_mask", attn_mask)
        stacked = (batch * heads,) if attn_mask.ndim > 2 else ()
        check_shape(op, "attn_mask", attn_mask, (*stacked, targets, sources))
        masks.append(split_axis(attn_mask, 0, (batch, heads)) if stacked else attn_mask)
    if key_padding_mask is not None:
        _check_mask(op, "key_padding_mask", key_padding_mask)
        shape = (batch, sources) if batched else (sources,)
        check_shape(op, "key_padding_mask", key_padding_mask, shape)
        masks.append(key_padding_mask.reshape(batch, 1, 1, sources))
    return masks


@on_views
def _interference(q: Pair, k: Pair, decay: RealTensor) -> tuple[RealTensor, RealTensor]:
    """Holographic scores of unit vectors, and the phase by which each query leads each key."""
    s = q @ k.conj().transpose(-1, -2)
    phase = s.angle()
    return s.real * torch.exp(-decay[:, None, None] * phase.abs()) / q.shape[-1] ** 0.5, phase


@on_views
def _superpose(v: Pair, weights: RealTensor, phase: RealTensor) -> Pair:
    return as_complex(polar(weights, phase)) @ v


def _attend_openly(
    q: Pair,
    k: Pair,
    v: Pair,
    mask: RealTensor | None,
    dropout_p: float,
    average: bool,
    decay: RealTensor | None,
) -> tuple[Pair, RealTensor]:
    """Attention with its weights, which the fused kernels never form."""
    head = q.shape[-2:]
    q, k, v, nans = _finite_operands(q.flatten(-2), k.flatten(-2), v.flatten(-2), mask, False)
    q, k, v = [split_axis(x, -1, head) for x in (q, k, v)]
    if decay is None:
        queries, keys = (q / math.sqrt(q.shape[-2])).flatten(-2), k.flatten(-2)
        weights, phase = widen(queries @ keys.transpose(-1, -2)), None
    else:
        queries, keys = [normalize(widen(x), dim=-1, eps=0.0) for x in (q, k)]
        weights, phase = _interference(queries, keys, decay)
    blind = None
    if mask is not None:
        blind = _is_blind(mask)  # softmax would give NaN
        weights = weights + mask.masked_fill(blind, 0)
    weights = F.dropout(weights.softmax(-1), dropout_p).to(v.dtype)
    out = weights @ v.flatten(-2) if phase is None else _superpose(v, weights, phase).flatten(-2)
    # Blind queries are zeroed last, so that no second copy of every head's weights is held.
    if average and (blind is None or blind.ndim == 2 or blind.shape[1] == 1):
        weights = weights.mean(1, keepdim=True)
    if blind is not None:
        out, weights = out.masked_fill(blind, 0), weights.masked_fill(blind, 0)
    if nans is not None:
        out = out + nans.to(out.dtype)
        weights = weights + (nans.sum(1, keepdim=True) if average else nans).to(weights.dtype)
    return split_axis(out, -1, v.shape[-2:]), weights.mean(1) if average else weights


@operation
def multi_head_attention(
    query: Pair,
    key: Pair,
    value: Pair,
    num_heads: int,
    in_proj_weights: Sequence[Pair],
    in_proj_bias: Pair | None,
    out_proj_weight: Pair,
    out_proj_bias: Pair | None = None,
    *,
    bias_k: Pair | None = None,
    bias_v: Pair | None = None,
    add_zero_attn: bool = False,
    dropout_p: float = 0.0,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
    batch_first: bool = False,
    rotary_base: float | None = None,
    query_offset: int = 0,
    phase_decay: RealTensor | None = None,
) -> tuple[Pair, RealTensor | None]:
    """The computation of `pairnn.nn.MultiheadAttention`, which says more about each argument.

    Args:
        query, key, value: The three sequences, before their projections.
        num_heads: How many heads share the E features.
        in_proj_weights: One packed weight `(3E, E, 2)`, or the three for query, key and value.
        in_proj_bias: Their packed bias, `(3E, 2)`.
        out_proj_weight, out_proj_bias: The last projection, as in `linear`.
        bias_k, bias_v: One more key and value, `(1, 1, E, 2)`, for every query to see.
        add_zero_attn, batch_first, rotary_base: As in the layer's constructor.
        dropout_p: The chance of dropping a weight. It applies in training and evaluation alike.
        key_padding_mask, attn_mask, is_causal, query_offset: As in the layer's call.
        need_weights, average_attn_weights: Likewise.
        phase_decay: If given, attention is holographic, with this a for each head: `(num_heads,)`.

    Shape:
        Queries `(L, N, E, 2)` and keys and values of length S, to an output shaped as the queries
        and real weights `(N, L, S)` or `None`.

    Examples:
        >>> x, packed, last = pairnn.randn(10, 4, 8), pairnn.randn(24, 8), pairnn.randn(8, 8)
        >>> out, weights = pnn.functional.multi_head_attention(x, x, x, 2, [packed], None, last)
        >>> out.shape, weights.shape
        (torch.Size([10, 4, 8, 2]), torch.Size([4, 10, 10]))
    """
    op = "multi_head_attention"
    if len(in_proj_weights) not in (1, 3):
        raise ValueError(f"{op}: give 1 or 3 `in_proj_weights`, not {len(in_proj_weights)}.")
    if (bias_k is None) != (bias_v is None):
        raise ValueError(f"{op}: give both `bias_k` and `bias_v`, or neither.")
    check_counts(op, num_heads=num_heads)
    check_counts(op, 0, query_offset=query_offset)
    check_divisible(op, "embed_dim", out_proj_weight.shape[1], "num_heads", num_heads)
    check_shape(op, "phase_decay", phase_decay, (num_heads,))
    check_rank(op, query, (2, 3), "query")
    batched, batch_dim = query.ndim == 4, 0 if batch_first else 1
    for i, (name, x) in enumerate((("query", query), ("key", key), ("value", value))):
        check_rank(op, x, (query.ndim - 1,), name)
        check_size(op, x, -1, in_proj_weights[i % len(in_proj_weights)].shape[1], "features", name)
        if batched:
            check_size(op, x, batch_dim, query.shape[batch_dim], "samples", name)
    time_dim = 1 - batch_dim if batched else 0
    check_size(op, value, time_dim, key.shape[time_dim], "positions", "value")

    def split_heads(x: Pair) -> Pair:  # a view `(N, heads, L, d, 2)`
        x = x.movedim(batch_dim, 0) if x.ndim == 4 else x.unsqueeze(0)
        return split_axis(x, 2, (num_heads, x.shape[2] // num_heads)).transpose(1, 2)

    if key_padding_mask is not None and key is not query and not known_finite(key, value):
        key, value = _without_padding(key, value, key_padding_mask, batch_dim)
    q, k, v = [split_heads(x) for x in _project(query, key, value, in_proj_weights, in_proj_bias)]
    if rotary_base is not None:
        q, k = rotary_embedding(q, query_offset, rotary_base), rotary_embedding(k, 0, rotary_base)

    extras = [] if bias_k is None or bias_v is None else [(bias_k, bias_v)]
    if add_zero_attn:
        extras.append((q.new_zeros(1, 1, num_heads * q.shape[-2], 2),) * 2)
    masks = _given_masks(q, k, attn_mask, key_padding_mask, batched)
    mask: RealTensor | None
    openly = need_weights or phase_decay is not None
    if is_causal and (masks or extras or openly or query_offset):
        mask, is_causal = _additive(_with_future(masks, q, k, query_offset), q), False
    else:
        mask = _additive(masks, q) if masks else None
    for extra in extras:
        more_k, more_v = [split_heads(x).to(q.dtype).expand_as(q[:, :, :1]) for x in extra]
        k, v = torch.cat((k, more_k), dim=2), torch.cat((v, more_v), dim=2)
        mask = None if mask is None else F.pad(mask, (0, 1))

    weights = None
    if openly:
        out, found = _attend_openly(q, k, v, mask, dropout_p, average_attn_weights, phase_decay)
        if need_weights:
            weights = found if batched else found[0]
    else:
        out = scaled_dot_product_attention(q, k, v, mask, dropout_p, is_causal)
    out = out.transpose(1, 2)
    out = out.movedim(0, batch_dim) if batched else out[0]
    return linear(out.flatten(-3, -2), out_proj_weight, out_proj_bias), weights
