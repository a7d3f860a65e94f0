"""Building the complex model: which layers are swapped, and which tensors become pairs."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn.utils.spectral_norm import SpectralNorm

from ..._core.precision import widen
from ..._core.private import NormBase
from ..._core.view import Complex, view_of
from ..._tensor.boundary import from_real
from .._errors import first_line, refusal
from .._runtime.module import Converted, make_converted
from .._runtime.record import Record, attach, record_of
from .._runtime.stores import use_stores
from .._tree import alterations, as_state, assign, copy_modes, copy_with, named_state, place, twin
from .module import Complexified, own_hooks, read_out
from .rules.functions import is_float
from .rules.layers import SpectralHook, module_rules
from .state import State, restore_views, statistics_of, views_in


def lift(
    model: nn.Module,
    rules: Mapping[Any, Any] | None = None,
    *,
    exceptions: Collection[str] = (),
    shapes: Mapping[str, Sequence[int]] | None = None,
    edition: int = 2,
) -> Any:
    """The complex version of `model`, with no readout. Nothing is run, so it may be on `meta`.

    Parameters become pairs and buffers stay real, but for the names in `exceptions`. The `shapes`
    of a stored state dict, if given, decide instead.
    """
    builder = _Builder(rules or {})
    builder.visit("", model)

    def becomes_pair(name: str, module: nn.Module, x: Tensor) -> bool:
        if shapes is not None and name in shapes:
            return len(shapes[name]) > x.ndim
        return is_pair_by_default(module, name.rpartition(".")[2], x) != (name in exceptions)

    for module, path in builder.kept.items():
        for key, x in named_state(module, recurse=False).items():
            name = f"{path}.{key}".lstrip(".")
            is_pair = is_float(x) and becomes_pair(name, module, x)
            value = from_real(x.detach()).contiguous() if is_pair else x.detach().clone()
            value = widen(value) if key in statistics_of(module) else value
            builder.share(name, x, as_state(value, x))
    if builder.problems:
        raise refusal(f"complexify: cannot convert {type(model).__name__}.", builder.problems)
    result = copy_with(model, builder.replacements)
    again = functools.partial(lift, edition=edition)
    record = Record(nn.Module, rules=builder.function_rules, edition=edition, lift=again)
    for path in builder.kept.values():
        _adopt(result.get_submodule(path), record)
    copy_modes(model, result)
    return result


def is_pair_by_default(module: nn.Module, key: str, x: Tensor) -> bool:
    """In a subclass of a norm, as in pairnn's own, the weight and the variance are real."""
    if isinstance(module, (NormBase, nn.GroupNorm)) and key in ("weight", "running_mean"):
        return key == "running_mean"
    return isinstance(x, nn.Parameter)


def set_readout(model: nn.Module, readout: str | None) -> None:
    """Make `model` the root of a conversion."""
    record: Any = record_of(model)
    record.is_root, record.readout = True, readout
    if readout is not None and not isinstance(model, Complexified):
        # The model is one layer, and a wrapper would rename its weights.
        model.register_forward_hook(functools.partial(_read_out_hook, readout))


def _read_out_hook(readout: str, module: nn.Module, args: Any, output: Any) -> Any:
    return read_out(readout, output)


def _is_layer_class(key: Any) -> bool:
    return isinstance(key, type) and issubclass(key, nn.Module)


def _on_a_copy(rule: Callable[[nn.Module], Any], module: nn.Module) -> Any:
    return rule(twin(module, Tensor.clone))


class _Builder:
    """Finds what takes the place of each layer and tensor, by its id, in a copy of the model."""

    def __init__(self, rules: Mapping[Any, Any]) -> None:
        self.function_rules = {key: rule for key, rule in rules.items() if not _is_layer_class(key)}
        own = {k: functools.partial(_on_a_copy, r) for k, r in rules.items() if _is_layer_class(k)}
        self.own, self.rules = own, module_rules() | own
        self.replacements: dict[int, Any] = {}
        self.first_names: dict[int, str] = {}
        self.kept: dict[nn.Module, str] = {}
        self.problems: list[str] = []

    def visit(self, path: str, module: nn.Module) -> None:
        if module in self.kept or id(module) in self.replacements:
            return
        try:
            layer = self.swapped(module)
        except (TypeError, ValueError) as error:
            self.problems.append(f"{place(path, module)}: {first_line(error)}")
            return
        if layer is module:
            self.kept[module] = path
            for name, child in module.named_children():
                self.visit(f"{path}.{name}".lstrip("."), child)
            return
        state, pairs = named_state(layer), set[str]()
        for key, x in named_state(module).items():
            if key in state:
                assign(layer, key, self.share(f"{path}.{key}".lstrip("."), x, state[key]))
                pairs.update([key] * (state[key].shape == (*x.shape, 2)))
        options = {k: x for k, x in vars(module).items() if isinstance(x, (int, float, str, tuple))}
        if not isinstance(layer, Converted):
            attach(layer, Record(type(module), options=options, pairs=frozenset(pairs)))
        self.replacements[id(module)] = layer

    def swapped(self, module: nn.Module) -> nn.Module:
        kind, found = type(module), [x for m in module.modules() for x in alterations(m)]
        if kind in self.own and found:
            raise TypeError(found[0])
        if kind in self.rules and not found:
            layer = self.rules[kind](module)
            if not isinstance(layer, nn.Module):
                raise TypeError(f"its rule must return a module, but gave {type(layer).__name__}")
            return layer
        if isinstance(module, Converted) or kind.__module__.startswith("pairnn.nn."):
            raise TypeError("works on pairs already")
        if lasting := alterations(module, only_opaque=True):
            raise TypeError(lasting[0])
        return module

    def share(self, name: str, old: Tensor, new: Tensor) -> Tensor:
        """The tensor that takes the place of `old`: `new`, unless `old` is tied to another name."""
        first = self.first_names.setdefault(id(old), name)
        new.requires_grad_(old.requires_grad)
        seen = view_of(new) if new.shape == (*old.shape, 2) else new
        shared = self.replacements.setdefault(id(old), seen)
        shared = shared.stored if isinstance(shared, Complex) else shared
        if shared.shape != new.shape:
            self.problems.append(f"{name} is tied to {first}, but only one becomes complex")
        return shared if shared.shape == new.shape else new


def _adopt(module: Any, common: Record) -> None:
    """Have the copy of a real module run its code on complex values."""
    for hook in module._forward_pre_hooks.values():
        if type(hook) is SpectralNorm:
            hook.__class__ = SpectralHook
    own_hooks(module)
    use_stores(module, State)
    restore_views(module, views_in(module))
    forward = vars(module).pop("forward", None)  # it would hide the subclass's
    record = dataclasses.replace(common, original=type(module), forward=forward)
    make_converted(module, Complexified, record)
    module._modules = module._modules
