"""Module trees: copying one, and changing its layers."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter, is_not
from types import CellType, FunctionType, MethodType
from typing import Any, TypeVar

from torch import Tensor, nn
from torch.nn.utils import parametrize

from .._core.private import HOOKS, ScriptModule
from .._core.trees import contents, leaves
from .._core.view import Complex, view_of
from ._errors import ConversionError, first_line
from ._memory import attributes, kept, overlapping, share_as

M = TypeVar("M", bound=nn.Module)
TensorRule = Callable[[Tensor], Tensor]

_CONTAINERS = (
    *(nn.Module, nn.Sequential, nn.ModuleList, nn.ModuleDict),
    *(nn.ParameterList, nn.ParameterDict),
)


def twin(model: M, rule: TensorRule) -> M:
    """A deep copy of `model` that holds `rule(x)` for each parameter and buffer `x`."""
    state = {id(x): as_state(rule(x.detach()), x) for x in (*model.parameters(), *model.buffers())}
    return copy_with(model, state)


def copy_with(model: M, replacements: dict[int, Any]) -> M:
    """A deep copy of `model` with other objects in place of those with these ids."""
    memo, tensors = dict(replacements), named_state(model)
    for path, module in model.named_modules():
        for name, value in attributes(module).items():
            key = f"{path}.{name}".lstrip(".")
            tensors |= {key + f"[{i}]" * bool(i): x for i, x in enumerate(kept(value))}
    views = [x for x in tensors.values() if isinstance(x, Complex)]
    tensors = {name: x.stored if isinstance(x, Complex) else x for name, x in tensors.items()}
    names = {id(x): name for name, x in reversed(tensors.items())}
    for group in overlapping(tensors.values()):
        share_as(group, memo, names)
    memo |= {
        id(z): view_of(memo[id(z.stored)], z.conjugated) for z in views if id(z.stored) in memo
    }
    for module in model.modules():  # deepcopy refuses results of autograd, such as cached outputs
        cached = [x for x in leaves(vars(module)) if not x.is_leaf]
        memo = {id(x): x.detach() for x in cached} | memo if cached else memo
    try:
        result = copy.deepcopy(model, memo)
    except Exception as error:
        raise ConversionError(f"The model cannot be copied: {first_line(error)}.") from error
    # deepcopy shares functions, so a lambda made in `__init__` would still use the original.
    for holder in [x for key, x in memo.items() if key != id(memo)]:
        holder = holder if isinstance(holder, (dict, list)) else getattr(holder, "__dict__", {})
        for key, value in contents(holder).items():
            if isinstance(value, FunctionType):
                holder[key] = _rebound(value, memo)
    return result


def _rebound(value: Any, memo: dict[int, Any]) -> Any:
    """The copy of `value`; for a function, one that captures the copies of what it captured."""
    if isinstance(value, MethodType) and id(value.__self__) in memo:
        return MethodType(value.__func__, memo[id(value.__self__)])
    if id(value) in memo or not isinstance(value, FunctionType):
        return memo.get(id(value), value)
    memo[id(value)] = value  # it may capture itself
    cells, defaults = list(value.__closure__ or ()), value.__defaults__ or ()
    for index, cell in enumerate(cells):
        with suppress(ValueError):  # an empty cell
            if (captured := _rebound(cell.cell_contents, memo)) is not cell.cell_contents:
                cells[index] = CellType(captured)
    new_defaults = tuple(_rebound(x, memo) for x in defaults)
    if any(map(is_not, (*cells, *new_defaults), (*(value.__closure__ or ()), *defaults))):
        result = FunctionType(value.__code__, value.__globals__, None, new_defaults, tuple(cells))
        result.__kwdefaults__, memo[id(value)] = value.__kwdefaults__, result
    return memo[id(value)]


def as_state(value: Tensor, original: Tensor) -> Tensor:
    if isinstance(original, nn.Parameter):
        return nn.Parameter(value, original.requires_grad)
    return value


def assign(model: nn.Module, path: str, value: Tensor) -> None:
    owner, _, name = path.rpartition(".")
    setattr(model.get_submodule(owner), name, value)


def named_state(model: nn.Module, recurse: bool = True) -> dict[str, Tensor]:
    """Parameters and buffers, under every name that they have."""
    return {
        **dict(model.named_parameters(recurse=recurse, remove_duplicate=False)),
        **dict(model.named_buffers(recurse=recurse, remove_duplicate=False)),
    }


def tied_names(model: nn.Module) -> list[list[str]]:
    """For each parameter and buffer, all its names."""
    names: dict[int, list[str]] = {}
    for name, x in named_state(model).items():
        names.setdefault(id(x), []).append(name)
    return list(names.values())


def like(kind: type[M], module: nn.Module, **options: Any) -> M:
    """A `kind` on the meta device, with the options that `module` has under the same names."""
    for name in inspect.signature(kind).parameters:
        if name == "device":
            options[name] = "meta"
        elif name not in options and hasattr(module, name):
            value = getattr(module, name)
            options[name] = value is not None and value is not False if name == "bias" else value
    return kind(**options)


def recast(module: nn.Module, kind: type[nn.Module]) -> None:
    """Make `module` a `kind` with the same options and state, so that all its names follow."""
    options = vars(like(kind, module)).items()
    base = vars(nn.Module())
    vars(module).update({name: value for name, value in options if name not in base})
    module.__class__ = kind


def fill(target: M, source: nn.Module, rule: TensorRule) -> M:
    """Give `target` the state of `source`: a copy if the shapes agree, or else `rule` of it."""
    for name, blank in named_state(target).items():
        original = attrgetter(name)(source)
        value = original.detach()
        value = value.clone() if value.shape == blank.shape else rule(value).contiguous()
        assign(target, name, as_state(value, original))
    return target


def alterations(module: nn.Module, only_opaque: bool = False) -> list[str]:
    """What changes this module's behaviour behind the back of its class.

    `only_opaque` leaves out what is ordinary code of the forward pass, to which rules can apply.
    """
    found = []
    if any(getattr(module, name) for name in HOOKS[2 if only_opaque else 0 :]) or any(
        x._backward_hooks for x in module.parameters(recurse=False)
    ):
        found.append("has hooks; remove them, and register them on the result")
    if not only_opaque and parametrize.is_parametrized(module):
        found.append("is parametrized; call torch.nn.utils.parametrize.remove_parametrizations")
    if isinstance(module, ScriptModule):
        found.append("is TorchScript; pass the Python module")
    elif "forward" in vars(module) and (not only_opaque or hasattr(module, "_orig_mod")):
        found.append("has had its forward replaced (by torch.compile?); pass the plain module")
    return found


def place(name: str, module: nn.Module) -> str:
    return f"{name or 'the model'} ({parametrize.type_before_parametrizations(module).__name__})"


def is_stock_layer(module: nn.Module) -> bool:
    """Whether this is one of torch's or pairnn's own layers, which only a rule can convert."""
    kind = type(module)
    return kind.__module__.startswith(("torch.nn.", "pairnn.nn.")) and kind not in _CONTAINERS


def copy_modes(source: nn.Module, target: nn.Module) -> None:
    """Put each submodule in the mode of its namesake, or else of its nearest parent with one."""
    modes = {name: module.training for name, module in source.named_modules(remove_duplicate=False)}
    for name, module in target.named_modules():
        module.training = modes.setdefault(name, modes[name.rpartition(".")[0]])
