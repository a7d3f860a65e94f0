"""The way from plain layers through variational dropout to pruned ones."""

from __future__ import annotations

import math
from typing import Any, TypeVar

import torch
from torch import nn

from ..._core.checks import check_choice, check_module, check_range
from ..._core.types import RealTensor
from .. import _variational as variational
from .._conv import Conv1d, Conv2d, Conv3d
from .._linear import Linear
from .._variational import INIT_LOG_VARIANCE, _Variational, check_log_variance
from ..functional._variational import PENALTIES, log_alpha
from ._masks import change_class, mask, plain_class
from ._weights import Patterns, Weight, check_unpruned, choose

M = TypeVar("M", bound=nn.Module)

_VARIATIONAL: dict[type, type] = {
    Linear: variational.VariationalLinear,
    Conv1d: variational.VariationalConv1d,
    Conv2d: variational.VariationalConv2d,
    Conv3d: variational.VariationalConv3d,
}
_PLAIN = {noisy: plain for plain, noisy in _VARIATIONAL.items()}


def _check_variational(op: str, model: nn.Module) -> None:
    check_module(op, model=model)
    if not any(isinstance(layer, _Variational) for layer in model.modules()):
        raise ValueError(
            f"{op}: `model` has no variational layer. Build it with VariationalLinear or "
            "VariationalConv2d, or call to_variational(model) first."
        )


def variational_penalty(model: nn.Module, prior: str = "log-uniform") -> RealTensor:
    """Return the KL divergence of all variational weights from their prior, to add to the loss.

    With `alpha = sigma^2 / |w|^2`, each weight adds one of the terms below (Nazarov and Burnaev,
    ICML 2020). Both fall to zero as the weight drowns in its noise. They are computed on the
    weights' device, in float32 at least. Multiply the sum by a small factor: a larger one removes
    more weights.

    Args:
        model: A model or a single variational layer.
        prior: `"log-uniform"` gives `gamma - log(alpha) - Ei(-1 / alpha)`, with Euler's constant
            and the exponential integral. `"ard"`, automatic relevance determination, gives
            `log(1 + 1 / alpha)`, and is cheaper to compute.

    Shape:
        The result is a real scalar.

    Examples:
        >>> layer = pnn.VariationalLinear(1, 1, init_log_variance=0.0)
        >>> _ = pnn.init.constant_(layer.weight, 1j)
        >>> pnn.utils.variational_penalty(layer).detach()
        tensor(0.7966)
    """
    _check_variational("variational_penalty", model)
    check_choice("variational_penalty", "prior", prior, PENALTIES)
    layers = [layer for layer in model.modules() if isinstance(layer, _Variational)]
    return PENALTIES[prior](torch.cat([layer.log_alpha.flatten() for layer in layers])).sum()


def _can_be_noisy(weight: Weight) -> bool:
    # A layer that is never called would meet the penalty and no noise, and so lose every weight.
    return plain_class(weight.layer) in _VARIATIONAL and not weight.is_read_directly


def to_variational(
    model: M, *, layers: Patterns = "*", init_log_variance: float = INIT_LOG_VARIANCE
) -> M:
    """Make a model's `Linear` and `Conv1d/2d/3d` layers variational, and return the model.

    They keep their weights, so a trained model gives the same answers in eval mode. Call it before
    making the optimizer. Transposed convolutions and attention's own weights stay plain.

    Args:
        model: A model or a single layer, which is changed in place.
        layers: The names of the layers to change, as in `named_modules()`. `*` matches anything.
        init_log_variance: The first value of the logarithm of each weight's variance. Keep it well
            below that of the squared weights, or training starts by drowning them.

    Examples:
        >>> pnn.utils.to_variational(pnn.Linear(8, 3))
        VariationalLinear(in_features=8, out_features=3)
    """
    check_log_variance("to_variational", init_log_variance)
    weights = choose("to_variational", model, layers, _can_be_noisy)
    check_unpruned("to_variational", weights)
    for weight in weights:
        # The layer itself changes kind, so that its hooks and every reference to it follow.
        layer: Any = weight.layer
        layer.__class__ = _VARIATIONAL[type(layer)]
        layer._add_variance(init_log_variance)
    return model


@torch.no_grad()
def from_variational(model: M, threshold: float = 0.0) -> M:
    """Make a model's variational layers plain, prune their noisy weights, and return the model.

    The weights are masked as `prune_magnitude` masks them, so further training keeps the zeros,
    and `remove_pruning` makes them final.

    Args:
        model: A model or a single layer, which is changed in place.
        threshold: A weight goes if its `log_alpha` is greater. At 0 these are the weights whose
            variance exceeds their squared magnitude; a lower value removes more.

    Examples:
        >>> layer = pnn.VariationalLinear(4, 1, init_log_variance=-30.0)
        >>> layer.log_variance.data[0, :3] = 0
        >>> pnn.utils.sparsity(pnn.utils.from_variational(layer))
        0.75
    """
    _check_variational("from_variational", model)
    check_range("from_variational", "threshold", threshold, -math.inf)
    weights = choose("from_variational", model, "*", lambda w: isinstance(w.layer, _Variational))
    for weight in weights:
        if plain_class(weight.layer) not in _PLAIN:
            raise TypeError(
                f"from_variational: {weight} belongs to a {type(weight.layer).__name__}, which has "
                "no plain form. Only pairnn's own variational layers have one."
            )
    for weight in weights:
        layer: Any = weight.layer
        mask(layer, weight.name, log_alpha(weight.value, layer.log_variance) <= threshold)
        del layer.log_variance, layer.init_log_variance
        change_class(layer, _PLAIN[plain_class(layer)])
    return model
