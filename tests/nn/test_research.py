"""The research layers: their symmetries, extreme inputs, masks, and what each is meant to learn."""

import cmath
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import pairnn
import pairnn.nn as pnn
from pairnn.nn import functional as F
from pairnn.testing import check, table


def error(x, y):
    return ((x.double() - y.double()).norm() / y.double().norm()).item()


def signal():
    """The measured amplifier's input, as `(2, 4, 50, 2)`: band-limited, and far from Gaussian."""
    return pairnn.data.amplifier("test")[0][:400].reshape(2, 4, 50, 2) * 3


def tone(frequency, length):
    return pairnn.from_complex(torch.exp(2j * math.pi * frequency * torch.arange(length)))[None]


class Head(pnn.PrototypeDistance):
    def forward(self, input):
        z = input.transpose(1, 2)
        return super().forward(z, pairnn.mean(z, -1, keepdim=True))


class Holographic(pnn.MultiheadAttention):
    def __init__(self):
        super().__init__(4, 2, bias=False, batch_first=True, holographic=True)

    def forward(self, input, **masks):
        z = input.transpose(1, 2)
        return super().forward(z, z, z, **masks)[0].transpose(1, 2)


INVARIANT = {
    "division": lambda: pnn.PhaseDivConv1d(4, 3),
    "conjugate": lambda: pnn.PhaseConjConv1d(4, 3, shared=False),
    "prototypes": lambda: Head(4, 3),
}
EQUIVARIANT = {
    "norm": lambda: pnn.MagnitudeBatchNorm1d(4),
    "gtrelu": lambda: pnn.GTReLU(4, equivariant=True),
    "frechet": lambda: pnn.FrechetMeanConv1d(4, 4, 3, padding=1),
    "filters": lambda: pnn.GaborConv1d(4, 8, 9, morlet=True),
    "squeeze": lambda: pnn.SqueezeExcite1d(4),
    "efficient": lambda: pnn.EfficientChannelAttention1d(4),
    "holographic": Holographic,
}
LAYERS = {
    **INVARIANT,
    **EQUIVARIANT,
    "plain gtrelu": lambda: pnn.GTReLU(4),
    "gabor": pnn.Gabor,
    "kan": lambda: pnn.KANLinear(50, 3),
}
LARGEST = {"conjugate": 1e12, "norm": 1e12}  # a square, and a variance


@pytest.mark.parametrize("angle", [0.3, math.pi, -2.0])
@pytest.mark.parametrize("name", [*INVARIANT, *EQUIVARIANT])
def test_the_symmetry_holds_on_a_measured_signal(name, angle):
    layer, x, turn = LAYERS[name](), signal(), cmath.exp(1j * angle)
    expected = layer(x) if name in INVARIANT else pairnn.mul(layer(x), turn)
    assert error(layer(pairnn.mul(x, turn)), expected) < 1e-5


def test_a_trained_classifier_keeps_its_answers_under_any_phase():
    body = nn.Sequential(
        pnn.GaborConv1d(1, 4, 5),
        pnn.FrechetMeanConv1d(4, 4, 2),
        pnn.SqueezeExcite1d(4),
        pnn.MagnitudeBatchNorm1d(4),
        pnn.PhaseConjConv1d(4, 3),
        pnn.GTReLU(4),
        pnn.AdaptiveAvgPool1d(1),
        pnn.Flatten(),
    )
    model = nn.Sequential(body, pnn.PrototypeDistance(4, 3))
    labels = torch.arange(24) % 3
    x = torch.stack([tone((-0.2, 0.05, 0.3)[k], 16) for k in labels]) + pairnn.randn(24, 1, 16) / 5
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    for _ in range(40):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), labels).backward()
        optimizer.step()
    turned = pairnn.mul(x, pairnn.sgn(pairnn.randn(24, 1, 1)))
    assert torch.equal(model.eval()(turned).argmax(1), labels)
    assert error(model(turned), model(x)) < 1e-5


