"""Helpers for optimizers and weight averaging, where stock code would misread pair parameters."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from ..._core.checks import check_range
from ..._core.private import BatchNormBase
from ..._core.types import Device
from .._base import Layer
from .._frozen import frozen_train
from .._norm import _Norm
from .._relay import Relay


class _Fold(nn.Module):
    """Stores a parameter as a matrix with its first axis kept, or as a vector."""

    def __init__(self, shape: torch.Size, is_matrix: bool) -> None:
        super().__init__()
        self.shape, self.folded = shape, (shape[0], -1) if is_matrix else (-1,)

    def forward(self, stored: Tensor) -> Tensor:
        return stored.reshape(self.shape)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value.reshape(self.folded)


class _Entry(NamedTuple):
    """A parameter, with the layer that uses it and the module that holds it under `key`."""

    parameter: nn.Parameter
    layer: nn.Module
    holder: nn.Module
    key: str
    is_matrix: bool
    is_folded: bool


def _entries(model: nn.Module) -> Iterator[_Entry]:
    def walk(layer: nn.Module, holder: nn.Module, role: str | None) -> Iterator[_Entry]:
        steps = list(holder) if isinstance(holder, parametrize.ParametrizationList) else []
        folded = bool(steps) and isinstance(steps[0], _Fold)
        for key, p in holder.named_parameters(recurse=False):
            rank = len(steps[0].shape) if folded else p.ndim  # type: ignore[arg-type]
            spared = "bias" in (role or key) or isinstance(layer, (_Norm, nn.LayerNorm, nn.RMSNorm))
            yield _Entry(
                p, layer, holder, key, not spared and rank > 1 + isinstance(layer, Layer), folded
            )
        for name, child in holder.named_children():
            if name == "parametrizations" and parametrize.is_parametrized(holder):
                for key, chain in child.named_children():
                    yield from walk(layer, chain, role or key)
            else:
                yield from walk(child, child, None)

    return walk(model, model, None)


def fold_parameters(model: nn.Module) -> nn.Module:
    """Store pair weights as real matrices, in place, for Muon and Adafactor. Returns `model`.

    A weight `(out, in, *K, 2)` is stored as `(out, 2 in prod(K))`; biases and the parameters of
    norms and activations are stored as vectors. So `p.ndim == 2` picks the matrices, as it does in
    a real network. Layers see their usual shapes, and the outputs do not change. Only pairnn's
    layers are folded, sparse embeddings aside: a shape cannot tell whether a parameter of your own
    is a pair.

    Call it before making the optimizer. It uses `torch.nn.utils.parametrize`, so the state dict's
    keys become `parametrizations.weight.original`; `remove_parametrizations` brings them back.

    Args:
        model: A model or a single layer.

    Examples:
        >>> layer = pnn.utils.fold_parameters(pnn.Conv2d(3, 8, 5))
        >>> [tuple(p.shape) for p in layer.parameters()]
        [(8, 150), (16,)]
    """
    todo = [
        (entry, _Fold(entry.parameter.shape, entry.is_matrix))
        for entry in _entries(model)
        if isinstance(entry.layer, Layer) and entry.parameter.ndim > 1 and not entry.is_folded
        if not getattr(entry.layer, "sparse", False)  # a sparse gradient cannot be reshaped
    ]
    for entry, fold in todo:
        entry.parameter.grad = None
        # Unsafe only in that a tied parameter is already folded when its second layer comes up.
        parametrize.register_parametrization(entry.holder, entry.key, fold, unsafe=True)
    return model


def param_groups(model: nn.Module, weight_decay: float) -> list[dict[str, Any]]:
    """Two optimizer groups: the weights, with `weight_decay`, and the rest, with none.

    The rest are biases, the parameters of norms, and per-channel gains and slopes. The usual test
    for those, `p.ndim <= 1`, misses a pair bias `(C, 2)`. Frozen parameters are left out. One
    of your own is spared if it has "bias" in its name or fewer than two axes.

    Args:
        model: The model whose parameters are grouped.
        weight_decay: The decay of the first group.

    Examples:
        >>> model = torch.nn.Sequential(pnn.Linear(4, 8), pnn.BatchNorm1d(8))
        >>> optimizer = torch.optim.AdamW(pnn.utils.param_groups(model, 0.05))
        >>> [(len(g["params"]), g["weight_decay"]) for g in optimizer.param_groups]
        [(1, 0.05), (3, 0.0)]
    """
    check_range("param_groups", "weight_decay", weight_decay, 0)
    decays = {e.parameter: e.is_matrix for e in _entries(model) if e.parameter.requires_grad}
    return [
        {"params": [p for p, decay in decays.items() if decay], "weight_decay": weight_decay},
        {"params": [p for p, decay in decays.items() if not decay], "weight_decay": 0.0},
    ]


@torch.no_grad()
def update_bn(loader: Iterable[Any], model: nn.Module, device: Device = None) -> None:
    """Recompute all batch norms' running statistics from `loader`, as SWA and EMA need.

    It is `torch.optim.swa_utils.update_bn`, which works on pairnn's norms too. But if a batch fails
    or there is none, this one raises an error and puts the old statistics back. Norms that
    `freeze_bn` holds are left as they are.

    Args:
        loader: The batches. Each is a tensor, or a tuple or list that starts with one.
        model: The model to run on them.
        device: Where to move each batch first, if anywhere.

    Examples:
        >>> norm = pnn.BatchNorm1d(1)
        >>> pnn.utils.update_bn([torch.tensor([[[1.0, 2.0]], [[3.0, 6.0]]])], norm)
        >>> norm.running_mean
        tensor([[2., 4.]])
    """
    found = [m for m in model.modules() if isinstance(m, BatchNormBase)]
    norms = [m.norm if isinstance(m, Relay) else m for m in found]
    norms = [norm for norm in norms if not frozen_train(norm)]
    if not norms:
        return
    momenta = [norm.momentum for norm in norms]
    modules = [m for m in model.modules() if not isinstance(m, Relay)]
    modes = {m: frozen.mode if (frozen := frozen_train(m)) else m.training for m in modules}
    saved = [(buffer, buffer.clone()) for norm in norms for buffer in norm.buffers()]
    try:
        for norm in norms:
            norm.reset_running_stats()
            norm.momentum = None
        model.train()
        batches = 0
        for batch in loader:
            input = batch[0] if isinstance(batch, (list, tuple)) else batch
            model(input if device is None else input.to(device))
            batches += 1
        if not batches:
            raise ValueError("update_bn: `loader` gave no batches. Was it used up already?")
    except BaseException:
        for buffer, old in saved:
            buffer.copy_(old)
        raise
    finally:
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.momentum = momentum
        for module, training in modes.items():
            module.train(training)  # parents come first, so each child has the last word
