"""Removing the reshapes and transposes that undo each other.

A complex layer turns its pairs into real channels, and back. Between two such layers that leaves
nothing to do, so a network of convolutions and `CReLU`s becomes the plain real one.
"""

from __future__ import annotations

from typing import Any

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from .nodes import Before, inputs_of, integers, replace

VIEWS = ("Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity")
_ANY_LAYOUT = ("Relu", "LeakyRelu", "Sigmoid", "Tanh", "Add")


def cancel_layouts(model: ir.Model) -> None:
    changed = True
    while changed:
        RemoveUnusedNodesPass()(model)
        changed = False
        for node in model.graph:
            if node.op_type in VIEWS and node.op_type != "Identity":
                changed |= _shorten_views(node)
            elif node.op_type == "Transpose":
                changed |= _merge_transposes(node)
            elif node.op_type in _ANY_LAYOUT:
                changed |= _move_before_layout(node)


def _differences(a: ir.Value, b: ir.Value) -> int:
    """On how many axes the shapes may differ. Unequal ranks count as many."""
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return 2
    return sum(
        m != n or a.shape.is_unknown_dim(i)
        for i, (m, n) in enumerate(zip(a.shape, b.shape, strict=True))
    )


def _shorten_views(node: ir.Node) -> bool:
    x, y = inputs_of(node)[0], node.outputs[0]
    # With as many numbers in both, one axis cannot differ alone.
    while _differences(x, y) > 1 and (earlier := x.producer()) and earlier.op_type in VIEWS:
        x = earlier.inputs[0]
    if _differences(x, y) <= 1:
        replace(y, x)
        return True
    if x is node.inputs[0]:
        return False
    if y.shape is not None and y.shape.is_static():
        replace(y, Before(node)("Reshape", x, list(y.shape), allowzero=1))
        return True
    if node.op_type != "Reshape":
        return False
    if not node.attributes.get_int("allowzero") and 0 in (integers(node.inputs[1]) or [0]):
        return False  # a 0 copies a size of the input
    node.replace_input_with(0, x)
    return True


def order_of(transpose: ir.Node) -> list[int]:
    return list(transpose.attributes.get_ints("perm", ()))


def _merge_transposes(node: ir.Node) -> bool:
    x, order = inputs_of(node)[0], order_of(node)
    earlier = x.producer()
    if order and order == sorted(order):
        replace(node.outputs[0], x)
    elif order and earlier and earlier.op_type == "Transpose" and order_of(earlier):
        both = [order_of(earlier)[axis] for axis in order]
        replace(node.outputs[0], Before(node)("Transpose", earlier.inputs[0], perm=both))
    else:
        return False
    return True


def _move_before_layout(node: ir.Node) -> bool:
    """An operation on each number can as well come first, if all its inputs are laid out alike."""
    inputs = inputs_of(node)
    layouts: list[Any] = [x.producer() for x in inputs]
    if not all(n and n.op_type in (*VIEWS, "Transpose") for n in layouts):
        return False
    first, sources = layouts[0], [n.inputs[0] for n in layouts]
    for x, source, layout in zip(inputs[1:], sources[1:], layouts[1:], strict=True):
        if (
            _differences(x, inputs[0])
            or _differences(source, sources[0])
            or order_of(layout) != order_of(first)
        ):
            return False
    if all(len(x.uses()) > 1 or x.is_graph_output() for x in inputs):
        return False  # the graph would only grow
    add = Before(node)
    y = add(node.op_type, *sources, **node.attributes)
    y.shape, y.type = sources[0].shape, sources[0].type
    replace(node.outputs[0], add(first.op_type, y, *first.inputs[1:], **first.attributes))
    return True
