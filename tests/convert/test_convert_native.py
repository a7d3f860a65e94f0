"""`from_native`, `to_native` and `load_foreign`."""

import copy
import importlib
import warnings

import pytest
import torch
from torch import nn

import pairnn
from pairnn import nn as pnn
from pairnn.convert import ConversionError, from_native, load_foreign, to_native

C128 = {"dtype": torch.complex128}


class SplitReLU(nn.Module):
    def forward(self, z):
        return torch.complex(z.real.relu(), torch.relu(z.imag))


class Native(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv1d(2, 4, 3, padding=1, **C128),
            SplitReLU(),
            nn.Tanh(),
            nn.ConvTranspose1d(4, 2, 1, **C128),
        )
        self.token, self.gain = (
            nn.Parameter(torch.randn(6, **C128)),
            nn.Parameter(torch.randn(6).double()),
        )
        self.head = nn.Sequential(nn.Flatten(), nn.Linear(12, 2), nn.ReLU()).double()

    def forward(self, z):
        y = self.body(z)
        y += z
        y = torch.fft.fft(y * self.token * self.gain + 1j, dim=-1).conj()
        first, second = y.chunk(2, -1)
        y = torch.cat([second, first / 2], -1).view(z.shape[0], 2, -1)
        return {"pair": y[..., 1] @ y[0], "real": self.head(y.abs()), "late": self.gain * 2j}


def test_from_native_keeps_values_gradients_and_names(device):
    native = Native().to(device)
    native.body[0].bias.requires_grad_(False)
    model, z = from_native(native), torch.randn(3, 2, 6, device=device, **C128)
    expected, actual = native(z), model(pairnn.from_complex(z))
    torch.testing.assert_close(actual["real"], expected["real"])
    for key in ("pair", "late"):
        torch.testing.assert_close(actual[key], pairnn.from_complex(expected[key]))
    (expected["pair"].real.sum() + expected["real"].sum()).backward()
    (pairnn.real(actual["pair"]).sum() + actual["real"].sum()).backward()
    assert list(model.state_dict()) == list(native.state_dict())
    for name, theirs in native.named_parameters():
        ours = model.get_parameter(name)
        assert not ours.is_complex()
        assert ours.requires_grad == theirs.requires_grad
        assert ours.data_ptr() != theirs.data_ptr()
        if theirs.requires_grad:
            grad = pairnn.from_complex(theirs.grad) if theirs.is_complex() else theirs.grad
            torch.testing.assert_close(ours.grad, grad)


