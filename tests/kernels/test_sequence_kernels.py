"""Every way to the GRU and the scans, against loops over the steps in complex128."""

import math
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch.utils import checkpoint
from ways import WAYS, each_way, forced, orders, relative_error, seeded

import pairnn.nn as pnn
import pairnn.nn.functional as F
from pairnn._kernels import library
from pairnn._kernels.scan import selective_scan
from pairnn.nn.functional._state_space import _selective_scan

native = torch.view_as_complex
widths = st.sampled_from([1, 3, 8, 16, 21, 72])


def both_passes(function, tensors, grads):
    leaves = [x.detach().requires_grad_() for x in tensors]
    outputs = function(*leaves)
    return [*outputs, *torch.autograd.grad(outputs, leaves, grads)]


def assert_agrees(function, loop, tensors, threads=1, tolerance=1e-5):
    """Both take these tensors. The loop gets them in float64, and gives complex results."""

    def reference(*wide):
        return [torch.view_as_real(z) for z in loop(*wide)]

    wide = [x.double().clone(memory_format=torch.contiguous_format) for x in tensors]
    grads = [torch.randn(y.shape) for y in reference(*wide)]
    expected, before = (
        both_passes(reference, wide, [g.double() for g in grads]),
        torch.get_num_threads(),
    )
    torch.set_num_threads(threads)
    try:
        for way in WAYS:
            with forced(way), library.watch() as names:
                results = both_passes(function, tensors, grads)
            assert bool(names) == (way in library.variants)
            for index, (ours, theirs) in enumerate(zip(results, expected, strict=True)):
                assert relative_error(ours, theirs) <= tolerance, (way, index)
    finally:
        torch.set_num_threads(before)


def gru_loop(x, h, w_ih, w_hh, b_ih=0, b_hh=0):
    outputs = []
    for step in x:
        (xr, xu, xn), (hr, hu, hn) = (
            z.chunk(3, -1) for z in (step @ w_ih.T + b_ih, h @ w_hh.T + b_hh)
        )
        reset, update = ((z.real + z.imag).sigmoid() for z in (xr + hr, xu + hu))
        new = native(torch.view_as_real(xn + reset * hn).tanh())
        outputs.append(h := (1 - update) * new + update * h)
    return torch.stack(outputs), h


def gru_weights(features, width, biases=True):
    shapes = [(3 * width, features), (3 * width, width), *[(3 * width,)] * 2 * biases]
    return [torch.randn(*shape, 2) / (2 * width) ** 0.5 for shape in shapes]


@seeded(20)
@given(widths, st.sampled_from([1, 2, 7, 13]), st.sampled_from([1, 2, 25]), st.booleans(), orders)
def test_gru_in_both_directions(width, batch, steps, biases, order):
    torch.manual_seed(width + batch)
    x, h = order(torch.randn(steps, batch, 3, 2)), order(torch.randn(2, batch, width, 2))
    weights = [w for _ in range(2) for w in gru_weights(3, width, biases)]

    def loop(*tensors):
        (x, h, *params), count = map(native, tensors), len(weights) // 2
        forth, last = gru_loop(x, h[0], *params[:count])
        back, first = gru_loop(x.flip(0), h[1], *params[count:])
        return torch.cat((forth, back.flip(0)), -1), torch.stack((last, first))

    def ours(x, h, *params):
        return F.gru(x, h, params, biases, bidirectional=True)

    assert_agrees(ours, loop, [x, h, *weights], threads=3)


@pytest.mark.parametrize("scale", [1e-30, 1e-6, 1e-2, 30, 1e4, 1e30])
@each_way
def test_gru_keeps_its_accuracy_from_tiny_to_saturated(scale):
    torch.manual_seed(0)
    x, weights = scale * torch.randn(2, 50, 1, 2), gru_weights(1, 9, biases=False)
    expected = gru_loop(*[native(t.double()) for t in (x, torch.zeros(50, 9, 2), *weights)])[0]
    assert relative_error(native(F.gru(x, None, weights, False)[0]), expected) < 1e-5


@each_way
def test_gru_keeps_real_data_real_and_nan_in_its_future():
    real = torch.tensor([1.0, 0.0])
    x, weights = torch.randn(6, 5, 3, 2) * real, [w * real for w in gru_weights(3, 11)]
    assert not F.gru(x, None, weights)[0][..., 1].any()
    x[4, 2, 0, 0], spoilt = math.nan, torch.zeros(6, 5, 11, 2, dtype=torch.bool)
    spoilt[4:, 2] = True
    assert torch.equal(F.gru(x, None, weights)[0].isnan(), spoilt)


