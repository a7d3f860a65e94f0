"""Keeping a real value real where it passes through infinity.

Complex arithmetic makes NaN of it, as in (inf + 0i)(2 + 0i) = inf + (inf * 0)i, while the real
model goes on to a finite answer. On the CPU a look at the result costs little, and spares the rest.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...._core import private
from ...._core.layout import join, parts
from ...._core.paths import is_eager
from ...._core.trees import leaves, map_tensors
from ...._core.types import Pair
from ...._core.view import Complex, view_of
from .values import Rule, as_pair, is_float, map_floats, real_part


def _stored(values: Any) -> list[Tensor]:
    return [x.stored if isinstance(x, Complex) else x for x in leaves(values)]


def _can_look(tensors: list[Tensor]) -> bool:
    with private.no_interception():
        return is_eager(*tensors) and all(x.is_cpu for x in tensors)


def _are_finite(tensors: list[Tensor]) -> bool:
    """It may say no for values that are only very large."""
    with private.no_interception():  # a tool that follows the model's calls has no use for these
        return all(math.isfinite(x.detach().sum()) for x in tensors)


def is_seen_to_hold_infinity(values: Any) -> bool:
    tensors = _stored(values)
    return _can_look(tensors) and not _are_finite(tensors)


def mended(product: Pair) -> Pair:
    """A product of pairs, with inf + 0i in place of inf + NaN i."""
    if _can_look([product]) and _are_finite([product]):
        return product
    re, im = parts(product)
    return join(re, im.masked_fill(re.isinf() & im.isnan(), 0))


def by_element(rule: Rule, function: Any, /, *args: Any, **kwargs: Any) -> Tensor:
    """An elementwise rule, but the real function where real values meet or make an infinity."""
    if _can_look(_stored((args, kwargs))):
        result = rule(function, *args, **kwargs)
        if _are_finite([result.stored]):
            return result

    def call(callee: Any, take: Any) -> Tensor:
        given, named = map_tensors(take, (args, kwargs))
        return callee(*given, **named)

    answer = call(function, lambda x: real_part(x).detach())
    special = answer.isinf() | any(map(math.isinf, leaves((args, kwargs), float)))
    for x in leaves((args, kwargs)):
        special = special | real_part(x).isinf()
    for z in leaves((args, kwargs), Complex):
        special = special & (z.stored[..., 1] == 0)
    special = special & ~answer.isnan()

    def only(chosen: Tensor, x: Tensor) -> Tensor:
        """Elsewhere a constant, so that no NaN comes back from there as a gradient."""
        if isinstance(x, Complex):
            return view_of(torch.where(chosen.unsqueeze(-1), x.stored.to(answer.dtype), 1))
        return torch.where(chosen, x.to(answer.dtype), 1) if is_float(x) else x

    real = call(function, lambda x: only(special, real_part(x)))
    pair = as_pair(call(partial(rule, function), partial(only, ~special)))
    return view_of(torch.where(special.unsqueeze(-1), as_pair(real, pair.dtype), pair))


def as_a_whole(rule: Rule, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A rule that mixes elements, but the real function if it makes NaN of values that are real.

    Where nothing can be looked at, the rule stands: both ways would be paid for at every call.
    """
    result = rule(function, *args, **kwargs)
    tensors = _stored(result)
    if not _can_look(tensors) or _are_finite(tensors):
        return result
    with private.no_interception():
        is_spoilt = any(x.isnan().any() for x in tensors)
        is_real = not any(z.stored[..., 1].any() for z in leaves((args, kwargs), Complex))
    if not (is_spoilt and is_real):
        return map_tensors(
            lambda z: view_of(mended(z.stored)) if isinstance(z, Complex) else z, result
        )
    args, kwargs = map_tensors(real_part, (args, kwargs))
    return map_floats(lambda x: view_of(as_pair(x)), function(*args, **kwargs))
