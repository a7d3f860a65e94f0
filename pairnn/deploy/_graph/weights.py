"""Storing weights as int8, and multiplying by them as integers. Neither needs calibration."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np
import onnx_ir as ir

from .nodes import Array, Before, Product, evaluate, inputs_of, products, replace
from .simplify import tidy

_LARGEST = 127  # leaving out -128 keeps the steps symmetric, so that zero stays zero
_MIDDLE = np.uint8(_LARGEST + 1)
_TINY = np.finfo(np.float32).tiny


class RoundedWeights:
    """Makes copies of a model in which some of `names` are in int8."""

    def __init__(self, model: ir.Model, weights: Collection[str], integer_products: bool) -> None:
        self.model, self.integer_products = model, integer_products
        self.names = [name for name in weights if name in model.graph.initializers]
        readers = {name: p for p in reversed(products(model.graph, weights)) for name in p.weights}
        stored = model.graph.initializers
        self.groups = {name: _output_groups(stored[name], p) for name, p in readers.items()}

    def __call__(self, chosen: Collection[str]) -> ir.Model:
        model = self.model.clone()
        graph = model.graph
        if self.integer_products:
            matrices: dict[Any, tuple[ir.Value, ir.Value]] = {}
            for product in products(graph, self.names):
                if product.weights.issubset(chosen) and _is_linear_layer(product):
                    _multiply_integers(product.node, matrices)
        add = Before(graph[0])
        for name in chosen:
            weight = graph.initializers[name]
            replace(weight, _from_int8(add, evaluate(weight), self.groups.get(name)))
        tidy(model)
        return model


def _output_groups(weight: ir.Value, product: Product) -> int | None:
    """None if the weight's rows are output channels. If its columns are, their groups of rows.

    That is so in a transposed convolution and in `x @ weight`. Whatever lies between the weight and
    its product, a NaN in one output channel's weights spoils the fewest outputs.
    """
    spoiled = []
    for first in (np.s_[0], np.s_[:, 0]):
        marked = evaluate(weight).copy()
        marked[first] = np.nan
        operand = product.by_output(evaluate(product.operand, {weight: marked}))
        spoiled.append(np.isnan(operand).any(2).sum(1).max())
    groups = product.node.attributes.get_int("group", 1)
    return groups if 0 < spoiled[1] < spoiled[0] and len(marked) % groups == 0 else None


def _from_int8(add: Before, weight: Array, groups: int | None) -> ir.Value:
    if groups is None:
        values, shared = weight, tuple(range(1, weight.ndim))
    else:
        values, shared = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1), (1, 3)
    scale = np.maximum(np.abs(values).max(shared, keepdims=True) / _LARGEST, _TINY)
    # Not DequantizeLinear: ONNX Runtime would run that, and all that follows it, at every call.
    steps = add("Cast", np.round(values / scale).astype(np.int8), to=ir.DataType.FLOAT)
    rounded = add("Mul", steps, scale)
    return rounded if groups is None else add("Reshape", rounded, list(weight.shape))


def _is_linear_layer(product: Product) -> bool:
    options, shape = product.node.attributes, product.operand.shape
    factors = options.get_float("alpha", 1.0), options.get_float("beta", 1.0)
    plain = product.side == 1 and factors == (1, 1) and not options.get_int("transA")
    return plain and shape is not None and len(shape) == 2


def _multiply_integers(node: ir.Node, matrices: dict[Any, tuple[ir.Value, ir.Value]]) -> None:
    add, (x, matrix, *bias) = Before(node), inputs_of(node)
    key = matrix, transposed = matrix, node.attributes.get_int("transB")
    if key not in matrices:  # a recurrent layer uses its matrix at every step
        columns = add("Transpose", matrix, perm=[1, 0]) if transposed else matrix
        scales = _scales(add, columns, 0, keepdims=0)
        # The runtime folds these nodes, but not a QuantizeLinear. The integers are unsigned,
        # because signed ones overflow the 16-bit sums of older x86 processors.
        steps = add("Add", add("Round", add("Div", columns, scales)), np.float32(_MIDDLE))
        matrices[key] = add("Cast", steps, to=ir.DataType.UINT8), scales
    matrix, column_scales = matrices[key]
    # Each vector has its own scale, so that no sample's result depends on another's.
    row_scales = _scales(add, x, -1, keepdims=1)
    rows = add("QuantizeLinear", add("Div", x, row_scales), np.float32(1), _MIDDLE)
    sums = add("Cast", add("MatMulInteger", rows, matrix, _MIDDLE, _MIDDLE), to=ir.DataType.FLOAT)
    y = add("Mul", add("Mul", sums, column_scales), row_scales)
    replace(node.outputs[0], add("Add", y, bias[0]) if bias and bias[0] else y)


def _scales(add: Before, x: ir.Value, axis: int, keepdims: int) -> ir.Value:
    peak = add("ReduceMax", add("Abs", x), [axis], keepdims=keepdims)
    return add("Max", add("Div", peak, np.float32(_LARGEST)), _TINY)
