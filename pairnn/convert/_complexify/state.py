"""Where the modules that `complexify` made keep their tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ..._core.paths import is_tracing
from ..._core.private import NormBase
from ..._core.view import Complex, pair_of
from .._errors import ConversionError
from .._memory import attributes, kept, overlapping, replace_kept
from .._runtime.stores import Store
from .mode import is_lifting, suspended
from .promotion import Ledger, forget, is_new, is_promoted, latest, ledger, real_root
from .rules.functions import is_float
from .writes import as_view, keep, state_view, usable


class State(Store):
    """Only attributes are views. `parameters()` and `state_dict()` give pairs, inside too."""

    def _catch_up(self, name: str) -> Any:
        """A buffer may have turned complex under its name in another module."""
        x = dict.__getitem__(self, name)
        if not torch.compiler.is_dynamo_compiling() and is_promoted(x):
            self.put(name, x := suspended(keep, x), True)
        return x

    def items(self) -> Any:
        return [(name, self._catch_up(name)) for name in self]

    def fit(self, name: str, x: Tensor) -> Tensor:
        self._catch_up(name)
        return super().fit(name, x)

    def __getitem__(self, name: str) -> Any:
        value = self._catch_up(name)
        is_view = name in self.pairs and value is not None and is_lifting()
        return state_view(value) if is_view else value

    def __setitem__(self, name: str, value: Any) -> None:
        if value is None or not is_lifting():
            super().__setitem__(name, value)
        else:
            suspended(self._assign, name, value)

    def _assign(self, name: str, x: Tensor) -> None:
        z, was_pair = usable(x), name in self.pairs and is_float(x)
        if isinstance(x, nn.Parameter) and (was_pair or isinstance(z, Complex)):
            pair = as_view(z if isinstance(z, Complex) else x.detach().clone()).stored
            self.put(name, nn.Parameter(pair, x.requires_grad), True)
        elif isinstance(z, Complex) or (was_pair and is_new(x)):
            self.put(name, keep(z), True)
        else:
            self.put(name, x, False)

    def turn_complex(self, name: str) -> None:
        self.put(name, keep(dict.__getitem__(self, name)), True)


def statistics_of(module: nn.Module) -> tuple[str, ...]:
    """The buffers that never go below float32, where a small step would not move them."""
    return ("running_mean", "running_var") if isinstance(module, NormBase) else ()


def views_in(module: nn.Module) -> list[Tensor]:
    """The complex values in plain attributes."""
    return [x for x in kept(attributes(module)) if isinstance(x, Complex)]


def restore_views(module: nn.Module, views: list[Tensor]) -> None:
    """Copies of `views` have only their memory in common, and a pickle makes them native."""
    new = {id(x): state_view(pair_of(x)) for x in views}
    _replace(module, lambda x: new.get(id(x), x))


def _replace(module: nn.Module, function: Callable[[Tensor], Tensor]) -> None:
    for name, value in attributes(module).items():
        object.__setattr__(module, name, replace_kept(function, value, {}))


def _homeless(model: nn.Module, roots: list[Tensor]) -> list[Tensor]:
    """Those of these real tensors, turned complex, that no view can replace everywhere."""
    own = [m for m in model.modules() if isinstance(m._buffers, State)]
    owned = [x for m in own for x in kept([*dict.values(m._buffers), attributes(m)])]
    movable = [x for x in owned if latest(x) is not x and not isinstance(x, nn.Parameter)]
    housed, moving = {id(real_root(x)) for x in movable}, set(map(id, movable))
    state = [x for m in model.modules() for x in dict.values(m._buffers) if x is not None]
    staying = [x for x in (*owned, *state, *model.parameters()) if id(x) not in moving]
    groups = overlapping([*roots, *filter(is_float, staying)])
    torn = {id(x) for group in groups for x in group} | set(map(id, staying))
    return [x for x in roots if id(x) in torn or (id(x) not in housed and not is_new(x))]


def _rehouse(model: nn.Module) -> None:
    """Put its view in the place of each real tensor that turned complex."""

    def view(x: Tensor) -> Tensor:
        if (z := latest(x)) is not x:
            keep(z)
        return z

    for module in model.modules():
        if isinstance(buffers := module._buffers, State):
            for name, x in list(dict.items(buffers)):
                if x is not None and (z := view(x)) is not x:
                    buffers.put(name, z.stored, True)  # type: ignore[attr-defined]
            _replace(module, view)


def check_loadable(model: nn.Module, state: dict[str, Any], prefix: str) -> None:
    """Refuse a state dict that would turn one of several real buffers in one memory complex."""
    buffers = dict(model.named_buffers(remove_duplicate=False))
    others = [x for module in model.modules() for x in kept(attributes(module))]
    shared = {id(x) for group in overlapping([*buffers.values(), *others]) for x in group}
    for name, x in buffers.items():
        if id(x) in shared and getattr(state.get(prefix + name), "ndim", x.ndim) > x.ndim:
            raise ConversionError(
                f"load_state_dict: {name} is real and shares its memory with another tensor, so it "
                "cannot take complex values. Convert with an example that reaches the write to it."
            )


@contextmanager
def keeping_state(model: nn.Module) -> Iterator[None]:
    """A block for a call from outside, after which the model holds what it computes with."""
    if ledger.get() is not None:  # an outer call will see to it
        yield
        return
    token = ledger.set(current := Ledger())
    try:
        yield
    finally:
        try:
            roots = [x for reference in current.promoted if (x := reference()) is not None]
            lost = _homeless(model, roots) if roots else []
            if roots and not lost:
                _rehouse(model)
            forget(roots if lost or is_tracing() else [])
        finally:
            ledger.reset(token)
    if lost:
        raise ConversionError(
            f"The model wrote complex values into a real tensor of shape {tuple(lost[0].shape)}, "
            "which cannot hold them. If it is an argument, pass a pair. Otherwise make it a buffer "
            "that shares its memory with no other, or let the example reach that write."
        )
