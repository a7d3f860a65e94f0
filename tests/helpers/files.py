"""Running ONNX files, by other code than that with which `to_onnx` checks them."""

import numpy as np
import onnx
import onnxruntime
import torch


def run(path, x):
    session = onnxruntime.InferenceSession(path)
    return torch.from_numpy(session.run(None, {session.get_inputs()[0].name: x.numpy()})[0])


def run_stream(path, chunks, axis):
    session, outputs = onnxruntime.InferenceSession(path), []
    state = {x.name: np.zeros(x.shape, np.float32) for x in session.get_inputs()[1:]}
    for chunk in chunks:
        wanted = ["output", *[f"next_{name}" for name in state]]
        output, *new = session.run(wanted, {"chunk": chunk.numpy(), **state})
        state = dict(zip(state, new, strict=True))
        outputs.append(torch.from_numpy(output))
    return torch.cat(outputs, axis)


def error(actual, expected):
    return float((actual - expected).detach().norm() / expected.detach().norm())


def first(x, layer):
    return layer(x)[0]


def kinds(path):
    return [node.op_type for node in onnx.load(path).graph.node]