@pytest.mark.parametrize("backend", ["auto", "formula"])
@pytest.mark.parametrize("size", [1e-25, 1e30])
@pytest.mark.parametrize("name", LAYERS)
def test_tiny_and_huge_values_among_zeros(name, size, backend):
    layer, x = LAYERS[name](), signal() * min(size, LARGEST.get(name, size))
    x[0, :, 10:20] = 0
    with pairnn.backend(backend):
        y = layer(x.requires_grad_())
    gradients = torch.autograd.grad(y.mean(), [x, *layer.parameters()])
    assert all(g.isfinite().all() for g in gradients)
    exact = layer.double()(x.double())
    allowed = max(1e-4 * exact.abs().max().item(), 1e-37)  # float32 holds nothing finer
    assert_close(y.double(), exact, rtol=0, atol=allowed)


@pytest.mark.parametrize("name", sorted(LAYERS.keys() - {"conjugate"}))
def test_float16_values_whose_squares_overflow(name):
    layer, x = LAYERS[name]().half(), (signal() * 300).half()
    y, exact = layer(x), layer.double()(x.double())
    assert (y.double() - exact).norm() <= 0.05 * exact.norm() + 1e-3


@pytest.mark.parametrize("gain", [1e-20 + 0j, 3 - 4j, 1e25j])
def test_the_frechet_mean_commutes_with_any_complex_factor(gain):
    layer, x = EQUIVARIANT["frechet"](), signal()
    x[:, 0, ::3] = 0
    assert error(layer(pairnn.mul(x, gain)), pairnn.mul(layer(x), gain)) < 2e-5


def test_the_frechet_mean_crosses_the_branch_cut_and_passes_over_zeros():
    z = torch.tensor([[cmath.rect(2, 3.0), cmath.rect(8, -3.0), 0, 0]])
    assert_close(F.frechet_mean_conv(z, torch.ones(1, 1, 2)), torch.tensor([[-4, z[0, 1], 0]]))


def test_division_cancels_a_gain_too():
    layer, x = pnn.PhaseDivConv1d(4, 3, eps=1e-20), signal()
    assert error(layer(pairnn.mul(x, 1e20j)), layer(x)) < 1e-5


def test_the_magnitude_norm_keeps_every_phase_and_torchs_statistics():
    layer, real, x = pnn.MagnitudeBatchNorm1d(4), nn.BatchNorm1d(4), signal()
    for batch in (x, 2 * x):
        assert_close(pairnn.sgn(layer(batch)), pairnn.sgn(x))
        real(pairnn.to_complex(batch).abs())
    assert_close(layer.state_dict(), real.state_dict())
    layer(x * math.inf)
    assert_close(layer.running_mean, real.running_mean)
    assert_close(layer.running_var, real.running_var)


def test_a_feature_on_its_prototype_has_a_finite_gradient():
    head = pnn.PrototypeDistance(4, 3)
    logits = head(head.weight.detach())
    logits.sum().backward()
    assert torch.equal(logits.diagonal(), torch.zeros(3))
    assert head.weight.grad.isfinite().all()


@pytest.mark.parametrize("taps", [64, 65])
def test_each_filter_peaks_at_its_frequency_with_a_gain_of_one(taps):
    bank = pnn.GaborConv1d(1, 8, taps)
    impulse = nn.functional.pad(pairnn.ones(1, 1), (0, 0, taps - 1, taps - 1))
    gains = np.abs(np.fft.fft(pairnn.to_complex(bank(impulse)).detach().numpy(), 1024))
    np.testing.assert_allclose(np.fft.fftfreq(1024)[gains.argmax(1)], bank.frequency.detach())
    np.testing.assert_allclose(gains.max(1), 1, rtol=1e-5)
    assert gains.max(0).min() > 0.7  # no gaps: neighbours cross at half power


def test_morlet_filters_ignore_an_offset():
    offset = pairnn.full((1, 40), 3 + 4j)
    assert pairnn.abs(pnn.GaborConv1d(1, 4, 21, morlet=True)(offset)).max() < 1e-5
    assert pairnn.abs(pnn.GaborConv1d(1, 4, 21)(offset)).max() > 1


