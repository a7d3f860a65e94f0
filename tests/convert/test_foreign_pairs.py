"""`load_foreign` on complex layers that their authors wrote as two real ones."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import pairnn.nn as pnn
from pairnn.convert import ConversionError, load_foreign

CONV, NORM = ("real_conv", "imag_conv"), ("bn_re", "bn_im")


class Product(nn.Module):
    def __init__(self, names, kind, *args, **options):
        super().__init__()
        for name in names:
            self.add_module(name, kind(*args, **options))

    def forward(self, z):
        f, g = self.children()
        return torch.complex(f(z.real) - g(z.imag), f(z.imag) + g(z.real))


class EachPart(Product):
    def forward(self, z):
        f, g = self.children()
        return torch.complex(f(z.real), g(z.imag))


def theirs(norm=NORM, affine=True):
    model = nn.Sequential(
        Product(CONV, nn.Conv1d, 2, 3, 3),
        EachPart(norm, nn.BatchNorm1d, 3, affine=affine),
        EachPart(norm, nn.PReLU, 3),
        Product(CONV, nn.ConvTranspose1d, 3, 2, 2, 2),
        Product(CONV, nn.Linear, 10, 4, bias=False),
        Product(CONV, nn.LayerNorm, 4),
    )
    for value in model.state_dict().values():
        if value.ndim == 1:
            value.uniform_(0.2, 1)
    return model.eval()


def ours(affine=True, mode="split"):
    return nn.Sequential(
        pnn.Conv1d(2, 3, 3),
        pnn.BatchNorm1d(3, affine=affine, mode=mode),
        pnn.CPReLU(3),
        pnn.ConvTranspose1d(3, 2, 2, 2),
        pnn.Linear(10, 4, bias=False),
        pnn.ProductRule(nn.LayerNorm(4), nn.LayerNorm(4)),
    ).eval()


@pytest.mark.parametrize("affine", [True, False])
@pytest.mark.parametrize(("norm", "source"), [(CONV, CONV), (NORM, [CONV, NORM])])
def test_the_outputs_are_the_authors(norm, source, affine):
    original, model = theirs(norm, affine), ours(affine)
    load_foreign(model, original.state_dict(), source)
    z = torch.randn(5, 2, 7, dtype=torch.complex64)
    assert_close(model(z), original(z), atol=1e-4, rtol=1e-4)


def test_a_batch_norm_also_trains_as_the_two_real_ones():
    original, model = theirs()[1].train(), pnn.BatchNorm1d(3, mode="split")
    load_foreign(model, original.state_dict(), NORM)
    z = 3 * torch.randn(5, 3, 7, dtype=torch.complex64) + 1
    assert_close(model(z), original(z))
    assert_close(model.eval()(z), original.eval()(z))


@pytest.mark.parametrize(
    ("mode", "source", "message"),
    [
        ("split", CONV, r"(?s)missing key 1\.real_conv\.weight.*unexpected key 1\.bn_re\.weight"),
        ("whiten", [CONV, NORM], 'mode="split"'),
    ],
)
def test_a_mismatch_is_named_and_changes_nothing(mode, source, message):
    model = ours(mode=mode)
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(ConversionError, match=message):
        load_foreign(model, theirs().state_dict(), source)
    assert_close(model.state_dict(), before)


@pytest.mark.parametrize("source", [("a",), ("a", "a"), ("a", "b", "c"), [], [CONV, "ab"], None])
def test_a_source_that_is_no_pair_of_names(source):
    with pytest.raises(ValueError, match="two different names"):
        load_foreign(ours(), {}, source)
