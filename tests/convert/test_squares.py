"""Hand-written norms on complex input, and real models that pass through infinity."""

import contextlib

import numpy as np
import pytest
import torch
from real_models import Apply, assert_reproduces, image
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

import pairnn
from pairnn.convert import complexify

GAINS = torch.tensor([0.5, 1.0, 2.0, 3.0], dtype=torch.float64)


def code(text):
    return eval(f"lambda x: {text}", {"torch": torch, "F": F, "np": np, "g": GAINS, "p": power})


def power(z):
    return z.real**2 + z.imag**2


def converted(function, **parts):
    real = Apply(lambda m, x: function(x), **parts)
    return complexify(real, image(2, 3, 4).abs() + 0.5, readout=None), real


# What the real model computes, and what that is for a complex x.
SUMS = {
    "p(x).sum(-1)": """
        x.pow(2).sum(-1) | (x**2.0).sum(dim=-1) | torch.square(x).sum(-1) | (x * x).sum(-1)
        torch.sum(torch.mul(x, x), -1) | 4 * torch.pow(x, exponent=2).mean(-1) | x.norm(dim=-1) ** 2
        x.clone().pow_(2).sum(-1) | x.clone().square_().sum(-1) | x.clone().mul_(x).sum(-1)
        (x.double() * x.to(torch.float64)).sum(-1) | (x * x).double().contiguous().sum(-1)
        (x * x).view(2, 3, 2, 2).mT.flatten(2).sum(-1) | (x * x).cumsum(-1)[..., -1]
        sum(x[..., i] * x[..., i] for i in range(4)) | sum(part**2 for part in x.unbind(-1))
        (x**2 / 4).sum(-1) * 4 | (0.5 * x * x).sum(-1) * 2 | (x**2 + 1).sum(-1) - 4
        -(-(x**2)).sum(-1) | torch.einsum("bij,bij->bi", x, x) | torch.linalg.vecdot(x, x)
        torch.stack([row @ row for row in x.flatten(0, 1)]).view(2, 3)
        4 * F.avg_pool1d(x * x, 4)[..., 0] | 6 * F.avg_pool1d(F.pad(x * x, (1, 1)), 6)[..., 0]
        torch.cat([x[..., :1] ** 2, x[..., 1:] ** 2], -1).sum(-1) | (x.abs() ** 2).sum(-1)
        (x ** np.int64(2)).sum(-1) | torch.addcmul(x * x, x, x, value=3).sum(-1) / 4
        x.square().div_(2).add_(1).sum(-1) * 2 - 8
        (x.unsqueeze(-2) @ x.unsqueeze(-1))[..., 0, 0] | (x[:, :, None] @ x[..., None]).view(2, 3)
        torch.bmm(x.reshape(6, 1, 4), x.reshape(6, 4, 1)).view(2, 3)
        ((row := x.unsqueeze(2)) @ row.mT).view(2, 3) | (x * x) @ torch.ones_like(g)
        (x.flatten(0, 1) * x.flatten(0, 1)).sum(-1).view(2, 3) | torch.einsum("bij->bi", x * x)
        (x * x).nan_to_num().sum(-1) | torch.maximum(x * x, g * 0).sum(-1)
        4 * F.interpolate(x * x, 1, mode="area").sum(-1) | torch.lerp(x * x, x**2, 0.3).sum(-1)
        g.new_zeros(2, 3, 1).index_add(2, torch.zeros(4, dtype=int), x * x)[..., 0]
        x.pow(g[2]).sum(-1) | x.pow(torch.tensor(2)).sum(-1)
    """,
    "p(x + 1).sum(-1)": "((x + 1) * (x + 1)).sum(-1)",
    "(x.real.relu() ** 2 + x.imag.relu() ** 2).sum(-1)": "(x.relu() * x.relu()).sum(-1)",
    "(p(x) ** 2).sum(-1)": "(x**4).sum(-1) | x.pow(2 * g[2]).sum(-1)",
    "(p(x) + 1) ** -0.75": "(x * x + 1) ** -0.75",
    "p(x - x.mean(-1, True)).mean(-1)": """
        ((x - x.mean(-1, True)) ** 2).mean(-1) | x.var(-1, unbiased=False)
        ((x - x.mean(-1, True)) * (x - x.mean(-1, True))).mean(-1)
        (x * x).mean(-1) - x.mean(-1) * x.mean(-1) | x.square().sum(-1) / 4 - x.mean(-1) ** 2
        ((x**2).sum(-1) - x.sum(-1) ** 2 / 4) / 4 | (x**2 - x.mean(-1, True) ** 2).mean(-1)
    """,
    "(p(x) * g).sum(-1)": """
        (x * x * g).sum(-1) | (g * x * x).sum(-1) | F.linear(x * x, g[None])[..., 0]
        F.conv1d(x.square().view(6, 1, 4), g.view(1, 1, 4)).view(2, 3)
        torch.einsum("bij,j->bi", x * x, g)
    """,
    "(p(x) * x.flip(0)).sum(-1)": "(x.flip(0) * x**2).sum(-1) | (x.flip(0) * x * x).sum(-1)",
    "(p(x) * (g > 1)).sum(-1)": """
        (x * x).masked_fill(g <= 1, 0).sum(-1) | torch.where(g > 1, x * x, 0.0).sum(-1)
        (x * x).masked_fill_(g <= 1, 0).sum(-1)
    """,
    "(p(x) + 1).sqrt()": "(x * x + 1).sqrt() | (1 + x**2) ** 0.5 | 1 / torch.rsqrt(x.square() + 1)",
}
# These are no sums of squares, and keep the meaning that torch's complex tensors give them.
ANALYTIC = """
    x**2 | x * x + 1 | (x * x * x).sum(-1) | (x * x + x).mean() | (x * x.flip(0)).sum(-1)
    (x * (1 + 0.1 * x * x)).mean() | x @ x.mT | torch.einsum("bij,bkj->bik", x, x)
    (x * x).exp().sum() | ((x - x.mean(-1, True)) * (x - x.mean(-2, True))).sum()
    x * x - x.flip(0) ** 2 | (x * x).copy_(x).sum()
    x.pow(g[3]).sum(-1) | x[:, :1] @ x[:, :1].mT | x.unsqueeze(-1) @ x.unsqueeze(-2)
    torch.einsum("bij->bji", x * x) | ((x * x) @ x.mT).mean(-1) | x[:, :1] @ x[:, 1, :, None]
"""


