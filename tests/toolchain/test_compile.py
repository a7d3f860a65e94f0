"""Inductor, ONNX Runtime and `torch.func` on whole networks that cover every family of layers."""

import copy

import pytest
import torch
from networks import batch, gradients, network
from torch import nn
from torch._inductor.utils import run_and_get_code
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import pairnn
import pairnn.nn as pnn


class Images(nn.Sequential):
    shape = (2, 8, 6, 2)

    def __init__(self):
        super().__init__(
            *(pnn.Conv2d(2, 4, 3, padding=1, padding_mode="reflect"), pnn.GroupNorm(2, 4)),
            *(pnn.CPReLU(4), pnn.MaxPool2d(2), pnn.PhaseShift(4), pnn.ConvTranspose2d(4, 4, 2, 2)),
            *(pnn.BatchNorm2d(4), pnn.ModReLU(4, -0.1), pnn.AvgPool2d(2), pnn.PixelShuffle(2)),
            *(pnn.Upsample(scale_factor=2, mode="bilinear"), pnn.Cardioid(), pnn.Flatten()),
            *(pnn.Linear(192, 3), pnn.Tanh(), pnn.Abs()),
        )


class Sequences(nn.Module):
    shape = (3, 4, 2)

    def __init__(self):
        super().__init__()
        self.encoder = pnn.TransformerEncoderLayer(4, 2, 6, 0.0, batch_first=True, rotary_base=100)
        self.gru, self.norm = pnn.GRU(4, 4, batch_first=True), pnn.RMSNorm(4)

    def forward(self, x):
        y = self.norm(self.gru(self.encoder(x))[0])
        return pnn.functional.l1_loss(
            pairnn.matmul(pairnn.adjoint(y), x),
            pairnn.exp(x.new_zeros(x.shape[0], 4, 4, 2)),
            reduction="none",
        )


class Spectra(nn.Module):
    shape = (960,)

    def __init__(self):
        super().__init__()
        options = {"n_fft": 320, "hop_length": 160, "window": torch.hann_window(320)}
        self.stft, self.istft = pnn.STFT(**options), pnn.ISTFT(**options)
        self.mask = nn.Sequential(pnn.Linear(7, 7), pnn.RatioMask())
        self.tail = nn.Sequential(
            *(pnn.RFFT(-1, "ortho"), pnn.Unflatten(1, (1, -1)), pnn.SpectralConv1d(1, 2, 9)),
            *(pnn.SpectralPool1d(320), pnn.FFT(-1, "ortho", centered=True)),
        )

    def forward(self, x):
        z = self.stft(x)
        return self.tail(self.istft(pairnn.mul(self.mask(z), z)))


class Sizeless(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            *(pnn.Conv2d(2, 4, 3, padding=1), pnn.GroupNorm(2, 4, mode="whiten"), pnn.Cardioid()),
            *(pnn.PhaseShift(4), pnn.InstanceNorm2d(4), pnn.Split(nn.GELU())),
        )

    def forward(self, x):
        y = self.layers(x)
        return pnn.functional.mse_loss(y[:, :2], x, reduction="none") + pairnn.var(
            y, 1, keepdim=True
        )


def assert_trains_alike(compiled, model, twin, x):
    """`compiled` wraps `model`, and `twin` is an eager copy of it."""
    results = []
    for run, module in ((compiled, model), (twin, twin)):
        y = run(x)
        grads = torch.autograd.grad(y.sin().sum(), list(module.parameters()))
        results.append((y, grads, list(module.buffers())))
    assert_close(*results, atol=2e-4, rtol=1e-4)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@pytest.mark.slow
@pytest.mark.parametrize("family", [Images, Sequences])
def test_inductor_trains_with_no_complex_kernel(family, device):
    model, x = family().to(device), torch.randn(5, *family.shape, device=device)
    twin, compiled = copy.deepcopy(model), torch.compile(model, fullgraph=True)
    _, code = run_and_get_code(assert_trains_alike, compiled, model, twin, x)
    assert len(code) == 2
    assert "complex" not in "".join(code).replace("pairnn", "")


