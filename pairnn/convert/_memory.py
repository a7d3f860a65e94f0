"""Tensors of a model that share their memory, and giving their copies the same in common."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from operator import setitem
from typing import Any

import torch
from torch import Tensor, nn

from .._core.trees import contents, refilled
from .._core.view import Complex, view_of
from .._tensor.boundary import from_real
from ._errors import ConversionError
from ._runtime.record import ATTRIBUTE

_NOT_ITS_OWN = frozenset((*vars(nn.Module()), ATTRIBUTE))


def attributes(module: nn.Module) -> dict[str, Any]:
    """What a module holds besides its parameters, buffers, submodules and hooks."""
    return {name: x for name, x in vars(module).items() if name not in _NOT_ITS_OWN}


def replace_kept(function: Callable[[Tensor], Tensor], value: Any, seen: dict[int, Any]) -> Any:
    """`map_held` in place, but through each object once: an attribute may lead to a whole web."""
    if isinstance(value, Tensor):
        return function(value)
    if id(value) not in seen and (old := contents(value)):
        seen[id(value)] = value, value
        new = {key: replace_kept(function, item, seen) for key, item in old.items()}
        for key in [key for key in new if new[key] is not old[key]]:
            if isinstance(value, tuple):
                seen[id(value)] = value, refilled(value, new)
            else:
                put = setitem if isinstance(value, (dict, list)) else object.__setattr__
                put(value, key, new[key])
    return seen[id(value)][1] if id(value) in seen else value


def kept(value: Any) -> list[Tensor]:
    """The tensors that `replace_kept` reaches."""
    found: list[Tensor] = []
    replace_kept(lambda x: found.append(x) or x, value, {})  # type: ignore[func-returns-value]
    return found


def _span(x: Tensor) -> tuple[int, int]:
    """The first byte of `x` in its storage, and the one after its last."""
    last = sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))
    return int(x.storage_offset()) * x.itemsize, int(x.storage_offset() + last + 1) * x.itemsize


def overlapping(tensors: Iterable[Tensor]) -> list[list[Tensor]]:
    """The groups of distinct tensors whose stretches of memory meet."""
    by_storage: dict[Any, dict[int, Tensor]] = {}
    for x in tensors:
        is_plain = type(x) in (Tensor, nn.Parameter) and x.layout is torch.strided
        if is_plain and x.numel() and not x.is_meta:
            by_storage.setdefault(x.untyped_storage(), {})[id(x)] = x
    groups: list[list[Tensor]] = []
    for members in by_storage.values():
        end = 0
        for x in sorted(members.values(), key=_span):
            if _span(x)[0] >= end:
                groups.append([])
            groups[-1].append(x)
            end = max(end, _span(x)[1])
    return [group for group in groups if len(group) > 1]


def _stored(x: Tensor) -> Tensor:
    return x.stored if isinstance(x, Complex) else x


def _growth(old: Tensor, new: Tensor) -> float:
    """How many bytes of the copy there are to one of the original."""
    return _stored(new).nbytes / old.nbytes


def _copy_like(x: Tensor, old: Tensor, new: Tensor) -> Tensor:
    """A copy of `x`, made as `new` was made of `old`."""
    x = x.detach().clone()
    if old.is_complex() or not isinstance(new, Complex):
        is_widened = _growth(old, new) != 1 and x.dtype == old.dtype
        return x.to(new) if is_widened else x
    return view_of(from_real(x))


def share_as(group: list[Tensor], copies: dict[int, Any], names: dict[int, str]) -> None:
    """Lay the `copies` of these tensors out in one piece of memory, as the originals are.

    A plain attribute that has no copy yet gets one.
    """
    first = next((x for x in group if id(x) in copies), None)
    if first is None:  # deepcopy sees to these
        return
    for x in group:
        if id(x) not in copies:
            copies[id(x)] = _copy_like(x, first, copies[id(first)])
    growths = {_growth(x, copies[id(x)]) for x in group}
    if len(growths) > 1 or any(x.is_conj() or x.is_neg() for x in group):
        raise ConversionError(
            f"{' and '.join(names[id(x)] for x in group)} share their memory, which the converted "
            "model could not keep. Give each a clone, or use one tensor under all the names."
        )
    (growth,), start = growths, _span(group[0])[0] // 16 * 16
    size = int((max(_span(x)[1] for x in group) - start) * growth)
    memory = torch.zeros(size, dtype=torch.uint8, device=copies[id(first)].device).untyped_storage()
    for x in group:
        new = _stored(copy := copies[id(x)])
        scale, axis = int(x.itemsize * growth) // new.itemsize, [1] * (new.ndim - x.ndim)
        offset = int((_span(x)[0] - start) * growth) // new.itemsize
        steps = [*[step * scale for step in x.stride()], *axis]
        placed = new.new_empty(0).set_(memory, offset, new.shape, steps)
        once = tuple(slice(None if step else 1) for step in steps)  # an expanded axis
        placed[once] = new.detach()[once]
        new.data = placed
        if isinstance(copy, Complex):
            copies[id(x)] = view_of(new)
    for x in group:  # a view that was taken of a parameter passes its gradient on
        if x.grad_fn is not None and id(x._base) in copies and x.dtype == x._base.dtype:  # type: ignore[union-attr]
            base, new = _stored(copies[id(x._base)]), _stored(copies[id(x)])
            if new.dtype != base.dtype:  # the parameter has become a pair, and the view is native
                new = torch.view_as_real(new)
            with torch.enable_grad():
                new = base.as_strided(new.shape, new.stride(), new.storage_offset())
            copies[id(x)] = view_of(new) if new.ndim > x.ndim else new
