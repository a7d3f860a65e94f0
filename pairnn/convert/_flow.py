"""For `to_native`: follow the pairs through a model without running it, and rewrite their calls."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, fx, nn

from .._core.trees import leaves, map_leaves
from .._core.types import Pair, RealTensor
from .._core.view import is_complex
from .._tensor.boundary import from_complex, to_complex
from ..nn._base import Layer
from ._converted import Converted
from ._errors import ConversionError
from ._program import (
    Program,
    ProgramBuilder,
    Slot,
    attribute,
    call_arity,
    call_child,
    call_method,
)
from ._rewrite import IN_PLACE, describe, keep_constant, packs_values, plain
from ._trace import trace
from ._tree import children, is_chain, is_stock_layer, place


class Kind(enum.Enum):
    COMPLEX = "a complex tensor"
    SEQUENCE = "a tuple of complex tensors"
    OTHER = "anything else"


_RESULTS: dict[Any, Kind] = {
    Pair: Kind.COMPLEX,
    tuple[Pair, ...]: Kind.SEQUENCE,
    **dict.fromkeys((RealTensor, Tensor, bool), Kind.OTHER),
}
Value = tuple[Any, Slot]
"""A `Kind`, or a container of them, and where the program keeps it."""


def result_kind(function: Any) -> Kind | None:
    """The kind that the signature of a pairnn function promises, if it promises one."""
    meanings = getattr(function, "meanings", None)
    return None if meanings is None else _RESULTS.get(meanings.hints.get("return"))


def layer_kind(layer: nn.Module) -> Kind | None:
    """What a pairnn layer returns."""
    if getattr(layer, "return_indices", None) is False:
        return Kind.COMPLEX
    return result_kind(type(layer).forward)


def _natively(function: Callable[..., Any], result: Kind, /, *args: Any, **kwargs: Any) -> Any:
    """Call a pairnn function or layer on complex tensors. Both crossings are views."""
    args, kwargs = map_leaves(lambda x: from_complex(x) if is_complex(x) else x, (args, kwargs))
    output = function(*args, **kwargs)
    return output if result is Kind.OTHER else map_leaves(to_complex, output)


class OnPairs(Layer):
    """A pairnn layer that makes pairs of real input, in a model on complex-dtype tensors."""

    def __init__(self, layer: nn.Module, result: Kind) -> None:
        super().__init__()
        self.layer, self.result = layer, result

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return _natively(self.layer, self.result, *args, **kwargs)


def _any_complex(kinds: Any) -> bool:
    return any(kind is not Kind.OTHER for kind in leaves(kinds, Kind))


class Flow:
    """`involved` holds the modules that meet a complex value, and `programs` their new forwards."""

    def __init__(self, root: nn.Module) -> None:
        self.root, self.names = root, {module: name for name, module in root.named_modules()}
        self.involved: set[nn.Module] = set()
        self.programs: dict[nn.Module, tuple[Program, ...]] = {}
        self.problems: list[str] = []
        self.calls: dict[nn.Module, tuple[Any, Any]] = {}

    def is_complex(self, module: nn.Module) -> bool:
        return isinstance(module, Layer) or type(module).__module__.startswith("pairnn.nn.")

    def translate(self, builder: ProgramBuilder, node: fx.Node, values: Any) -> Value | None:
        """Add the complex-dtype version of a function or method, if it has one."""
        kinds = plain(node.args, lambda used: values[used][0])
        slots, named = plain((node.args, node.kwargs), lambda used: values[used][1])
        kind = result_kind(node.target)
        if kind is not None and node.target not in (to_complex, from_complex):
            return kind, builder.add(_natively, node.target, kind, *slots, **named)
        # Of torch's own operations, these mean the same on a pair as on a complex tensor.
        key, count = _out_of_place(node), sum(kind is Kind.COMPLEX for kind in kinds)
        scaled = count == 1 and isinstance(kinds[-1], (int, float))
        if (
            (key in (operator.add, operator.sub) and count == 2)
            or (key is operator.neg and count == 1)
            or (key is operator.truediv and scaled)
            or (
                key is operator.mul
                and count == 1
                and any(isinstance(k, (int, float)) for k in kinds)
            )
        ):
            return Kind.COMPLEX, builder.add(key, *slots)
        return None

    def refuse(self, module: nn.Module, problem: str) -> None:
        self.problems.append(f"{place(self.names[module], module)}: {problem}")

    def visit(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The kinds of what this call returns."""
        if type(module) is nn.Identity:
            return args[0]
        if module not in self.calls:
            if _any_complex((args, kwargs)) or any(map(self.is_complex, module.modules())):
                self.involved.add(module)
            self.calls[module] = (args, kwargs), self._result(module, args, kwargs)
        call, result = self.calls[module]
        if call != (args, kwargs) and (module in self.involved or _any_complex((args, kwargs))):
            self.refuse(module, "is called with two kinds of arguments; use two modules")
        return result

    def _result(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if isinstance(module, Converted):
            return Kind.COMPLEX
        if is_stock_layer(module):
            return layer_kind(module) or Kind.COMPLEX if module in self.involved else Kind.OTHER
        if is_chain(module):
            result = args[0]
            for child in children(module).values():
                result = self.visit(child, (result,), {})
            return result
        try:
            graphs = trace(module, args, kwargs)
        except ConversionError as error:
            if module not in self.involved:
                return Kind.OTHER
            self.refuse(module, str(error))
            return Kind.COMPLEX
        results = []
        for modes, graph in graphs.items():
            builder = ProgramBuilder()
            kinds, slots = self._walk(module, builder, graph, {"args": args, "kwargs": kwargs})
            program = builder.finish(call_arity(args, kwargs), modes, slots)
            self.programs[module] = (*self.programs.get(module, ()), program)
            results.append(kinds)
        if module is not self.root and results[0] != results[-1]:
            self.refuse(module, "returns other kinds of values in training than in eval mode")
        return results[0]

    def _walk(self, module: nn.Module, builder: ProgramBuilder, graph: fx.Graph, call: Any) -> Any:
        values: dict[fx.Node, Value] = {}
        *nodes, output = graph.nodes
        for node in nodes:
            if node.op == "placeholder":
                values[node] = call[node.target], Slot(1 if node.target == "args" else 2)
            else:
                values[node] = self._step(module, builder, node, values)
            if _any_complex(values[node][0]):
                self.involved.add(module)
        return tuple(plain(output.args[0], lambda node, i=i: values[node][i]) for i in (0, 1))  # type: ignore[misc]

    def _step(
        self, module: nn.Module, builder: ProgramBuilder, node: fx.Node, values: Any
    ) -> Value:
        target: Any = node.target
        if node.op == "get_attr":
            path = (
                keep_constant(module, node.meta["constant"]) if "constant" in node.meta else target
            )
            value = attribute(module, path)
            kind = Kind.COMPLEX if isinstance(value, Tensor) and value.is_complex() else Kind.OTHER
            return kind, builder.add(attribute, Slot(0), path)
        args, kwargs = plain((node.args, node.kwargs), lambda used: values[used][0])
        slots, named = plain((node.args, node.kwargs), lambda used: values[used][1])
        if node.op == "call_module":
            result = self.visit(module.get_submodule(target), args, kwargs)
            return result, builder.add(call_child, Slot(0), target, *slots, **named)
        original = partial(call_method, target) if node.op == "call_method" else target
        if packs_values(target):
            result = target(*args, **kwargs)
        elif target is operator.getitem and isinstance(args[0], (tuple, list, dict)):
            result = args[0][args[1]]
        elif target is operator.getitem and args[0] is Kind.SEQUENCE:
            result = Kind.SEQUENCE if isinstance(args[1], slice) else Kind.COMPLEX
        elif translated := self.translate(builder, node, values):
            return translated
        else:
            result = Kind.COMPLEX if _any_complex((args, kwargs)) else Kind.OTHER
            if result is Kind.COMPLEX:
                self.refuse(module, f"no rule for {describe(node)}")
        return result, builder.add(original, *slots, **named)


def _out_of_place(node: fx.Node) -> Any:
    """The key of a node's rule. `x += y` is `x + y` if x is a layer's result with no other use."""
    if node.target is getattr:
        return f".{node.args[1]}"
    first: Any = node.args[0] if node.target in IN_PLACE else None
    if isinstance(first, fx.Node) and first.op == "call_module" and len(first.users) == 1:
        return IN_PLACE[node.target]
    return node.target