def test_a_round_trip_is_exact():
    model = nn.Sequential(
        *(pnn.Conv2d(2, 3, 3), pnn.CReLU(), pnn.MaxPool2d(2), pnn.Dropout(), pnn.Flatten()),
        *(pnn.Linear(12, 2), pnn.Abs(), nn.Linear(2, 2)),
    ).eval()
    native, z = to_native(model), pairnn.randn(3, 2, 6, 6)
    assert (type(native[0]), native[0].weight.dtype) == (nn.Conv2d, torch.complex64)
    torch.testing.assert_close(native(pairnn.to_complex(z)), model(z))
    back = from_native(native)
    torch.testing.assert_close(back.state_dict(), model.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(back(z), model(z))


def test_to_native_follows_a_forward():
    class Residual(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = pnn.Linear(2, 2), pnn.Linear(2, 2)
            self.second.weight = self.first.weight

        def forward(self, z):
            y = pairnn.mul(self.first(z), pairnn.fft.fft(z)) * 0.5 + z
            return pairnn.scale(self.second(y), pairnn.abs(z).sigmoid())

    model, z = Residual(), pairnn.randn(3, 2)
    native = to_native(model)
    assert native.first.weight is native.second.weight
    torch.testing.assert_close(native(pairnn.to_complex(z)), pairnn.to_complex(model(z)))


class Squared(nn.Module):
    def forward(self, z):
        return z * z  # on pairs, not the complex square


def test_layers_that_would_change_meaning_are_all_listed():
    layers = [pnn.RMSNorm(2), pnn.BatchNorm1d(2), nn.Flatten(), Squared(), pnn.GRU(2, 2)]
    with pytest.raises(ConversionError) as caught:
        to_native(nn.Sequential(*layers))
    for index, layer in enumerate(layers):
        assert f"{index} ({type(layer).__name__})" in str(caught.value)


def linear_checkpoint(source, w, b):
    return {
        "torch": {"weight": w, "bias": b},
        "torchcvnn": {"weight": w, "bias": b},
        "torchcomplex": {"weight": w, "bias": b / (1 + 1j)},
        "complextorch": {"linear.weight": w, "linear.bias": b},
        "cplxmodule": {
            **{"weight.real": w.real, "weight.imag": w.imag},
            **{"bias.real": b.real, "bias.imag": b.imag},
        },
        "complexPyTorch": {
            **{"fc_r.weight": w.real, "fc_r.bias": (b.real + b.imag) / 2},
            **{"fc_i.weight": w.imag, "fc_i.bias": (b.imag - b.real) / 2},
        },
    }[source]


PEERS = ["complextorch", "torchcvnn", "cplxmodule", "complexPyTorch", "torchcomplex"]


@pytest.mark.parametrize("source", ["torch", *PEERS])
def test_a_foreign_linear_layer(source):
    w, b, z = torch.randn(3, 2, **C128), torch.randn(3, **C128), torch.randn(5, 2, **C128)
    model = pnn.Linear(2, 3, dtype=torch.float64)
    load_foreign(model, linear_checkpoint(source, w, b), source)
    torch.testing.assert_close(pairnn.to_complex(model(pairnn.from_complex(z))), z @ w.T + b)


@pytest.mark.parametrize("affine", [True, False])
@pytest.mark.parametrize("source", PEERS)
def test_a_foreign_batch_norm(source, affine):
    eps, x = 0.01, torch.randn(5, 3, 2).double()
    root, weight = torch.randn(2, 3, 2, 2).double()
    mean, bias = torch.randn(2, 3, 2).double()
    variance, weight = root @ root.mT + 0.1 * torch.eye(2), weight + weight.mT
    stored = variance - eps * torch.eye(2).double()
    if source == "torchcvnn":
        state = {"running_mean": torch.view_as_complex(mean), "running_var": stored}
        gains = {"weight": weight, "bias": torch.view_as_complex(bias)}
    elif source == "complexPyTorch":
        state = {"running_mean": torch.view_as_complex(mean)}
        state["running_covar"] = stored[:, [0, 1, 0], [0, 1, 1]]
        gains = {"weight": weight[:, [0, 1, 0], [0, 1, 1]], "bias": bias}
    else:
        state = {"running_mean": mean.T, "running_var": variance.permute(1, 2, 0)}
        gains = {"weight": weight.permute(1, 2, 0), "bias": bias.T}
    model = pnn.BatchNorm1d(3, eps, affine=affine, dtype=torch.float64).eval()
    load_foreign(
        model,
        {**state, **(gains if affine else {}), "num_batches_tracked": torch.tensor(7)},
        source,
    )
    values, vectors = torch.linalg.eigh(variance)
    white = vectors @ torch.diag_embed(values.rsqrt()) @ vectors.mT @ (x - mean).unsqueeze(-1)
    torch.testing.assert_close(
        model(x), (weight @ white)[..., 0] + bias if affine else white[..., 0]
    )
    assert model.num_batches_tracked == 7


def test_a_mismatch_lists_the_keys_and_changes_nothing():
    model = nn.Sequential(
        pnn.Linear(2, 2), pnn.Linear(2, 2), pnn.LayerNorm(2), pnn.BatchNorm1d(2, mode="split")
    )
    before = copy.deepcopy(model.state_dict())
    state = {"0.weight": torch.ones(2, 2, **C128), "0.bias": torch.ones(2), "stray": torch.ones(1)}
    with pytest.raises(ConversionError) as caught:
        load_foreign(model, state | {"1.weight": torch.ones(2, 3, **C128)}, "torchcvnn")
    for problem in (
        "0.bias is torch.float32",
        "1.weight is torch.complex128 of shape (2, 3)",
        "missing key 1.bias",
        "unexpected key stray",
        "2 (LayerNorm)",
        'mode="whiten"',
    ):
        assert problem in str(caught.value)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    with pytest.raises(ValueError, match="complexPyTorch"):
        load_foreign(model, state, "complexpytorch")


def peer_layers(source):
    """A function from the name of a layer to the peer's class."""
    module, prefix = {
        "cplxmodule": ("cplxmodule.nn", "Cplx"),
        "complexPyTorch": ("complexPyTorch.complexLayers", "Complex"),
    }.get(source, (f"{source}.nn", ""))
    namespace = importlib.import_module(module)

    def find(name):
        if source in ("torch", "torchcvnn") and (source == "torch" or name in ("Linear", "Conv2d")):
            return lambda *args, **kwargs: getattr(nn, name)(*args, **kwargs, dtype=torch.complex64)
        return getattr(namespace, prefix + name)

    return find


@pytest.mark.slow
@pytest.mark.parametrize("source", ["torch", *PEERS])
def test_checkpoints_of_the_libraries_themselves(source):
    def network(layer):
        norm = [] if source == "torch" else [layer("BatchNorm2d")(4)]
        # cplxmodule's transposed convolution does not run on current torch.
        up = "Conv2d" if source == "cplxmodule" else "ConvTranspose2d"
        last = layer(up)(4, 2, 1, bias=True), layer("Linear")(4, 3)
        return nn.Sequential(layer("Conv2d")(3, 4, 3), *norm, *last)

    def run(z):
        if source != "cplxmodule":
            return theirs(z)
        output = theirs(importlib.import_module(source).Cplx(z.real, z.imag))
        return torch.complex(output.real, output.imag)

    def batch():  # with unequal, correlated parts
        re, im = torch.randn(2, 8, 3, 6, 6)
        return torch.complex(2 * re + 1, re + im / 2)

    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # the peers' own
        theirs = network(peer_layers(source))
        for parameter in theirs.parameters():
            parameter.add_(torch.randn_like(parameter) / 4)
        for _ in range(30):
            run(batch())
        theirs.eval()
        z = batch()
        expected = run(z)
    ours = network(lambda name: getattr(pnn, name)).eval()
    load_foreign(ours, theirs.state_dict(), source)
    assert (
        pairnn.to_complex(ours(pairnn.from_complex(z))) - expected
    ).norm() < 1e-5 * expected.norm()


@pytest.mark.parametrize("width", [2, 4])
def test_a_round_trip_keeps_real_operands_real(width):
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.offset = nn.Parameter(torch.randn(width))

        def forward(self, z):
            return (z + self.offset) * z.abs() + 1j * z.imag

    model, z = Mixed(), torch.randn(3, width, dtype=torch.complex64)
    torch.testing.assert_close(to_native(from_native(model))(z), model(z))


def test_to_native_names_a_causal_layer():
    with pytest.raises(ConversionError, match=r"0 \(Conv1d\): has causal padding"):
        to_native(nn.Sequential(pnn.Conv1d(2, 2, 3, padding="causal")))
