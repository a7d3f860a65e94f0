"""From the exporter's graph to one that is small, plain, and has the same values."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes
from onnxscript import opset18, optimizer, rewriter
from onnxscript.rewriter.rules import common as rules

from .layout import cancel_layouts
from .nodes import Before, inputs_of, integers, replace
from .ranks import lower_ranks

# Not the optimizer's whole set, which takes x + 1e-8 for x and so deletes an epsilon.
_RULES = (
    rules.cast_cast_rule,
    rules.no_op_cast_rule,
    rules.no_op_expand_rule,
    rules.no_op_static_scatter_nd_rule,
    rules.no_op_dynamic_scatter_nd_rule,
    rules.cast_constant_of_shape_rule,
    rules.cast_constant_of_shape_without_value_rule,
    rules.collapse_slice_rule,
    rules.collapse_slice2_rule,
    rules.dropout_inference_rule,
    rules.dropout_zero_rule,
    rules.unsqueeze_unsqueeze_rule,
    rules.squeeze_reshape_1d_rule,
    rules.remove_optional_bias_from_conv_rule,
    rules.remove_optional_bias_from_conv_transpose_rule,
)


def hamming(length: Any, *, dtype: int = ir.DataType.FLOAT, **_: Any) -> Any:
    """torch's Hamming window. The exporter would write ONNX's, which has other coefficients."""
    hann: Any = opset18.HannWindow(length, output_datatype=max(dtype, ir.DataType.FLOAT))
    return hann * 0.92 + 0.08


def simplify(model: ir.Model, weights: Collection[str]) -> None:
    """The named weights stay as they are stored. Folded, a complex one would be twice the size."""

    def should_fold(node: ir.Node) -> bool | None:
        if len(node.outputs) > 1:  # the optimizer cannot fold these, and would log each one
            return False
        return False if any(x is not None and x.name in weights for x in node.inputs) else None

    # Beside int8 weights a transform's tables would fill the file, so the runtime builds them.
    limits = {"output_size_limit": 1024} if weights else {}

    def fold() -> None:
        optimizer.fold_constants(
            model, onnx_shape_inference=True, should_fold=should_fold, **limits
        )
        rewriter.rewrite(model, _RULES)
        passes.IdentityEliminationPass()(model)

    passes.InlinePass()(model)
    fold()
    cancel_layouts(model)
    fold()
    _mend_transforms(model.graph)
    lower_ranks(model.graph)
    cancel_layouts(model)
    fold()
    tidy(model)
    passes.DeduplicateInitializersPass()(model)
    passes.CommonSubexpressionEliminationPass()(model)
    passes.OutputFixPass()(model)
    passes.NameFixPass()(model)


def _mend_transforms(graph: ir.Graph) -> None:
    """OpenVINO transforms axis 1 whatever a DFT names. ONNX Runtime's drifts in float32."""
    for node in list(graph):
        if node.op_type == "DFT" and len(node.inputs) == 3 and (axes := integers(node.inputs[2])):
            (x, length, _), add = inputs_of(node), Before(node)
            order = list(range(len(x.shape)))
            order[1], order[axes[0]] = order[axes[0]], order[1]
            y, is_open = add("Transpose", x, perm=order), not x.shape.is_static(axes[0])
            y = add("Cast", y, to=ir.DataType.DOUBLE) if is_open else y
            y = add("DFT", y, length, np.int64(1), **node.attributes)
            y = add("CastLike", y, x) if is_open else y
            replace(node.outputs[0], add("Transpose", y, perm=order))


def tidy(model: ir.Model) -> None:
    passes.RemoveUnusedNodesPass()(model)
    passes.NameFixPass()(model)
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    passes.LiftSubgraphInitializersToMainGraphPass()(model)


def stripped(model: ir.Model) -> ir.Model:
    """Without the exporter's notes, which outweigh a small model and hold paths of its sources."""
    model = model.clone()
    passes.ClearMetadataAndDocStringPass()(model)
    graph = model.graph
    for value in (*graph.inputs, *graph.initializers.values()):
        value.metadata_props.clear()
    for node in graph.all_nodes():
        node.name = None
        for value in node.outputs:
            value.metadata_props.clear()
            if not value.is_graph_output():
                value.shape = value.type = None
    return model
