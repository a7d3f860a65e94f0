"""Stacks of transformer layers, and the whole encoder-decoder model."""

from __future__ import annotations

import copy
from typing import Any

import torch
from torch import Tensor, nn

from .._core.checks import check_counts
from .._core.types import Device, Pair
from . import init
from ._base import Layer
from ._norm import LayerNorm
from ._transformer_layers import Activation, TransformerDecoderLayer, TransformerEncoderLayer
from .functional._activation import crelu


class _Stack(Layer):
    def __init__(self, layer: nn.Module, num_layers: int, norm: nn.Module | None) -> None:
        super().__init__()
        check_counts(type(self).__name__, num_layers=num_layers)
        self.layers = nn.ModuleList(copy.deepcopy(layer) for _ in range(num_layers))
        self.num_layers, self.norm = num_layers, norm

    def _run(self, x: Pair, *args: Any, **kwargs: Any) -> Pair:
        for layer in self.layers:
            x = layer(x, *args, **kwargs)
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(_Stack):
    """`num_layers` copies of a `TransformerEncoderLayer`, then an optional `norm`.

    Shapes are those of the layer. As in torch, the copies start with equal weights.
    `enable_nested_tensor` and `mask_check` are accepted for torch's sake and have no effect: padded
    positions are computed like any other.
    """

    def __init__(
        self,
        encoder_layer: nn.Module,
        num_layers: int,
        norm: nn.Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(
        self,
        src: Pair,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None,
    ) -> Pair:
        return self._run(
            src,
            src_mask=mask,
            src_key_padding_mask=src_key_padding_mask,
            is_causal=False if is_causal is None else is_causal,
        )


class TransformerDecoder(_Stack):
    """`num_layers` copies of a `TransformerDecoderLayer`, then an optional `norm`.

    Shapes are those of the layer.
    """

    def __init__(
        self, decoder_layer: nn.Module, num_layers: int, norm: nn.Module | None = None
    ) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: Pair,
        memory: Pair,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Pair:
        return self._run(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=False if tgt_is_causal is None else tgt_is_causal,
            memory_is_causal=memory_is_causal,
        )


class Transformer(Layer):
    """An encoder and a decoder, with torch's arguments and state-dict keys.

    `src` is `(S, N, d_model, 2)` and `tgt` is `(T, N, d_model, 2)`; N comes first with
    `batch_first`, and may be absent. The result is shaped as `tgt`. `activation` and `rotary_base`
    are as in `TransformerEncoderLayer`. The matrices get Xavier initialisation, except that a
    custom encoder or decoder keeps the weights that it came with.

    Examples:
        >>> model = pnn.Transformer(8, 2, 1, 1, dim_feedforward=16, batch_first=True)
        >>> model(torch.randn(4, 10, 8, 2), torch.randn(4, 7, 8, 2), tgt_is_causal=True).shape
        torch.Size([4, 7, 8, 2])
    """

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Activation = crelu,
        custom_encoder: nn.Module | None = None,
        custom_decoder: nn.Module | None = None,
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
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first
        shared: dict[str, Any] = {"bias": bias, "device": device, "dtype": dtype}
        options = (d_model, nhead, dim_feedforward, dropout, activation, layer_norm_eps)

        def build(stack: type, layer: type, num_layers: int) -> nn.Module:
            first = layer(*options, batch_first, norm_first, rotary_base=rotary_base, **shared)
            built = stack(first, num_layers, LayerNorm(d_model, layer_norm_eps, **shared))
            for name, parameter in built.named_parameters():
                if name.endswith(
                    ("in_proj_weight", "out_proj.weight", "linear1.weight", "linear2.weight")
                ):
                    init.xavier_uniform_(parameter)
            return built

        if custom_encoder is None:
            custom_encoder = build(TransformerEncoder, TransformerEncoderLayer, num_encoder_layers)
        if custom_decoder is None:
            custom_decoder = build(TransformerDecoder, TransformerDecoderLayer, num_decoder_layers)
        self.encoder, self.decoder = custom_encoder, custom_decoder

    def forward(
        self,
        src: Pair,
        tgt: Pair,
        src_mask: Tensor | None = None,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Pair:
        memory = self.encoder(
            src, mask=src_mask, src_key_padding_mask=src_key_padding_mask, is_causal=src_is_causal
        )
        return self.decoder(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=tgt_is_causal,
            memory_is_causal=memory_is_causal,
        )

    @staticmethod
    def generate_square_subsequent_mask(
        sz: int, device: torch.device | None = None, dtype: torch.dtype | None = None
    ) -> Tensor:
        """The real causal mask `(sz, sz)`: -inf above the diagonal and 0 elsewhere."""
        return nn.Transformer.generate_square_subsequent_mask(sz, device, dtype)
