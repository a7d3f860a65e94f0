"""Every algorithm of the convolutions, on every instruction set, against complex128."""

import numpy as np
import pytest
import torch
from convolutions import both_passes, complex128, forced, layer, layers
from hypothesis import given
from hypothesis import strategies as st
from ways import seeded

import pairnn.nn.functional as F
from pairnn._kernels import library
from pairnn._kernels.conv import choice

ALGORITHMS = ["conv_direct", "conv_depthwise", "conv_narrow", "conv_tiled"]
variants = pytest.mark.parametrize("variant", library.variants)


def mostly_empty(x):
    return x * (torch.rand(x.shape[0], 1, *x.shape[2:-1], 1) < 0.05)


def k_space(x):
    """A peak at the centre, and a fall by the third power of the distance."""
    axes = torch.meshgrid(*(torch.arange(n) - (n - 1) / 2 for n in x.shape[2:-1]), indexing="ij")
    return x * 1e6 / (1 + torch.stack(axes).square().sum(0)).unsqueeze(-1) ** 1.5


DATA = {
    "noise": lambda x: x,
    "mostly empty": mostly_empty,
    "one phase": lambda x: x[..., :1].abs() * torch.tensor([0.8, 0.6]) + 1e-3 * x,
    "large offset": lambda x: x + 1e4,
    "k-space": k_space,
    "optical": lambda x: x * 1e12,
}


def assert_agrees(function, tensors, shape_grad=lambda g: g, wanted=(True,) * 3, tolerance=1e-5):
    """Values and gradients are close in norm, and exactly zero where only zeros were summed."""
    exact = [complex128(x) for x in tensors]
    grad = shape_grad(torch.randn(*function(*exact).shape, 2)).to(tensors[0].dtype)
    expected = both_passes(function, exact, complex128(grad), wanted)
    # A result of a few values may cancel by chance, so its size is at least that of its terms.
    *squares, square_grad = (z.abs().square() + 0j for z in (*exact, complex128(grad)))
    powers = both_passes(function, squares, square_grad, wanted)
    actual = both_passes(function, tensors, grad, wanted)
    for ours, theirs, power in zip(actual, expected, powers, strict=True):
        ours = complex128(ours)
        assert (ours - theirs).norm() <= tolerance * max(theirs.norm(), power.real.sum().sqrt())
        assert not ours[theirs == 0].any()


@variants
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_random_shapes_and_data(algorithm, variant):
    examples = seeded(80 if algorithm == "conv_tiled" else 15)
    examples(given(st.data())(check_random_layer))(algorithm, variant)


def check_random_layer(algorithm, variant, data):
    torch.manual_seed(seed := data.draw(st.integers(0, 1000)))
    function = data.draw(layers(algorithm))
    kind = data.draw(st.sampled_from(list(DATA)))
    x, weight, bias = function.tensors()
    x, bias = DATA[kind](x), bias * data.draw(st.booleans())
    if data.draw(st.booleans()):
        x = x.movedim(1, -2).contiguous().movedim(-2, 1)
    wanted = data.draw(st.sampled_from([(True,) * 3, (False, True, False), (True, False, False)]))
    shape_grad = DATA["noise" if kind == "large offset" else kind]
    with forced(algorithm, variant, data.draw(st.integers(1, 4)), seed) as names:
        assert_agrees(function, (x, weight, bias), shape_grad, wanted)
    assert names[:2] == [algorithm] * 2


@variants
@pytest.mark.parametrize("points", choice.POINTS)
@pytest.mark.parametrize("axis", [0, 1])
def test_each_rule_with_its_shortest_and_longest_filter(points, axis, variant):
    order = slice(None, None, 1 if axis else -1)
    for taps in 2, 3, points - 2, points - 1:
        function = layer(9, 9, (2, taps)[order], (5, 2 * points + 1)[order], 1)
        cuts = (choice.Cut(), *(choice.Cut(4), choice.Cut(points))[order])
        with forced(cuts, variant):
            assert_agrees(function, function.tensors(), tolerance=2e-6)


