"""The only import of ONNX Runtime, and writing a graph where it can load it."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch

# Its official builds report to Microsoft unless this is set before they start.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime
import onnxruntime.quantization as quantization

__all__ = ["is_large", "quantization", "save", "session"]

LARGEST_FILE = 2**31 - 2**26  # protobuf's limit, less room for the nodes


def is_large(model: ir.Model) -> bool:
    tensors = [value.const_value for value in model.graph.initializers.values()]
    return sum(tensor.nbytes for tensor in tensors if tensor is not None) > LARGEST_FILE


def save(model: ir.Model, path: Path) -> int:
    """Write the model, with its weights in a second file if it is large. Returns the bytes."""
    data = path.with_name(f"{path.name}.data")
    data.unlink(missing_ok=True)  # of an earlier draft
    ir.save(model, path, format="protobuf", external_data=data.name if is_large(model) else None)
    return sum(file.stat().st_size for file in (path, data) if file.exists())


def session(model: Path | bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # what matters is raised
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
