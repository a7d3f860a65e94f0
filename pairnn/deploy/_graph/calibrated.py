"""Static int8: weights and activations with fixed scales, by ONNX Runtime's own quantiser."""

from __future__ import annotations

import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import IdentityEliminationPass

from .._runtime import is_large, quantization, save
from .layout import VIEWS
from .nodes import (
    PRODUCTS,
    Array,
    Before,
    evaluate,
    fixed_values,
    inputs_of,
    integers,
    products,
    replace,
)
from .simplify import simplify, tidy


class Calibrated:
    """Makes copies of a model in which the products of some of `names` are in int8."""

    def __init__(
        self, model: ir.Model, weights: Collection[str], feeds: list[dict[str, Array]]
    ) -> None:
        self.model, self.feeds = model.clone(), feeds
        graph = self.model.graph
        fixed = fixed_values(graph, weights)
        sources = {p.node: p.weights for p in products(graph, weights) if p.side == 1}
        self.layers: dict[str, frozenset[str]] = {}
        stored: dict[ir.Value, ir.Value] = {}
        for node in list(graph):
            if node.op_type not in PRODUCTS or not fixed.keys() >= set(node.inputs[1:]) - {None}:
                continue
            _fold_norm(node, fixed)
            # The quantiser would give the groups of a transposed convolution the same scales.
            grouped = node.op_type == "ConvTranspose" and node.attributes.get_int("group", 1) > 1
            if node in sources and not grouped:
                node.name = f"layer {len(self.layers)}"
                self.layers[node.name] = sources[node]
                for index, x in enumerate(inputs_of(node)):  # it takes only what is stored whole
                    if x in fixed:
                        if x not in stored:
                            stored[x] = Before(node).constant(evaluate(x))
                        node.replace_input_with(index, stored[x])
        tidy(self.model)
        simplify(self.model, ())
        used = {name for node in graph for name in self.layers.get(node.name or "", ())}
        self.names = [name for name in weights if name in used]

    def __call__(self, chosen: Collection[str]) -> ir.Model:
        nodes = [n for n in self.model.graph if self.layers.get(n.name or "", {""}) <= set(chosen)]
        if not nodes:
            return self.model
        # The quantiser merges a ReLU into the range of the product before it.
        nodes += [after for n in nodes for after in n.successors() if after.op_type == "Relu"]
        self.model.metadata_props["onnx.quant.pre_process"] = "onnxruntime.quant"  # done above
        with tempfile.TemporaryDirectory() as folder:
            source, target = Path(folder) / "float.onnx", Path(folder) / "int8.onnx"
            save(self.model, source)
            quantization.quantize_static(
                source,
                target,
                _Reader(self.feeds),
                op_types_to_quantize=sorted({node.op_type for node in nodes}),
                nodes_to_quantize=[node.name for node in nodes],
                per_channel=True,
                reduce_range=True,  # or the sums overflow on x86 processors without VNNI
                use_external_data_format=is_large(self.model),
            )
            model = ir.external_data.load_to_model(ir.load(target))
        _leave_results_exact(model.graph)
        IdentityEliminationPass()(model)
        tidy(model)
        return model


def _leave_results_exact(graph: ir.Graph) -> None:
    """No layer reads a result, and 256 levels would make the scores of close classes tie."""
    for result in list(graph.outputs):
        x: Any = result
        while (node := x.producer()) and node.op_type in (*VIEWS, "Transpose"):
            x = node.inputs[0]
        if node and node.op_type == "DequantizeLinear" and len(x.uses()) + x.is_graph_output() == 1:
            exact = node.inputs[0].producer().inputs[0]
            if not _was_clipped(node):
                replace(x, exact)


def _was_clipped(dequantize: ir.Node) -> bool:
    """Whether the range starts at zero, in which case it may stand for a ReLU."""
    return integers(dequantize.inputs[2]) == [-128]


class _Reader:
    def __init__(self, feeds: list[dict[str, Array]]) -> None:
        self.feeds = iter(feeds)

    def get_next(self) -> dict[str, Array] | None:
        return next(self.feeds, None)


def _fold_norm(product: ir.Node, fixed: Collection[ir.Value]) -> None:
    """Merge into a product the batch norm that alone reads it, if there is one."""
    y: Any = product.outputs[0]
    leading = list(y.shape or ())[:2]
    outputs, options = y.shape[1] if y.shape and len(y.shape) > 1 else None, product.attributes
    while len(y.uses()) == 1 and not y.is_graph_output():
        norm = y.consumers()[0]
        if norm.op_type not in VIEWS or norm.inputs[0] is not y:
            break
        y = norm.outputs[0]
    else:
        return
    plain = options.get_float("alpha", 1.0) == options.get_float("beta", 1.0) == 1
    same_channels = y.shape and list(y.shape[:2]) == leading
    if product.op_type == "MatMul" or not (plain and same_channels and isinstance(outputs, int)):
        return
    if not all(x is None or x in fixed for x in norm.inputs[1:]) or not (found := _as_blocks(norm)):
        return
    blocks, offset = found
    groups, width = options.get_int("group", 1), blocks.shape[1]
    if outputs // groups % width:
        return

    def mixed(rows: Array) -> Array:
        return (blocks @ rows.reshape(len(blocks), width, -1)).reshape(rows.shape)

    weight, *bias = inputs_of(product)[1:]
    old = evaluate(weight)
    if product.op_type == "ConvTranspose":
        rows = old.reshape(groups, len(old) // groups, old.shape[1], -1).swapaxes(1, 2)
        new = mixed(rows).swapaxes(1, 2).reshape(old.shape)
    else:
        new = (
            mixed(old) if product.op_type == "Conv" or options.get_int("transB") else mixed(old.T).T
        )
    if bias and bias[0]:
        if evaluate(bias[0]).shape != (outputs,):
            return
        offset = offset + mixed(evaluate(bias[0]))
    product.resize_inputs(3)
    for index, array in ((1, new), (2, offset)):
        product.replace_input_with(index, Before(product).constant(np.ascontiguousarray(array)))
    replace(norm.outputs[0], y)


def _as_blocks(node: ir.Node) -> tuple[Array, Array] | None:
    """If a node is a batch norm, its `(channels, width, width)` gains and its offset."""
    options = node.attributes
    if node.op_type == "BatchNormalization" and len(node.outputs) == 1:
        weight, bias, mean, variance = map(evaluate, inputs_of(node)[1:])
        gain = weight / np.sqrt(variance + np.float32(options.get_float("epsilon", 1e-5)))
        return gain.reshape(-1, 1, 1), bias - gain * mean
    if node.op_type != "Conv" or len(node.inputs) < 3:
        return None
    weight, bias = map(evaluate, inputs_of(node)[1:])
    moves = any(options.get_ints("pads", ())) or max(options.get_ints("strides", [1])) > 1
    if moves or weight.size != 4 * options.get_int("group", 1) or weight.shape[1] != 2:
        return None
    return (weight.reshape(-1, 2, 2), bias) if len(weight) * 2 == weight.size else None
