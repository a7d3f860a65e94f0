"""`audit` finds each stock operation that mistreats pairs, and nothing else."""

import copy
from collections import defaultdict

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations
from torch.testing import assert_close

import pairnn
import pairnn.nn as pnn
from pairnn.nn.utils import audit


class After(nn.Module):
    """A pair convolution, then the step under test."""

    def __init__(self, step):
        super().__init__()
        self.conv, self.step = pnn.Conv1d(3, 4, 1), step
        self.position = nn.Parameter(torch.randn(4, 6, 2))

    def forward(self, x):
        return self.step(self.conv(x) + self.position)


def example():
    return torch.randn(4, 3, 6, 2)


def add_in_place(x):
    x += 1
    return x


WRONG = [
    (nn.Flatten(), "flatten", "pairnn.nn.Flatten"),
    (nn.Dropout(), "dropout", "pairnn.nn.Dropout"),
    (nn.Dropout().eval(), "dropout", "pairnn.nn.Dropout"),
    (nn.AdaptiveAvgPool2d(1), "adaptive_avg_pool2d", "pairnn.nn.AdaptiveAvgPool2d"),
    (nn.MaxPool2d((2, 1)), "max_pool2d", "pairnn.nn.MaxPool2d"),
    (nn.Upsample(scale_factor=2), "interpolate", "pairnn.nn.Upsample"),
    (nn.Conv2d(4, 4, 3, padding=1), "conv2d", "pairnn.nn.Conv2d"),
    (nn.BatchNorm2d(4), "batch_norm", "pairnn.nn.BatchNorm2d"),
    (nn.LayerNorm(2), "layer_norm", "pairnn.nn.LayerNorm"),
    (nn.Linear(2, 2), "linear", "pairnn.nn.Linear"),
    (nn.Tanh(), "tanh", "pairnn.tanh"),
    (lambda x: F.pad(x, (1, 1)), "pad", "pairnn.nn.functional.pad"),
    (lambda x: torch.cat([x, x], dim=-1), "cat", "pairnn.cat"),
    (lambda x: x * x, "mul", "pairnn.mul"),
    (lambda x: x / x, "div", "pairnn.div"),
    (lambda x: x + 1, "add", "pairnn.add"),
    (lambda x: 1 - x, "sub", "pairnn.sub"),
    (add_in_place, "add", "pairnn.add"),
    (lambda x: x + pairnn.abs(x)[..., None], "add", "pairnn.from_real"),
    (lambda x: F.mse_loss(x, torch.zeros_like(x)), "mse_loss", "pairnn.nn.MSELoss"),
    (lambda x: x[..., :3], "getitem", "x[..., :3, :]"),
    (lambda x: x[..., ::2], "getitem", "x[..., :3, :]"),
    (lambda x: x.conj(), "conj", "pairnn.conj"),
    (lambda x: x.real, "real", "pairnn.real"),
    (lambda x: x + torch.ones_like(x), "add", "pairnn.add"),
    (lambda x: x[:, :2, :2] + 1e-3 * torch.eye(2), "add", "pairnn.add"),
    (lambda x: pairnn.fft.rfft(x), "rfft", "on pairs"),
    (lambda x: pairnn.conj(pairnn.abs(x[:, :, :2])), "conj", "from_real"),
    (nn.BatchNorm1d(4), "batchnorm1d", "pairnn.nn.BatchNorm1d"),
    (lambda x: pairnn.mul(x, torch.ones_like(x)), "mul", "pairnn.ones_like"),
    (lambda x: pairnn.add(x[0, :2, :2], 0.1 * torch.eye(2)), "add", "pairnn.eye"),
    (lambda x: pairnn.sub(x, x.new_full((6, 2), 3)[None]), "sub", "pairnn.full"),
    (lambda x: torch.roll(x, (2, 2), (-2, -1)), "roll", "pairnn.roll"),
    (lambda x: x[:, :, :1].squeeze(-1), "squeeze", "pairnn.squeeze"),
    (lambda x: x.split(3, dim=-1), "split", "pairnn.split"),
    (lambda x: x.square().sum(1), "square", "pairnn.abs_square"),
    (lambda x: x.abs(), "abs", "pairnn.abs"),
    (lambda x: x.mean(-1), "mean", "pairnn.mean"),
    (lambda x: x.reshape(4, -1), "reshape", "pairnn.reshape"),
    (lambda x: x.transpose(-1, -2), "transpose", "pairnn.transpose"),
    (lambda x: torch.fft.fftshift(x), "fft_fftshift", "pairnn.fft.fftshift"),
    (lambda x: torch.fft.fft(x), "fft_fft", "pairnn.fft.fft"),
    (lambda x: torch.view_as_real(torch.view_as_complex(x).exp()) + 1, "add", "pairnn.add"),
    (lambda x: pairnn.linalg.qr(x).R + 1, "add", "pairnn.add"),
]