@pytest.mark.slow
def test_inductor_compiles_once_for_every_batch_size(device):
    model = network().to(device)
    twin, compiled = copy.deepcopy(model), torch.compile(model, fullgraph=True)
    x = batch(5, device)[0]
    torch._dynamo.mark_dynamic(x, 0)
    assert_trains_alike(compiled, model, twin, x)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_trains_alike(compiled, model, twin, batch(9, device)[0])


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda: network()[:3], marks=pytest.mark.slow, id="batch norm"),
        pytest.param(Sizeless, marks=pytest.mark.sweep, id="other layers"),
    ],
)
def test_inductor_with_dynamic_spatial_sizes(make, device):
    model = make().to(device)
    options = {"layout_optimization": False}
    twin, compiled = (
        copy.deepcopy(model),
        torch.compile(model, fullgraph=True, dynamic=True, options=options),
    )
    assert_trains_alike(compiled, model, twin, torch.randn(5, 2, 7, 9, 2, device=device))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_trains_alike(compiled, model, twin, torch.randn(6, 2, 11, 8, 2, device=device))


@pytest.mark.slow
def test_inductor_with_running_statistics_and_under_vmap(device):
    model = nn.Sequential(*(pnn.BatchNorm1d(3, mode=m) for m in ("whiten", "split", "circular")))
    x = torch.randn(4, 3, 5, 2, device=device) @ torch.randn(2, 2, device=device) + 1
    model.to(device)(x)
    twin = copy.deepcopy(model.eval())
    assert_trains_alike(torch.compile(model, fullgraph=True), model, twin, x)
    mapped = torch.compile(torch.func.vmap(lambda x: model(x)), fullgraph=True, backend="aot_eager")
    assert_close(mapped(x.unflatten(0, (2, 2))).flatten(0, 1), twin(x))


@pytest.mark.slow
def test_inductor_with_transforms(device):
    model = Spectra().to(device)
    x = torch.randn(3, *Spectra.shape, device=device)
    assert_trains_alike(torch.compile(model, fullgraph=True), model, copy.deepcopy(model), x)


def exported(model, x):
    # A named size must serve for 1 too, which torch 2.9 cannot prove of some views.
    old = torch.__version__ < "2.10"
    batch_axis = ({0: torch.export.Dim.DYNAMIC if old else torch.export.Dim("batch")},)
    return torch.onnx.export(model, (x,), dynamic_shapes=batch_axis, verbose=False).model_proto


def assert_runtime_agrees(proto, model, x):
    import onnxruntime

    session = onnxruntime.InferenceSession(proto.SerializeToString())
    for trial in (x, torch.zeros_like(x), x[:1]):
        (y,) = session.run(None, {session.get_inputs()[0].name: trial.numpy()})
        assert_close(torch.from_numpy(y), model(trial), atol=1e-4, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("family", [Images, Sequences, Spectra])
def test_onnx(family):
    model, x = family(), torch.randn(7, *family.shape)
    model(x)
    assert_runtime_agrees(exported(model.eval(), x[:3]), model, x)


@pytest.mark.slow
def test_onnx_under_real_only():
    model, x = network().eval(), torch.randn(7, 2, 8, 8, 2)
    with pairnn.real_only():
        proto = exported(model, x[:3])
    assert_runtime_agrees(proto, model, x)


def test_per_sample_gradients(device):
    model, (x, y) = network().to(device).eval(), batch(4, device)

    def loss(parameters, x, y):
        return pnn.functional.mse_loss(
            torch.func.functional_call(model, parameters, x[None]), y[None]
        )

    mapped = torch.func.vmap(torch.func.grad(loss), (None, 0, 0))(
        dict(model.named_parameters()), x, y
    )
    for i in range(4):
        assert_close([g[i] for g in mapped.values()], gradients(model, x[i : i + 1], y[i : i + 1]))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(reentrant, device):
    model, (x, y) = network().to(device), batch(device=device)
    expected = gradients(model, x, y)
    output = checkpoint(model, x.requires_grad_(), use_reentrant=reentrant)
    pnn.functional.mse_loss(output, y).backward()
    assert_close([p.grad for p in model.parameters()], expected)


def test_fx_and_export():
    model, (x, _) = network().eval(), batch()
    assert_close(torch.fx.symbolic_trace(model)(x), model(x))
    assert_close(torch.export.export(model, (x,)).module()(x), model(x))


def test_meta_construction():
    with torch.device("meta"):
        model = network()
    model.to_empty(device="cpu")
    torch.manual_seed(0)
    for layer in model:
        getattr(layer, "reset_parameters", lambda: None)()
    assert_close(model.state_dict(), network().state_dict())
