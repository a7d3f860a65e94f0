"""The norms on the inputs that break obvious implementations, and their running statistics."""

import copy
import itertools
import math

import pytest
import torch
from torch.testing import assert_close
from ways import WAYS, each_way, forced

import pairnn
import pairnn.nn as pnn

MODES = ["whiten", "split", "circular"]
LAYERS = {
    "batch": lambda mode: pnn.BatchNorm2d(4, mode=mode),
    "instance": lambda mode: pnn.InstanceNorm2d(4, affine=True, mode=mode),
    "group": lambda mode: pnn.GroupNorm(2, 4, mode=mode),
    "layer": lambda mode: pnn.LayerNorm((32, 32), mode=mode),
}
SHAPE = (8, 4, 32, 32, 2)


@pytest.fixture(params=list(itertools.product(LAYERS, MODES, WAYS)), ids="-".join)
def norm(request, device):
    kind, mode, way = request.param
    with forced(way):
        yield LAYERS[kind](mode).to(device)


def both_passes(layer, x):
    x = x.to(layer.weight.device).requires_grad_()
    y = layer(x)
    y.backward(torch.randn_like(y))
    for tensor in (y, x.grad, *(p.grad for p in layer.parameters()), *layer.buffers()):
        assert tensor.isfinite().all()
    return y.detach()


def error_against_float64(layer, x):
    exact = both_passes(copy.deepcopy(layer).double(), x.double())
    return ((both_passes(layer, x) - exact).norm() / exact.norm()).item()


@pytest.mark.parametrize("phase", [math.pi / 4, 0.3, 2.0, 0.0])
@pytest.mark.parametrize("std", [30, 100, 1000])
def test_a_real_signal_with_one_phase(norm, std, phase):
    x = std * torch.randn(*SHAPE[:-1], 1) * torch.tensor([math.cos(phase), math.sin(phase)])
    assert error_against_float64(norm, x) < (0.02 if std <= 100 else math.inf)


def test_a_huge_signal_with_one_phase_stays_moderate(norm):
    x = 1e12 * torch.randn(*SHAPE[:-1], 1) * torch.tensor([0.6, 0.8])
    assert both_passes(norm, x).abs().max() < 100


def test_an_optical_field_comes_out_white(norm):
    x = 1e12 * torch.randn(SHAPE)
    assert_close(
        both_passes(norm, x).reshape(-1, 2).T.cov().cpu(), torch.eye(2) / 2, atol=0.02, rtol=0
    )


def test_gradients_of_an_optical_field_scale_with_it(norm, device):
    x, direction = torch.randn(2, *SHAPE, device=device).unbind()
    small, large = (1e3 * x).requires_grad_(), (1e12 * x).requires_grad_()
    for field in (small, large):
        norm(field).backward(direction)
    assert_close(1e12 * large.grad, 1e3 * small.grad, atol=1e-4, rtol=1e-4)


def test_a_large_mean(norm):
    assert error_against_float64(norm, 1e3 + torch.randn(SHAPE)) < 0.01


@pytest.mark.parametrize("value", [0.0, 0.1, 1234.567])
def test_a_constant_gives_zero(norm, value):
    assert both_passes(norm, torch.full(SHAPE, value)).abs().max() < 1e-6


def test_float16_takes_statistics_in_float32(norm):
    y = both_passes(norm.half(), (300 * torch.randn(SHAPE)).half())
    assert y.dtype == torch.float16
    assert y.float().square().sum(-1).mean().item() == pytest.approx(1, abs=0.01)


def moments(x, mode):
    """The mean and the unbiased variance of each channel, by torch's own estimators."""
    channels = x.movedim(1, 0).flatten(1, -2)
    variance = {
        "whiten": torch.stack([c.T.cov() for c in channels]),
        "split": channels.var(1),
        "circular": torch.view_as_complex(channels.contiguous()).var(1),
    }
    return channels.mean(1), variance[mode]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("momentum", [0.3, None])
@each_way
def test_running_statistics(mode, momentum, device):
    layer = pnn.BatchNorm1d(3, momentum=momentum, mode=mode).to(device)
    mean, variance = layer.running_mean.clone(), layer.running_var.clone()
    for step in (1, 2, 3):
        x = step + torch.randn(4, 3, 5, 2, device=device) @ torch.randn(2, 2, device=device)
        layer(x)
        batch_mean, batch_variance = moments(x, mode)
        mean = mean.lerp(batch_mean, momentum or 1 / step)
        variance = variance.lerp(batch_variance, momentum or 1 / step)
    assert_close((layer.running_mean, layer.running_var), (mean, variance))
    assert layer.num_batches_tracked == 3


