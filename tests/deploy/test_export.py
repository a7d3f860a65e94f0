"""`to_onnx` writes a file that gives the model's answers, or none."""

import re
from pathlib import Path

import onnx
import onnxruntime
import pytest
import torch
from files import error, kinds, run, run_stream
from streams import Enhancer, Net, burst
from torch import nn
from torch.export import Dim

import pairnn
import pairnn.nn as pnn
import pairnn.nn.functional as F
from pairnn.deploy import _runtime, to_onnx
from pairnn.streaming import Stream

slow = pytest.mark.slow


@slow
def test_pools_and_centred_transforms_take_other_sizes(tmp_path):
    def forward(x):
        y = F.avg_pool1d(pairnn.fft.fft(x, centered=True), 3, 3, 1, ceil_mode=True)
        return torch.cat([F.adaptive_max_pool1d(y, 1), F.adaptive_avg_pool1d(y, 3)], 2)

    path = tmp_path / "a.onnx"
    report = to_onnx(Net(forward), pairnn.randn(2, 2, 16), path, dynamic_shapes=({2: "n"},))
    assert report.error < 1e-5
    for length in (5, 30, 64):
        x = pairnn.randn(2, 2, length)
        assert error(run(path, x), forward(x)) < 1e-4


@slow
def test_torchs_own_transform_is_accurate_at_a_long_open_length(tmp_path):
    model, path = Net(lambda x: torch.view_as_real(torch.fft.rfft(x))), tmp_path / "a.onnx"
    to_onnx(model, torch.randn(2, 3, 16), path, dynamic_shapes=({2: "n"},))
    x = torch.randn(2, 3, 5999)
    assert error(run(path, x), model(x)) < 1e-5


