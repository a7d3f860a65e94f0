"""The rules for torch's layers, by exact type. Each takes a layer and returns its pair version.

A layer with no rule, or one that its rule hands back, runs its own `forward` like any other module.
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.spectral_norm import SpectralNorm

from .... import nn as pnn
from ...._core.trees import map_tensors
from ...._core.types import Pair
from ...._core.view import view_of
from ...._tensor.boundary import from_real, real
from ....nn._base import Layer
from ..._runtime.record import record_of
from ..._tree import fill, like, named_state
from . import vision
from .infinity import as_a_whole, is_seen_to_hold_infinity
from .values import map_floats


class Gate(Layer):
    """f(Re z) + 0i, for a real module f such as a sigmoid or a softmax."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, input: Pair) -> Pair:
        return from_real(self.module(real(input)))


class MultiheadAttention(pnn.MultiheadAttention):
    """pairnn's layer, in a model that holds float masks and attention weights as pairs too."""

    def forward(
        self, query: Pair, key: Pair, value: Pair, *args: Any, **kwargs: Any
    ) -> tuple[Pair, Pair | None]:
        args, kwargs = map_floats(real, (args, kwargs))
        output, weights = super().forward(query, key, value, *args, **kwargs)
        return output, map_floats(from_real, weights)


class SpectralHook(SpectralNorm):
    """The hook of `torch.nn.utils.spectral_norm`, with the conjugates that torch's leaves out."""

    def compute_weight(self, module: nn.Module, do_power_iteration: bool) -> Tensor:
        weight, u, v = (getattr(module, f"{self.name}_{part}") for part in ("orig", "u", "v"))
        matrix = self.reshape_weight_to_matrix(weight)
        with torch.no_grad():
            for _ in range(self.n_power_iterations * do_power_iteration):
                v.copy_(F.normalize(matrix.H @ u, dim=0, eps=self.eps))
                u.copy_(F.normalize(matrix @ v, dim=0, eps=self.eps))
        return weight / torch.vdot(u.clone(), matrix @ v.clone())


def swap(kind: type[nn.Module], module: nn.Module, **options: Any) -> nn.Module:
    """The layer `kind` with the options of `module`, and its state plus 0i."""
    return fill(like(kind, module, **options), module, from_real)


def through_infinity(layer: nn.Module, call: Callable[[], Any], args: Any, kwargs: Any) -> Any:
    """The result of `call`, which runs `layer` on views, or if need be of the layer it replaced."""
    record = record_of(layer)
    if not (record and record.pairs and is_seen_to_hold_infinity((args, kwargs))):
        return call()
    if _RULES.get(record.original) in (None, _attention, _prelu):
        return call()

    def original(state: dict[str, Tensor], args: Any, kwargs: Any) -> Any:
        options = record.options or {}
        names = _RECURRENT_OPTIONS if isinstance(layer, (pnn.LSTM, pnn.GRU)) else ()
        named = {key: options[key] for key in names if key != "proj_size" or options[key]}
        real = like(record.original, layer, **named).train(layer.training)
        return torch.func.functional_call(real, map_tensors(torch.clone, state), args, kwargs)

    state = {k: view_of(x) if k in record.pairs else x for k, x in named_state(layer).items()}
    return as_a_whole(lambda *_: call(), original, state, args, kwargs)


def _out_of_place(module: nn.Module) -> nn.Module:
    result: Any = copy.deepcopy(module)
    if getattr(result, "inplace", False):
        result.inplace = False
    return result


def _split(module: nn.Module) -> nn.Module:
    if getattr(module, "return_indices", False):
        return module
    return pnn.Split(_out_of_place(module))


def _gate(module: nn.Module) -> nn.Module:
    return Gate(_out_of_place(module))


def _hardtanh(module: nn.Hardtanh) -> nn.Module:
    return _split(module) if module.min_val <= 0 <= module.max_val else _gate(module)


def _prelu(module: nn.PReLU) -> nn.Module:
    def for_both_parts(slopes: Tensor) -> Tensor:
        return slopes.unsqueeze(-1).repeat(1, 2)

    return fill(like(pnn.CPReLU, module), module, for_both_parts)


