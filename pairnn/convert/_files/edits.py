"""How a model was changed after its library built it: a new head, a stage removed, a rate set."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, nn

from ... import nn as pnn
from ...nn._frozen import frozen_train
from .._errors import ConversionError
from .._runtime.record import record_of
from .._sources.torchvision import shapes_of, weightless
from .._tree import alterations, named_state, tied_names
from .options import decoded, encoded, options_of, plain, tuples, with_python_numbers

Layers = dict[str, Any]
"""For a module's name, the layer that is there, or None if it was removed."""
Attributes = dict[str, Any]
Lift = Callable[[nn.Module], nn.Module]


def _layer_classes() -> dict[str, type[nn.Module]]:
    return {
        f"{space.__name__}.{name}": kind
        for space in (nn, pnn)
        for name, kind in vars(space).items()
        if isinstance(kind, type) and issubclass(kind, nn.Module)
    }


def _children(module: nn.Module) -> dict[str, nn.Module]:
    """`named_children`, which would skip the second use of one module in a Sequential."""
    return {name: child for name, child in module._modules.items() if child is not None}


def _modules(model: nn.Module) -> dict[str, nn.Module]:
    return dict(model.named_modules(remove_duplicate=False))


def apply_edits(model: nn.Module, layers: Layers, attributes: Attributes, lift: Lift) -> None:
    for path, layer in layers.items():
        owner, _, name = path.rpartition(".")
        parent = model.get_submodule(owner)
        if layer is not None:
            parent.add_module(name, _make(lift, **layer))
        elif name in _children(parent):
            delattr(parent, name)
        else:
            raise ConversionError(f"it removes {path}, which is not a layer of the model.")
    for path, value in attributes.items():
        owner, _, name = path.rpartition(".")
        module = model.get_submodule(owner)
        old = options_of(module).get(name, NotImplemented)
        if encoded(old) is None and not isinstance(old, Tensor):
            raise ConversionError(f"it sets {path}, which is not a plain option of the model.")
        vars(module)[name] = tuples(decoded(value)) if isinstance(old, tuple) else decoded(value)


def _make(lift: Lift, /, type: str, arguments: Mapping[str, Any], converted: bool) -> nn.Module:
    if type not in (classes := _layer_classes()) or not plain(list(arguments.values())):
        raise ConversionError(f"{type!r:.80} is not a layer of torch.nn or pairnn.nn.")
    with weightless():
        layer = classes[type](**{key: tuples(x) for key, x in arguments.items()}).to("meta")
    return lift(layer) if converted else layer


def _entry(module: Any) -> dict[str, Any] | None:
    """The arguments of `_make`: for this layer, or else for the real one that was converted."""
    names = {kind: name for name, kind in _layer_classes().items()}
    own = {**vars(module), **dict(module._parameters), **_children(module)}
    record = record_of(module)
    real = (record.original, record.options or own) if record else (None, own)
    for (kind, values), converted in ((type(module), own), False), (real, True):
        if kind in names:
            wanted = inspect.signature(kind).parameters
            arguments = {key: with_python_numbers(values[key]) for key in wanted if key in values}
            if "bias" in arguments:
                arguments["bias"] = arguments["bias"] is not None and arguments["bias"] is not False
            if plain(list(arguments.values())):
                return {"type": names[kind], "arguments": arguments, "converted": converted}
    return None


def _form(module: nn.Module) -> Any:
    """What only another layer can change. Conversion makes classes, so their names are compared."""
    kind, shapes = type(module), shapes_of(named_state(module, recurse=False))
    return kind.__module__, kind.__name__, hasattr(kind, "_made_from"), shapes


def _new_value(old: Any, new: Any) -> str | None:
    """The JSON of an option that was set. A tensor for None, or of a new size, may be a cache."""
    if isinstance(new, Tensor) and (old is None or getattr(old, "shape", new.shape) != new.shape):
        return None
    before, after = encoded(old), encoded(new)
    is_option = before is not None or isinstance(old, Tensor)
    return after if is_option and after != before else None


