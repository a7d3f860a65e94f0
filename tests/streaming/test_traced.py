"""Counts, running sums and attention in a stream that is exported or compiled."""

import numpy as np
import onnxruntime
import pytest
import torch
from files import run_stream
from streams import Net, burst
from torch import nn
from torch.nn import functional as F

from pairnn.deploy import to_onnx
from pairnn.streaming import Stream

pytestmark = pytest.mark.slow


def forward(x, conv):
    time = torch.arange(x.shape[-1])
    y = conv(F.pad(x, (2, 0), "reflect")).diff(prepend=x.new_zeros(len(x), 2, 1))
    y = (y - y.cumsum(-1) / (time + 1)).relu_() * (0.01 * time).cos()
    lag, y = time[:, None] - time, y.mT[:, None]
    return F.scaled_dot_product_attention(y, y, y, (lag >= 0) & (lag < 5))[:, 0].mT


def test_an_exported_stream_gives_the_offline_answers(tmp_path):
    model, x = Net(forward, nn.Conv1d(2, 2, 3)), burst(1, 2, 48)
    to_onnx(Stream(model, x[..., :24]), x[..., :2], tmp_path / "a.onnx")
    y = run_stream(tmp_path / "a.onnx", x.split(2, 2), 2)
    torch.testing.assert_close(y[..., 2:], model(x)[..., :-2], atol=1e-4, rtol=1e-4)


def test_an_exported_mixer_keeps_its_phase_for_hours(tmp_path):
    x, count = torch.ones(1, 1, 8), 2**33
    stream = Stream(lambda x: (x * torch.exp(0.01j * torch.arange(x.shape[-1]))).real, x)
    to_onnx(stream, x, tmp_path / "a.onnx")
    state = {f"state_{i}": np.float32([n]) for i, n in enumerate((100, count, 0))}
    y = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"chunk": x.numpy(), **state})
    np.testing.assert_allclose(y[0][0, 0], np.cos(0.01 * (count + np.arange(8))), atol=1e-4)


def test_such_a_stream_compiles_whole():
    model, x = Net(forward, nn.Conv1d(2, 2, 3)), burst(1, 2, 24)
    stream = Stream(model, x)
    y, _ = torch.compile(stream, fullgraph=True, backend="aot_eager")(x, stream.initial_state())
    torch.testing.assert_close(y[..., 2:], model(x)[..., :-2])
