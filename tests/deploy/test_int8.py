"""`to_onnx` with weights in int8."""

import copy
import math

import onnx
import onnxruntime
import pytest
import torch
from files import error, first, kinds, run, run_stream
from streams import Net, burst
from torch import nn

import pairnn
import pairnn.nn as pnn
from pairnn.deploy import to_onnx
from pairnn.deploy._budget import sensitive
from pairnn.streaming import Stream

slow = pytest.mark.slow


def rounded(model):
    """A copy whose large weights lie on 255 levels for each output channel."""
    model = copy.deepcopy(model)
    for name, x in model.named_parameters():
        if "weight" in name and x.numel() >= 256 and x[0].numel() >= 8:
            axis = int(
                isinstance(model.get_submodule(name.rpartition(".")[0]), pnn.ConvTranspose2d)
            )
            step = x.detach().movedim(axis, 0).flatten(1).abs().amax(1) / 127
            zero = torch.zeros(len(step), dtype=torch.int32)
            x.data = torch.fake_quantize_per_channel_affine(x.data, step, zero, axis, -127, 127)
    return model


@slow
def test_a_linear_layer_shrinks_to_about_a_quarter(tmp_path):
    layer, x, path = pnn.Linear(128, 64).eval(), pairnn.randn(5, 128), tmp_path / "a.onnx"
    layer.weight.data[3] = 0
    before = copy.deepcopy(layer.state_dict())
    to_onnx(layer, x[:2], path, int8=True, dynamic_shapes=({0: "batch"},))
    assert path.stat().st_size < sum(p.nbytes for p in layer.parameters()) / 3.5
    assert error(run(path, x), layer(x)) < 0.006
    assert b".py" not in path.read_bytes()
    torch.testing.assert_close(layer.state_dict(), before, atol=0, rtol=0)


MODELS = {
    "convolutions": (
        lambda: nn.Sequential(pnn.Conv2d(16, 32, 3), pnn.CReLU(), pnn.ConvTranspose2d(32, 16, 3)),
        (2, 16, 5, 5),
    ),
    "GRU": (lambda: Net(first, pnn.GRU(64, 64)), (3, 2, 64)),
    "LSTM": (lambda: Net(first, pnn.LSTM(64, 64)), (3, 2, 64)),
    "ProductRule": (
        lambda: Net(first, pnn.ProductRule(nn.LSTM(64, 64), nn.LSTM(64, 64))),
        (5, 2, 64),
    ),
}


@slow
@pytest.mark.parametrize("name", MODELS)
def test_an_int8_file_is_the_model_with_rounded_weights(name, tmp_path):
    build, shape = MODELS[name]
    model, x, path = build().eval(), pairnn.randn(*shape), tmp_path / "a.onnx"
    to_onnx(model, x, path, int8=True)
    onnx.checker.check_model(path, full_check=True)
    assert path.stat().st_size < sum(p.nbytes for p in model.parameters()) / 3
    assert error(run(path, x), rounded(model)(x)) < 1e-4 < error(run(path, x), model(x)) < 0.01


@slow
def test_integer_products_are_built_once_at_load(tmp_path):
    layers = pnn.Linear(32, 32), pnn.GRU(32, 32), nn.Linear(64, 8, bias=False)
    model = Net(lambda x, a, rnn, b: b(rnn(a(x))[0][-1].flatten(1)), *layers)
    x, path = pairnn.randn(2, 3, 32), tmp_path / "a.onnx"
    to_onnx(model, x, path, int8=True, integer_products=True, keep_float=["layers.0.*"])
    count = kinds(path).count
    # In floats stay the first layer, and the GRU's product with its first state, a constant.
    assert (count("MatMulInteger"), count("MatMul") + count("Gemm")) == (3, 2)
    assert error(run(path, x), model(x)) < 0.02

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "loaded.onnx")
    onnxruntime.InferenceSession(path, options)
    loaded = kinds(options.optimized_model_filepath)
    assert not {"Neg", "Round"}.intersection(loaded)
    assert loaded.count("ReduceMax") == 3  # for the inputs alone


@slow
def test_angles_and_a_hamming_window_stay_exact(tmp_path):
    lens = pnn.PhaseShift((16, 16))
    lens.weight.data = torch.arange(256.0).view(16, 16).square() / 300
    model = Net(lambda x, lens: pairnn.scale(lens(x), torch.hamming_window(16)), lens)
    x, path = pairnn.randn(1, 16, 16), tmp_path / "a.onnx"
    to_onnx(model, x, path, int8=True)
    assert error(run(path, x), model(x)) < 1e-5