def find_edits(model: nn.Module, rebuilt: nn.Module, lift: Lift) -> tuple[Layers, Attributes]:
    """Edit `rebuilt` to be like `model`, as far as a file can say how, and return the edits."""
    layers, attributes, actual = Layers(), Attributes(), _modules(model)
    for path, module in actual.items():  # a parent comes before its children
        found = _module_at(rebuilt, path)
        if path and (found is None or _form(found) != _form(module)):
            if (entry := _entry(module)) is None:
                break  # `differences` will name it
            layers[path] = entry
            apply_edits(rebuilt, {path: entry}, {}, lift)
        found, prefix = rebuilt.get_submodule(path), f"{path}." if path else ""
        gone = {prefix + name: None for name in _children(found) if prefix + name not in actual}
        changed = {
            prefix + key: json.loads(text)
            for key, old in options_of(found).items()
            if (text := _new_value(old, options_of(module).get(key, old))) is not None
        }
        apply_edits(rebuilt, gone, changed, lift)
        layers, attributes = layers | gone, attributes | changed
    return layers, attributes


def _module_at(model: nn.Module, path: str) -> nn.Module | None:
    owner, _, name = path.rpartition(".")
    return _children(model.get_submodule(owner)).get(name) if path else model


def _agree(actual: Any, rebuilt: Any) -> bool:
    """Whether two options that a file cannot set agree, as far as can be seen without a run."""
    if isinstance(rebuilt, Tensor) and isinstance(actual, Tensor) and actual.shape == rebuilt.shape:
        return not rebuilt.is_meta and actual.to(rebuilt).equal(rebuilt)
    if callable(actual) or callable(rebuilt):
        return len({getattr(x, "__qualname__", type(x).__name__) for x in (actual, rebuilt)}) == 1
    return True


def doubts(model: nn.Module, rebuilt: nn.Module) -> list[str]:
    """The attributes that hold other numbers, and so are caches or else change the answers."""
    others, found = _modules(rebuilt), []
    for name, module in _modules(model).items():
        theirs = options_of(others[name])
        for key, x in options_of(module).items():
            other = theirs.get(key, NotImplemented)
            if isinstance(x, Tensor) and isinstance(other, Tensor):
                differs = x.shape != other.shape
            else:
                differs = isinstance(x, Tensor) or encoded(x) != encoded(other)
            found += [f"{name}.{key}".lstrip(".")] * differs
    return found


def replaced_methods(model: nn.Module, rebuilt: nn.Module) -> list[str]:
    """Functions set in place of a class's own, which a forward pass need not reach.

    A property, such as transformers' `loss_function`, keeps one under its name with an underscore.
    """
    others = _modules(rebuilt)
    return [
        f"{name}.{key}".lstrip(".")
        for name, module in _modules(model).items()
        if not frozen_train(module)  # a file does not say which norms were frozen
        for key, x in vars(module).items()
        if callable(x) and key not in vars(others[name])
        if not hasattr(nn.Module, key)  # `compile()` sets one of these
        if hasattr(type(module), key) or hasattr(type(module), key.removeprefix("_"))
    ]


def differences(model: nn.Module, rebuilt: nn.Module) -> list[str]:
    """The names at which two models differ in more than their values and plain options."""

    def facts(root: nn.Module) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, module in _modules(root).items():
            order = list(_children(module)) if hasattr(module, "__len__") else None
            own = getattr(record_of(module), "rules", {})
            rules = {key: getattr(x, "func", x) for key, x in own.items()}
            found[name] = _form(module), order, alterations(module), rules
        return found | {name: sorted(names) for names in tied_names(root) for name in names}

    ours, theirs, others = facts(model), facts(rebuilt), _modules(rebuilt)
    names = [name or "the model" for name in ours | theirs if ours.get(name) != theirs.get(name)]
    return names or [
        f"{name}.{key}".lstrip(".")
        for name, module in _modules(model).items()
        for key, value in options_of(others[name]).items()
        if not _agree(options_of(module).get(key), value)
    ]
