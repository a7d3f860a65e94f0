"""The linear scan and the state-space layers: long sequences, pieces, starting values, learning."""

import math
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from scipy import signal
from torch.nn import functional as F
from torch.testing import assert_close

import pairnn
from pairnn import nn as pnn
from pairnn._kernels.scan import selective_composed
from pairnn.nn.functional import linear_scan
from pairnn.testing import check, table

LONG = 16_384
names = pytest.mark.parametrize("name", ["LRU", "S4D", "SelectiveSSM"])
kinds = pytest.mark.parametrize("pair_input", [True, False])
ways = pytest.mark.parametrize("way", [nullcontext, pairnn.real_only])


def exact(x):
    return pairnn.to_complex(x.detach().cpu().double()).numpy()


def error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def hum(features):
    """Two tones on an offset, with a pause: errors add up on this where on noise they cancel."""
    t = torch.arange(LONG)[:, None] + 100.0 * torch.arange(features)
    wave = 0.3 + torch.sin(0.01 * t) + 0.5 * torch.sin(0.7 * t)
    wave[5000:9000] = 0
    return pairnn.complex(wave, wave.roll(50, 0))


def steps(a, x):
    """The recurrence in complex128, one step at a time."""
    h, states = 0, np.empty_like(x)
    for t, factor in enumerate(np.broadcast_to(a, x.shape)):
        states[t] = h = factor * h + x[t]
    return states


@ways
@pytest.mark.parametrize("magnitude", [0.0, 0.5, 0.999, 0.99999, 1.0])
def test_a_long_scan_is_a_recursive_filter(magnitude, way):
    decay, x = pairnn.polar(torch.full((3,), magnitude), torch.tensor([0, 0.01, 2])), hum(3)
    with way():
        states = exact(linear_scan(decay, x))
    for k, a in enumerate(exact(decay)):
        assert error(states[:, k], signal.lfilter([1], [1, -a], exact(x)[:, k])) < 1e-5


@ways
def test_a_long_scan_with_changing_decays_near_one(way, device):
    decay = pairnn.polar(1 - 1e-4 * torch.rand(LONG, 3), 0.02 * torch.rand(LONG, 3))
    decay[12_000] = 0
    with way():
        states = exact(linear_scan(decay.to(device), hum(3).to(device)))
    assert error(states, steps(exact(decay), exact(hum(3)))) < 5e-5  # 10,000 rounded products
    assert (states[12_000] == exact(hum(3))[12_000]).all()


@ways
@pytest.mark.parametrize("constant", [True, False])
def test_the_scan_and_its_gradients_at_every_short_length(constant, way):
    for length in range(1, 19):
        shapes = (1 if constant else length, 2, 2), (length, 2, 2), (2, 2)
        given = [(0.5 * torch.randn(shape).double()).requires_grad_() for shape in shapes]
        a, x, h = map(torch.view_as_complex, given)
        expected = torch.view_as_real(
            torch.stack([h := a[t % len(a)] * h + x[t] for t in range(length)])
        )
        with way():
            actual = linear_scan(given[0], given[1], initial=given[2])
        grad = torch.randn_like(actual)
        assert_close(actual, expected)
        assert_close(*[torch.autograd.grad(y, given, grad) for y in (actual, expected)])


def test_a_scan_does_not_let_the_future_spoil_the_past():
    x = pairnn.randn(40, 2)
    x[25] = math.nan
    assert linear_scan(pairnn.full((2,), 0.9j), x)[:25].isfinite().all()


def test_a_scan_of_no_steps_is_empty():
    assert linear_scan(pairnn.ones(3), pairnn.ones(0, 3)).shape == (0, 3, 2)


def slow(name, **options):
    """A layer whose states remember for thousands of steps."""
    if name == "LRU":
        return pnn.LRU(2, 4, 0.9999, 0.99999, **options)
    return getattr(pnn, name)(2, 4, 1e-4, 1e-3, **options)


