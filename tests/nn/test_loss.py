"""The losses at zero, at the ends of the range, and on bad input."""

import math
from functools import partial

import pytest
import torch
from skimage.data import shepp_logan_phantom
from skimage.metrics import structural_similarity
from torch.testing import assert_close

import pairnn
from pairnn import nn as pnn
from pairnn.nn import functional as F

LOSSES = [
    pnn.MSELoss,
    pnn.L1Loss,
    pnn.SmoothL1Loss,
    pnn.NMSELoss,
    pnn.PhaseLoss,
    pnn.CompressedSpectralLoss,
    pnn.LogCoshLoss,
    pnn.CauchyLoss,
    pnn.PerpendicularLoss,
    pnn.CoherenceLoss,
    partial(pnn.SSIMLoss, window_size=3),
]


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("case", ["zero input", "zero target", "equal"])
def test_gradients_are_moderate(loss, case, device):
    z = torch.randn(4, 5, 2, device=device)
    x, y = {"zero input": (0 * z, z), "zero target": (z, 0 * z), "equal": (z, z.clone())}[case]
    value = loss()(x.requires_grad_(), y.requires_grad_())
    assert value.isfinite()
    assert all(g.abs().max() < 1e3 for g in torch.autograd.grad(value, (x, y)))
    if case == "equal":
        assert value < 1e-6


@pytest.mark.parametrize("loss", LOSSES)
def test_refusals(loss):
    with pytest.raises(ValueError, match=r"same shape.*\(4, 1\) and \(4,\)"):
        loss()(torch.ones(4, 1, 2), torch.ones(4, 2))
    with pytest.raises(ValueError, match="'average'"):
        loss(reduction="average")


@pytest.mark.parametrize(
    ("loss", "option"),
    [
        (pnn.SmoothL1Loss, {"beta": -1}),
        (pnn.LogCoshLoss, {"beta": 0}),
        (pnn.CauchyLoss, {"beta": 0}),
        (pnn.PerpendicularLoss, {"magnitude_weight": -1}),
        (pnn.SSIMLoss, {"window_size": 4}),
        (pnn.SSIMLoss, {"data_range": 0}),
        (pnn.SSIMLoss, {"spatial_dims": 4}),
        (pnn.CompressedSpectralLoss, {"power": 2}),
        (pnn.CompressedSpectralLoss, {"complex_weight": -0.5}),
        (pnn.CompressedSpectralLoss, {"eps": 0}),
    ],
)
def test_bad_options(loss, option):
    ((name, value),) = option.items()
    with pytest.raises(ValueError, match=f"`{name}`.*got {value}"):
        loss(**option)


@pytest.mark.parametrize("loss", LOSSES)
def test_dtype_of_the_loss(loss, device):
    x, y = torch.randn(2, 4, 4, 2, device=device)
    assert loss()(x.half(), y).dtype == torch.float32
    with torch.autocast(device.type, torch.bfloat16):
        assert loss()(x.bfloat16(), y.bfloat16()).dtype == torch.float32


def test_float16_squares_do_not_overflow(device):
    x = torch.zeros(100, 2, dtype=torch.float16, device=device)
    x[0] = torch.tensor([300, 400])
    assert F.mse_loss(x, 0 * x) == 2500
    assert F.l1_loss(x, 0 * x) == 5


@pytest.mark.parametrize("size", [1e-25, 1e25])
@pytest.mark.parametrize("loss", [F.nmse_loss, F.phase_loss, F.coherence_loss, F.ssim_loss])
def test_scale_does_not_matter(loss, size, device):
    x, y = torch.randn(2, 8, 7, 2, device=device)
    assert_close(loss(size * x, size * y), loss(x, y))


def test_nmse_of_a_silent_target_is_the_mse(device):
    x, y = torch.randn(2, 2, 7, 2, device=device)
    y[0] = 0
    expected = torch.stack((F.mse_loss(x[0], y[0]), F.nmse_loss(x[1], y[1])))
    assert_close(F.nmse_loss(x, y, dim=-1, reduction="none"), expected)


def test_phase_wraps_and_ignores_zero(device):
    x = torch.tensor([[-1, 1e-3], [1, 0], [0, 0], [0, 2]], device=device)
    y = torch.tensor([[-1, -1e-3], [-5, 0], [-1, -1], [0, 0]], device=device)
    assert_close(F.phase_loss(x, y, reduction="none"), x.new_tensor([2e-3, math.pi, 0, 0]))


def test_weights(device):
    x, y = torch.randn(2, 5, 2, device=device)
    assert F.phase_loss(x, y, weight=pairnn.abs(0 * y)) == 0
    with pytest.raises(ValueError, match=r"`weight` must broadcast to the shape \(5,\)"):
        F.mse_loss(x, y, weight=torch.ones_like(x))


def test_smooth_l1_without_a_quadratic_zone(device):
    x, y = torch.randn(2, 5, 2, device=device)
    assert_close(F.smooth_l1_loss(x, y, beta=0), F.l1_loss(x, y))


def test_compressed_loss_pulls_a_silent_output_towards_the_target(device):
    y = torch.randn(6, 2, device=device)
    x = torch.zeros_like(y, requires_grad=True)
    F.compressed_spectral_loss(x, y).backward()
    assert_close(pairnn.sgn(-x.grad), pairnn.sgn(y))


