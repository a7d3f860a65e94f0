"""The rules of `complexify(..., mix_parts=True)`.

With real weights and f(Re z) + i f(Im z), the two parts of a converted network never meet. The real
part runs through the pretrained network. The imaginary part runs through one without its biases,
since they are real too, and so comes to features that nobody trained. Here f is given x - y and
x + y in place of x and y. Both have the biases, so both run through the pretrained network.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import nn
from torch.nn import functional as F

from ...._core.operation import leaf
from ...._core.types import Pair
from ...._intercept import name_of
from ...._tensor.arithmetic import mul
from ....nn import functional as P
from ....nn._base import Layer
from .functions import RULES
from .infinity import mended
from .layers import module_rules

# Each name is a layer of torch.nn, and but for case and underscores also a function.
_ACTIVATIONS = (
    *("ReLU", "ReLU6", "LeakyReLU", "ELU", "SELU", "CELU", "GELU", "SiLU", "Mish", "Hardswish"),
    *("Tanh", "Softsign"),
)
_POOLS = [f"{kind}MaxPool{rank}d" for kind in ("", "Adaptive") for rank in (1, 2, 3)]


def mixed(split: Callable[[Pair], Pair], input: Pair) -> Pair:
    """(1 - i) / 2 * split((1 + i) z). Where `split` applies f to each part, a real x gives f(x)."""
    return mended(mul(split(mul(input, 1 + 1j)), 0.5 - 0.5j))


class Mixed(Layer):
    """`layer`, which acts on each part, applied to the difference and the sum of the parts."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    @leaf
    def forward(self, input: Pair) -> Pair:
        return mixed(self.layer, input)


def _layer_rule(module: nn.Module) -> nn.Module:
    if getattr(module, "return_indices", False):
        raise ValueError("return_indices=True cannot be combined with mix_parts=True")
    return Mixed(module_rules()[type(module)](module))


def _function_rule(function: Any, input: Pair, /, *args: Any, **kwargs: Any) -> Pair:
    return mixed(lambda z: function(z, *args, **kwargs), input)


def _pooling_rule(name: str, input: Pair, /, *args: Any, **kwargs: Any) -> Pair:
    """It goes by name, since a model holds its rules and torch's pooling cannot be pickled."""
    return mixed(lambda z: P.split(z, lambda x: getattr(F, name)(x, *args, **kwargs)), input)


def mixing_rules() -> dict[Any, Any]:
    names = [name.lower() for name in _ACTIVATIONS]
    functions = [function for function in RULES if name_of(function).replace("_", "") in names]
    pools = [f"{kind}max_pool{rank}d" for kind in ("", "adaptive_") for rank in (1, 2, 3)]
    return {
        **{getattr(nn, name): _layer_rule for name in (*_ACTIVATIONS, *_POOLS)},
        **{function: partial(_function_rule, function) for function in functions},
        **{f"F.{name}": partial(_pooling_rule, name) for name in pools},
    }