BLOCKED = {
    "filters kept": ((6, 6), layer(64, 50, (3, 3), (30, 29), 4, padding=1)),
    "filters by blocks": ((6, 6), layer(130, 150, (3, 3), (8, 8), 5, padding=1)),
    "filters by blocks, many runs": ((6, 6), layer(130, 90, (3, 3), (3, 4), 210)),
    "deep windows": ("conv_direct", layer(70, 72, (3, 3), (15, 14), 5, stride=2, padding=1)),
    "wide phases": ("conv_direct", layer(40, 70, (4, 3), (9, 8), 3, True, stride=2)),
    "phases of the source": ((8, 6), layer(70, 72, (5, 2), (33, 20), 3, stride=(2, 1), padding=2)),
    "phases of the target": ((10, 8), layer(44, 76, (7, 5), (9, 14), 2, True, stride=2, padding=2)),
    "phases of a few channels": ((6, 6), layer(5, 3, (4, 4), (99, 90), 3, stride=2, padding=1)),
    "segments": ((34,), layer(9, 10, (251,), (3000,), stride=2)),
    "few targets": ("conv_narrow", layer(70, 2, (7, 5), (19, 20), 2, True, stride=2)),
    "wide groups": ((18,), layer(40, 36, (9,), (500,), groups=2, padding=4)),
    "volume": ((6, 6, 6), layer(10, 20, (3, 3, 3), (13, 14, 17), 3, padding=1)),
}


@variants
@pytest.mark.parametrize("name", BLOCKED)
def test_layers_of_several_blocks_repeat_bit_for_bit(name, variant):
    (algorithm, function), threads = BLOCKED[name], 6 if variant == "avx2" else 2
    tensors = function.tensors()
    with forced(algorithm, variant, threads):
        assert_agrees(function, tensors, tolerance=2e-6)
        grad = torch.randn_like(function(*tensors))
        first, second = (both_passes(function, tensors, grad, [True] * 3) for _ in range(2))
    assert all(map(torch.equal, first, second))


@variants
@pytest.mark.parametrize(
    ("algorithm", "function"),
    [
        ("conv_direct", layer(1, 2, (2,), (1 << 19,))),
        ("conv_depthwise", layer(1, 1, (2,), (1 << 18,), groups=2)),
        ((6, 6), layer(1, 1, (3, 3), (511, 513))),
    ],
)
def test_long_sums_of_one_phase(algorithm, function, variant):
    x, weight, bias = function.tensors()
    with forced(algorithm, variant):
        assert_agrees(function, (0.7 + 0 * x, weight, bias), lambda g: 0.3 + 0 * g)


@pytest.mark.slow
@pytest.mark.skipif(not library.variants, reason="only the kernels leave the input's pages alone")
@pytest.mark.parametrize(
    ("algorithm", "function"),
    [
        ("conv_direct", layer(64, 2, (3, 3), (64, 64), 1, stride=16)),
        ("conv_depthwise", layer(1, 1, (3, 3), (64, 64), 1, stride=16, groups=64)),
        ((6, 6), layer(64, 1, (3, 3), (64, 64), 1)),
    ],
)
def test_an_input_past_two_to_the_31_floats(algorithm, function):
    last, weight, bias = function.tensors()
    # NumPy's zeros take no memory until they are written to.
    x = torch.from_numpy(np.zeros((4100, 64, 64, 64, 2), np.float32)).movedim(-2, 1)
    x[-1:] = last
    with forced(algorithm, library.current_variant()):
        output = function(x, weight.requires_grad_(), 0 * bias)
        (d_weight,) = torch.autograd.grad(output, weight, output)
    exact = complex128(weight.detach()).requires_grad_()
    expected = function(complex128(last), exact, None)
    assert not output[:-1].any()
    for ours, theirs in (
        (output[-1:], expected),
        (d_weight, torch.autograd.grad(expected, exact, expected)[0]),
    ):
        assert (complex128(ours) - theirs).norm() <= 1e-5 * theirs.norm()


@variants
@seeded(15)
@given(
    st.lists(st.integers(1, 11), max_size=3),
    st.integers(1, 140),
    st.integers(1, 140),
    st.sampled_from(list(DATA)),
)
def test_linear(variant, rows, features, outputs, kind):
    def function(x, *parameters):
        return (torch.nn.functional if x.is_complex() else F).linear(x, *parameters)

    torch.manual_seed(features)
    x = DATA[kind](torch.randn(1, 1, *rows, features, 2))[0, 0]
    with library.variant(variant), library.watch() as names:
        assert_agrees(function, (x, torch.randn(outputs, features, 2), torch.randn(outputs, 2)))
    assert set(names[:2]) <= {"conv_direct", "conv_narrow"}
    assert names[2:] == ["conv_bias_gradient"]
