"""Run a real model on its example, and rewrite each `forward` that it reaches for pair tensors.

One invariant makes this local: wherever the original holds a floating-point tensor, the result
holds a pair tensor. Sizes, indices and masks stay what they are. The example only shows which
value is which; no size of it is kept.
"""

from __future__ import annotations

import inspect
import operator
from collections import OrderedDict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx, nn

from .._core.trees import leaves, map_tensors
from .._tensor.boundary import from_real
from ._errors import ConversionError, first_line, refusal
from ._functions import FUNCTION_RULES, lift
from ._modules import module_rules
from ._program import (
    Complexified,
    ProgramBuilder,
    Rewritten,
    Slot,
    attribute,
    call_child,
    call_form,
    call_method,
    is_float,
)
from ._trace import trace
from ._tree import Mirror, children, place

IN_PLACE: dict[Any, Any] = {
    operator.iadd: operator.add,
    operator.isub: operator.sub,
    operator.imul: operator.mul,
    operator.itruediv: operator.truediv,
}


def plain(argument: Any, function: Callable[[fx.Node], Any]) -> Any:
    """A node's arguments with `function` of each node in them, in ordinary lists and dicts."""
    if isinstance(argument, fx.Node):
        return function(argument)
    if isinstance(argument, (tuple, list)):
        items = [plain(item, function) for item in argument]
        return tuple(items) if isinstance(argument, tuple) else items
    if isinstance(argument, dict):
        return {key: plain(item, function) for key, item in argument.items()}
    if isinstance(argument, slice):
        return slice(*plain((argument.start, argument.stop, argument.step), function))
    return argument


def describe(node: fx.Node) -> str:
    """The operation and its line, such as `cumsum (net.py:12)`."""
    name = getattr(node.target, "__name__", node.target)
    if node.target is getattr:
        name = node.args[1]
    return f"{name} ({node.meta['line']})" if node.meta.get("line") else str(name)


def packs_values(target: Any) -> bool:
    """Whether `target` only puts its arguments into a container."""
    return target is OrderedDict or (isinstance(target, type) and hasattr(target, "_fields"))


def keep_constant(module: nn.Module, value: Tensor) -> str:
    """Store a tensor where `.to()` reaches it but the state dict does not, and return its name."""
    name = f"_constant{len([*module.buffers(recurse=False)])}"
    module.register_buffer(name, value, persistent=False)
    return name


def _own_state(value: Tensor) -> Tensor:
    """A free parameter becomes complex. A buffer is a constant: it stays real, and is lifted."""
    trainable = isinstance(value, nn.Parameter) and is_float(value)
    return from_real(value.detach()).contiguous() if trainable else value.detach().clone()


def _versions(value: Any) -> list[int]:
    # torch counts the in-place changes to a tensor and all its views; a test pins the name.
    return [x._version for x in leaves(value) if is_float(x)]


def _copies(tree: Any) -> Any:
    return map_tensors(lambda x: x.clone(), tree)


class _Stopped(Exception):
    """The original failed on its example, so nothing after that place can be looked at."""