@pytest.mark.parametrize(("step", "operation", "fix"), WRONG, ids=[row[1] for row in WRONG])
def test_finds(step, operation, fix):
    (finding,) = audit(After(step), example())
    assert finding.operation == operation
    assert fix in finding.fix
    assert finding.module.startswith("step" if isinstance(step, nn.Module) else "the model")
    assert finding.source.startswith(__file__)


def fill(x):
    canvas = x.new_zeros(4, 4, 9, 2)
    canvas[:, :, :6] = x
    return canvas


@pytest.mark.parametrize(
    "step",
    [
        nn.ReLU(),
        nn.GELU(),
        nn.Dropout(0.0),
        nn.Sequential(pnn.Abs(), nn.Dropout(), nn.Flatten(), nn.Linear(24, 2), nn.Softmax(1)),
        nn.Sequential(pnn.Split(nn.Tanh()), pnn.Polar(nn.Softmax(1)), pnn.Dropout()),
        lambda x: 0.5 * x - x / 3,
        lambda x: x + torch.randn_like(x),
        lambda x: x * pairnn.abs(x).sigmoid().unsqueeze(-1),
        lambda x: torch.cat([x, x], dim=1).mean(2).reshape(4, -1, 2),
        lambda x: F.pad(x, (0, 0, 1, 1))[:, 1:].transpose(1, 2).contiguous().double(),
        lambda x: x[..., 0] * x[..., 1] + 1,
        lambda x: x + torch.stack([x[..., 1], x.unbind(-1)[0]], -1),
        lambda x: pairnn.angle(x[:, :, :2]) + 1,
        lambda x: pairnn.to_channels(x).flatten(1) + 1,
        lambda x: pairnn.linalg.svd(x[:, :2]).S + 1,
        lambda x: (x**2).sum(-1).sqrt() + x.norm(dim=-1) + (x * x).sum(dim=-1),
        lambda x: x[..., 1:, :] * x[..., 1:, :1].sigmoid(),
        lambda x: x.square().sum((1, -1)).sqrt() + x.pow(2).sum(1).mean(-1) + (x * x).sum(),
        lambda x: (x * x.flip(0)).sum(-1),
        lambda x: x.permute(0, 3, 1, 2).reshape(4, 8, 6).tanh(),
        lambda x: pairnn.mul(x, torch.eye(2)[0]) + pairnn.add(x, torch.zeros_like(x)),
        lambda x: pairnn.from_complex(pairnn.as_complex(x).exp()[..., :2] * 1j + 1),
        lambda x: pairnn.as_complex(x)[..., :2].abs() + 1,
        fill,
    ],
)
def test_finds_nothing_in(step):
    assert audit(After(step), example()) == []


def test_real_input_is_followed_from_where_it_becomes_a_pair():
    model = nn.Sequential(nn.Linear(2, 2), nn.Dropout(), pnn.FromReal(), nn.Dropout())
    assert [f.module for f in audit(model, torch.randn(5, 2), pair_input=False)] == ["3 (Dropout)"]
    with pytest.raises(ValueError, match="pair_input"):
        audit(model, torch.randn(5, 3))


def test_a_real_waveform_is_told_to_say_so():
    with pytest.raises(ValueError, match="pair_input=False") as caught:
        audit(pnn.STFT(8), torch.randn(2, 64))
    assert "from_real" not in str(caught.value)
    assert audit(pnn.STFT(8), torch.randn(2, 64), pair_input=False) == []