@pytest.mark.parametrize("frequency", [-0.31, 0.17])
def test_a_filter_finds_a_tone(frequency):
    bank, x = pnn.GaborConv1d(1, 4, 33), tone(frequency, 256) + pairnn.randn(1, 256) / 10
    optimizer = torch.optim.Adam([bank.frequency], 0.01, (0.5, 0.999))
    for _ in range(60):
        optimizer.zero_grad()
        strongest = pairnn.abs_square(bank(x)).mean(1).max(0)
        (-strongest.values).backward()
        optimizer.step()
    assert bank.frequency[strongest.indices].item() == pytest.approx(frequency, abs=2e-3)


@pytest.mark.parametrize("name", ["squeeze", "efficient"])
def test_padding_does_not_reach_the_gates(name):
    layer, x = LAYERS[name](), signal()
    padding = torch.arange(50) >= torch.tensor([[30], [0]])
    padded = x.masked_fill(padding[:, None, :, None], math.nan)
    assert_close(layer(padded, padding)[:1, :, :30], layer(x[:1, :, :30]))
    assert layer(x, padding).isfinite().all()  # the second sample is all padding


@pytest.mark.parametrize("need_weights", [False, True])
def test_holographic_attention_obeys_its_masks(need_weights):
    layer, x = Holographic(), signal().requires_grad_()
    padding = torch.arange(50) >= torch.tensor([[30], [0]])
    y = layer(x, key_padding_mask=padding, need_weights=need_weights)
    assert_close(y[:1, :, :30], layer(x[:1, :, :30]))
    assert not y[1].any()
    assert torch.autograd.grad(y.sum(), x)[0].isfinite().all()
    early = layer(x, is_causal=True, need_weights=need_weights)[:, :, :30]
    assert_close(early, layer(x[:, :, :30], is_causal=True))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pnn.GaborConv1d(1, 4, 9, band=(100, 4000)), "divide frequencies in Hz"),
        (lambda: pnn.GaborConv1d(2, 3, 9), "divisible"),
        (lambda: pnn.Gabor(sigma=0), "`sigma` must be positive"),
        (lambda: pnn.PhaseDivConv2d(2, 3, padding=1), "'same'"),
        (lambda: pnn.PhaseDivConv2d(2, 3, eps=0), "`eps` must be positive"),
        (lambda: pnn.EfficientChannelAttention1d(8, 4), "must be odd"),
        (lambda: pnn.SqueezeExcite1d(8)(signal()), "8 channels"),
        (lambda: pnn.SqueezeExcite1d(4)(signal(), torch.ones(2, 50)), "torch.bool"),
        (lambda: pnn.SqueezeExcite1d(4)(signal(), torch.ones(50) > 0), r"\(2, 50\)"),
        (lambda: pnn.KANLinear(2, 2, grid_size=1), "at least 2"),
        (lambda: pnn.KANLinear(2, 2)(signal()), "2 features"),
        (lambda: pnn.FrechetMeanConv1d(4, 4, 51)(signal()), "smaller than the kernel"),
        (lambda: pnn.PrototypeDistance(3, 2)(pairnn.ones(3, 3), pairnn.ones(3)), "`reference`"),
        (lambda: pnn.MagnitudeBatchNorm1d(3)(pairnn.ones(1, 3)), "more than 1 value"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.slow
def test_formulas_on_views_compile_whole_with_dynamic_sizes():
    model = nn.Sequential(pnn.PhaseDivConv1d(4, 3, eps=0.1), pnn.Gabor(1.0, 1.0), Holographic())
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True)
    for x in (signal(), signal()[:, :, :30].contiguous()):
        assert_close(compiled(x), model(x))


@pytest.mark.slow
def test_holographic_attention_exports():
    record = table()["nn.MultiheadAttention"]  # the table exports only its first sample
    samples = [sample for sample in record.samples if sample.init_kwargs.get("holographic")]
    check(replace(record, samples=samples), "export")


def test_a_magnitude_norm_is_not_left_unsynchronised_in_silence():
    with pytest.raises(TypeError, match="MagnitudeBatchNorm1d has no synchronised form"):
        pnn.SyncBatchNorm.convert_sync_batchnorm(torch.nn.Sequential(pnn.MagnitudeBatchNorm1d(2)))
