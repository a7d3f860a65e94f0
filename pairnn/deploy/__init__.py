"""Writing a model or a stream as an ONNX file that is checked against it, in int8 if asked."""

from ._export import to_onnx
from ._report import Report

__all__ = ["Report", "to_onnx"]
