"""`to_onnx` in static int8."""

import onnx
import pytest
import torch
from files import error, kinds, run, run_stream
from streams import Net
from torch import nn

import pairnn
import pairnn.nn as pnn
from pairnn.deploy import to_onnx
from pairnn.streaming import Stream

pytestmark = pytest.mark.slow


def trained(model, x):
    """With norms that are far from the identity."""
    for name, weight in model.named_parameters():
        if "Norm" in type(model.get_submodule(name.rpartition(".")[0])).__name__:
            weight.data += 0.3 * torch.randn_like(weight)
    for _ in range(30):
        model.train()(x)
    return model.eval()


def integer_layers(path):
    """The products that read integers only, and those that do not."""
    graph = onnx.load(path).graph
    restored = {n.output[0] for n in graph.node if n.op_type == "DequantizeLinear"}
    layers = [n for n in graph.node if n.op_type in ("Conv", "ConvTranspose", "Gemm", "MatMul")]
    return [restored.issuperset(n.input) for n in layers]


def test_a_classifier_is_a_chain_of_integer_layers(tmp_path):
    x, path = 1e-2 * (pairnn.randn(64, 1, 32) + 0.5), tmp_path / "a.onnx"
    layers = [pnn.Conv1d(1, 4, 5), pnn.BatchNorm1d(4), pnn.CReLU()]
    layers += [pnn.Conv1d(4, 8, 3, 2, bias=False), pnn.BatchNorm1d(8, mode="split", crelu=True)]
    layers += [pnn.Flatten(), pnn.Linear(8 * 13, 8), pnn.BatchNorm1d(8, mode="circular")]
    model = trained(nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 4), nn.BatchNorm1d(4)), x)
    batches = iter(x.split(16))
    report = to_onnx(model, torch.randn(1, 1, 32, 2), path, calibration=batches, tolerance=0.1)
    assert (len(report.int8), report.kept_float) == (4, ())
    assert integer_layers(path) == [True] * 4
    computing = [kind for kind in kinds(path) if "Linear" not in kind]
    assert set(computing) <= {"Conv", "Gemm", "Reshape", "Transpose", "Unsqueeze", "Squeeze"}
    assert computing[computing.index("Conv") + 1] == "Conv"
    y = torch.cat([run(path, sample) for sample in x.split(1)])
    assert error(y, model(x)) == pytest.approx(report.error, rel=1e-3)
    assert report.error < 0.06
    assert kinds(path)[-1] == "Gemm"  # the scores are not rounded
    weights = [onnx.numpy_helper.to_array(w) for w in onnx.load(path).graph.initializer]
    assert max(abs(w).max() for w in weights if w.dtype == "int8" and w.ndim > 1) == 64


def test_norms_fold_into_transposed_and_grouped_convolutions(tmp_path):
    x, path = pairnn.randn(8, 4, 5, 5), tmp_path / "a.onnx"
    layers = [pnn.ConvTranspose2d(4, 4, 2, 2), pnn.BatchNorm2d(4), pnn.CReLU()]
    layers += [pnn.Conv2d(4, 4, 3, groups=4), pnn.BatchNorm2d(4)]
    layers += [pnn.ConvTranspose2d(4, 6, 2, groups=2), pnn.BatchNorm2d(6)]
    model = trained(nn.Sequential(*layers), x)
    to_onnx(model, x[:2], path, calibration=[x], dynamic_shapes=({0: "n"},), keep_float=["3.*"])
    assert integer_layers(path) == [True, False, False]
    assert error(run(path, x), model(x)) < 0.05


def test_a_last_relu_is_kept(tmp_path):
    model, x = nn.Sequential(pnn.Conv1d(2, 2, 3), pnn.CReLU()).eval(), pairnn.randn(8, 2, 16)
    to_onnx(model, x, tmp_path / "a.onnx", calibration=[x])
    assert integer_layers(tmp_path / "a.onnx") == [True]
    assert run(tmp_path / "a.onnx", x).min() == 0


def test_a_layer_whose_input_spans_too_wide_a_range_stays_in_float(tmp_path):
    gains = torch.tensor([1000.0, 1, 1, 1]).view(4, 1)
    model = Net(lambda x, a, b: b(a(x) * gains), pnn.Linear(4, 4), pnn.Linear(4, 4))
    model.layers[1].weight.data[:, 0] = 0
    x, path = pairnn.randn(64, 4), tmp_path / "a.onnx"
    report = to_onnx(model, x, path, calibration=[x])
    assert (report.int8, report.kept_float) == (("layers.0.weight",), ("layers.1.weight",))
    assert error(run(path, x), model(x)) < 0.05


def test_a_stream_is_calibrated_with_its_state(tmp_path):
    x, path = pairnn.randn(2, 2, 64), tmp_path / "a.onnx"
    layers = pnn.Conv1d(2, 4, 3, padding="causal"), pnn.BatchNorm1d(4), pnn.CReLU()
    model = trained(nn.Sequential(*layers, pnn.Conv1d(4, 2, 5, padding="causal")), x)
    to_onnx(Stream(model, x), torch.zeros(1, 2, 4, 2), path, calibration=[x])
    assert integer_layers(path) == [True, True]
    assert error(run_stream(path, x[1:].split(4, 2), 2), model(x[1:])) < 0.05
