"""Adding nodes to a graph, and reading the parts of it that do not depend on its inputs."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

Array = np.ndarray[Any, Any]

PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")


class Before:
    """Puts new nodes before an old one. An input is a value, or an array or list of constants."""

    def __init__(self, node: ir.Node) -> None:
        self.node = node

    def __call__(self, op: str, *inputs: Any, **attributes: Any) -> ir.Value:
        return self.several(op, inputs, attributes, 1)[0]

    def several(self, op: str, inputs: Any, attributes: Any, count: int) -> list[ir.Value]:
        values = [x if x is None or isinstance(x, ir.Value) else self.constant(x) for x in inputs]
        new = ir.node(op, values, attributes, num_outputs=count)
        self.node.prepend(new)
        return list(new.outputs)

    def constant(self, x: Any) -> ir.Value:
        tensor = ir.tensor(np.array(x, np.int64) if isinstance(x, list) else np.asarray(x))
        value = self("Constant", value=tensor)
        value.const_value, value.dtype = tensor, tensor.dtype
        value.shape = ir.Shape(tensor.numpy().shape)
        return value


def inputs_of(node: ir.Node) -> list[Any]:
    """Its inputs, where the operator's definition says which are present."""
    return list(node.inputs)


def replace(old: ir.Value, new: ir.Value) -> None:
    """Have `new` stand in for `old`, which loses its readers. An output keeps its name."""
    new.shape, new.type = new.shape or old.shape, new.type or old.type
    if old.is_graph_output():
        producer: Any = old.producer()
        copy = Before(producer)("Identity", new)
        copy.shape, copy.type, name, old.name = old.shape, old.type, old.name, f"{old.name}/old"
        copy.name, new = name, copy
    ir.convenience.replace_all_uses_with(old, new, replace_graph_outputs=True)


def integers(value: ir.Value | None) -> list[int] | None:
    """The numbers in a stored constant."""
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy().ravel().tolist()


def fixed_values(graph: ir.Graph, weights: Collection[str]) -> dict[ir.Value, frozenset[str]]:
    """The values that are the same in every call, each with the weights that it is made of."""
    fixed = {
        x: frozenset([name] if name in weights else []) for name, x in graph.initializers.items()
    }
    for node in graph:
        given = [x for x in node.inputs if x is not None]
        nested = any(a.type is ir.AttributeType.GRAPH for a in node.attributes.values())
        if all(x in fixed for x in given) and not nested and not node.op_type.startswith(_RANDOM):
            fixed |= dict.fromkeys(node.outputs, frozenset().union(*(fixed[x] for x in given)))
    return fixed


def evaluate(value: ir.Value, replaced: Mapping[ir.Value, Array] | None = None) -> Array:
    """The array of a fixed value, or what it would be if some others were `replaced`."""
    known = dict(replaced or {})

    def array(x: ir.Value) -> Array:
        if x not in known and (tensor := ir.convenience.get_const_tensor(x)) is not None:
            known[x] = tensor.numpy()
        elif x not in known:
            node: Any = x.producer()
            feed = {given.name: array(given) for given in node.inputs if given is not None}
            evaluator: Any = ReferenceEvaluator(ir.to_proto(node), opsets=node.graph.opset_imports)
            with np.errstate(all="ignore"):
                known.update(zip(node.outputs, evaluator.run(None, feed), strict=True))
        return known[x]

    return array(value)


class Product(NamedTuple):
    """A convolution or a matrix product of a signal with an operand that is made of weights."""

    node: ir.Node
    side: int
    weights: frozenset[str]

    @property
    def operand(self) -> ir.Value:
        return inputs_of(self.node)[self.side]

    def by_output(self, operand: Array) -> Array:
        """The operand's array as `(groups, outputs of a group, what each of them reads)`."""
        kind, options = self.node.op_type, self.node.attributes
        groups = options.get_int("group", 1)
        if kind == "Conv":
            return operand.reshape(groups, len(operand) // groups, -1)
        if kind == "ConvTranspose":
            grouped = operand.reshape(groups, len(operand) // groups, operand.shape[1], -1)
            return grouped.swapaxes(1, 2).reshape(groups, operand.shape[1], -1)
        if operand.ndim == 1:
            return operand.reshape(1, 1, -1)
        if self.side != options.get_int("transB" if self.side else "transA", 0):
            operand = operand.swapaxes(-1, -2)
        return operand.reshape(-1, *operand.shape[-2:])


def products(graph: ir.Graph, weights: Collection[str]) -> list[Product]:
    fixed = fixed_values(graph, weights)
    return [
        Product(node, side, fixed[inputs_of(node)[side]])
        for node in graph
        if node.op_type in PRODUCTS
        for side in (0, 1)
        if fixed.get(inputs_of(node)[side]) and node.inputs[1 - side] not in fixed
        if side == 1 or not node.op_type.startswith("Conv")
    ]
