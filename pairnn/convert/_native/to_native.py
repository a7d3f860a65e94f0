"""From a module on pair tensors to one on complex-dtype tensors.

The model's own code runs on the complex tensors, which pairnn's functions take as they take pairs.
Most of torch's would mean something else on them, so such a call is refused.
"""

from __future__ import annotations

import inspect
import operator
from typing import Any, get_origin

from torch import Tensor, fx, nn

from ..._core.checks import check_module
from ..._core.signatures import is_declared
from ..._core.trees import leaves, map_tensors
from ..._core.types import Holds
from ..._core.view import is_complex
from ..._intercept import Interceptor
from ..._tensor.boundary import from_complex, to_complex
from .._complexify.rules.layers import LINEAR_LAYERS
from .._errors import first_line, refusal
from .._runtime.module import Converted, make_converted
from .._runtime.record import ATTRIBUTE, Record
from .._runtime.stores import STORES, Store, drop_views, fit_state
from .._tree import alterations, as_state, is_stock_layer, named_state, place, recast, twin
from .module import FromNative

_TO_NATIVE = {ours: theirs for theirs, ours in LINEAR_LAYERS.items()}


def to_native(model: nn.Module) -> nn.Module:
    """The version of a pair module that takes, holds and returns complex-dtype tensors.

    Linear layers and convolutions become torch's. Layers without weights, such as `CReLU`, run as
    they are on the complex tensor. A model that `from_native` made becomes its original again.

    Args:
        model: A module whose inputs are pairs. It is left as it was.

    Raises:
        ConversionError: For each layer with weights that torch lacks, such as the norms, and for
            each of torch's operations that is given a pair and would mean something else on a
            complex tensor.

    Examples:
        >>> from pairnn.convert import to_native
        >>> to_native(pnn.Linear(3, 4)).weight.dtype
        torch.complex64
    """
    check_module("to_native", model=model)
    result = twin(model, Tensor.clone)
    if isinstance(model, FromNative):
        return _restored(result)
    rehearsal = _Rehearsal(twin(model, lambda x: x))
    natives, problems = dict[Tensor, Tensor](), rehearsal.problems
    for name, module in result.named_modules():
        if problem := _cross(module, natives):
            problems.append(f"{place(name, module)}: {problem}")
        elif name in rehearsal.makers and type(module) not in LINEAR_LAYERS:
            make_converted(module, _MakesPairs, Record(type(module)))
    if problems:
        raise refusal(f"to_native: cannot convert {type(model).__name__}.", problems)
    return result


def _restored(model: nn.Module) -> nn.Module:
    """Undo `from_native`, in place."""
    natives: dict[Tensor, Tensor] = {}
    for module in model.modules():
        drop_views(module)
        if not isinstance(module._parameters, Store):
            continue
        for name in STORES:
            store = getattr(module, name)
            tensors = dict(dict.items(store))
            pairs = [key for key in store.pairs if tensors.get(key) is not None]
            tensors |= {key: _native(tensors[key], natives) for key in pairs}
            object.__setattr__(module, name, tensors)
        hooks = module._load_state_dict_pre_hooks
        for key in [k for k, hook in hooks.items() if getattr(hook, "hook", None) is fit_state]:
            del hooks[key]
        if isinstance(module, Converted):
            module.__class__ = module._made_from[0]
            delattr(module, ATTRIBUTE)
    return model


def _native(x: Tensor, natives: dict[Tensor, Tensor]) -> Tensor:
    """The complex tensor for a stored pair; for tied pairs, the same one."""
    return natives.setdefault(x, as_state(to_complex(x.detach()), x))


def _is_ours(module: nn.Module) -> bool:
    return is_declared(type(module).forward)


def _cross(module: Any, natives: dict[Tensor, Tensor]) -> str | None:
    """Make a layer native, in place, or say why it cannot be."""
    if issubclass(type(module), FromNative):
        _restored(module)
    elif isinstance(module, Converted):
        return "was made by an earlier conversion, whose rules it needs"
    elif _is_ours(module):
        if found := alterations(module):
            return found[0]
        if (state := named_state(module)) and type(module) not in _TO_NATIVE:
            return "torch has no layer that computes this on complex tensors"
        if getattr(module, "padding", None) == "causal":
            return "has causal padding, which torch's layers lack"
        if state:
            module._parameters.update({key: _native(x, natives) for key, x in state.items()})
            recast(module, _TO_NATIVE[type(module)])
    return None