def items(text):
    return [item.strip() for line in text.strip().splitlines() for item in line.split(" | ")]


CASES = [(text, meant) for meant, texts in SUMS.items() for text in items(texts)]
CASES += [(text, text) for text in items(ANALYTIC)]


@pytest.mark.parametrize(("text", "meant"), CASES, ids=[text for text, _ in CASES])
def test_a_sum_of_squares_is_one_of_squared_magnitudes(text, meant):
    model, real = converted(code(text))
    assert_reproduces(model, real, image(2, 3, 4))
    pair = image(2, 3, 4, 2).requires_grad_()
    actual, expected = (
        model(pair),
        torch.view_as_real(code(meant)(torch.view_as_complex(pair)) + 0j),
    )
    assert_close(actual, expected)
    weights = torch.randn_like(actual)
    assert_close(*[torch.autograd.grad(y, pair, weights) for y in (actual, expected)])
    with torch.inference_mode():
        assert_close(model(pair.clone()), expected)


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
@pytest.mark.parametrize("square", [torch.square, lambda x: x.clone().square_()])
def test_a_square_that_is_written_to_is_summed_as_it_stands(mode, square):
    def forward(x):
        y, z = square(x), square(x)
        y[0].mul_(x[1])
        z[0] = 1
        return y.sum(), z.sum()

    model, _ = converted(forward)
    with mode():
        x = image(2, 3, 4)
        assert_close(model(pairnn.from_real(x)), tuple(map(pairnn.from_real, forward(x))))


def test_a_pooling_layer_averages_squared_magnitudes():
    real = Apply(lambda m, x: m.pool(x * x), pool=nn.AdaptiveAvgPool1d(1))
    z = image(2, 3, 4, 2)
    actual = complexify(real, z[..., 0])(z)
    assert_close(actual, power(torch.view_as_complex(z)).mean(-1, True))


MIXED = {
    "x * m.mix(s(x)).rsqrt()": "GDN",
    "x / (F.linear(s(x), m.mix.weight) + m.mix.bias + 1).sqrt()": "an offset",
    "x / (s(x) @ m.mix.weight.T).mul(2).add_(m.mix.bias)": "a divisor",
    "x * (1 / m.mix(s(x)))": "a reciprocal",
    "x * (1 + m.mix(m.pad(s(x))[..., :4])) ** -0.75": "padding",
    "(x + m.mix(x * x)).mean(-1)": "an activation",
}