FIXING = {
    "int": lambda x: x / int(x.shape[1] // 2),
    "a remainder": lambda x: x if x.shape[1] % 2 == 0 else -x,
    "a far threshold": lambda x: x if x.shape[1] < 500 else -x,
}


@slow
@pytest.mark.parametrize("name", FIXING)
def test_a_graph_that_fixed_an_open_size_is_refused(name, tmp_path):
    (path := tmp_path / "a.onnx").write_text("mine")
    with pytest.raises(ValueError, match=r"on an input of shape \(2, \d+\)"):
        to_onnx(Net(FIXING[name]), torch.randn(2, 8), path, dynamic_shapes=({1: "n"},), force=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


@slow
def test_only_the_sizes_that_were_asked_for_are_tried(tmp_path):
    model, sizes = Net(FIXING["a far threshold"]), {"x": {1: Dim.DYNAMIC(max=400)}}
    assert to_onnx(model, torch.randn(2, 8), tmp_path / "a.onnx", dynamic_shapes=sizes).error == 0


@slow
@pytest.mark.skipif(torch.__version__ < "2.10", reason="its exporter fails on such a size")
def test_a_size_may_be_a_multiple(tmp_path):
    model, sizes = Net(FIXING["a remainder"]), ({1: 2 * Dim("half")},)
    to_onnx(model, torch.randn(2, 8), tmp_path / "b.onnx", dynamic_shapes=sizes)
    assert torch.equal(run(tmp_path / "b.onnx", torch.ones(2, 20)), torch.ones(2, 20))


@slow
def test_an_open_size_may_be_1_in_the_example_if_the_graph_is_right(tmp_path):
    x, path, batch = pairnn.randn(5, 2, 4), tmp_path / "a.onnx", ({0: "batch"},)
    model = pnn.Linear(4, 4).eval()
    to_onnx(model, x[:1], path, dynamic_shapes=batch)
    assert error(run(path, x), model(x)) < 1e-5
    model = Net(lambda x: x.squeeze(0).sum(0))
    with pytest.raises(ValueError, match="size of 1 in the example"):
        to_onnx(model, x[:1], path, dynamic_shapes=batch, force=True)


@slow
def test_an_epsilon_survives(tmp_path):
    model, x = Net(lambda x: x / (x.abs() + 1e-9)), torch.tensor([0, 1e-9, -1])
    to_onnx(model, torch.randn(3), tmp_path / "a.onnx")
    torch.testing.assert_close(run(tmp_path / "a.onnx", x), torch.tensor([0, 0.5, -1]))


@slow
def test_a_phase_that_is_rounding_noise_in_the_model_too_is_no_fault(tmp_path):
    # Reflection makes the first frame symmetric, so all its bins are real but for rounding.
    model = Net(lambda x: pairnn.angle(pairnn.stft(x, 48, window=torch.hann_window(48))))
    x, path = torch.randn(1, 200), tmp_path / "a.onnx"
    assert "varies that much" in str(to_onnx(model, x, path))
    assert error(run(path, x)[..., 1:], model(x)[..., 1:]) < 1e-4


@slow
def test_a_model_with_a_hidden_state_is_refused_and_left_as_it_was(tmp_path):
    class Smoother(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("last", torch.zeros(3))

        def forward(self, x):
            return self.last.add_(x).clone()

    model = Smoother().eval()
    with pytest.raises(ValueError, match="keeps a state"):
        to_onnx(model, torch.ones(3), tmp_path / "a.onnx")
    assert not model.last.any()


@slow
def test_arguments_and_results_of_any_kind(tmp_path):
    class Model(nn.Module):
        def forward(self, parts, gain, mode, nothing):
            y = parts["a"][parts["index"]].mul_(gain)
            return {"y": y, "none": None, "best": y.argmax(), mode: torch.complex(y, y)}

    example = {"a": torch.randn(5), "index": torch.tensor([4, 0])}, 2.0, "z", None
    before = torch.get_rng_state()
    assert to_onnx(Model().eval(), example, tmp_path / "a.onnx").error < 1e-6
    assert torch.equal(torch.get_rng_state(), before)


@slow
def test_data_that_does_not_fit_is_refused(tmp_path):
    x, path = torch.randn(2, 3), tmp_path / "a.onnx"
    for data, message in [(torch.randn(2, 4), "open with"), ([[x, x]], "without labels")]:
        with pytest.raises(ValueError, match=message):
            to_onnx(nn.ReLU().eval(), x, path, check=data)


@slow
def test_large_weights_go_into_a_second_file(tmp_path, monkeypatch):
    monkeypatch.setattr(_runtime, "LARGEST_FILE", 40_000)
    layer, x, path = pnn.Linear(128, 64).eval(), pairnn.randn(2, 128), tmp_path / "a.onnx"
    report = to_onnx(layer, x, path)
    sizes = {file.name: file.stat().st_size for file in tmp_path.iterdir()}
    assert sizes["a.onnx"] < 5000 < sizes["a.onnx.data"] < report.size == sum(sizes.values())
    assert error(run(path, x), layer(x)) < 1e-5
    (tmp_path / "small").mkdir()
    to_onnx(layer, x, tmp_path / "small" / "a.onnx", int8=True)
    assert [file.name for file in (tmp_path / "small").iterdir()] == ["a.onnx"]


def shuffled(x):
    n, c, h, w, _ = x.shape
    blocks = x.reshape(n, c // 4, 2, 2, h, w, 2).permute(0, 1, 4, 2, 5, 3, 6)
    return blocks.reshape(n, c // 4, 2 * h, 2 * w, 2)


@slow
@pytest.mark.parametrize("sizes", [None, ({0: "n", 2: "h", 3: "w"},)], ids=["fixed", "open"])
def test_a_file_suits_tensorrt_and_core_ml(sizes, tmp_path):
    model = nn.Sequential(
        pnn.Conv2d(1, 8, 3, padding=1),
        pnn.GroupNorm(2, 8, mode="whiten", crelu=True),
        pnn.MaxPool2d(2),
        Net(shuffled),
    ).eval()
    x, path = pairnn.randn(2, 1, 8, 12), tmp_path / "a.onnx"
    to_onnx(model, x, path, dynamic_shapes=sizes)
    onnx.checker.check_model(path, full_check=True)
    graph = onnx.shape_inference.infer_shapes(onnx.load(path), data_prop=True).graph
    assert max(len(value.type.tensor_type.shape.dim) for value in graph.value_info) == 5
    assert max(len(tensor.dims) for tensor in graph.initializer) <= 5
    assert "MaxPool" not in kinds(path)
    x = x if sizes is None else pairnn.randn(3, 1, 7, 10)
    assert error(run(path, x), model(x)) < 1e-5


@slow
def test_a_streamed_enhancer(tmp_path):
    model, x, path = Enhancer(center=False).eval(), burst(2, 96), tmp_path / "a.onnx"
    to_onnx(Stream(model, x), x[:, :8], path)
    assert error(run_stream(path, x.split(8, 1), 1)[:, 8:], model(x)[:, :-8]) < 1e-4


@slow
def test_a_stream_of_several_signals(tmp_path):
    class Canceller(nn.Module):
        def __init__(self):
            super().__init__()
            self.echo = pnn.Conv1d(1, 1, 5, padding="causal")

        def forward(self, microphone, loudspeaker):
            estimate = self.echo(loudspeaker)
            return microphone - estimate, estimate

    model, signals, path = Canceller().eval(), tuple(pairnn.randn(2, 1, 1, 40)), tmp_path / "a.onnx"
    to_onnx(Stream(model, signals), tuple(x[:, :, :20] for x in signals), path, check=signals)
    session = onnxruntime.InferenceSession(path)
    state = {x.name: torch.zeros(x.shape).numpy() for x in session.get_inputs()[2:]}
    for span in (slice(20), slice(20, 40)):
        chunks = {f"chunk_{i}": x[:, :, span].numpy() for i, x in enumerate(signals)}
        wanted = ["output_0", "output_1", *[f"next_{name}" for name in state]]
        outputs = session.run(wanted, chunks | state)
        state = dict(zip(state, outputs[2:], strict=True))
        for actual, expected in zip(outputs[:2], model(*signals), strict=True):
            assert error(torch.from_numpy(actual), expected[:, :, span]) < 1e-5


@slow
def test_a_stream_compiles_whole():
    model, x = (
        nn.Sequential(pnn.Conv1d(2, 2, 3), pnn.ConvTranspose1d(2, 2, 4, 2)),
        burst(1, 2, 8, 2),
    )
    stream = Stream(model.eval(), x)
    compiled = torch.compile(stream, fullgraph=True, backend="aot_eager")
    y, _ = compiled(x, stream.initial_state())
    torch.testing.assert_close(y[:, :, 4:], model(x)[:, :, :12])


def broken():
    layer = pnn.Linear(16, 16).eval()
    layer.weight.data[0, 0, 0] = torch.nan
    return layer


@pytest.mark.parametrize(
    ("build", "options", "kind", "message"),
    [
        (lambda: pnn.Linear(16, 16), {}, ValueError, "training mode"),
        (lambda: torch.relu, {}, TypeError, "model"),
        (broken, {"int8": True}, ValueError, "weight holds NaN"),
        (broken, {"integer_products": True}, ValueError, "need `int8=True`"),
        (broken, {"int8": True, "keep_float": ["wieght"]}, ValueError, "matches 'wieght'"),
        (
            lambda: pnn.utils.prune_magnitude(pnn.Linear(16, 16).eval(), 0.5),
            {"int8": True},
            ValueError,
            "remove_pruning",
        ),
        (lambda: broken().double(), {"int8": True}, TypeError, r"model.float\(\)"),
        (broken, {"tolerance": 0}, ValueError, "above 0"),
        (broken, {"check": []}, ValueError, "no data"),
        (broken, {"check": torch.ones(1, 16) * 1j}, TypeError, "`check` is complex"),
        (broken, {"calibration": [], "integer_products": True}, ValueError, "one of the two"),
        (lambda: Stream(torch.relu, torch.ones(1, 8)), {}, ValueError, "must have the shape"),
    ],
)
def test_bad_arguments_write_nothing(build, options, kind, message, tmp_path):
    with pytest.raises(kind, match=message):
        to_onnx(build(), pairnn.randn(1, 16), tmp_path / "a.onnx", **options)
    assert not list(tmp_path.iterdir())


def test_a_file_is_not_replaced_unasked(tmp_path):
    (path := tmp_path / "a.onnx").write_text("mine")
    with pytest.raises(FileExistsError, match="force=True"):
        to_onnx(pnn.CReLU().eval(), pairnn.randn(2), path)
    assert path.read_text() == "mine"


@slow
def test_int8_is_not_measured_within_the_latency(tmp_path):
    stream = Stream(nn.Conv1d(8, 8, 9, padding=4).eval(), torch.randn(1, 8, 12))
    chunk = torch.randn(1, 8, 2)
    with pytest.raises(ValueError, match="only zeros on the `check` data"):
        to_onnx(stream, chunk, tmp_path / "a.onnx", int8=True, check=chunk)
    assert not list(tmp_path.iterdir())


@slow
def test_a_positive_example_hides_no_infinity(tmp_path):
    model = Net(lambda x: x + x.sigmoid().log())  # the runtime's sigmoid reaches 0 far sooner
    with pytest.raises(ValueError, match=r"infinity .* other signs"):
        to_onnx(model, torch.rand(2, 16), tmp_path / "a.onnx")


def test_one_module_imports_the_runtime_and_turns_its_telemetry_off():
    sources = {p: p.read_text("utf-8") for p in Path(pairnn.__file__).parent.rglob("*.py")}
    imports = re.compile(r"^\s*(import|from) onnxruntime", re.MULTILINE)
    assert [p for p, text in sources.items() if imports.search(text)] == [Path(_runtime.__file__)]
    before = imports.split(sources[Path(_runtime.__file__)])[0]
    assert '"ORT_DISABLE_TELEMETRY", "1"' in before