def test_a_plain_function_is_audited():
    assert [f.operation for f in audit(lambda x, y: x * y, (example(), example()))] == ["mul"]
    assert audit(pairnn.mul, (example(), example())) == []


@pytest.mark.parametrize("function", [torch.square, torch.conj, torch.nn.functional.dropout])
def test_one_of_torchs_functions_is_audited(function):
    (finding,) = pnn.utils.audit(function, pairnn.randn(40))
    assert finding.operation == function.__name__


def test_a_converted_model_has_nothing_to_find():
    model = pairnn.convert.from_native(lambda z: (z * z.conj()).exp().sum(-1) + 1)
    assert audit(model, example()) == []


@pytest.mark.slow
def test_fastmris_own_code_has_nothing_to_find():
    import fastmri
    from fastmri.models import VarNet

    def reconstruct(kspace, maps):
        image = fastmri.complex_mul(fastmri.ifft2c(kspace), fastmri.complex_conj(maps))
        power = fastmri.complex_abs_sq(fastmri.fft2c(image))
        return fastmri.rss_complex(image, 1), fastmri.rss(fastmri.complex_abs(image), 1), power

    kspace = pairnn.randn(1, 3, 16, 16)
    assert audit(reconstruct, (kspace, pairnn.randn(1, 3, 16, 16))) == []
    mask = (torch.arange(16) % 8 != 3).view(1, 1, 1, 16, 1)
    assert audit(VarNet(1, 2, 1, 2, 1), (kspace * mask, mask)) == []


def test_a_finding_that_breaks_a_later_layer_is_still_reported():
    model = nn.Sequential(nn.Flatten(), pnn.Linear(18, 2))
    assert [finding.operation for finding in audit(model, example())] == ["flatten"]
    with pytest.raises(ValueError, match="18 features"):
        audit(model[1:], example())


class Filter(nn.Module):
    def __init__(self, shape_weight):
        super().__init__()
        self.weight, self.shape_weight = nn.Parameter(torch.randn(6, 2)), shape_weight

    def forward(self, x):
        return pairnn.mul(x, self.shape_weight(self.weight))


@pytest.mark.parametrize(
    ("shape_weight", "operations"),
    [
        (lambda w: 2 * w.exp(), ["exp"]),
        (lambda w: w / w.abs(), ["abs", "div"]),
        (lambda w: 2 * w.flip(0), []),
        (lambda w: pairnn.polar(w.exp()[:, 0], w[:, 1]), []),
    ],
)
def test_parameters_that_are_used_as_pairs_are_followed(shape_weight, operations):
    assert [f.operation for f in audit(Filter(shape_weight), example())] == operations


@pytest.mark.parametrize("keep", [setattr, nn.Module.register_buffer])
def test_buffers_and_plain_tensors_are_followed(keep):
    class Coils(nn.Module):
        def forward(self, x):
            gain = self.corners.exp().sum()  # real, though its last axis has size 2
            return pairnn.mul(pairnn.scale(x, gain), self.maps.conj())

    model = Coils()
    keep(model, "maps", pairnn.randn(5))
    keep(model, "corners", torch.rand(4, 2))
    assert [f.operation for f in audit(model, pairnn.randn(3, 5))] == ["conj"]


@pytest.mark.parametrize(
    ("model", "operation"),
    [
        (pnn.TransformerEncoderLayer(6, 2, 4, activation=lambda x: x * x), "mul"),
        (pnn.Split(nn.Dropout()), "dropout"),
        (pnn.Split(nn.BatchNorm1d(3)), "batch_norm"),
    ],
)
def test_faults_inside_our_layers(model, operation):
    assert [finding.operation for finding in audit(model, example())] == [operation]


def test_each_input_can_be_declared():
    class Masked(nn.Module):
        def forward(self, x, mask):
            return pairnn.scale(x, mask.sigmoid() + 1)

    inputs = torch.randn(3, 2, 2), torch.randn(3, 2)
    assert audit(Masked(), inputs, pair_input=(True, False)) == []


def test_an_example_may_be_a_defaultdict():
    class Keyed(nn.Module):
        def forward(self, batch):
            return batch["x"] * batch["x"]

    batch = defaultdict(list, x=example())
    assert [f.operation for f in audit(Keyed(), batch)] == ["mul"]


