"""Keeping tensors to five axes, which is all that Core ML and many NPUs take.

Groups, 2 x 2 blocks and the pair axis add axes that no operator needs at once. So a node with more
runs on its neighbouring axes merged, between two reshapes, and the reshapes of successive nodes
then cancel. A node that cannot be rewritten stays as it is.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any

import onnx_ir as ir

from .layout import VIEWS, order_of
from .nodes import Before, inputs_of, integers, replace

HIGHEST_RANK = 5

_ELEMENTWISE = {
    *("Abs", "Add", "Div", "Max", "Min", "Mod", "Mul", "Neg", "Pow", "Reciprocal", "Sqrt", "Sub"),
    *("Atan", "Cos", "Cosh", "Erf", "Exp", "Log", "Sin", "Sinh", "Tanh"),
    *("Clip", "Elu", "Gelu", "LeakyRelu", "Relu", "Sigmoid", "Softplus"),
    *("Cast", "Ceil", "Floor", "Round", "Sign", "Where", "And", "Not", "Or", "Xor"),
    *("Equal", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual"),
}
_AXIS_ATTRIBUTE = {"Concat": 0, "Gather": 0, "Split": 0, "ArgMax": 0, "Softmax": -1}  # its default

Groups = list[list[int]]


class _Unknown(Exception):
    """A size or an operator is not known well enough."""


def lower_ranks(graph: ir.Graph) -> None:
    sizes = _Sizes()
    sizes.learn(graph.inputs)
    for node in list(graph):
        if any(map(_is_high, (*node.inputs, *node.outputs))) and node.op_type != "Constant":
            try:
                results = _lowered(node, Before(node), sizes)
            except _Unknown:
                results = list(node.outputs)
            for old, new in zip(node.outputs, results, strict=True):
                if new is not old:
                    replace(old, new)
            sizes.learn(results)
        else:
            sizes.learn(node.outputs)


def _is_high(x: ir.Value | None) -> bool:
    return x is not None and x.shape is not None and len(x.shape) > HIGHEST_RANK


def _shape(x: ir.Value, rank: int = 0) -> list[Any]:
    if x.shape is None:
        raise _Unknown
    return [1] * (rank - len(x.shape)) + list(x.shape)


class _Sizes:
    """For each open size, an earlier tensor of few axes from which the graph can read it."""

    def __init__(self) -> None:
        self.places: dict[str, tuple[ir.Value, int]] = {}

    def learn(self, values: Sequence[ir.Value]) -> None:
        for x in values:
            for axis, size in enumerate(x.shape or ()):
                if not isinstance(size, int) and size.value and not _is_high(x):
                    self.places.setdefault(size.value, (x, axis))

    def vector(self, add: Before, groups: list[list[Any]], may_infer: bool = True) -> Any:
        """The products of these groups of sizes. One that is not known becomes -1."""
        entries: list[Any] = []
        for group in groups:
            entry: Any = [math.prod(n for n in group if isinstance(n, int))]
            names = [n.value for n in group if not isinstance(n, int)]
            if any(name not in self.places for name in names):
                if not may_infer:
                    raise _Unknown
                entry, names, may_infer = [-1], [], False
            for x, axis in map(self.places.__getitem__, names):
                size = add("Shape", x, start=axis, end=axis + 1)
                entry = size if entry == [1] else add("Mul", entry, size)
            entries.append(entry)
        if all(isinstance(entry, list) for entry in entries):
            return add.constant([n for (n,) in entries])
        return add("Concat", *entries, axis=0)

    def reshaped(self, add: Before, x: ir.Value, groups: list[list[Any]]) -> ir.Value:
        y = add("Reshape", x, self.vector(add, groups), allowzero=1)
        y.shape, y.type = ir.Shape([_product(group) for group in groups]), x.type
        self.learn([y])
        return y

    def merged(self, add: Before, x: ir.Value, groups: Groups) -> ir.Value:
        shape = _shape(x, sum(map(len, groups)))
        return self.reshaped(add, x, [[shape[axis] for axis in group] for group in groups])

    def restored(self, add: Before, x: ir.Value, like: ir.Value) -> ir.Value:
        x.type = like.type
        return self.reshaped(add, x, [[size] for size in _shape(like)])


def _product(sizes: list[Any]) -> Any:
    sizes = [size for size in sizes if size != 1]
    if all(isinstance(size, int) for size in sizes):
        return math.prod(sizes)
    return sizes[0] if len(sizes) == 1 else None


def _runs(roles: Sequence[Hashable]) -> Groups:
    """Neighbouring axes of one role. The role None goes with any."""
    groups: Groups = [[]]
    current = None
    for axis, role in enumerate(roles):
        if None not in (role, current) and role != current:
            groups.append([])
        groups[-1].append(axis)
        current = current if role is None else role
    return groups


def _lowered(node: ir.Node, add: Before, sizes: _Sizes) -> list[ir.Value]:
    kind, x, y = node.op_type, inputs_of(node)[0], node.outputs[0]
    if kind in VIEWS:  # as a reshape to a stated shape, it can skip the views before it
        return [y if kind == "Reshape" else sizes.restored(add, add("Identity", x), y)]
    if kind == "Shape":
        span = slice(node.attributes.get_int("start"), node.attributes.get_int("end"))
        return [sizes.vector(add, [[size] for size in _shape(x)[span]], may_infer=False)]
    if kind == "Transpose":
        return [sizes.restored(add, _transposed(add, sizes, x, order_of(node)), y)]
    results = _on_merged_axes(node, add, sizes)
    return [sizes.restored(add, new, old) for new, old in zip(results, node.outputs, strict=True)]


def _transposed(add: Before, sizes: _Sizes, x: ir.Value, order: list[int]) -> ir.Value:
    """Axes that stay neighbours move as one. If that leaves too many, they move in turns."""
    shape = _shape(x)
    if not order:
        raise _Unknown
    moving = [axis for axis in order if shape[axis] != 1]
    places = {axis: place - sorted(moving).index(axis) for place, axis in enumerate(moving)}
    groups = _runs([places.get(axis) for axis in range(len(shape))])
    if len(groups) <= HIGHEST_RANK:
        heads = [next((moving.index(a) for a in group if a in places), 0) for group in groups]
        merged_order = sorted(range(len(groups)), key=heads.__getitem__)
        return add("Transpose", sizes.merged(add, x, groups), perm=merged_order)
    first = next(place for place, axis in enumerate(order) if axis != place)
    step = [*order[: first + 1], *sorted(order[first + 1 :])]
    moved = _transposed(add, sizes, x, step)
    moved = sizes.reshaped(add, moved, [[shape[axis]] for axis in step])
    return _transposed(add, sizes, moved, [step.index(axis) for axis in order])


def _on_merged_axes(node: ir.Node, add: Before, sizes: _Sizes) -> list[ir.Value]:
    kind, inputs, options = node.op_type, inputs_of(node), dict(node.attributes)
    many = (kind in _ELEMENTWISE and kind != "Clip") or kind in ("Concat", "MatMul")
    data = inputs if many else inputs[:1]
    shaped = [*data, node.outputs[0]] if kind == "Expand" else data
    rank = max(len(_shape(x)) for x in shaped)
    axes = [axis % rank for axis in _axes(node, rank)]

    # Axes merge where the same inputs are broadcast along them, and the operator treats them alike.
    roles: list[Hashable] = []
    for axis, along in enumerate(zip(*[_shape(x, rank) for x in shaped], strict=True)):
        single = tuple(size == 1 for size in along)
        if axis in axes:
            roles.append("reduced" if kind.startswith("Reduce") else axis)
        else:
            roles.append(None if all(single) else single)
    groups = _runs(roles)
    if len(groups) > HIGHEST_RANK:
        raise _Unknown
    moved = [next(i for i, group in enumerate(groups) if axis in group) for axis in axes]

    inputs[: len(data)] = [sizes.merged(add, x, groups) if _shape(x) else x for x in data]
    if kind in _AXIS_ATTRIBUTE:
        options["axis"] = ir.AttrInt64("axis", moved[0])
    elif kind.startswith("Reduce"):
        inputs[1] = sorted(set(moved))
    elif kind == "Slice":
        inputs[3] = moved
    elif kind == "Pad":
        widths = integers(inputs[1]) or []
        inputs[1:] = [
            [widths[a + end] for end in (0, rank) for a in axes],
            [*inputs, None][2],
            moved,
        ]
    elif kind == "Expand":
        shape = _shape(node.outputs[0])
        inputs[1] = sizes.vector(add, [[shape[a] for a in g] for g in groups], may_infer=False)
    return add.several(kind, inputs, options, len(node.outputs))


def _axes(node: ir.Node, rank: int) -> list[int]:
    """The axes that an operator names."""
    kind, inputs = node.op_type, [*node.inputs, None, None, None]
    axes = None
    if kind in _ELEMENTWISE or kind == "Expand":
        return []
    if kind in _AXIS_ATTRIBUTE:
        axes = [node.attributes.get_int("axis", _AXIS_ATTRIBUTE[kind])]
    elif kind == "MatMul" and all(len(_shape(x)) > 1 for x in inputs_of(node)):
        axes = [-2, -1]
    elif kind.startswith("Reduce") or kind == "Slice":
        axes = integers(inputs[3 if kind == "Slice" else 1])
    elif kind == "Pad" and inputs[3] is None and (widths := integers(inputs[1])):
        axes = [axis for axis in range(rank) if widths[axis] or widths[axis + rank]]
    if not axes:
        raise _Unknown
    return axes
