"""Each result of each algorithm, on data that is hard for tiles, against the sum in complex128."""

import math
from functools import partial
from typing import NamedTuple

import pytest
import torch
from convolutions import both_passes, complex128, forced, layer, layers, name_of
from hypothesis import given
from hypothesis import strategies as st
from ways import seeded

import pairnn.nn.functional as F
from pairnn._kernels import library

pytestmark = pytest.mark.skipif(not library.variants, reason=f"no kernels: {library.missing}")

LAYERS = {
    "3x3": ((6, 6), layer(5, 11, (3, 3), (13, 14), padding=1)),
    "3x3, wide": ((10, 10), layer(36, 66, (3, 3), (10, 14), 1)),
    "3x3, transposed": ((6, 6), layer(4, 3, (3, 3), (9, 12), 2, True, groups=2)),
    "3x3x3": ((6, 6, 6), layer(3, 4, (3, 3, 3), (7, 9, 10), 1, padding=(0, 1, 2))),
    "5x4, dilated": ((8, 8), layer(4, 5, (5, 4), (14, 19), dilation=(1, 2), padding=2)),
    "9": ((18,), layer(6, 9, (9,), (150,), groups=2, padding=4)),
    "17, transposed": ((34,), layer(9, 4, (17,), (120,), 2, True, padding=3)),
    "5x2 in phases": ((8, 6), layer(5, 9, (5, 2), (21, 12), stride=(2, 1), padding=(2, 0))),
    "7x5 in phases, transposed": ((10, 8), layer(6, 5, (7, 5), (9, 8), 2, True, stride=2)),
    "3x9 in segments": ((4, 1), layer(3, 4, (9, 3), (14, 6), padding=(1, 1))),
    "few targets, transposed": ("conv_narrow", layer(11, 2, (4, 3), (6, 7), 2, True, stride=2)),
    "strided": ("conv_direct", layer(4, 17, (3, 3), (12, 13), stride=2)),
    "strided, transposed": ("conv_direct", layer(5, 4, (4, 3), (6, 7), 2, True, stride=2)),
    "one tap, three multiplications": ("conv_direct", layer(40, 36, (1,), (30,))),
    "depthwise": ("conv_depthwise", layer(1, 1, (3, 3), (9, 10), groups=11)),
}
REAL, IMAGINARY = torch.tensor([1.0, 0.0]), torch.tensor([0.0, 1.0])


def some_values(x, count=3):
    """An index of a few complex values, with the last of all, which lies in a corner."""
    return tuple(
        torch.cat((torch.randint(n, (count,)), torch.tensor([n - 1]))) for n in x.shape[:-1]
    )


def spikes(x):
    x[some_values(x)] *= torch.tensor([[3e2], [1e4], [1e7], [1e5]])
    return x


