"""A classifier and a stream in OpenVINO and in ExecuTorch.

benchmarks/runtime-requirements.txt says how to install them.
"""

import numpy as np
import pytest
import torch
from streams import Net, burst
from torch import nn

import pairnn
import pairnn.nn as pnn
from pairnn.deploy import to_onnx
from pairnn.streaming import Stream

pytestmark = pytest.mark.slow


def classifier():
    layers = pnn.Conv1d(1, 4, 5), pnn.BatchNorm1d(4), pnn.CReLU(), pnn.MaxPool1d(2)
    head = pnn.Conv1d(4, 4, 3), pnn.ModReLU(4, init=-0.1), pnn.AdaptiveAvgPool1d(1), nn.Flatten()
    model, x = nn.Sequential(*layers, *head, nn.Linear(8, 3)), pairnn.randn(16, 1, 32) + 0.5
    model(x)  # for the norm's statistics
    return model.eval(), x


def denoiser():
    window = torch.hann_window(16)

    def forward(wave, conv, gru):
        z = pairnn.stft(wave, 16, 8, window=window)
        h = gru(conv(z).relu().transpose(1, 2))[0].transpose(1, 2)
        return pairnn.istft(pairnn.mul(z, h), 16, 8, window=window)

    layers = pnn.Conv1d(9, 4, 3, padding="causal"), pnn.GRU(4, 9, batch_first=True)
    return Net(forward, *layers), burst(1, 96)


def assert_near(actual, expected, limit=1e-4):
    assert (torch.as_tensor(actual) - expected).norm() < limit * expected.norm()


def assert_streams(step, stream, x):
    """`step` takes a chunk and each state, and gives the output and each next state."""
    state, outputs = stream.initial_state(1), []
    for chunk in x.split(stream.hop, 1):
        output, *state = step(chunk.clone(), *state)
        outputs.append(output.clone())
    assert_near(torch.cat(outputs, 1)[:, stream.latency :], stream.model(x)[:, : -stream.latency])


@pytest.fixture
def in_openvino():
    openvino = pytest.importorskip("openvino")

    def load(path):
        # On some processors the default is bfloat16.
        compiled = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        return lambda *xs: [torch.tensor(y) for y in compiled(list(map(np.asarray, xs))).to_tuple()]

    return load


@pytest.mark.parametrize("static", [False, True], ids=["float", "static int8"])
def test_a_classifier_in_openvino(static, in_openvino, tmp_path):
    (model, x), path = classifier(), tmp_path / "a.onnx"
    to_onnx(model, x[:2], path, calibration=[x] if static else None, dynamic_shapes=({0: "n"},))
    assert_near(in_openvino(path)(x)[0], model(x), 0.05 if static else 1e-4)


def test_a_stream_in_openvino(in_openvino, tmp_path):
    model, x = denoiser()
    stream = Stream(model, x)
    to_onnx(stream, x[:, : stream.hop], tmp_path / "a.onnx")
    assert_streams(in_openvino(tmp_path / "a.onnx"), stream, x)


def test_whole_transforms_in_openvino(in_openvino, tmp_path):
    def forward(x):
        z = pairnn.fft.ifft2(pairnn.stft(x, 16, 8)[:, :8, :8], centered=True)
        return pairnn.istft(z, 14, 7).flatten(1)

    x = torch.randn(2, 96)
    to_onnx(Net(forward), x, tmp_path / "a.onnx")
    assert_near(in_openvino(tmp_path / "a.onnx")(x)[0], forward(x))


def test_torchs_own_transform_in_openvino(in_openvino, tmp_path):
    model = Net(lambda x: torch.view_as_real(torch.fft.fft(torch.view_as_complex(x))))
    x = pairnn.randn(2, 8, 8)
    to_onnx(model, x, tmp_path / "a.onnx")
    assert_near(in_openvino(tmp_path / "a.onnx")(x)[0], model(x))


@pytest.fixture
def in_executorch():
    exir = pytest.importorskip("executorch.exir")
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.runtime import Runtime

    def load(model, *example):
        with pairnn.real_only():
            program = torch.export.export(model, example)
        edge = exir.to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])
        loaded = Runtime.get().load_program(edge.to_executorch().buffer)
        method = loaded.load_method("forward")
        return lambda *xs, keep=loaded: method.execute([x.clone() for x in xs])

    return load


@pytest.mark.filterwarnings("ignore")  # of ExecuTorch's experimental API and its use of torch's
def test_a_classifier_in_executorch(in_executorch):
    model, x = classifier()
    assert_near(in_executorch(model, torch.zeros_like(x))(x)[0], model(x))


@pytest.mark.filterwarnings("ignore")
def test_a_stream_in_executorch(in_executorch):
    model, x = denoiser()
    stream = Stream(model, x)
    step = in_executorch(stream, torch.zeros(1, stream.hop), stream.initial_state(1))
    assert_streams(step, stream, x)
