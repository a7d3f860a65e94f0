"""Passes over an exported graph. They import onnx, so `to_onnx` imports them when it is called."""
