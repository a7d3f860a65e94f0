"""The modules of a converted model: copies of the original's, each of a subclass of its class."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from ..._view.routing import is_on_pairs
from .._errors import ConversionError
from .record import Record, attach, instances
from .stores import stores_of


class Converted:
    """What the class of a converted module adds to the original's."""

    _made_from: tuple[Any, ...]
    """The arguments of `converted_class`."""
    _conversion: Record

    def __init_subclass__(cls, **options: Any) -> None:
        """The original's own hook must not run: it may enter the subclass in a registry."""

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:  # as when a Sequential is sliced
        instances[id(self)] = self
        attach(self, Record(self._made_from[0]))
        super().__init__(*args, **kwargs)

    def __reduce_ex__(self, protocol: Any) -> Any:
        items = iter(self) if isinstance(self, list) else None
        entries = iter(self.items()) if isinstance(self, dict) else None
        return _blank, self._made_from, self.__getstate__(), items, entries

    def __delattr__(self: Any, name: str) -> None:
        if any(name in store.pairs for store in stores_of(self)) and not is_on_pairs():
            raise TypeError(
                f"{type(self).__name__}.{name} is complex inside the model, which a replacement "
                "would not be. Parametrize or prune the original, and then convert it."
            )
        super().__delattr__(name)

    def to(self, *args: Any, **kwargs: Any) -> Any:
        if any(isinstance(x, torch.dtype) and x.is_complex for x in (*args, *kwargs.values())):
            raise TypeError(
                "to: a converted model holds floats. For complex128 use .double(), and to get "
                "complex parameters back, pairnn.convert.to_native."
            )
        return super().to(*args, **kwargs)  # type: ignore[misc]

    @staticmethod
    def _entry_points(original: Any, has_hooks: bool) -> dict[str, Any]:
        """The members of the subclass: `forward` and the methods that the author added."""
        functions = {k: x for k, x in added(original).items() if inspect.isfunction(x)}
        members: dict[str, Any] = {k: entering(x) for k, x in functions.items()}
        properties = {k: x for k, x in added(original).items() if isinstance(x, property)}
        members |= {k: x.getter(entering(x.fget)) for k, x in properties.items()}
        if hasattr(original, "save_pretrained"):
            members["save_pretrained"] = _refuse_save_pretrained
        return members | {"forward": entering(original.forward)}

    def _run_method(self, method: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """Call one of the original's methods, from inside the model or from outside."""
        raise NotImplementedError


def _refuse_save_pretrained(self: Converted, *args: Any, **kwargs: Any) -> None:
    raise ConversionError(
        "save_pretrained: from_pretrained could not load a converted model, so nothing was "
        "written. Use pairnn.convert.save, or store the state_dict() and convert again."
    )


def _blank(*made_from: Any) -> nn.Module:
    kind = converted_class(*made_from)
    module = kind.__new__(kind)
    instances[id(module)] = module
    return module


def make_converted(module: Any, kind: Any, record: Record) -> None:
    """Give a copy of one of the original's modules its subclass, and its record."""
    if not isinstance(module, kind):
        hooks = bool(module._forward_hooks or module._forward_pre_hooks)
        original: Any = type(module)
        module.__class__, instances[id(module)] = converted_class(original, hooks, kind), module
        attach(module, record)


def entering(method: Any) -> Callable[..., Any]:
    """The member of a converted class that stands for this method of the original."""

    def call(self: Converted, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            from .compiled import run_compiled  # it imports Dynamo, which takes seconds

            return run_compiled(self, method, args, kwargs)
        return self._run_method(method, args, kwargs)

    # torch.compile caches by code object: with a shared one, all models would share one limit.
    call.__code__ = call.__code__.replace(co_name=method.__name__)
    return functools.wraps(method)(call)


def added(original: Any) -> dict[str, Any]:
    """The members of a module's class that are code, and are not torch's."""

    def is_authors(member: Any) -> bool:
        function = getattr(member, "fget", getattr(member, "__func__", member))
        return inspect.isfunction(function) and not function.__module__.startswith("torch.")

    names = [n for n in dir(original) if not hasattr(nn.Module, n) and not n.startswith("__")]
    members = {name: inspect.getattr_static(original, name) for name in names}
    return {name: member for name, member in members.items() if is_authors(member)}


@functools.cache
def _last_base_first(metaclass: Any) -> Any:
    """A metaclass under which a converted class looks in its kind before its original.

    Python lets an object change its class only for one with the same layout, and takes the layout
    from the first base. So that must be the original, whatever its own bases are.
    """

    def mro(cls: type) -> list[type]:
        if "_made_from" not in vars(cls):
            return metaclass.mro(cls)
        original, kind = cls.__bases__
        return [cls, *[x for x in kind.__mro__ if x not in original.__mro__], *original.__mro__]

    return type(metaclass.__name__, (metaclass,), {"mro": mro})


@functools.cache
def converted_class(original: Any, has_hooks: bool, kind: type[Converted]) -> type[nn.Module]:
    """A subclass of `original` whose code runs in the way of this `kind` of conversion."""
    members = kind._entry_points(original, has_hooks)
    members |= {name: getattr(original, name) for name in ("__module__", "__doc__")}
    members["_made_from"] = original, has_hooks, kind
    metaclass: Any = type(original)
    return _last_base_first(metaclass)(original.__name__, (original, kind), members)
