"""One layer of a transformer's encoder, and one of its decoder."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor, nn

from .._core.checks import check_counts, check_divisible
from .._core.types import Device, Pair
from ._attention import MultiheadAttention
from ._base import Layer
from ._dropout import Dropout
from ._linear import Linear
from ._norm import LayerNorm
from .functional._activation import crelu

Activation = Callable[[Pair], Pair]

_SPLIT_ACTIVATIONS: dict[str, Activation] = {"relu": crelu, "gelu": nn.functional.gelu}


class _TransformerLayer(Layer):
    _options = ("norm_first",)
    _has_memory: ClassVar[bool]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Activation = crelu,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        rotary_base: float | None = None,
    ) -> None:
        super().__init__()
        op = type(self).__name__
        check_counts(op, d_model=d_model, nhead=nhead, dim_feedforward=dim_feedforward)
        check_divisible(op, "d_model", d_model, "nhead", nhead)
        if isinstance(activation, str):
            if activation not in _SPLIT_ACTIVATIONS:
                raise ValueError(
                    f"{op}: `activation` must be 'relu', 'gelu', or a function or module such as "
                    f"pnn.Cardioid(), but got {activation!r}."
                )
            activation = _SPLIT_ACTIVATIONS[activation]
        elif isinstance(activation, type) or not callable(activation):
            raise TypeError(
                f"{op}: `activation` must be a function or a module, such as pnn.Cardioid(), "
                f"but got {activation!r}."
            )

        def attention(rotary_base: float | None) -> MultiheadAttention:
            return MultiheadAttention(
                d_model,
                nhead,
                dropout,
                bias,
                batch_first=batch_first,
                device=device,
                dtype=dtype,
                rotary_base=rotary_base,
            )

        def norm() -> LayerNorm:
            return LayerNorm(d_model, layer_norm_eps, bias=bias, device=device, dtype=dtype)

        self.self_attn = attention(rotary_base)
        if self._has_memory:
            self.multihead_attn = attention(None)  # two sequences share no positions
        self.linear1 = Linear(d_model, dim_feedforward, bias, device, dtype)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, bias, device, dtype)
        self.norm1, self.dropout1 = norm(), Dropout(dropout)
        self.norm2, self.dropout2 = norm(), Dropout(dropout)
        if self._has_memory:
            self.norm3, self.dropout3 = norm(), Dropout(dropout)
        self.activation, self.norm_first = activation, norm_first

    def _residual(self, x: Pair, block: Activation, norm: nn.Module, dropout: nn.Module) -> Pair:
        return x + dropout(block(norm(x))) if self.norm_first else norm(x + dropout(block(x)))

    def _feed_forward(self, x: Pair) -> Pair:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


class TransformerEncoderLayer(_TransformerLayer):
    """Self-attention, then a feed-forward network, each with a residual and a circular LayerNorm.

    The arguments and state-dict keys are torch's. `src` is `(S, N, d_model, 2)`; N comes first with
    `batch_first`, and may be absent. Masks and `is_causal` are as in `MultiheadAttention`.

    Args:
        activation: Any function or module from pairs to pairs; CReLU by default. torch's names
            `"relu"` and `"gelu"` act on each part.
        rotary_base: If given, self-attention uses rotary position encoding with this base.

    Examples:
        >>> layer = pnn.TransformerEncoderLayer(8, 2, 16, batch_first=True, rotary_base=10000.0)
        >>> layer(torch.randn(4, 10, 8, 2), is_causal=True).shape
        torch.Size([4, 10, 8, 2])
    """

    _has_memory = False

    def forward(
        self,
        src: Pair,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Pair:
        def attend(x: Pair) -> Pair:
            padding = src_key_padding_mask
            return self.self_attn(x, x, x, padding, False, src_mask, is_causal=is_causal)[0]

        x = self._residual(src, attend, self.norm1, self.dropout1)
        return self._residual(x, self._feed_forward, self.norm2, self.dropout2)


class TransformerDecoderLayer(_TransformerLayer):
    """Self-attention, attention to the encoder's `memory`, then a feed-forward network.

    It is built as `TransformerEncoderLayer` is. `tgt` is `(T, N, d_model, 2)` and `memory`
    `(S, N, d_model, 2)`; the result is shaped as `tgt`.
    """

    _has_memory = True

    def forward(
        self,
        tgt: Pair,
        memory: Pair,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Pair:
        def attend(x: Pair) -> Pair:
            padding = tgt_key_padding_mask
            return self.self_attn(x, x, x, padding, False, tgt_mask, is_causal=tgt_is_causal)[0]

        def recall(x: Pair) -> Pair:
            padding = memory_key_padding_mask
            return self.multihead_attn(
                x, memory, memory, padding, False, memory_mask, is_causal=memory_is_causal
            )[0]

        x = self._residual(tgt, attend, self.norm1, self.dropout1)
        x = self._residual(x, recall, self.norm2, self.dropout2)
        return self._residual(x, self._feed_forward, self.norm3, self.dropout3)
