"""What is a pair is declared: by a signature, the example or a view. Sizes are 2 throughout."""

import abc

import pytest
import torch
from real_models import Apply
from torch import nn
from torch.testing import assert_close

import pairnn
from pairnn import from_real
from pairnn import nn as pnn
from pairnn.convert import complexify, from_native, to_native
from pairnn.typing import Pair, RealTensor


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)

    def forward(self, x, sigma, mask=None):
        y = self.linear(x) * sigma.reshape(-1, 1)
        return y if mask is None else y * mask[:, None]

    def twice(self, y, sigma):
        return self(self(y, sigma), sigma)

    def weighted(self, x, weights: RealTensor):
        return x * weights[:, None]


@pytest.mark.parametrize("example_batch", [2, 5])
@pytest.mark.parametrize("hooked", [False, True])
def test_a_side_input_may_be_real_or_a_pair(example_batch, hooked):
    real, x, sigma = Denoiser(), torch.randn(2, 3), torch.rand(2)
    if hooked:
        real.register_forward_pre_hook(lambda m, args: (args[0] + args[1][:, None], args[1]))
        real.register_forward_hook(lambda m, args, output: output * args[1][:, None])
    model = complexify(real, (torch.randn(example_batch, 3), torch.rand(example_batch)))
    for _ in range(2):
        assert_close(model(from_real(x), sigma), real(x, sigma))
        assert_close(model(from_real(x), from_real(sigma)), real(x, sigma))
        assert_close(model(x, from_real(sigma)), real(x, sigma))
        model.register_forward_hook(lambda *_: None)


def test_parts_and_methods_take_real_side_inputs():
    class Outer(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = Denoiser()

        def forward(self, x):
            return self.inner(x, x.new_ones(len(x)))

    real, x, sigma = Outer(), torch.randn(2, 3), torch.rand(2)
    model = complexify(real, torch.randn(4, 3))
    for call in (lambda m: m.inner, lambda m: m.inner.twice, lambda m: m.inner.weighted):
        assert_close(call(model)(from_real(x), sigma), from_real(call(real)(x, sigma)))


def test_what_nothing_declares_is_refused_until_a_view_settles_it():
    real, x, sigma = Denoiser(), torch.randn(2, 3), torch.rand(2)
    model = complexify(real, (x, sigma))
    for args in (
        (from_real(x), sigma, sigma),
        (from_real(x[None]), sigma),
        (from_real(x[0]), sigma),
    ):
        with pytest.raises(ValueError, match="may be real or a pair"):
            model(*args)
    assert_close(model(pairnn.as_complex(from_real(x[0])), sigma), real(x[0], sigma))


def test_from_native_refuses_a_rank_that_belies_the_example():
    model = from_native(
        lambda z, r: z * r, (torch.ones(3, 2, dtype=torch.complex64), torch.ones(1))
    )
    for args in ((torch.ones(3, 2), torch.ones(1)), (torch.ones(3, 2, 2), torch.ones(1, 2))):
        with pytest.raises(ValueError, match="may be real or a pair"):
            model(*args)


class Power(nn.Module):
    def forward(self, z):
        return z[:, 0, :2].square().sum(-1)


class DeclaredPower(Power):
    def forward(self, z: Pair) -> RealTensor:
        return super().forward(z)


class Magnitudes(nn.Module):
    def forward(self, z):
        return 2 * pairnn.abs(z[:, :, :2]).mean(1)


class First(nn.Module):
    def forward(self, z):
        return z[:, 0, :2]


def with_head(head):
    real = Apply(lambda m, x: m.head(x), head=Apply(lambda m, x: x.mean(1)))
    model = complexify(real, torch.randn(2, 2, 4))
    model.head = head
    return model


@pytest.mark.parametrize(
    "head",
    [
        DeclaredPower(),
        Magnitudes(),
        nn.Sequential(pnn.Flatten(), pnn.PrototypeDistance(8, 2)),
        nn.Sequential(pnn.Flatten(), pnn.Abs(), nn.Linear(8, 2), nn.Softmax(-1)),
    ],
    ids=["annotated", "followed", "prototypes", "real layers"],
)
def test_a_real_head_of_two_classes(head):
    z = pairnn.randn(2, 2, 4)
    assert_close(with_head(head)(z), head(z))


def test_a_layer_with_no_annotation_gives_a_pair_by_the_examples_rank_or_is_refused():
    z = pairnn.randn(2, 2, 4)
    assert_close(with_head(First())(z), z[:, 0, :2, 0])
    with pytest.raises(ValueError, match="-> RealTensor"):
        with_head(Power())(z)


def test_a_layer_is_given_real_tensors_where_its_signature_takes_them():
    def forward(m, x):
        return m.attention(x, x, x, attn_mask=torch.tensor([[0.0, -9.0], [0.0, 0.0]]))[1]

    model = complexify(Apply(forward, attention=nn.MultiheadAttention(4, 2)), torch.randn(2, 4))
    model.attention, z = pnn.MultiheadAttention(4, 2), pairnn.randn(2, 4)
    assert_close(model(z), forward(model, z))


class Slotted:
    __slots__ = ("note",)


@pytest.mark.parametrize("first", [abc.ABC, Slotted, dict])
def test_a_module_converts_whatever_its_first_base(first):
    class Operator(first, nn.Module):
        __hash__ = nn.Module.__hash__

        def __init__(self):
            nn.Module.__init__(self)

        def forward(self, x):
            return x * x.flip(0)

    z = torch.randn(3, dtype=torch.complex64)
    pair, expected = pairnn.from_complex(z), pairnn.from_complex(z * z.flip(0))
    assert_close(complexify(Operator(), z.real, readout=None)(pair), expected)
    assert_close(from_native(Operator(), z)(pair), expected)
    assert type(to_native(from_native(Operator(), z))) is Operator