@pytest.mark.parametrize("mode", MODES)
@each_way
def test_instance_norm_tracks_the_average_sample(mode):
    layer = pnn.InstanceNorm1d(3, momentum=1.0, track_running_stats=True, mode=mode)
    x = torch.randn(2, 3, 9, 2)
    layer(x)
    (m0, v0), (m1, v1) = moments(x[:1], mode), moments(x[1:], mode)
    assert_close((layer.running_mean, layer.running_var), ((m0 + m1) / 2, (v0 + v1) / 2))


@pytest.mark.parametrize("mode", MODES)
def test_a_fresh_layer_in_eval_mode_is_the_identity(mode):
    x = torch.randn(2, 3, 2)
    assert_close(pnn.BatchNorm1d(3, mode=mode).eval()(x), x, atol=1e-4, rtol=1e-4)


def test_one_value_per_channel_is_refused_and_changes_nothing():
    layer = pnn.BatchNorm2d(3)
    before = copy.deepcopy(layer.state_dict())
    with pytest.raises(ValueError, match="Expected more than 1 value per channel"):
        layer(torch.randn(1, 3, 1, 1, 2))
    assert_close(layer.state_dict(), before)
    assert layer.eval()(torch.randn(1, 3, 1, 1, 2)).isfinite().all()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("bad", [math.nan, math.inf])
@each_way
def test_a_batch_that_is_not_finite_does_not_poison_the_statistics(mode, bad):
    layer, x = pnn.BatchNorm1d(3, mode=mode), torch.randn(8, 3, 2)
    before = copy.deepcopy(layer)
    x[2, 1, 0] = bad
    layer(x)
    assert_close(layer.running_mean[1], before.running_mean[1])
    assert_close(layer.running_var[1], before.running_var[1])
    assert all(buffer.isfinite().all() for buffer in layer.buffers())


HALVED = {
    "cast": lambda build, dtype: build().to(dtype),
    "built": lambda build, dtype: build(dtype=dtype),
}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("how", HALVED)
@pytest.mark.parametrize(
    "kind", [pnn.BatchNorm1d, pnn.InstanceNorm1d, pnn.MagnitudeBatchNorm1d, pnn.SyncBatchNorm]
)
@each_way
def test_running_statistics_of_a_half_precision_norm_keep_moving(kind, how, dtype):
    def build(**options):
        return kind(2, momentum=0.002, track_running_stats=True, **options)

    layer, exact = HALVED[how](build, dtype), build().double()
    x = (3000 * torch.randn(4, 2, 16, 2) + 500).to(dtype)  # the variance is beyond float16
    for _ in range(20):
        layer(x), exact(x.double())
    for name in ("running_mean", "running_var"):
        assert_close(getattr(layer, name), getattr(exact, name).float(), rtol=2e-3, atol=0.1)
    assert layer.eval()(x).dtype == dtype


@pytest.mark.parametrize("assign", [False, True])
def test_statistics_are_not_rounded_by_a_cast_and_load_from_half_precision(assign):
    layer = pnn.BatchNorm1d(2)
    layer(torch.randn(8, 2, 2))
    mean = layer.running_mean.clone()
    assert torch.equal(layer.bfloat16().running_mean, mean)
    stored = {k: x.bfloat16() if x.ndim else x for k, x in layer.state_dict().items()}
    layer.load_state_dict(stored, assign=assign)
    assert_close(layer.running_mean, mean.bfloat16().float(), rtol=0, atol=0)


