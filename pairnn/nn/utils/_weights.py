"""Finding the complex weight matrices and kernels of a model, for the tools that change them."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from torch import Tensor, nn
from torch.nn.utils import parametrize

from ..._core.checks import check_module
from .._attention import MultiheadAttention
from .._base import Layer
from .._conv import _ConvNd
from .._kan import KANLinear
from .._linear import Bilinear, Linear
from .._recurrent import _Recurrent
from .._spectral import _SpectralConv
from ._masks import masked_weight

Patterns = str | Sequence[str]

# A shape cannot tell a pair from a real tensor, so these are known by their layers and names.
_LAYERS = (Linear, Bilinear, KANLinear, _ConvNd, _SpectralConv, MultiheadAttention, _Recurrent)
_NAME = re.compile(r"(weight(?:_(?:ih|hh|hr)\w*?)?|(?:grid|\w+_proj)_weight)(?:_orig)?")


class Weight(NamedTuple):
    """The attribute `name` of `layer`, which lies at `path` in a model."""

    path: str
    layer: nn.Module
    name: str
    reader: nn.Module | None
    """The pairnn layer that owns `layer`. It may read the weight and never call `layer`."""

    def __str__(self) -> str:
        return f"{self.path}.{self.name}".lstrip(".")

    @property
    def is_pruned(self) -> bool:
        return hasattr(self.layer, f"{self.name}_mask")

    @property
    def is_parametrized(self) -> bool:
        return parametrize.is_parametrized(self.layer, self.name)

    @property
    def is_read_directly(self) -> bool:
        """Whether this is one of the projections that attention is known never to call."""
        return self.reader is not None and self.path.rpartition(".")[2] in ("out_proj", "qkv")

    @property
    def value(self) -> Tensor:
        """What the layer will use. After torch's own pruning, the attribute lags behind."""
        if self.is_pruned:
            return masked_weight(self.layer, self.name)
        return getattr(self.layer, self.name)


def weights_of(op: str, model: nn.Module) -> list[Weight]:
    check_module(op, model=model)
    readers = {x: m for m in model.modules() if isinstance(m, Layer) for x in m.children()}
    found = []
    for path, layer in model.named_modules():
        if isinstance(layer, _LAYERS):
            keys = [*dict(layer.named_parameters(recurse=False))]
            keys += getattr(layer, "parametrizations", ())
            names = [match[1] for key in keys if (match := _NAME.fullmatch(key))]
            found += [Weight(path, layer, name, readers.get(layer)) for name in names]
    return found


def choose(
    op: str, model: nn.Module, layers: Patterns, suits: Callable[[Weight], bool] = bool
) -> list[Weight]:
    """The suitable weights of the layers whose names match, all of them free to be changed."""
    weights = list(filter(suits, weights_of(op, model)))
    if not weights:
        raise ValueError(
            f"{op}: {type(model).__name__} has no pairnn layer to change, such as a pairnn.nn."
            "Linear or Conv2d. State-space layers and UnitaryRNN are not covered. If the model is "
            "made of torch's layers, convert it with pairnn.convert first."
        )
    patterns = [layers] if isinstance(layers, str) else list(layers)
    if not patterns or not all(isinstance(pattern, str) for pattern in patterns):
        raise TypeError(f'{op}: `layers` must be one or more names or patterns, such as "head.*".')
    for pattern in patterns:
        if not any(fnmatchcase(weight.path, pattern) for weight in weights):
            paths = list(dict.fromkeys(weight.path for weight in weights))
            raise ValueError(
                f"{op}: no suitable layer's name matches {pattern!r}. The names are those of "
                f"model.named_modules(), such as {', '.join(map(repr, paths[:5]))}."
            )
    chosen = [w for w in weights if any(fnmatchcase(w.path, pattern) for pattern in patterns)]
    for weight in chosen:
        if parametrize.is_parametrized(weight.layer):
            raise ValueError(
                f"{op}: the layer of {weight} has an adapter or another parametrization. Call "
                "merge_adapters or torch's remove_parametrizations first."
            )
    return chosen


def check_unpruned(op: str, weights: list[Weight]) -> None:
    for weight in weights:
        if weight.is_pruned:
            raise ValueError(
                f"{op}: {weight} is pruned. Call remove_pruning first, or leave it out of `layers`."
            )
