"""Holding norms in eval mode while the rest of a model trains."""

from __future__ import annotations

from typing import TypeVar

from torch import nn

from ..._core.checks import check_module
from .._frozen import FrozenTrain, frozen_train
from .._relay import Relay
from .._running_norm import _RelayedNorm

M = TypeVar("M", bound=nn.Module)


def _keep_statistics() -> None:
    """A frozen norm's `reset_running_stats`. torch's `update_bn` would reset, and never renew."""


def freeze_bn(model: M, *, parameters: bool = True) -> M:
    """Hold a model's batch norms in eval mode, whatever `train()` is called, and return the model.

    They then normalise by their running statistics, which stay as they are. It covers every layer
    that keeps running statistics, pairnn's and torch's alike.

    The state dict does not change, so freeze a model again after you rebuild it.

    Args:
        model: A model, a part of one or a single norm, which is changed in place.
        parameters: Whether the norms' weights and biases stop learning too.

    Examples:
        >>> model = torch.nn.Sequential(pnn.Conv1d(1, 4, 3), pnn.BatchNorm1d(4))
        >>> [layer.training for layer in pnn.utils.freeze_bn(model).train()]
        [True, False]
    """
    check_module("freeze_bn", model=model)
    unfreeze_bn(model)
    for norm in model.modules():
        if not isinstance(norm, Relay) and getattr(norm, "running_var", None) is not None:
            held = [p for p in norm.parameters() if p.requires_grad and parameters]
            FrozenTrain(norm, held, norm.training).freeze()
            vars(norm)["reset_running_stats"] = _keep_statistics
    return model


def unfreeze_bn(model: M) -> M:
    """Undo `freeze_bn`, and return the model.

    Each norm takes the mode that was last asked of it, and the parameters that `freeze_bn` stopped
    learn again.

    Args:
        model: A model, a part of one or a single norm, which is changed in place.

    Examples:
        >>> norm = pnn.utils.unfreeze_bn(pnn.utils.freeze_bn(pnn.BatchNorm1d(4)))
        >>> norm.training, norm.weight.requires_grad
        (True, True)
    """
    check_module("unfreeze_bn", model=model)
    for norm in list(model.modules()):
        if frozen := frozen_train(norm):
            frozen.unfreeze()
            vars(norm).pop("reset_running_stats", None)
            if isinstance(norm, _RelayedNorm) and not isinstance(norm._relay, Relay):
                norm._attach_relay()  # another tool froze it
    return model