def test_stock_spectral_norm_is_found():
    (finding,) = audit(parametrizations.spectral_norm(pnn.Linear(6, 3)), example())
    assert finding.fix == "pairnn.nn.utils.spectral_norm"
    assert audit(pnn.utils.spectral_norm(pnn.Linear(6, 3)), example()) == []


def test_nothing_is_changed():
    model = nn.Sequential(nn.ReLU(inplace=True), pnn.BatchNorm1d(3), nn.Dropout())
    x = example()
    before = copy.deepcopy((model.state_dict(), x, torch.get_rng_state()))
    audit(model, x)
    assert_close((model.state_dict(), x, torch.get_rng_state()), before, atol=0, rtol=0)
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in model.modules())


GAIN = torch.linspace(1, 2, 8)
LATE = {
    "FiLM": ((1, 8, 8, 8), lambda h: h * (1 + GAIN[None, :, None, None])),
    "for each channel": ((3, 8, 8, 5), lambda h: GAIN[:, None, None] * h),
    "a signal": ((3, 8, 8), lambda h: h / GAIN.view(1, -1, 1)),
    "in place": ((3, 8, 8, 8), lambda h: h.mul_(GAIN.view(-1, 1, 1))),
    "for each sample": ((8, 1, 4, 4), lambda h: h * GAIN.view(-1, 1, 1, 1)),
    "a gate": ((8, 8, 8, 8), lambda h: h * pairnn.abs(h).mean((2, 3), keepdim=True)),
    "a mask": ((3, 8, 8, 8), lambda h: h.masked_fill(GAIN.view(-1, 1, 1) > 1.5, 0)),
    "then summed": ((3, 8, 8, 8), lambda h: (h * GAIN.view(-1, 1, 1)).sum(-1)),
}
ON_TIME = {
    "all axes": ((8, 8, 8, 8), lambda h: h * GAIN.view(1, -1, 1, 1, 1)),
    "scale": ((8, 8, 8, 8), lambda h: pairnn.scale(h, GAIN.view(-1, 1, 1))),
    "rows": ((3, 4, 8, 8), lambda h: h * GAIN.view(-1, 1, 1)),
    "columns": ((3, 8, 8, 8), lambda h: h * GAIN[:, None]),
    "fastMRI's mask": ((4, 8, 8), lambda h: h * (GAIN > 1.5).float().view(1, -1, 1)),
}


@pytest.mark.parametrize("case", LATE)
def test_a_real_tensor_that_lands_one_axis_late_is_found(case):
    shape, function = LATE[case]
    assert "the pair axis shifts it" in audit(function, pairnn.randn(*shape))[0].problem


@pytest.mark.parametrize("case", ON_TIME)
def test_a_real_tensor_on_the_axis_that_it_was_made_for_passes(case):
    shape, function = ON_TIME[case]
    assert audit(function, pairnn.randn(*shape)) == []


class TurnedWeight(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(pairnn.randn(2))

    def forward(self, x):
        return pairnn.mul(x, self.weight * 1j)


@pytest.mark.parametrize(
    "model",
    [
        lambda x: pairnn.abs(x * 1j),
        lambda x: pairnn.exp(2j * x),
        lambda x: pnn.functional.linear(x + 1j, pairnn.ones(3, 3)),  # which then fails
        lambda x: x / torch.tensor(1 + 1j),
        TurnedWeight(),
    ],
)
def test_arithmetic_of_a_pair_and_a_complex_number_is_found(model):
    (finding,) = audit(model, pairnn.randn(2))
    assert "as_complex(x) * 1j" in finding.fix


def test_a_buffer_that_is_assigned_anew_is_put_back():
    class Counting(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(()))
            self.register_buffer("last", None)

        def forward(self, x):
            self.calls, self.last = self.calls + 1, x
            return x

    model = Counting()
    pnn.utils.audit(model, torch.randn(3, 2))
    assert model.calls == 0
    assert model.last is None


def test_an_audit_on_the_cpu_seeds_no_gpu(monkeypatch):
    seeds = []
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeds.append)
    assert pnn.utils.audit(lambda x: x + x, torch.randn(3, 2)) == []
    assert seeds == []