@pytest.mark.parametrize(
    "build",
    [
        lambda: pnn.BatchNorm1d(4),
        lambda: pnn.GroupNorm(2, 4, mode="whiten"),
        lambda: pnn.LayerNorm(64, mode="whiten"),
    ],
)
@each_way
def test_whitening_a_signal_of_one_phase_has_the_gradient_of_float64(build):
    x, grad = 100 * torch.randn(8, 4, 64, 1) * torch.tensor([0.6, 0.8]), torch.randn(8, 4, 64, 2)

    def slope(x):
        return torch.autograd.grad(build().to(x.dtype)(x.requires_grad_()), x, grad.to(x.dtype))[0]

    expected = slope(x.double())
    assert (slope(x) - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize("std", [100, 1e4])
@pytest.mark.parametrize("kind", ["batch", "layer"])
@each_way
def test_whitening_one_phase_at_any_scale_and_in_a_trace(kind, std):
    x, grad = std * torch.randn(64, 1, 1) * torch.tensor([0.6, 0.8]), torch.randn(64, 1, 2)
    norm = pnn.LayerNorm((64, 1), mode="whiten")
    norm = pnn.BatchNorm1d(1, track_running_stats=False) if kind == "batch" else norm

    def by_svd(x):  # it never forms the covariance
        U, S, Vh = torch.linalg.svd((x - x.mean(0))[:, 0], full_matrices=False)
        return (U * S * (2 * (S * S / 64 + 1e-5)).rsqrt() @ Vh)[:, None]

    def error(function):
        actual = torch.autograd.grad(function(x.requires_grad_()), x, grad)[0]
        return (actual - expected).norm() / expected.norm()

    expected = torch.func.vjp(by_svd, x.double())[1](grad.double())[0]
    assert error(norm) < 1e-4
    # In float32 alone, the error is that of moving the input by its last bit.
    assert error(lambda x: torch.vmap(norm)(x[None])[0]) < 3e-6 * std


def test_state_has_torchs_keys_and_the_documented_shapes():
    for mode, tail in (("whiten", (2, 2)), ("split", (2,)), ("circular", ())):
        state = pnn.BatchNorm2d(5, mode=mode).state_dict()
        assert list(state) == list(torch.nn.BatchNorm2d(5).state_dict())
        assert [tuple(t.shape) for t in state.values()] == [
            (5, *tail),
            (5, 2),
            (5, 2),
            (5, *tail),
            (),
        ]


WITH_CRELU = {
    "batch": lambda **options: pnn.BatchNorm2d(6, **options),
    "batch in eval mode": lambda **options: pnn.BatchNorm2d(6, **options).eval(),
    "synced": lambda **options: pnn.SyncBatchNorm.convert_sync_batchnorm(
        pnn.BatchNorm2d(6, **options)
    ),
    "instance": lambda **options: pnn.InstanceNorm2d(6, affine=True, **options),
    "group": lambda **options: pnn.GroupNorm(2, 6, **options),
}


@pytest.mark.parametrize("kind", WITH_CRELU)
@pytest.mark.parametrize("size", [(3, 5), (17, 19)], ids=str)
@pytest.mark.parametrize("create_graph", [False, True])
@each_way
def test_crelu_is_the_two_layers_in_a_row(kind, size, create_graph):
    fused, plain = WITH_CRELU[kind](crelu=True), WITH_CRELU[kind]().double()
    for p in fused.parameters():
        torch.nn.init.normal_(p)
    plain.load_state_dict(fused.state_dict())
    x, grad = torch.randn(2, 3, 6, *size, 2)

    def results(layer, then, x):
        y = then(layer(x.requires_grad_()))
        wanted = [x, *layer.parameters()]
        grads = torch.autograd.grad(y, wanted, grad.to(y.dtype), create_graph=create_graph)
        return y, *grads, *layer.buffers()

    actual, expected = results(fused, torch.clone, x), results(plain, torch.relu, x.double())
    assert_close(actual, expected, check_dtype=False, atol=5e-5, rtol=1e-5)


@pytest.mark.parametrize("kind", WITH_CRELU)
@each_way
def test_crelu_shows_nan_and_has_no_slope_at_zero(kind):
    layer, x = WITH_CRELU[kind](crelu=True), torch.zeros(2, 6, 3, 3, 2, requires_grad=True)
    layer(x).sum().backward()
    assert not x.grad.any()
    assert layer(torch.full_like(x, math.nan)).isnan().all()


def test_folding_into_a_convolution_keeps_the_crelu():
    conv, norm = pnn.Conv2d(2, 3, 3), pnn.BatchNorm2d(3, crelu=True).eval()
    x = torch.randn(1, 2, 5, 5, 2)
    assert_close(pnn.utils.fuse_conv_bn(conv, norm)(x), norm(conv(x)))


def test_circular_norms_are_phase_equivariant():
    x, layer = torch.randn(4, 6, 5, 2), pnn.GroupNorm(2, 6)
    assert_close(layer(pairnn.mul(x, 0.6 + 0.8j)), pairnn.mul(layer(x), 0.6 + 0.8j))


@pytest.mark.parametrize("norm", [pnn.functional.layer_norm, pnn.functional.rms_norm])
def test_a_functional_asks_for_its_shape_as_a_tuple(norm):
    with pytest.raises(TypeError, match=r"such as \(3,\)"):
        norm(torch.ones(2, 3, 2), 3)