class _OnNative(Interceptor):
    """In its block, whatever would make a pair makes a complex tensor."""

    def intercept(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if not is_declared(function):
            return function(*args, **kwargs)
        pairs = function.meanings.pairs(args, kwargs)
        args, kwargs = map_tensors(
            lambda x: from_complex(x) if is_complex(x) else x, (args, kwargs)
        )
        return function.meanings.map_result(to_complex, pairs, function(*args, **kwargs), None)


class _MakesPairs(Converted):
    """A module that makes pairs of real tensors, and must make complex ones in their place."""

    @staticmethod
    def _entry_points(original: Any, has_hooks: bool) -> dict[str, Any]:
        def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
            with _OnNative():
                return original.forward(self, *args, **kwargs)

        return {"forward": forward}


def _means_the_same(function: Any, args: Any) -> bool:
    """Whether one of torch's operations is on a complex tensor what it is on the pair."""
    pairs = sum(map(_is_pair, args))
    numbers = [isinstance(x, (int, float)) for x in args]
    return (
        (function in (operator.add, operator.sub) and pairs == 2)
        or (function is operator.mul and any(numbers))
        or (function is operator.truediv and numbers[1])
        or function in (operator.neg, "clone", "detach", "contiguous")
    )


def _is_pair(value: Any) -> bool:
    return isinstance(value, fx.Proxy) and value.node.meta["holds"] is Holds.PAIRS


class _Rehearsal(fx.Tracer):
    """Follows the pairs through a model with no input, by the signatures of pairnn's functions."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.names = {module: name for name, module in model.named_modules()}
        self.makers: set[str] = set()
        """The modules that make pairs of real tensors."""
        self.running, self.problems = [model], list[str]()
        parameters = inspect.signature(model.forward).parameters.values()
        count = sum(p.default is p.empty and p.kind is not p.VAR_KEYWORD for p in parameters)

        def run(_: Any, inputs: Any) -> None:
            model(*[self._value(Holds.PAIRS) for _ in range(count)])

        for training in (True, False):
            self.trace(type("Caller", (nn.Sequential,), {"forward": run})(model.train(training)))

    def _value(self, holds: Any) -> fx.Proxy:
        value = super().create_proxy("placeholder", "value", (), {})
        value.node.meta["holds"] = holds
        return value

    def _refuse(self, problem: str) -> fx.Proxy:
        module = self.running[-1]
        self.problems.append(f"{place(self.names[module], module)}: {problem}")
        return self._value(Holds.PAIRS)

    def create_proxy(
        self, kind: str, target: Any, args: Any, kwargs: Any, *_: Any, **__: Any
    ) -> Any:
        given = [x.node.meta["holds"] for x in leaves((args, kwargs), fx.Proxy)]
        has_pairs = Holds.PAIRS in leaves(given, Holds)
        if is_declared(target) and target not in (to_complex, from_complex):
            result = target.meanings.result
            self.makers.update([] if has_pairs else [self.names[self.running[-1]]])
            is_group = get_origin(target.meanings.hints.get("return")) is tuple
            return self._value((result, ...) if is_group and result is Holds.PAIRS else result)
        holds = args[0].node.meta["holds"] if args and isinstance(args[0], fx.Proxy) else None
        if target is operator.getitem and isinstance(holds, tuple):
            is_item = isinstance(args[1], int)
            return self._value(holds[0 if ... in holds else args[1]] if is_item else holds)
        if not has_pairs:
            return self._value(None)
        if _means_the_same(target, args):
            return self._value(Holds.PAIRS)
        name = args[1] if target is getattr else getattr(target, "__name__", target)
        return self._refuse(f"gives a pair to {name}, which means something else without its axis")

    def call_module(self, m: nn.Module, forward: Any, args: Any, kwargs: Any) -> Any:
        given = any(map(_is_pair, leaves((args, kwargs), fx.Proxy)))
        self.running.append(m if m in self.names else self.running[-1])
        try:
            gives_one = _is_ours(m) and getattr(m, "return_indices", None) is False
            if gives_one or isinstance(m, Converted):
                return self._value(Holds.PAIRS)
            if _is_ours(m):
                return self.create_proxy("call_module", type(m).forward, args, kwargs)
            if not is_stock_layer(m) or type(m) is nn.Identity:
                return forward(*args, **kwargs)
            return self._refuse("is torch's, but is given a pair") if given else self._value(None)
        except Exception as error:
            if given or any(map(_is_ours, m.modules())):
                return self._refuse(f"cannot be followed without an input: {first_line(error)}")
            return self._value(None)
        finally:
            self.running.pop()
