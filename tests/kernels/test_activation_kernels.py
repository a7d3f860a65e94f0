"""Every way to |z|, sgn z and the activations built on them: range, zero and NaN."""

import contextlib
import copy
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from ways import (
    assert_every_way_agrees,
    channels_last,
    each_way,
    forced,
    orders,
    seeded,
    signals,
)

import pairnn
import pairnn.nn as pnn
from pairnn.nn.functional._activation import _ELEMENTWISE

F = pnn.functional
FUNCTIONS = {
    "abs": (pairnn.abs, torch.abs),
    "sgn": (pairnn.sgn, torch.sgn),
    "cardioid": (F.cardioid, lambda z: z * (1 + z.sgn().real) / 2),
    "modrelu": (lambda x: F.modrelu(x, x.new_full((1,), 0.5)), lambda z: z + z.sgn() / 2),
}
shapes = st.lists(st.sampled_from([1, 2, 3, 8, 10, 17]), min_size=2, max_size=4)


class Applying(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def both_passes(function, x, grad=None):
    x = x.clone().requires_grad_()
    y = function(x)
    y = torch.view_as_real(y) if y.is_complex() else y
    grad = torch.tensor([1.0, -2.0]) if grad is None else grad
    grad = grad if y.ndim == x.ndim else grad[..., 0]
    return y.detach(), torch.autograd.grad(y, x, grad.to(y.dtype).expand_as(y))[0]


@seeded(60)
@given(st.sampled_from(["abs", "sgn", "cardioid"]), shapes, signals, orders, orders)
def test_any_shape_and_data(name, shape, signal, order, grad_order):
    torch.manual_seed(sum(shape))
    ours, theirs = FUNCTIONS[name]
    x = order(signal([*shape, 3]))
    assert_every_way_agrees(Applying(ours), x, 1e-5, grad_order, lambda _, z: theirs(z))


@seeded(60)
@given(shapes, st.sampled_from([3, 300]), st.integers(0, 9), signals, orders, orders)
def test_modrelu_along_any_axis(shape, length, dim, signal, order, grad_order):
    torch.manual_seed(sum(shape))
    shape = [*shape[:3], length]
    dim %= len(shape)
    layer = pnn.ModReLU(shape[dim], dim=dim)
    torch.nn.init.normal_(layer.bias, 0, 0.5)

    def reference(layer, z):
        return (z.abs() + layer.bias.view(-1, *[1] * (z.ndim - dim - 1))).relu() * z.sgn()

    assert_every_way_agrees(layer, order(signal(shape)), 1e-5, grad_order, reference)


@seeded(30)
@given(shapes, st.sampled_from([3, 300]), st.integers(0, 9), st.booleans(), orders, orders)
def test_cprelu_along_any_axis(shape, length, dim, shared, order, grad_order):
    torch.manual_seed(sum(shape))
    shape = [*shape[:3], length]
    dim %= len(shape)
    layer = pnn.CPReLU(1 if shared else shape[dim], dim=dim)
    torch.nn.init.normal_(layer.weight)

    def reference(layer, z):
        a, b = layer.weight.T.reshape(2, -1, *[1] * (z.ndim - dim - 1))
        return torch.complex(
            z.real.relu() - a * (-z.real).relu(), z.imag.relu() - b * (-z.imag).relu()
        )

    assert_every_way_agrees(layer, order(torch.randn(*shape, 2)), 1e-5, grad_order, reference)


@pytest.mark.parametrize("shape", [(3, 70, 13, 11), (2, 5, 2001), (1, 130, 5, 6, 7)])
@pytest.mark.parametrize("order", [torch.clone, channels_last])
@each_way
def test_a_gradient_in_the_other_order(shape, order):
    x, grad = order(torch.randn(*shape, 2)), torch.randn(*shape, 2)
    grad = channels_last(grad) if order is torch.clone else grad
    assert torch.equal(both_passes(F.crelu, x, grad)[1], grad * (x > 0))


@each_way
def test_modrelu_sums_its_bias_gradient_over_a_long_batch():
    layer, x = pnn.ModReLU(2), torch.tensor([0.6, 0.8]).repeat(100_001, 2, 3, 1)
    layer(x).backward(0.1 * x)
    assert_close(layer.bias.grad, torch.full((2,), 30_000.3), rtol=1e-5, atol=0)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("scale", [1e-36, 1e-30, 1e-21, 1e-13, 1e-12, 1e12, 1e13, 1e20, 1e37])
@each_way
def test_the_whole_range(name, scale):
    ours, theirs = FUNCTIONS[name]
    x, grad = scale * torch.tensor([[[3.0, 4.0]]]), torch.tensor([1.0, -2.0])
    expected = both_passes(lambda x: theirs(torch.view_as_complex(x)), x.double(), grad)
    for actual, exact in zip(both_passes(ours, x, grad), expected, strict=True):
        assert_close(actual.double(), exact, rtol=1e-5, atol=0)


@pytest.mark.parametrize("name", FUNCTIONS)
@each_way
def test_zero(name):
    y, grad = both_passes(FUNCTIONS[name][0], torch.zeros(2, 19, 2))
    assert not y.any()
    assert_close(grad, torch.tensor([0.5, -1.0]).expand_as(grad) * (name == "cardioid"))


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("where", ["input", "gradient"])
@pytest.mark.parametrize("other_part", [0.0, 2.0])
@each_way
def test_nan_shows_and_stays_in_its_place(name, where, other_part):
    x, grad = torch.randn(2, 2, 19, 2)
    (x if where == "input" else grad)[1, 17] = torch.tensor([math.nan, other_part])
    expected = torch.zeros(2, 19, dtype=torch.bool)
    expected[1, 17] = True
    y, d_x = both_passes(FUNCTIONS[name][0], x, grad)
    assert torch.equal(d_x.isnan().any(-1), expected)
    assert torch.equal(y.reshape(2, 19, -1).isnan().any(-1), expected & (where == "input"))


@pytest.mark.parametrize("bias", [math.nan, -100.0, 0.5])
@pytest.mark.parametrize("incoming", [math.nan, 1.0])
@each_way
def test_modrelu_shows_nan_as_its_formula_does(bias, incoming):
    def results():
        x, b = torch.ones(2, 3, 2, requires_grad=True), torch.full((3,), bias, requires_grad=True)
        y = F.modrelu(x, b)
        return y, *torch.autograd.grad(y, (x, b), torch.full_like(y, incoming))

    actual = results()
    with forced("formula"):
        assert_close(actual, results(), equal_nan=True)
    assert actual[1].isnan().all() == math.isnan(bias + incoming)


@each_way
@pytest.mark.parametrize("order", [torch.clone, channels_last])
def test_a_large_crelu_is_torchs_relu_of_each_part(order):
    x, grad = order(torch.randn(3, 7, 31, 33, 2)), torch.randn(3, 7, 31, 33, 2)
    x[0, 0, 0, :3], grad[0, 0, 1] = torch.tensor([[math.nan], [0], [-math.inf]]), math.nan
    actual, expected = both_passes(F.crelu, x, grad), both_passes(torch.relu, x, grad)
    assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
    assert actual[0].stride() == x.stride()


def _elementwise(kind):
    layer = kind(0.1, 0.5) if kind is torch.nn.Threshold else kind()
    twins = [copy.copy(layer)] if hasattr(layer, "inplace") else []
    for twin in twins:
        twin.inplace = True
    return [layer, *twins]


@pytest.mark.parametrize(
    "real", [m for kind in (*_ELEMENTWISE, torch.nn.PReLU) for m in _elementwise(kind)], ids=repr
)
def test_split_leaves_its_input_and_output_free_to_change(real):
    x = torch.randn(3, 4, 5, 2, requires_grad=True)
    parts = torch.stack([real(part.clone()) for part in x.unbind(-1)], -1)
    expected = x + 2 * parts
    z = x.clone()
    y = pnn.Split(real)(z)
    z += y.mul_(2)
    assert_close(z, expected)
    assert_close(*(torch.autograd.grad(out.sin().sum(), x) for out in (z, expected)))


@pytest.mark.parametrize("hook", ["own", "global", "forward"])
def test_whoever_watches_a_split_module_sees_each_part(hook):
    real, shapes = torch.nn.SiLU(), []

    def watch(module, args):
        shapes.extend([args[0].shape] if module is real else [])

    with contextlib.ExitStack() as stack:
        if hook == "own":
            real.register_forward_pre_hook(watch)
        elif hook == "global":
            stack.enter_context(torch.nn.modules.module.register_module_forward_pre_hook(watch))
        else:
            real.forward = lambda x: watch(real, [x]) or x
        pnn.Split(real)(torch.randn(3, 4, 2))
    assert shapes == [(3, 4)] * 2
