"""Every layer through TorchScript's ONNX exporter, and its tracer where torch still offers that."""

import io

import pytest
import torch

import pairnn
import pairnn.nn as pnn
import pairnn.nn.functional as F
from pairnn.testing import table
from pairnn.testing._case import BATCH_SIZE, Case, tensors_in
from pairnn.testing._compare import assert_outputs
from pairnn.testing._toolchain import ONNX_TOLERANCE

onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = [
    pytest.mark.slow,
    # The tracer warns of every check on a shape, and torch has deprecated it and its exporter.
    pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),
    pytest.mark.filterwarnings("ignore::FutureWarning"),
    pytest.mark.filterwarnings("ignore::UserWarning:torch.onnx"),
]

needs_tracer = pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has none")

LAYERS = [name for name in table() if name.startswith("nn.") or name.endswith("_channels")]
WITH_FFT = [name for name in LAYERS if name.endswith("FT") or name.startswith("nn.Spectral")]


class Followed(torch.nn.Module):
    """A model, then a step that reads its outputs' sizes and so shows one that the trace fixed."""

    def __init__(self, model):
        super().__init__()
        self.model = model
        self.eval()

    def forward(self, *inputs):
        return tuple(y.flatten().reshape(y.shape) for y in tensors_in(self.model(inputs)))


def cases(name):
    """Each deterministic sample: its case, its inputs, and inputs of another batch size."""
    record = table()[name]
    for sample in record.samples:
        if record.is_module or not sample.is_random:
            case, larger = (
                Case(record, sample, torch.device("cpu"), torch.float32, batch)
                for batch in (BATCH_SIZE, BATCH_SIZE + 2)
            )
            case.call.eval()
            yield case, *([x.detach() for x in each.inputs] for each in (case, larger))


def exported(model, inputs, batch_axes):
    """The model as a function that runs in ONNX Runtime."""
    names, file = [f"x{i}" for i in range(len(inputs))], io.BytesIO()
    axes = {name: {a: "batch"} for name, a in zip(names, batch_axes, strict=True) if a is not None}
    torch.onnx.export(
        model, tuple(inputs), file, input_names=names, dynamic_axes=axes, dynamo=False
    )
    session = onnxruntime.InferenceSession(file.getvalue())

    def run(inputs):
        given = dict(zip(names, inputs, strict=True))
        feed = {arg.name: given[arg.name].numpy() for arg in session.get_inputs()}
        return [torch.as_tensor(y) for y in session.run(None, feed)]

    return run


@needs_tracer
@pytest.mark.parametrize("name", LAYERS)
def test_trace(name):
    for case, inputs, larger in cases(name):
        traced = torch.jit.trace(Followed(case.call), tuple(inputs), check_trace=False)
        assert_outputs(case, traced(*larger), case(larger), 1e-5)


@pytest.mark.parametrize("name", [name for name in LAYERS if name not in WITH_FFT])
def test_onnx(name):
    for case, inputs, larger in cases(name):
        model, layer = Followed(case.call), case.call.target
        if getattr(layer, "mode", None) == "area":
            with pytest.raises(RuntimeError, match="adaptive_avg_pool"):
                exported(model, inputs, case.batch_axes)
            continue
        run = exported(model, inputs, case.batch_axes)
        kinds = zip(larger, case.kinds, strict=True)
        zeros = [x if kind == "constant" else torch.zeros_like(x) for x, kind in kinds]
        for trial in [larger] if case.record.singular_at_zero else [larger, zeros]:
            assert_outputs(case, run(trial), case(trial), ONNX_TOLERANCE)


@pytest.mark.parametrize("name", WITH_FFT)
def test_onnx_refuses_a_transform_with_the_fix(name):
    case, inputs, _ = next(cases(name))
    with pytest.raises(NotImplementedError, match="Pass dynamo=True"):
        exported(Followed(case.call), inputs, case.batch_axes)


def test_a_query_that_is_allowed_no_key_gives_zero():
    q, allowed = torch.randn(2, 3, 4, 2), torch.tensor([[False], [True], [True]]).expand(3, 3)

    class Attend(torch.nn.Module):
        def forward(self, q, allowed):
            return F.scaled_dot_product_attention(q, q, q, allowed)

    (out,) = exported(Attend(), (q, allowed), (None, None))((q, allowed))
    assert not out[:, 0].any()
    torch.testing.assert_close(out, Attend()(q, allowed))


def test_a_quantised_product_rule(tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    rnn = pnn.ProductRule(torch.nn.LSTM(8, 16), torch.nn.LSTM(8, 16)).eval()
    x, exact, small = torch.randn(10, 3, 8, 2), tmp_path / "exact.onnx", tmp_path / "small.onnx"
    torch.onnx.export(rnn, (x,), exact, input_names=["x"], dynamo=False)
    # With all 8 bits, the sums overflow on x86 processors without VNNI, and the result is 19% off.
    quantize_dynamic(exact, small, reduce_range=True)
    assert small.read_bytes().count(b"DynamicQuantizeLSTM") == 2
    output = onnxruntime.InferenceSession(small).run(None, {"x": x.numpy()})[0]
    assert (torch.from_numpy(output) - rnn(x)[0]).norm() < 0.03 * rnn(x)[0].norm()


@needs_tracer
def test_a_traced_length():
    def round_trip(x):
        spectrogram = pairnn.stft(pairnn.imag(pairnn.fft.hilbert(x)), 16)
        return pairnn.istft(spectrogram, 16, length=x.shape[-1])

    traced, x = torch.jit.trace(round_trip, torch.randn(2, 50)), torch.randn(2, 64)
    torch.testing.assert_close(traced(x), round_trip(x))