def stepwise(m, x):
    """The layer's formula on `(L, features)`, in complex128."""
    p = {name: value.detach().double().numpy() for name, value in m.named_parameters()}
    if isinstance(m, pnn.LRU):
        a = np.exp(-np.exp(p["log_damping"]) + 1j * np.exp(p["log_frequency"]))
        return steps(a, np.exp(p["log_gain"]) * (x @ exact(m.B).T)) @ exact(m.C).T + p["D"] * x
    A = -np.exp(p["log_damping"]) + 1j * p["frequency"]
    if isinstance(m, pnn.S4D):
        a = np.exp(np.exp(p["log_step"])[:, None] * A)
        return (exact(m.C) * steps(a, (a - 1) / A * x[..., None])).sum(-1) + p["D"] * x
    dt = np.logaddexp(0, (x @ exact(m.step_down).T).real @ p["step_up"].T + p["step_bias"])
    B, C = [(x @ exact(weight).T)[:, None] for weight in (m.B, m.C)]
    return (C * steps(np.exp(dt[..., None] * A), (dt * x)[..., None] * B)).sum(-1) + p["D"] * x


@names
@pytest.mark.parametrize(("dtype", "allowed"), [(torch.float64, 1e-10), (torch.float32, 2e-3)])
def test_the_parallel_form_equals_the_steps_on_a_long_sequence(name, dtype, allowed):
    """In float32, rounding a decay by 1e-7 is an error of that much for each step remembered."""
    layer, x = slow(name, dtype=dtype), hum(2).to(dtype)
    torch.nn.init.zeros_(layer.D)  # or the input itself would be most of the output
    assert error(exact(layer(x)[0]), stepwise(layer, exact(x))) < allowed


@names
@kinds
def test_pieces_of_a_long_sequence_equal_the_whole(name, pair_input, device):
    layer = slow(name, pair_input=pair_input, batch_first=True, device=device)
    torch.nn.init.zeros_(layer.D)
    x = (hum(2) if pair_input else hum(2)[..., 0])[None].to(device)
    h, outputs = None, []
    for piece in x.split([1, 1, 31, 32, 33, 5000, LONG - 5098], dim=1):
        y, h = layer(piece, h)
        outputs.append(y)
    for actual, expected in zip((torch.cat(outputs, 1), h), layer(x), strict=True):
        assert (actual - expected).norm() < 1e-4 * expected.norm()


def test_the_selective_scan_hands_its_gradient_from_block_to_block(monkeypatch):
    monkeypatch.setattr(selective_composed, "CPU_BLOCK", 1)
    record = table()["nn.SelectiveSSM"]
    sample = pairnn.testing.built(2, 3, 0.1, 0.3)
    sample = sample(pairnn.testing.pair(17, 2, 2), pairnn.testing.pair(1, 2, 2, 3))
    longer = pairnn.testing.Record(record.name, record.target, record.reference, [sample])
    check(longer, "values", "gradients", dtype=torch.float32)


def test_the_selective_layer_does_not_store_its_states():
    layer, x, saved = pnn.SelectiveSSM(16, 32), pairnn.randn(500, 16), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.numel()), lambda _: x):
        layer(x)
    assert sum(saved) < 500 * 16 * 32


@kinds
def test_s4d_is_scipys_zero_order_hold(pair_input):
    layer = pnn.S4D(1, 3, 0.05, 0.1, pair_input=pair_input).requires_grad_(False)
    layer.C[..., 1] *= not pair_input  # SciPy's system is real, and gives the real part
    x = torch.randn(100, 1)
    y = layer(pairnn.from_real(x))[0][..., 0] if pair_input else layer(x)[0]
    expected = layer.D.item() * x.numpy()
    for n, (re, im) in enumerate(layer.C[0].tolist()):
        A = np.array([[-0.5, -math.pi * n], [math.pi * n, -0.5]])
        C = np.array([[re, -im]]) * (1 if pair_input else 2)
        system = A, np.array([[1.0], [0.0]]), C, np.zeros((1, 1))
        sampled = signal.cont2discrete(system, layer.log_step.exp().item(), "zoh")
        expected = expected + signal.dlsim(sampled, np.append(x, 0))[1][1:]  # y reads the new state
    assert error(y.numpy(), expected) < 1e-5


@kinds
def test_an_lru_starts_on_its_ring_and_keeps_the_power_of_noise(pair_input):
    layer = pnn.LRU(32, 256, 0.6, 0.99, 1.5, pair_input=pair_input).requires_grad_(False)
    magnitude, phase = (-layer.log_damping.exp()).exp(), layer.log_frequency.exp()
    assert 0.6 <= magnitude.min() < 0.63
    assert 0.98 < magnitude.max() <= 0.99
    assert 0 < phase.min() < 0.1
    assert 1.4 < phase.max() <= 1.5
    layer.D.zero_()
    y = layer(pairnn.randn(1000, 32) if pair_input else torch.randn(1000, 32))[0]
    assert y.square().sum().item() / (1000 * 32) == pytest.approx(1, rel=0.15)


