"""Pruning of whole complex weights, with the masks and hooks of `torch.nn.utils.prune`."""

from __future__ import annotations

from collections import Counter
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils import prune

from ..._core.checks import check_range
from ..._tensor.modulus import magnitude
from ._masks import mask
from ._weights import Patterns, Weight, choose, weights_of

M = TypeVar("M", bound=nn.Module)


def _left(weight: Weight) -> Tensor:
    """Where a weight has not been pruned yet."""
    if weight.is_pruned:
        return getattr(weight.layer, f"{weight.name}_mask").ne(0).any(-1)
    return torch.ones_like(weight.value[..., 0], dtype=torch.bool)


def _keeps(weights: list[Weight], amount: float) -> list[Tensor]:
    """For each weight, what stays when the smallest values of them all are gone."""
    keeps = [_left(weight) for weight in weights]
    sizes = [magnitude(w.value)[left].cpu() for w, left in zip(weights, keeps, strict=True)]
    pooled = torch.cat(sizes)
    count = amount if isinstance(amount, int) else round(amount * len(pooled))
    if count > len(pooled):
        raise ValueError(f"prune_magnitude: cannot remove {count} of {len(pooled)} weights.")
    stays = torch.ones_like(pooled, dtype=torch.bool)
    stays[pooled.topk(count, largest=False, sorted=False).indices] = False
    parts = zip(keeps, stays.split([len(x) for x in sizes]), strict=True)
    return [left.masked_scatter(left, part.to(left.device)) for left, part in parts]


@torch.no_grad()
def prune_magnitude(
    model: M, amount: float, *, layers: Patterns = "*", per_layer: bool = False
) -> M:
    """Zero the complex weights of least magnitude, hold them at zero, and return the model.

    Both parts of a weight go together, so those that stay keep their phases. torch's own pruning
    zeroes single parts. It covers linear layers, convolutions, attention and recurrent layers, and
    leaves biases, norms and torch's real layers alone.

    The masks are those of `torch.nn.utils.prune`: the state dict holds `weight_orig` and
    `weight_mask` until `remove_pruning` or torch's `remove` is called. An optimizer that was made
    before keeps working. Call it again to prune further.

    Args:
        model: A model or a single layer, which is changed in place.
        amount: A float is the share to remove of the weights that are left, and an int their count.
        layers: The names of the layers to prune, as in `named_modules()`. `*` matches anything.
        per_layer: Whether each weight tensor loses `amount`. By default all compete together.

    Examples:
        >>> model = torch.nn.Sequential(pnn.Linear(8, 4), pnn.CReLU(), pnn.Linear(4, 2))
        >>> pnn.utils.sparsity(pnn.utils.prune_magnitude(model, 0.75))
        0.75
    """
    if isinstance(amount, bool) or not isinstance(amount, (int, float)):
        raise TypeError(f"prune_magnitude: `amount` must be a float or an int, but got {amount!r}.")
    check_range("prune_magnitude", "amount", amount, 0, None if isinstance(amount, int) else 1)
    tied = _by_parameter(choose("prune_magnitude", model, layers))
    distinct = [uses[0] for uses in tied]
    pools = [[weight] for weight in distinct] if per_layer else [distinct]
    keeps = [keep for pool in pools for keep in _keeps(pool, amount)]
    for uses, keep in zip(tied, keeps, strict=True):
        for weight in uses:
            mask(weight.layer, weight.name, keep)
    return model


def _by_parameter(weights: list[Weight]) -> list[list[Weight]]:
    """The weights in groups, each of the layers that share one parameter."""
    groups: dict[Tensor, list[Weight]] = {}
    for weight in weights:
        stored = getattr(weight.layer, weight.name + "_orig" * weight.is_pruned)
        groups.setdefault(stored, []).append(weight)
    return list(groups.values())


def remove_pruning(model: M) -> M:
    """Write the zeros into every pruned complex weight, drop the masks, and return the model.

    It is `torch.nn.utils.prune.remove` for a whole model. The state dict has its usual keys again,
    and further training would move the zeros. The outputs stay as they are, so layers that share a
    weight but were not pruned alike each get their own.

    Args:
        model: A model or a single layer, which is changed in place.

    Examples:
        >>> layer = pnn.utils.remove_pruning(pnn.utils.prune_magnitude(pnn.Linear(4, 2), 0.5))
        >>> sorted(layer.state_dict()), pnn.utils.sparsity(layer)
        (['bias', 'weight'], 0.5)
    """
    pruned = [weight for weight in weights_of("remove_pruning", model) if weight.is_pruned]
    holders = Counter(p for m in model.modules() for p in m._parameters.values())
    for uses in _by_parameter(pruned):
        stored = getattr(uses[0].layer, f"{uses[0].name}_orig")
        first, *others = (getattr(weight.layer, f"{weight.name}_mask") for weight in uses)
        alike = holders[stored] == len(uses) and all(torch.equal(first, x) for x in others)
        for weight in uses:
            if not alike:  # torch writes the zeros into the parameter itself
                own = nn.Parameter(stored.detach().clone(), stored.requires_grad)
                setattr(weight.layer, f"{weight.name}_orig", own)
            prune.remove(weight.layer, weight.name)
    return model


@torch.no_grad()
def sparsity(model: nn.Module) -> float:
    """Return the share of a model's complex weights that are zero in both parts.

    It counts the weights that `prune_magnitude` covers, and a shared one once.

    Args:
        model: A model or a single layer.

    Examples:
        >>> pnn.utils.sparsity(pnn.utils.prune_magnitude(pnn.Conv1d(1, 2, 4), 2))
        0.25
    """
    zeros = [uses[0].value.eq(0).all(-1) for uses in _by_parameter(weights_of("sparsity", model))]
    if not zeros:
        raise ValueError(f"sparsity: {type(model).__name__} has no pairnn layer with a weight.")
    return sum(int(x.sum()) for x in zeros) / sum(x.numel() for x in zeros)
