"""Pair versions of the torchvision layers that their own code would get less right.

Attention scores are Re(q k^H), so position biases and temperatures stay real.
"""

from __future__ import annotations

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn

from .... import nn as pnn
from ...._core.operation import leaf
from ...._core.types import Pair, RealTensor
from ...._tensor.boundary import from_real
from ....nn import functional as P
from ....nn._base import Layer
from ..._tree import fill, like


def _linear(module: nn.Linear) -> pnn.Linear:
    if type(module) is not nn.Linear:
        raise TypeError(f"holds a {type(module).__name__} where torchvision has a Linear")
    return fill(like(pnn.Linear, module), module, from_real)


class LayerNorm2d(pnn.LayerNorm):
    """ConvNeXt's norm, over the channels of `(N, C, H, W, 2)`."""

    def forward(self, input: Pair) -> Pair:
        return super().forward(input.movedim(1, 3)).movedim(3, 1)


def _heads(qkv: Pair, heads: int) -> tuple[Pair, ...]:
    """`(B, L, 3 C, 2)` as query, key and value, each `(B, heads, L, C / heads, 2)`."""
    return qkv.unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4, 5).unbind(0)


def _join_heads(output: Pair) -> Pair:
    """`(B, heads, L, d, 2)` as `(B, L, heads d, 2)`."""
    # Without the copy this is a view of the fused kernel's output, which ONNX export cannot follow.
    return output.transpose(1, 2).clone(memory_format=torch.contiguous_format).flatten(2, 3)


def _position_bias(table: RealTensor, index: Tensor, length: int) -> RealTensor:
    """`(heads, L, L)`, from a table `(offsets, heads)` and the offset between every two places."""
    return table[index.flatten()].unflatten(0, (length, length)).permute(2, 0, 1)


class GridAttention(Layer):
    """MaxViT's attention within each partition of `(B, partitions, L, C, 2)`."""

    _options = ("n_heads", "scale_factor")
    relative_position_index: Tensor

    def __init__(self, source: Any) -> None:
        super().__init__()
        self.n_heads, self.scale_factor = source.n_heads, source.scale_factor
        self.to_qkv, self.merge = _linear(source.to_qkv), _linear(source.merge)
        self.relative_position_bias_table = copy.deepcopy(source.relative_position_bias_table)
        self.register_buffer("relative_position_index", source.relative_position_index.clone())

    @leaf
    def forward(self, input: Pair) -> Pair:
        query, key, value = _heads(self.to_qkv(input.flatten(0, 1)), self.n_heads)
        table, index = self.relative_position_bias_table, self.relative_position_index
        bias = _position_bias(table, index, input.shape[2])
        output = P.scaled_dot_product_attention(query, key, value, bias, scale=self.scale_factor)
        return self.merge(_join_heads(output).reshape(input.shape))


def _windows(x: Tensor, window: list[int]) -> Tensor:
    """`(B, H, W, *)` as `(B, H / h, W / w, h, w, *)`."""
    return x.unflatten(2, (-1, window[1])).unflatten(1, (-1, window[0])).transpose(2, 3)


class WindowAttention(Layer):
    """Swin's attention within shifted windows of `(B, H, W, C, 2)`."""

    _options = ("window_size", "shift_size", "num_heads", "attention_dropout", "dropout")
    relative_position_index: Tensor

    def __init__(self, source: Any) -> None:
        super().__init__()
        self.window_size, self.shift_size = list(source.window_size), list(source.shift_size)
        self.num_heads = source.num_heads
        self.attention_dropout, self.dropout = source.attention_dropout, source.dropout
        self.qkv, self.proj = _linear(source.qkv), _linear(source.proj)
        for name, parameter in source.named_parameters(recurse=False):
            self.register_parameter(name, copy.deepcopy(parameter))
        for name, buffer in source.named_buffers(recurse=False):
            self.register_buffer(name, buffer.clone())

    def _project(self, x: Pair) -> tuple[Pair, Pair, Pair, float | None]:
        """Query, key, value, and the scale of the scores."""
        query, key, value = _heads(self.qkv(x), self.num_heads)
        return query, key, value, None

    def _bias_table(self) -> Any:
        return self.relative_position_bias_table

    def _seams(self, x: Pair, shifts: list[int]) -> RealTensor:
        """`(windows, 1, L, L)`: -100 between places that only the roll brought together."""
        rows, columns = (
            torch.arange(size, device=x.device) >= size - shift
            for size, shift in zip(x.shape[1:3], shifts, strict=True)
        )
        regions = _windows((2 * rows[:, None] + columns)[None], self.window_size)
        regions = regions.flatten(3).flatten(0, 2)
        return (regions[:, None, :, None] != regions[:, None, None, :]).to(x.dtype) * -100

    @leaf
    def forward(self, input: Pair) -> Pair:
        (batch, height, width), window = input.shape[:3], self.window_size
        below, right = ((w - size % w) % w for size, w in zip((height, width), window, strict=True))
        x = P.pad(input, (0, 0, 0, right, 0, below))
        shifts = [self.shift_size[i] if x.shape[1 + i] > window[i] else 0 for i in (0, 1)]
        bias = _position_bias(self._bias_table(), self.relative_position_index, math.prod(window))
        if any(shifts):
            x = x.roll([-shift for shift in shifts], (1, 2))
            bias = (bias + self._seams(x, shifts)).repeat(batch, 1, 1, 1)
        windows = _windows(x, window)
        query, key, value, scale = self._project(windows.flatten(3, 4).flatten(0, 2))
        p = self.attention_dropout if self.training else 0.0
        output = P.scaled_dot_product_attention(query, key, value, bias, p, scale=scale)
        output = self.proj(_join_heads(output))
        output = P.dropout(output, self.dropout, self.training)
        output = output.reshape(windows.shape).transpose(2, 3).reshape(x.shape)
        if any(shifts):
            output = output.roll(shifts, (1, 2))
        return output[:, :height, :width]


class CosineWindowAttention(WindowAttention):
    """Swin V2's: the scores are cosines times a temperature, and a real network makes the bias."""

    logit_scale: Tensor
    relative_coords_table: Tensor

    def __init__(self, source: Any) -> None:
        super().__init__(source)
        self.cpb_mlp = copy.deepcopy(source.cpb_mlp)

    def _project(self, x: Pair) -> tuple[Pair, Pair, Pair, float | None]:
        bias: Tensor | None = self.qkv.bias
        if bias is not None:  # the keys have none
            for_query, for_key, for_value = bias.chunk(3)
            bias = torch.cat((for_query, torch.zeros_like(for_key), for_value))
        query, key, value = _heads(P.linear(x, self.qkv.weight, bias), self.num_heads)
        temperature = self.logit_scale.clamp(max=math.log(100)).exp().unsqueeze(-1)
        query = (P.normalize(query, dim=-1) * temperature).to(value.dtype)
        return query, P.normalize(key, dim=-1).to(value.dtype), value, 1.0

    def _bias_table(self) -> Any:
        return 16 * self.cpb_mlp(self.relative_coords_table).flatten(0, -2).sigmoid()


def rules() -> dict[Any, Any]:
    from torchvision.models import convnext, maxvit, swin_transformer

    return {
        convnext.LayerNorm2d: lambda m: fill(like(LayerNorm2d, m), m, from_real),
        maxvit.RelativePositionalMultiHeadAttention: GridAttention,
        swin_transformer.ShiftedWindowAttention: WindowAttention,
        swin_transformer.ShiftedWindowAttentionV2: CosineWindowAttention,
    }
