"""Low-rank adapters, as parametrizations of complex weights."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.optim.swa_utils import AveragedModel

from ..._core.checks import check_counts, check_module, check_positive
from ..._core.precision import no_autocast
from ..._core.private import WRAPPED_NAMES
from ..._core.types import Pair
from ..._tensor.products import matmul
from .. import init
from .._base import Layer
from ._weights import Patterns, check_unpruned, choose, weights_of

M = TypeVar("M", bound=nn.Module)

_WRAPPERS = (nn.parallel.DistributedDataParallel, nn.DataParallel, AveragedModel)


class _LowRank(Layer):
    """W + (alpha / rank) up down, where the axes of W after the first are its columns."""

    _options = ("rank", "alpha")

    def __init__(self, weight: Pair, rank: int, alpha: float) -> None:
        super().__init__()
        self.rank, self.alpha = rank, alpha
        rows, columns, _ = weight.flatten(1, -2).shape
        inner = min(rank, rows, columns)  # more would add parameters and no freedom
        self.up = self._parameter(rows, inner, 2, device=weight.device, dtype=weight.dtype)
        self.down = self._parameter(inner, columns, 2, device=weight.device, dtype=weight.dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.up)
        init._default_(self.down)

    def forward(self, weight: Pair) -> Pair:
        with no_autocast(weight):  # the update is small, and the layer rounds the sum itself
            update = matmul(self.up, self.down)
        return weight + self.alpha / self.rank * update.reshape(weight.shape)


def _adapter_parameters(model: nn.Module) -> set[Tensor]:
    return {p for m in model.modules() if isinstance(m, _LowRank) for p in m.parameters()}


def add_adapters(
    model: M, rank: int, *, alpha: float | None = None, layers: Patterns = "*", freeze: bool = True
) -> M:
    """Give each complex weight a trainable update of low rank, and return the model.

    A weight W becomes `W + (alpha / rank) * up @ down` (LoRA; Hu et al., arXiv:2106.09685). Both
    factors are complex, and `up` starts at zero, so the outputs do not change yet. A kernel counts
    as a matrix whose rows are its first axis, which serves transposed and grouped convolutions
    too. It covers linear layers, convolutions, attention and recurrent layers.

    Call it before making the optimizer. It uses `torch.nn.utils.parametrize`, so each layer keeps
    its place and its name, and forms the sum whenever it runs.

    Args:
        model: A model or a single layer, which is changed in place.
        rank: The greatest rank of each update.
        alpha: Sets the update's scale. By default it equals `rank`, for a scale of 1.
        layers: The names of the layers to adapt, as in `named_modules()`. `*` matches anything.
        freeze: Whether every parameter but those of adapters stops learning.

    Examples:
        >>> layer = pnn.utils.add_adapters(pnn.Conv2d(16, 32, 3), rank=2)
        >>> [tuple(p.shape) for p in layer.parameters() if p.requires_grad]
        [(32, 2, 2), (2, 144, 2)]
    """
    check_counts("add_adapters", rank=rank)
    alpha = rank if alpha is None else alpha
    check_positive("add_adapters", alpha=alpha)
    weights = choose("add_adapters", model, layers)
    check_unpruned("add_adapters", weights)
    for weight in weights:
        adapter = _LowRank(weight.value, rank, alpha)
        parametrize.register_parametrization(weight.layer, weight.name, adapter)
        weight.layer.get_submodule("parametrizations").train(weight.layer.training)
    if freeze:
        for parameter in set(model.parameters()) - _adapter_parameters(model):
            parameter.requires_grad_(False).grad = None
    return model


@torch.no_grad()
def merge_adapters(model: M) -> M:
    """Add each adapter's update to its weight, remove the adapters, and return the model.

    The model then has the outputs that it had with them, and the layers, state dict keys and speed
    that it had before them. What was frozen stays frozen until `model.requires_grad_()`. Layers
    that shared a weight each get their own, and any parametrization that was put on top of an
    adapter is merged too.

    Args:
        model: A model or a single layer, which is changed in place.

    Examples:
        >>> layer = pnn.utils.merge_adapters(pnn.utils.add_adapters(pnn.Linear(8, 4), rank=2))
        >>> sorted(layer.state_dict())
        ['bias', 'weight']
    """
    for weight in weights_of("merge_adapters", model):
        layer: Any = weight.layer
        if weight.is_parametrized and isinstance(layer.parametrizations[weight.name][0], _LowRank):
            learns = layer.parametrizations[weight.name].original.requires_grad
            merged = nn.Parameter(weight.value, learns)
            # Removal edits the layer's class, which deep copies of the layer share.
            shared = type(layer)
            layer.__class__ = type(shared.__name__, shared.__bases__, dict(vars(shared)))
            parametrize.remove_parametrizations(layer, weight.name, leave_parametrized=False)
            setattr(layer, weight.name, merged)
    return model


def _plain_parameters(module: nn.Module, prefix: str) -> Iterator[tuple[str, Tensor]]:
    """`named_parameters`, without the names under which wrappers keep their modules."""
    yield from ((prefix + name, p) for name, p in module.named_parameters(recurse=False))
    for name, child in module._modules.items():  # named_children skips a reused one
        is_wrapped = name in WRAPPED_NAMES or (name == "module" and isinstance(module, _WRAPPERS))
        if child is not None:
            yield from _plain_parameters(child, prefix if is_wrapped else f"{prefix}{name}.")


def adapter_state_dict(model: nn.Module) -> dict[str, Tensor]:
    """Return the adapters' entries of the state dict, which is all that their training changes.

    The keys are those of the plain model, even if it or a part of it is compiled or wrapped for
    DDP. To use them, give the base model the same adapters, and before you wrap it call
    `load_state_dict` with `strict=False`. An adapter that finds no place raises an error even then.
    Running statistics move too, unless `freeze_bn` holds them.

    Args:
        model: A model that has been through `add_adapters`.

    Shape:
        Each adapter has `up`, `(rows, rank, 2)`, and `down`, `(rank, columns, 2)`.

    Examples:
        >>> list(pnn.utils.adapter_state_dict(pnn.utils.add_adapters(pnn.Linear(8, 4), rank=2)))
        ['parametrizations.weight.0.up', 'parametrizations.weight.0.down']
    """
    check_module("adapter_state_dict", model=model)
    own = _adapter_parameters(model)
    if not own:
        raise ValueError("adapter_state_dict: `model` has no adapters. Were they merged already?")
    return {name: p.detach() for name, p in _plain_parameters(model, "") if p in own}
