"""`WidelyLinear.from_real` gives the outputs of the real layer that it imports."""

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.testing import assert_close

import pairnn
import pairnn.nn as pnn

REAL = {
    "Linear": (lambda: nn.Linear(6, 4), (5, 6)),
    "no bias": (lambda: nn.Conv1d(2, 6, 3, 2, 1, bias=False), (2, 2, 9)),
    "same": (lambda: nn.Conv2d(4, 2, (3, 2), 1, "same", 2, padding_mode="reflect"), (2, 4, 6, 5)),
    "volume": (lambda: nn.Conv3d(2, 2, 2), (1, 2, 3, 4, 3)),
    "groups": (lambda: nn.Conv1d(8, 4, 3, groups=2), (2, 8, 5)),
    "depthwise": (lambda: nn.Conv2d(2, 2, 3, groups=2), (2, 2, 5, 4)),
    "odd groups": (lambda: nn.Conv1d(6, 4, 3, groups=2), (2, 6, 5)),
    "transposed": (lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1), (2, 4, 3, 4)),
    "transposed groups": (lambda: nn.ConvTranspose1d(4, 8, 2, groups=2, dilation=2), (2, 4, 5)),
    "transposed depthwise": (lambda: nn.ConvTranspose1d(2, 6, 2, groups=2), (2, 2, 5)),
    "weight norm": (lambda: parametrizations.weight_norm(nn.Conv1d(2, 4, 3)), (2, 2, 5)),
}


@pytest.mark.parametrize("interleaved", [True, False])
@pytest.mark.parametrize("name", REAL)
def test_a_real_layer_is_imported_exactly(name, interleaved, device):
    def as_pair(x):
        parts = (x[:, 0::2], x[:, 1::2]) if interleaved else x.chunk(2, 1)
        return torch.stack(parts, -1)

    make, shape = REAL[name]
    real, x = make().to(device, torch.float64), torch.randn(shape, device=device).double()
    layer = pnn.WidelyLinear.from_real(real, interleaved=interleaved)
    assert_close(layer(as_pair(x)), as_pair(real(x)))


def test_it_undoes_iq_imbalance_which_a_complex_layer_cannot():
    sent = torch.randn(256, 1, dtype=torch.complex64)
    received = torch.complex(1.2 * sent.real, 0.8 * sent.imag + 0.3 * sent.real)
    errors = []
    for layer in (pnn.WidelyLinear(pnn.Linear(1, 1), pnn.Linear(1, 1, False)), pnn.Linear(1, 1)):
        optimizer = torch.optim.SGD(layer.parameters(), 0.2)
        for _ in range(60):
            loss = pnn.functional.mse_loss(layer(received), sent)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        errors.append(loss.item())
    assert errors[0] < 1e-6 < 0.03 < errors[1]


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: nn.Conv2d(3, 4, 1), ValueError, "takes 3 and gives 4"),
        (lambda: nn.ConvTranspose2d(2, 5, 1), ValueError, "takes 2 and gives 5"),
        (lambda: Doubled(2, 2), TypeError, "to_channels"),
        (lambda: nn.Linear(2, 2, dtype=torch.complex64), TypeError, "real weights"),
        (lambda: prune.identity(nn.Linear(2, 2), "weight"), TypeError, "out of date"),
        (lambda: prune.identity(nn.Linear(2, 2), "bias"), TypeError, "out of date"),
    ],
)
def test_what_cannot_be_imported_is_refused(make, error, message):
    with pytest.raises(error, match=message):
        pnn.WidelyLinear.from_real(make())


def test_the_two_layers_must_be_complex_and_agree():
    with pytest.raises(TypeError, match=r"`conjugate_layer`.*from_real"):
        pnn.WidelyLinear(pnn.Linear(2, 2), nn.Linear(2, 2))
    with pytest.raises(ValueError, match=r"one shape.*\(3,\) and \(1,\)"):
        pnn.WidelyLinear(pnn.Linear(2, 3), pnn.Linear(2, 1))(pairnn.randn(2))