@pytest.mark.parametrize(("loss", "expected"), [(pnn.MSELoss(), 7.0), (pnn.L1Loss(), 2.0)])
def test_a_module_takes_weights_in_its_call(loss, expected):
    x, weight = torch.tensor([[3.0, 4.0], [0.0, 1.0]]), torch.tensor([1.0, 3.0])
    assert loss(x, torch.zeros_like(x), weight).item() == pytest.approx(expected)


@pytest.mark.parametrize("loss", LOSSES)
def test_a_mask_of_samples_gives_the_loss_of_those_it_keeps(loss, device):
    x, y = torch.randn(2, 3, 4, 5, 2, device=device)
    mask = x.new_tensor([1, 0, 1]).view(3, 1, 1)
    assert_close(loss()(x, y, mask), loss()(x[::2], y[::2]))
    assert loss()(x, y, 0 * mask).isfinite()
    with pytest.raises(ValueError, match=r"`weight` must broadcast.*\(1, 4, 5\).*\(3, 1, 1\)"):
        loss()(x[:1], y[:1], mask)


@pytest.mark.parametrize(
    ("loss", "r", "value", "slope"),
    [
        (F.log_cosh_loss, 1e-6, 5e-13, 1e-6),
        (F.log_cosh_loss, 1.0, math.log(math.cosh(1)), math.tanh(1)),
        (F.log_cosh_loss, 1e30, 1e30, 1.0),
        (F.cauchy_loss, 1e-6, 5e-13, 1e-6),
        (F.cauchy_loss, 1.0, math.log(2) / 2, 0.5),
        (F.cauchy_loss, 1e30, math.log(1e30), 1e-30),
    ],
)
def test_robust_losses_at_the_ends_and_the_seam(loss, r, value, slope, device):
    x = torch.tensor([0, r], device=device, requires_grad=True)
    result = loss(x, torch.zeros_like(x))
    result.backward()
    assert [result.item(), x.grad[1].item()] == pytest.approx([value, slope], rel=1e-5, abs=0)


def test_the_perpendicular_loss_grows_all_the_way_round(device):
    angles = torch.tensor([0, 30, -90, 150, 180], device=device).deg2rad()
    x = pairnn.polar(torch.full_like(angles, 1e-5), angles)
    losses = F.perpendicular_loss(x, 2 * pairnn.ones_like(x), reduction="none")
    assert_close(losses, x.new_tensor([0, 1, 2, 3, 4]))


def test_coherence_ignores_a_complex_gain_of_each_signal(device):
    y, gains = torch.randn(50, 9, 2, device=device), torch.randn(50, 1, 2, device=device)
    x = pairnn.mul(y, 1e12 * gains)
    losses = F.coherence_loss(x, 1e-5 * y, dim=-1, reduction="none")
    assert 0 <= losses.min() <= losses.max() < 1e-6
    assert F.coherence_loss(x, y) > 0.5
    assert F.coherence_loss(0 * y, y) == 1


@pytest.mark.parametrize("noise", [1e-3, 0.1])
def test_ssim_of_a_raw_phantom_is_scikit_images(noise, device):
    image = 1e-5 * torch.from_numpy(shepp_logan_phantom()[::5, ::4]).float()
    y = pairnn.polar(image, torch.linspace(0, 9, 100)).to(device)
    x = y + 1e-5 * noise * torch.randn_like(y)
    a, b = (pairnn.to_complex(z.cpu().double()).abs().numpy() for z in (x, y))
    expected = [1 - structural_similarity(a, b, data_range=k * b.max()) for k in (1, 3)]
    assert F.ssim_loss(x, y).item() == pytest.approx(expected[0], rel=1e-4)
    ranges = x.new_tensor([b.max(), 3 * b.max()]).view(2, 1, 1)
    both = torch.stack((x, x)), torch.stack((y, y))
    losses = F.ssim_loss(*both, data_range=ranges, reduction="none")
    assert losses.mean((1, 2)).tolist() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("offset", [0.0, -0.4])
def test_ssim_of_real_images_with_a_range_for_each_sample(offset, device):
    y = torch.from_numpy(shepp_logan_phantom()[::5, ::5]).float() + offset
    y = torch.stack((y, 1e-4 * y.T))[:, None].to(device)
    x, ranges = y + 0.1 * y.std((2, 3), keepdim=True) * torch.randn_like(y), [2.0, 3e-4]
    loss = pnn.SSIMLoss(reduction="none", data_range=9.0, pair_input=False)
    for losses, spans in (
        (loss(x, y, data_range=y.new_tensor(ranges)), ranges),
        (F.ssim_loss(x, y, reduction="none", pair_input=False), [1.0, 1e-4]),
    ):
        images = zip(x.cpu().double().numpy(), y.cpu().double().numpy(), spans, strict=True)
        expected = [1 - structural_similarity(a[0], b[0], data_range=r) for a, b, r in images]
        assert losses.mean((1, 2, 3)).tolist() == pytest.approx(expected, rel=1e-3)


def test_ssim_refuses_small_images_and_a_range_for_each_column():
    x = torch.ones(7, 7, 7, 2)
    with pytest.raises(ValueError, match=r"window of 7.*\(7, 7, 6\)"):
        F.ssim_loss(x[:, :, 1:], x[:, :, 1:])
    with pytest.raises(ValueError, match=r"`data_range` must broadcast to the shape \(7, 1, 1\)"):
        F.ssim_loss(x, x, data_range=torch.ones(1, 7))