def _attention(module: nn.MultiheadAttention) -> nn.Module:
    options = {"bias": module.in_proj_bias is not None, "add_bias_kv": module.bias_k is not None}
    return swap(MultiheadAttention, module, **options)


def namesakes(*patterns: str) -> dict[type[nn.Module], type[nn.Module]]:
    """torch's layer and pairnn's of each name; `{}` stands for 1, 2 and 3."""
    names = [pattern.format(rank) for pattern in patterns for rank in (1, 2, 3)]
    return {getattr(nn, name): getattr(pnn, name) for name in names}


LINEAR_LAYERS = namesakes(
    *("Linear", "Bilinear", "Embedding", "Conv{}d", "ConvTranspose{}d", "Flatten", "Unflatten"),
    *("ZeroPad{}d", "PixelShuffle", "PixelUnshuffle"),
)
"""These have one complex meaning, and torch runs them on complex tensors too."""

AVERAGES = tuple(namesakes("AvgPool{}d", "AdaptiveAvgPool{}d").values())
WEIGHTED = tuple(namesakes("Linear", "Conv{}d", "ConvTranspose{}d"))
PADDINGS = tuple(
    getattr(nn, f"{kind}Pad{n}d") for kind in ("Zero", "Reflection", "Replication") for n in "123"
)

_RECURRENT = namesakes("LSTM", "GRU", "LSTMCell", "GRUCell")
_RECURRENT_OPTIONS = (  # torch's signatures name none of them
    *("input_size", "hidden_size", "num_layers", "bias", "batch_first", "dropout"),
    *("bidirectional", "proj_size"),
)
_RESAMPLING = namesakes("AvgPool{}d", "AdaptiveAvgPool{}d", "Upsample", "RMSNorm")
_NORMS = namesakes("BatchNorm{}d", "InstanceNorm{}d", "LayerNorm", "GroupNorm", "SyncBatchNorm")
_DROPOUTS = namesakes("Dropout", "Dropout{}d")
# A maximum by magnitude would be the real one only on input that is never negative.
_MAXIMA = namesakes("MaxPool{}d", "AdaptiveMaxPool{}d")
_ZERO_AT_ZERO = (
    *(nn.ReLU6, nn.LeakyReLU, nn.ELU, nn.SELU, nn.CELU, nn.GELU, nn.SiLU, nn.Mish),
    *(nn.Hardswish, nn.Tanh, nn.Softsign),
    *(nn.ReflectionPad1d, nn.ReflectionPad2d, nn.ReflectionPad3d),
    *(nn.ReplicationPad1d, nn.ReplicationPad2d, nn.ReplicationPad3d),
)
_GATES = nn.Sigmoid, nn.Hardsigmoid, nn.LogSigmoid, nn.Softplus, nn.Softmax, nn.LogSoftmax

_RULES: dict[Any, Any] = {
    **{
        kind: partial(swap, pair)
        for kind, pair in (LINEAR_LAYERS | _RESAMPLING | _RECURRENT).items()
    },
    # One scale for both parts is the real norm on real input, with the weight as it is. The other
    # modes would raise an imaginary part that is nearly zero by 1 / sqrt(eps).
    **{kind: partial(swap, pair, mode="circular") for kind, pair in _NORMS.items()},
    **{kind: partial(swap, pair, inplace=False) for kind, pair in _DROPOUTS.items()},
    **dict.fromkeys([*_ZERO_AT_ZERO, *_MAXIMA], _split),
    **dict.fromkeys(_GATES, _gate),
    nn.Identity: copy.deepcopy,
    nn.ReLU: partial(swap, pnn.CReLU, inplace=False),
    nn.PReLU: _prelu,
    nn.Hardtanh: _hardtanh,
    nn.MultiheadAttention: _attention,
}


def module_rules() -> dict[Any, Any]:
    # No model can hold a torchvision layer unless somebody has imported torchvision.
    return _RULES | vision.rules() if "torchvision" in sys.modules else _RULES