@pytest.mark.parametrize("radius", [0.0, 1.0])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_lru_is_finite_at_the_edges_of_the_disc(radius, dtype):
    layer = pnn.LRU(2, 4, radius, radius, dtype=dtype)
    layer(pairnn.randn(50, 2, dtype=dtype))[0].sum().backward()
    assert all(p.isfinite().all() and p.grad.isfinite().all() for p in layer.parameters())


def test_the_steps_start_in_their_range():
    s4d, selective = pnn.S4D(500, 1, 0.01, 0.2), pnn.SelectiveSSM(500, 1, 0.01, 0.2)
    for dt in (s4d.log_step.exp(), F.softplus(selective.step_bias)):
        assert 0.0099 < dt.min() < 0.011
        assert 0.18 < dt.max() < 0.201


@names
@kinds
def test_autocast_keeps_a_long_memory(name, pair_input):
    layer = slow(name, pair_input=pair_input)
    torch.nn.init.zeros_(layer.D)
    x = hum(2) if pair_input else hum(2)[..., 0]
    with torch.autocast("cpu", torch.bfloat16):
        first, h = layer(x[:3000].bfloat16())
        second, h = layer(x[3000:4500].bfloat16(), h)
    assert h.dtype == torch.float32
    expected = layer(x[:4500])[0]
    assert (torch.cat((first, second)) - expected).norm() < 0.03 * expected.norm()


@names
def test_complex_tensors_go_in_and_come_out(name):
    layer, x = getattr(pnn, name)(3, 4), pairnn.randn(5, 2, 3)
    h = layer(x)[1]
    expected = [pairnn.to_complex(each) for each in layer(x, h)]
    assert_close(list(layer(pairnn.to_complex(x), pairnn.to_complex(h))), expected)


@names
def test_the_state_does_not_hold_the_whole_history(name):
    h = getattr(pnn, name)(3, 4)(pairnn.randn(200, 2, 3))[1]
    assert h.untyped_storage().nbytes() == h.nbytes


@pytest.mark.slow
def test_an_lru_learns_to_copy_across_500_steps():
    from benchmarks.sequences import accuracy, copiers, train_copier

    model = copiers()["LRU", 500]()
    train_copier(model, 500, 0.03, 300)
    assert accuracy(model, 500) > 0.99


X = torch.ones(5, 2, 3, 2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: pnn.LRU(3, 0), ValueError, "`state_size`.*got 0"),
        (lambda: pnn.LRU(3, 4, r_max=1.1), ValueError, "`r_max`.*got 1.1"),
        (lambda: pnn.LRU(3, 4, r_max=0.5), ValueError, "`r_min`.*0.5, but got 0.9"),
        (lambda: pnn.LRU(3, 4, max_phase=0), ValueError, "`max_phase`"),
        (lambda: pnn.S4D(3, dt_min=0), ValueError, "`dt_min`"),
        (lambda: pnn.S4D(3, dt_min=0.5), ValueError, "`dt_max`.*0.5"),
        (lambda: pnn.SelectiveSSM(3, dt_rank=0), ValueError, "`dt_rank`"),
        (lambda: pnn.LRU(3, 4)(X[..., 0]), ValueError, "pair_input=False"),
        (lambda: pnn.LRU(2, 4)(X[:, :, 0].repeat(1, 2, 1)), ValueError, "2 features.*pair_input"),
        (lambda: pnn.S4D(3, pair_input=False)(X), ValueError, "True for pair tensors"),
        (lambda: pnn.S4D(3, pair_input=False)(pairnn.to_complex(X)), TypeError, "pair_input=True"),
        (lambda: pnn.S4D(3)(X[:0]), ValueError, "length.*got 0"),
        (lambda: pnn.S4D(3)(X.double()), TypeError, "float64"),
        (lambda: pnn.LRU(3, 4)(X, torch.ones(2, 4, 2)), ValueError, r"shape \(1, 2, 4, 2\)"),
        (lambda: linear_scan(X[:4], X), ValueError, "`decay` must broadcast"),
        (lambda: linear_scan(X, X[0]), ValueError, "`decay` must broadcast"),
        (lambda: linear_scan(X, X, initial=X), ValueError, r"`initial`.*\(2, 3\)"),
        (lambda: linear_scan(X, X, 3), IndexError, "linear_scan"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()