@pytest.mark.parametrize("text", MIXED, ids=MIXED.values())
def test_squares_that_weights_add_up_are_magnitudes_in_a_norm(text):
    def function(square):
        return eval(f"lambda m, x: {text}", {"F": F, "s": square})

    real = Apply(function(torch.square), mix=nn.Linear(4, 4), pad=nn.ZeroPad1d(1)).double()
    for weight in real.parameters():
        nn.init.uniform_(weight, 0.1, 1)
    model, z = complexify(real, image(2, 3, 4), readout=None), image(2, 3, 4, 2)
    for weight in real.parameters():
        weight.data = weight.data + 0j
    expected = function(lambda x: power(x) + 0j)(real, torch.view_as_complex(z))
    for y in model(z), torch.view_as_real(expected):
        y.sin().sum().backward()
    assert_close(model(z), torch.view_as_real(expected))
    assert_close(model.mix.weight.grad, torch.view_as_real(real.mix.weight.grad))
    with torch.inference_mode():
        assert_close(model(z), torch.view_as_real(expected))


def test_a_hook_that_only_looks_leaves_a_square_a_square():
    real = Apply(lambda m, x: m.square(x).sum(-1), square=Apply(lambda m, x: x * x))
    model, z = complexify(real, image(2, 4)), image(2, 4, 2)
    model.square.register_forward_hook(lambda *_: None)
    assert_close(model(z), z.square().sum((-1, -2)))


def test_the_norms_of_libraries_bound_their_output():
    from timm.layers.grn import GlobalResponseNorm
    from timm.layers.norm import LayerNormExp2d
    from transformers.models.llama.modeling_llama import LlamaRMSNorm
    from transformers.models.t5.modeling_t5 import T5LayerNorm

    z = pairnn.randn(3, 64, 1, 64)
    for real, dim in (
        *[(LlamaRMSNorm(64), 3), (T5LayerNorm(64), 3)],
        *[(LayerNormExp2d(64), 1), (GlobalResponseNorm(64), 3)],
    ):
        y = complexify(real, pairnn.real(z), readout=None)(z)
        assert (pairnn.abs_square(y).mean(dim).log().abs() < 1).all()


INFINITE = """
    torch.exp(-1 / x.relu()) | (x.masked_fill(x < 0, -torch.inf) * -0.5 * -1).exp()
    (x.masked_fill(x < 0, -torch.inf) * g).exp() | (1 - x.masked_fill(x < 0, torch.inf)).exp()
    x.relu().rsqrt().clamp(max=9) | (x.relu() ** -2).tanh() | (x.relu().log() * 2).exp()
    (x / (x > 0)).atan() | (x.relu().reciprocal() * x).sigmoid() | 1 / (1 + (-999 * x).exp())
    (x.masked_fill(x < 0, -torch.inf) / (1 + x * x)).exp() | F.threshold(x, 0, -torch.inf).exp()
"""


@pytest.mark.parametrize("text", items(INFINITE))
@pytest.mark.parametrize("can_look", [True, False])
def test_a_real_model_passes_through_infinity(text, can_look, monkeypatch):
    """A GPU and a compiler cannot look at a result before they go on."""
    model, real = converted(code(text))
    if not can_look:
        monkeypatch.setattr("pairnn.convert._complexify.rules.infinity._can_look", lambda x: False)
    x = image(2, 3, 4).requires_grad_()
    assert_reproduces(model, real, x)
    outputs = pairnn.real(model(pairnn.from_real(x))), real(x)
    actual, expected = (torch.autograd.grad(y.sum(), x)[0] for y in outputs)
    assert_close(actual[expected.isfinite()], expected[expected.isfinite()])


def test_complex_values_beside_an_infinity_keep_their_answers():
    model, _ = converted(lambda x: torch.exp(-1 / x))
    z = torch.view_as_complex(image(2, 3, 4, 2))
    expected = torch.exp(-1 / z)
    z[0], expected[0] = 0, 0
    assert_close(pairnn.to_complex(model(pairnn.from_complex(z))), expected)


@pytest.mark.slow
def test_an_exported_norm_is_the_same():
    real = Apply(lambda m, x: m.linear(x * (x.pow(2).mean(-1, True) + 1e-6).rsqrt()) / x.relu())
    real.linear = nn.Linear(4, 4)
    model = complexify(real, torch.rand(2, 4) + 1, readout=None)
    z = torch.cat((pairnn.randn(1, 4) + 9, pairnn.from_real(torch.tensor([[-1.0, 2, 3, -4]]))))
    assert_close(torch.export.export(model, (z,)).module()(z), model(z))
    assert_close(torch.compile(model, backend="aot_eager")(z), model(z))