class Rewriter(Mirror):
    """Converts `model`, which it may change. `image` is the result, with no readout."""

    def __init__(
        self, model: nn.Module, example: tuple[Any, ...], rules: Mapping[Any, Any]
    ) -> None:
        self.whole = tuple(target for target in rules if inspect.isfunction(target))
        table = {**module_rules(), **FUNCTION_RULES, **rules}
        super().__init__(model.eval(), table, _own_state, Complexified)
        try:
            with torch.no_grad():
                self.visit(model, _copies(example), {})
        except _Stopped as stop:
            self.problems.append(str(stop))
        if self.problems:
            raise refusal(
                f"complexify: cannot convert {type(model).__name__}.",
                self.problems,
                "Change these places, or give rules for them with `rules=` (see docs/convert.md).",
            )

    def run(self, owner: nn.Module, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            where = place(self.names[owner], owner)
            raise _Stopped(f"{where}: fails on the example: {first_line(error)}") from error

    def visit(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Rewrite `module` for this call, and return what the original returns."""
        image = self.images.get(module)
        if image is None or module in self.refused or type(module) in self.rules:
            return self.run(module, module, *args, **kwargs)
        if isinstance(image, nn.Sequential):
            (value,) = (*args, *kwargs.values())
            for child in children(module).values():
                value = self.visit(child, (value,), {})
            return value
        form = call_form(args, kwargs)
        if not isinstance(image, Rewritten) or any(p.form == form for p in image.programs):
            return self.run(module, module, *args, **kwargs)
        try:
            graphs = trace(module, args, kwargs, self.whole)
        except ConversionError as error:
            self.refuse(module, str(error))
            return self._look_inside(module, args, kwargs)
        for modes, graph in reversed(graphs.items()):  # eval last: its result goes on
            call = (args, kwargs) if False in modes else _copies((args, kwargs))
            walk = _Walk(self, module, image, call)
            value, result = walk.through(graph)
            image.programs += (walk.builder.finish(form, modes, result),)
        return value

    def _look_inside(self, module: nn.Module, args: Any, kwargs: Any) -> Any:
        """Run an untraceable module as it is, to find the problems in its children as well."""
        self.refused.add(module)
        calls: list[tuple[Any, ...]] = []
        hooks = [
            part.register_forward_pre_hook(
                lambda child, *call: calls.append((child, *_copies(call))), with_kwargs=True
            )
            for part in module.modules()
            if part is not module and isinstance(self.images.get(part), Rewritten)
        ]
        try:
            value = self.run(module, module, *args, **kwargs)
        finally:
            for hook in hooks:
                hook.remove()
        for call in calls:
            self.visit(*call)
        return value


class _Walk:
    """One pass over a graph, which computes the real values and writes the pair program."""

    def __init__(self, rewriter: Rewriter, module: nn.Module, image: nn.Module, call: Any) -> None:
        self.rewriter, self.module, self.image = rewriter, module, image
        self.inputs = {"args": (call[0], Slot(1)), "kwargs": (call[1], Slot(2))}
        self.builder = ProgramBuilder()
        self.values: dict[fx.Node, Any] = {}
        self.slots: dict[fx.Node, Slot] = {}
        self.versions: dict[fx.Node, list[int]] = {}

    def refuse(self, node: fx.Node, problem: str) -> Slot:
        self.rewriter.refuse(self.module, problem.replace("{}", describe(node), 1))
        return Slot(-len(self.rewriter.problems))  # never used: a refused program does not run

    def through(self, graph: fx.Graph) -> tuple[Any, Any]:
        """The original's result, and the slots that hold the program's."""
        *nodes, output = graph.nodes
        for node in nodes:
            self.check_fresh(node)
            if node.op == "placeholder":
                value, slot = self.inputs[node.target]
            else:
                value, slot = self.read(node) if node.op == "get_attr" else self.call(node)
            self.bind(node, value, slot)
            # The program works out of place, so a tensor changed in place gets its new slot.
            for used in node.all_input_nodes:
                if self.values[used] is value and self.versions[used] != _versions(value):
                    for name in [x for x in self.slots if self.slots[x] == self.slots[used]]:
                        self.bind(name, value, slot)
        self.check_fresh(output)
        for node in nodes:
            if node.op == "get_attr" and any(_versions(self.values[node])):
                self.refuse(node, "changes {} in place")
        return plain(output.args[0], self.values.get), plain(output.args[0], self.slots.get)

    def bind(self, node: fx.Node, value: Any, slot: Slot) -> None:
        self.values[node], self.slots[node], self.versions[node] = value, slot, _versions(value)

    def check_fresh(self, node: fx.Node) -> None:
        if any(self.versions[x] != _versions(self.values[x]) for x in node.all_input_nodes):
            self.refuse(node, "{} reads a tensor that was changed in place through another name")

    def read(self, node: fx.Node) -> tuple[Any, Slot]:
        path = str(node.target)
        if "constant" in node.meta:
            value = node.meta["constant"]
            path = keep_constant(self.image, value.clone())
        else:
            value = attribute(self.module, path)
        try:
            stored = attribute(self.image, path)
        except AttributeError:
            stored = None
        if not isinstance(value, Tensor):
            return value, self.refuse(node, "passes its submodule {} to a function")
        if stored is None or stored.shape not in (value.shape, (*value.shape, 2)):
            return value.clone(), self.refuse(node, "reads {}, which is not kept in that form")
        slot = self.builder.add(attribute, Slot(0), path)
        if is_float(value) and stored.shape == value.shape:
            slot = self.builder.add(from_real, slot)
        return value.clone(), slot

    def call(self, node: fx.Node) -> tuple[Any, Slot]:
        args, kwargs = plain((node.args, node.kwargs), self.values.get)
        slots, named = plain((node.args, node.kwargs), self.slots.get)
        target: Any = node.target
        if node.op == "call_module":
            value = self.rewriter.visit(self.module.get_submodule(target), args, kwargs)
            return value, self.builder.add(call_child, Slot(0), target, *slots, **named)
        original = partial(call_method, target) if node.op == "call_method" else target
        value = self.rewriter.run(self.module, original, *args, **kwargs)
        on_container = target in (operator.getitem, operator.add, getattr) and not any(
            isinstance(x, Tensor) for x in args
        )
        if on_container or packs_values(target):
            return value, self.builder.add(original, *slots, **named)
        if not any(map(is_float, leaves((args, kwargs)))):
            slot = self.builder.add(original, *slots, **named)
            makes_floats = any(map(is_float, leaves(value)))
            return value, self.builder.add(lift, slot) if makes_floats else slot
        rule = self.rule_for(node)
        if rule is None:
            return value, self.refuse(node, "no rule for {}")
        named.pop("inplace", None)
        try:
            if named.get("out") is not None:
                raise TypeError("got an unexpected keyword argument 'out'")
            if inspect.isfunction(rule):
                inspect.signature(rule).bind(*slots, **named)
        except TypeError as error:
            return value, self.refuse(node, f"the rule for {{}} {error}")
        return value, self.builder.add(rule, *slots, **named)

    def rule_for(self, node: fx.Node) -> Any:
        rules, target = self.rewriter.rules, node.target
        if target is getattr:
            return rules.get(f".{node.args[1]}")
        if target not in rules and isinstance(target, str):
            target = target.removesuffix("_")
        return rules.get(target, rules.get(IN_PLACE.get(target)))