@seeded(40)
@given(st.lists(st.sampled_from([1, 2, 5, 19, 50]), min_size=1, max_size=3), orders, st.data())
def test_scan_along_any_axis_with_any_broadcast(shape, order, data):
    torch.manual_seed(sum(shape))
    dim = data.draw(st.integers(0, len(shape) - 1))

    def broadcast(sizes):
        return [data.draw(st.sampled_from([n, 1])) for n in sizes][data.draw(st.integers(0, 1)) :]

    decay = torch.randn(*broadcast(shape), 2) / 2
    initial = torch.randn(*broadcast(shape[:dim] + shape[dim + 1 :]), 2)

    def loop(a, x, h):
        a, x, h, states = native(a).expand(shape), native(x), native(h), []
        for t in range(shape[dim]):
            states.append(h := a.select(dim, t) * h + x.select(dim, t))
        return [torch.stack(states, dim)]

    def ours(a, x, h):
        return [F.linear_scan(a, x, dim, h)]

    decay = decay / decay.norm(dim=-1, keepdim=True).clamp_min(1)
    assert_agrees(ours, loop, [decay, order(torch.randn(*shape, 2)), initial], threads=3)


@each_way
def test_a_long_running_sum_does_not_drift():
    x = torch.tensor([0.1, -0.7]).expand(200_000, 2)
    expected = x.double().cumsum(0)
    assert_close(F.linear_scan(torch.tensor([1.0, 0.0]), x).double(), expected, rtol=1e-6, atol=0)


def selective_loop(step, *pairs):
    (A, u, B, C, h), outputs = map(native, pairs), []
    for t in range(len(step)):
        h = (step[t, ..., None] * A).exp() * h + u[t, ..., None] * B[t, :, None]
        outputs.append((C[t, :, None] * h).sum(-1))
    return torch.stack(outputs), h


def selective(*tensors):
    return selective_scan(_selective_scan, *tensors)


@seeded(20)
@given(widths, st.sampled_from([1, 5, 16]), st.integers(1, 3), st.sampled_from([1, 32, 70]), orders)
def test_selective_scan(features, states, batch, steps, order):
    torch.manual_seed(features + steps)
    A = torch.stack((-torch.rand(features, states), 10 * torch.randn(features, states)), -1)
    shapes = (steps, batch, features), *[(steps, batch, states)] * 2, (batch, features, states)
    tensors = [torch.rand(steps, batch, features), A, *[torch.randn(*s, 2) for s in shapes]]
    assert_agrees(selective, selective_loop, [order(x) for x in tensors], threads=4)


@each_way
def test_the_selective_decay_at_every_size_and_phase():
    sizes = torch.cat((torch.linspace(-80, 80, 999), torch.tensor([-1e30, -2000, 0])))
    phases = torch.logspace(-8, 4, len(sizes))[torch.randperm(len(sizes))]
    A = torch.stack((sizes, phases * torch.randn(len(sizes)).sign()), -1)
    one, zero = torch.tensor([1.0, 0.0]).expand(1, len(A), 1, 2), torch.zeros(1, 1, len(A), 2)
    y, _ = selective(torch.ones(1, 1, len(A)), A[:, None], zero, one[:, :1], one[:, :1], one)
    assert_close(native(y[0, 0].double()), native(A.double()).exp(), rtol=1e-6, atol=0)


@each_way
@pytest.mark.parametrize("create_graph", [False, True])
def test_the_first_decay_is_no_part_of_the_inputs_gradient(create_graph):
    decay, x = torch.tensor([0.5, 0.0]).repeat(4, 1), torch.randn(4, 2, requires_grad=True)
    decay[0] = math.nan
    (grad,) = torch.autograd.grad(F.linear_scan(decay, x), x, torch.ones(4, 2), None, create_graph)
    assert grad[:, 0].tolist() == [1.875, 1.75, 1.5, 1]


@each_way
@pytest.mark.parametrize("kind", [pnn.GRU, pnn.LSTM, pnn.RNN])
@pytest.mark.parametrize("width", [4, 260])
def test_selective_checkpointing_that_keeps_the_products(kind, width):
    layer, x = kind(3, width), torch.randn(4, 2, 3, 2, requires_grad=True)
    kept = [torch.ops.aten.mm.default, torch.ops.aten.addmm.default]
    contexts = partial(checkpoint.create_selective_checkpoint_contexts, kept)
    y = checkpoint.checkpoint(layer, x, use_reentrant=False, context_fn=contexts)[0]
    actual, expected = (torch.autograd.grad(y.sin().sum(), x)[0] for y in (y, layer(x)[0]))
    assert relative_error(actual, expected) < 1e-5