def bright_position(x):
    x[(0, slice(None), *(n // 2 for n in x.shape[2:-1]))] *= 1e6
    return x


def sparse(x):
    return x * (torch.rand(*x.shape[:-1], 1) < 0.03)


def ramp(x):
    """Every ratio between neighbours, so that some results lie just either side of any limit."""
    return x * (torch.rand(x.shape[0], 1, *x.shape[2:-1], 1) ** 8 * 12).exp()


def loud_corner(w):
    w[(..., *[0] * (w.ndim - 3), slice(None))] *= 1e6
    return w


def shared_spikes(x):
    """Alike in every channel, as a bright scatterer is after a few layers."""
    one_channel = len(x), 1, *x.shape[2:-1]
    return x + 300 * torch.randn(*one_channel, 2) * (torch.rand(*one_channel, 1) < 0.01)


def shared_last_tap(w):
    w = w / 100
    w[(..., *[-1] * (w.ndim - 3), slice(None))] += torch.randn(len(w), 1, 2)
    return w


def opposed_first_tap(w):
    """Half of the channels cancel the other half, as when a beamformer nulls an interferer."""
    signs = (torch.arange(w.shape[1]) * 2 < w.shape[1])[:, None] * 2 - 1
    w = w / 300
    w[(..., *[0] * (w.ndim - 3), slice(None))] = torch.randn(len(w), 1, 2) * signs
    return w


def real_in_places(x):
    x[..., : x.shape[-2] // 2, 1] = 0
    return x


def real_channel(x):
    x[:, 0, ..., 1] = 0
    return x


def almost_real(x):
    x = (x + 9) * REAL
    x[(-1,) * x.ndim] = 1
    return x


def dead_parts(x):
    """Each part of each channel is off in its own share of the positions, from none to all."""
    return (x + 4 * torch.randn(x.shape[1], *[1] * (x.ndim - 3), 2)).relu()


def poisoned(value):
    def change(x):
        x[(*some_values(x, 1), torch.tensor([0, 1]))] = value
        return x

    return change


def times(factor):
    return lambda x: x * factor


def same(x):
    return x


DATA = {  # what becomes of the input, the weight and the output's gradient
    "spikes in the input": (spikes, same, same),
    "spikes in the weight": (sparse, spikes, sparse),
    "a loud tap beside the padding": (same, loud_corner, same),
    "spikes in the gradient": (same, same, spikes),
    "terms that agree in phase": (shared_spikes, shared_last_tap, shared_spikes),
    "channels that cancel": (shared_spikes, opposed_first_tap, shared_spikes),
    "spikes that meet": (bright_position, same, bright_position),
    "a wide range": (ramp, same, ramp),
    "tiny, with spikes": (lambda x: spikes(x) * 1e-28, same, spikes),
    "huge, with spikes": (lambda x: spikes(x) * 1e20, same, spikes),
    "sparse": (sparse, sparse, sparse),
    "real": (times(REAL),) * 3,
    "real, of one sign, but for a value": (almost_real, times(REAL), almost_real),
    "dead parts after a ReLU": (dead_parts, same, dead_parts),
    "imaginary": (times(IMAGINARY), times(REAL), times(IMAGINARY)),
    "imaginary weights": (times(IMAGINARY), times(IMAGINARY), times(REAL)),
    "real in places": (real_in_places, times(REAL), real_in_places),
    "one real channel": (real_channel, same, real_channel),
    **{
        f"{value} in the {name}": tuple(poisoned(value) if i == at else same for i in range(3))
        for value in (math.nan, math.inf)
        for at, name in enumerate(("input", "weight", "gradient"))
    },
}


class Expected(NamedTuple):
    value: torch.Tensor
    size: torch.Tensor  # its own or, where its terms cancel, their root sum of squares
    finite: torch.Tensor
    no_terms: torch.Tensor  # for each part

    def check(self, ours):
        assert torch.equal(ours.isfinite().all(-1), self.finite)
        assert ((complex128(ours) - self.value).abs() <= 1e-4 * self.size)[self.finite].all()
        assert not ours[self.no_terms & self.finite.unsqueeze(-1)].any()


def expect(reference, x, weight, grad):
    """For the output and both gradients. `reference` takes torch's real and complex tensors."""

    def passes(change):
        *tensors, g = (change(t.double()) for t in (x, weight, grad))
        return [t.detach() for t in both_passes(reference, tensors, g, (True, True))]

    values = passes(complex128)
    powers = passes(lambda t: t.square().sum(-1))
    # The number of nonzero terms in the real part, plus and minus that in the imaginary part.
    totals = passes(lambda t: (t != 0).sum(-1).double())
    balances = passes(lambda t: (t[..., 0] != 0).double() - (t[..., 1] != 0).double())
    return [
        Expected(z, z.abs().maximum(p.sqrt()), z.isfinite(), torch.stack((n + b, n - b), -1) == 0)
        for z, p, n, b in zip(values, powers, totals, balances, strict=True)
    ]


def check_each_result(function, reference, tensors, kind, algorithm, threads, seed=0):
    x, weight, grad = (
        change(t) for change, t in zip(DATA.get(kind, [same] * 3), tensors, strict=True)
    )
    output, d_x, d_weight = expect(reference, x, weight, grad)
    for variant in library.variants:
        with forced(algorithm, variant, threads, seed) as names:
            results = both_passes(function, (x, weight), grad, (True, True))
            results.append(both_passes(function, (x, weight), grad, (False, True))[1])
        assert names == [name_of(algorithm)] * 4
        for expected, ours in zip((output, d_x, d_weight, d_weight), results, strict=True):
            expected.check(ours)


def check_layer(algorithm, convolution, kind, seed):
    torch.manual_seed(seed)
    x, weight, _ = convolution.tensors()
    function = partial(convolution, bias=None)
    tensors = x, weight, torch.randn_like(function(x, weight))
    check_each_result(function, function, tensors, kind, algorithm, 1 + seed % 2, seed)


@pytest.mark.parametrize("kind", DATA)
@pytest.mark.parametrize("name", LAYERS)
def test_each_result(name, kind):
    check_layer(*LAYERS[name], kind, seed=list(DATA).index(kind) + list(LAYERS).index(name))


@pytest.mark.parametrize("points", [(6, 6), (10, 10)])
@pytest.mark.parametrize("kind", ["terms that agree in phase", "channels that cancel"])
def test_a_large_sum_that_no_output_shows(points, kind):
    """A spike times the loud tap belongs to the next tile, or cancels as the channels are added."""
    check_layer(points, layer(128, 8, (3, 3), (40, 40), padding=1), kind, 0)


def pulse_in_the_null_of_a_beam():
    steering = torch.exp(2j * torch.pi * torch.arange(128) / 128)
    weight = torch.randn(8, 1, 1, dtype=torch.complex64) * steering[:, None] * torch.ones(7)
    x = torch.randn(1, 128, 2000, 2)
    x[:, :, torch.arange(2000) % 101 < 50] += torch.tensor([36.0, 48.0])
    return (
        (18,),
        layer(128, 8, (7,), (2000,)),
        x,
        torch.view_as_real(weight),
        torch.randn(1, 8, 1994, 2),
    )


def hot_pixels_that_cancel_over_the_batch():
    convolution = layer(33, 16, (3, 3), (8, 8), 128, padding=1)
    (x, weight, _), grad = convolution.tensors(), torch.randn(128, 16, 8, 8, 2)
    x[:, 0, 7, 7] += torch.tensor([36.0, 48.0])
    grad[:, 0, 0, 0] += torch.tensor([[16.8, -57.6], [-16.8, 57.6]]).repeat_interleave(64, 0)
    return (10, 10), convolution, x, weight, grad


def squares_that_underflow_in_one_factor():
    convolution = layer(64, 8, (3, 3), (32, 32))
    x, weight, _ = convolution.tensors()
    x, weight = shared_spikes(x) * 1e-26, opposed_first_tap(weight) * 1e10
    return (10, 10), convolution, x, weight, torch.randn(2, 8, 30, 30, 2)


@pytest.mark.parametrize(
    "case",
    [
        pulse_in_the_null_of_a_beam,
        hot_pixels_that_cancel_over_the_batch,
        squares_that_underflow_in_one_factor,
    ],
)
def test_sums_that_cancel(case):
    torch.manual_seed(0)
    points, convolution, *tensors = case()
    function = partial(convolution, bias=None)
    check_each_result(function, function, tensors, None, points, threads=1)


@pytest.mark.parametrize("algorithm", ["conv_direct", "conv_narrow", "conv_tiled"])
@seeded(30)
@given(st.data())
def test_each_result_of_random_layers(algorithm, data):
    convolution, seed = data.draw(layers(algorithm)), data.draw(st.integers(0, 1000))
    # A NaN that meets padding alone reaches the weight's gradient in torch, and need not in ours.
    side = "input" if convolution.transposed else "gradient"
    kinds = [kind for kind in DATA if kind not in (f"nan in the {side}", f"inf in the {side}")]
    check_layer(algorithm, convolution, data.draw(st.sampled_from(kinds)), seed)


@pytest.mark.parametrize("kind", DATA)
def test_each_result_of_linear(kind):
    def on_one_channel(linear):
        return lambda x, weight: linear(x[:, 0], weight[:, 0])[:, None]

    torch.manual_seed(0)
    tensors = torch.randn(20, 1, 40, 2), torch.randn(36, 1, 40, 2), torch.randn(20, 1, 36, 2)
    functions = map(on_one_channel, (F.linear, torch.nn.functional.linear))
    check_each_result(*functions, tensors, kind, "conv_direct", threads=1)


ORDINARY = {
    "noise": same,
    "after a ReLU": torch.relu,
    "real": times(REAL),
    "an image": lambda x: 100 + x.cumsum(-2),
}


@pytest.mark.parametrize("variant", library.variants)
@pytest.mark.parametrize("kind", ORDINARY)
@pytest.mark.parametrize(
    "name", ["3x3", "3x3x3", "9", "5x2 in phases", "7x5 in phases, transposed"]
)
def test_ordinary_data_keeps_the_results_of_the_tiles(name, kind, variant):
    """A position that is summed directly has the very bits of the direct algorithm."""
    algorithm, function = LAYERS[name]
    torch.manual_seed(0)
    x, weight, _ = function.tensors()
    outputs = []
    for way in algorithm, "conv_direct":
        with forced(way, variant):
            outputs.append(function(ORDINARY[kind](x), weight, None))
    assert (outputs[0] == outputs[1]).all(-1).all(1).float().mean() < 0.02