@slow
def test_a_stream_whose_layers_start_late(tmp_path):
    window = torch.hamming_window(12)

    def forward(x, conv, lstm, gru):
        z = conv(pairnn.stft(x, 12, 3, window=window)).transpose(1, 2)
        return pairnn.istft((z + gru(lstm(z)[0])[0]).transpose(1, 2), 12, 3)

    lstm = pnn.ProductRule(*[nn.LSTM(7, 16, batch_first=True) for _ in range(2)])
    model = Net(forward, pnn.Conv1d(7, 7, 3, padding=1), lstm, pnn.GRU(16, 7, batch_first=True))
    x, path = burst(1, 90), tmp_path / "a.onnx"
    stream = Stream(model, x)
    to_onnx(stream, x[:, :9], path, int8=True)
    y = run_stream(path, x.split(9, 1), 1)
    assert error(y[:, stream.latency :], rounded(model)(x)[:, : -stream.latency]) < 1e-4


@slow
def test_a_faint_output_channel_keeps_its_digits(tmp_path):
    class Layers(nn.Module):
        def __init__(self):
            super().__init__()
            self.plain = pnn.ConvTranspose1d(16, 4, 4, bias=False)
            self.grouped = pnn.ConvTranspose1d(16, 4, 8, groups=2, bias=False)
            self.real = nn.ConvTranspose2d(16, 4, (4, 1), bias=False)
            self.weight = nn.Parameter(pairnn.randn(16, 8))
            for weight in (self.plain.weight, self.real.weight, self.weight):
                weight.data[:, 1] *= 1e-3
            self.grouped.weight.data[:8, 1] *= 1e-3

        def forward(self, x):
            product = pairnn.matmul(x.transpose(1, 2), self.weight).transpose(1, 2)
            outputs = self.plain(x), self.grouped(x), self.real(x), product
            return torch.stack([y[0, :4, :32] for y in outputs])

    model, x, path = Layers().eval(), pairnn.randn(1, 16, 32), tmp_path / "a.onnx"
    assert len(to_onnx(model, x, path, int8=True).int8) == 4
    assert max(map(error, run(path, x).flatten(0, 1), model(x).flatten(0, 1))) < 0.01


@slow
def test_integer_products_scale_each_vector_alone(tmp_path):
    layer, x, path = pnn.Linear(16, 16, bias=False), pairnn.randn(3, 2, 16), tmp_path / "a.onnx"
    x[1] *= 1e-4
    x[2] = 0
    to_onnx(layer.eval(), x, path, int8=True, integer_products=True, dynamic_shapes=({0: "n"},))
    assert "MatMulInteger" in kinds(path)
    assert torch.equal(run(path, x)[1:], run(path, x[1:]))
    assert error(run(path, x)[1], layer(x)[1]) < 0.02
    assert not run(path, x)[2].any()


def with_an_outlier():
    """The second layer gives a huge weight to a channel that is always zero."""
    layers = [pnn.Linear(16, 16, bias=False) for _ in range(4)]
    layers[1].weight.data[:, 0] *= 300
    layers[0].weight.data[0] = 0
    return nn.Sequential(*layers).eval()


@slow
def test_a_sensitive_weight_stays_in_float(tmp_path):
    model, x, path = with_an_outlier(), pairnn.randn(8, 16), tmp_path / "a.onnx"
    assert error(rounded(model)(x), model(x)) > 0.1
    report = to_onnx(model, torch.zeros_like(x), path, int8=True, check=pairnn.randn(20, 16))
    assert (report.int8, report.kept_float) == (("0.weight", "2.weight", "3.weight"), ("1.weight",))
    assert report.size == path.stat().st_size
    assert error(run(path, x), model(x)) == pytest.approx(report.error, rel=0.3)
    assert report.error < report.tolerance == 0.02
    assert "on the `check` data (2% allowed)" in str(report)
    assert str(report).endswith("Kept in float to meet the tolerance: 1.weight.")


@slow
def test_a_stream_is_measured_beyond_its_latency(tmp_path):
    delay = pnn.Conv1d(16, 16, 9, padding=4, groups=16, bias=False)
    model = Net(lambda x, a, b: a(b(x.transpose(1, 2)).transpose(1, 2)), delay, with_an_outlier())
    x, path = pairnn.randn(1, 16, 40), tmp_path / "a.onnx"
    report = to_onnx(Stream(model, x), torch.zeros(1, 16, 1, 2), path, int8=True)
    assert report.kept_float == ("layers.1.1.weight",)
    assert error(run_stream(path, x.split(1, 2), 2)[:, :, 4:], model(x)[:, :, :-4]) < 0.02


@pytest.mark.parametrize(
    ("budget", "spared"), [(1, []), (0.15, [40]), (0.05, [40, 7]), (0.02, [40, 7, 41])]
)
def test_the_search_spares_the_worst_weights_in_few_trials(budget, spared):
    errors, trials = dict.fromkeys(range(64), 0.001) | {40: 0.2, 7: 0.1, 41: 0.03}, []

    def error_of(names):
        trials.append(names)
        return math.hypot(*map(errors.get, names))

    assert list(sensitive(list(errors), error_of, budget)) == spared
    assert len(trials) < 32


def test_the_search_ends_when_nothing_meets_the_budget():
    assert sorted(sensitive("abc", lambda names: 1.0, 0.5)) == ["a", "b", "c"]
