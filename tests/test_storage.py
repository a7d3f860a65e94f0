"""What users stored keeps loading: round trips, and state dicts from the first release."""

import copy
import io
import pickle
from pathlib import Path

import pytest
import safetensors.torch
import torch
from networks import batch, network
from torch import nn
from torch.testing import assert_close

import pairnn.nn as pnn
from pairnn import models

STORED = Path(__file__).with_name("data") / "layers-v1.safetensors"
SIGNAL, IMAGE, TOKENS = (3, 4, 6, 2), (3, 2, 4, 4, 2), (3, 2, 4, 2)
NORMS = {
    "BatchNorm1d": lambda mode: pnn.BatchNorm1d(4, mode=mode),
    "InstanceNorm1d": lambda mode: pnn.InstanceNorm1d(4, 1e-5, 0.1, True, True, mode=mode),
    "GroupNorm": lambda mode: pnn.GroupNorm(2, 4, mode=mode),
    "LayerNorm": lambda mode: pnn.LayerNorm(6, mode=mode),
}
# Never change an entry: add one. Each has its maker and the shapes of its inputs (None: indices).
LAYERS = {
    "Linear": (lambda: pnn.Linear(6, 3), SIGNAL),
    "Bilinear": (lambda: pnn.Bilinear(6, 4, 2), (3, 6, 2), (3, 4, 2)),
    "Embedding": (lambda: pnn.Embedding(4, 3), None),
    "PhaseShift": (lambda: pnn.PhaseShift(4), SIGNAL),
    "Scale": (lambda: pnn.Scale(4), SIGNAL),
    "Conv2d": (lambda: pnn.Conv2d(2, 4, (2, 3), groups=2), IMAGE),
    "ConvTranspose1d": (lambda: pnn.ConvTranspose1d(4, 2, 3, 2), SIGNAL),
    "SpectralConv2d": (lambda: pnn.SpectralConv2d(2, 2, 2), IMAGE),
    "SpectralConv1d real": (lambda: pnn.SpectralConv1d(4, 2, 3, pair_input=False), SIGNAL[:-1]),
    "STFT": (lambda: pnn.STFT(8, window=torch.hann_window(8)), (2, 16)),
    "ModReLU": (lambda: pnn.ModReLU(4), SIGNAL),
    "CPReLU": (lambda: pnn.CPReLU(4), SIGNAL),
    "Split": (lambda: pnn.Split(nn.PReLU(4)), SIGNAL),
    "Polar": (lambda: pnn.Polar(nn.Linear(6, 6)), SIGNAL),
    "RMSNorm": (lambda: pnn.RMSNorm(6), SIGNAL),
    **{
        f"{name} {mode}": (lambda make=make, mode=mode: make(mode), SIGNAL)
        for name, make in NORMS.items()
        for mode in ("whiten", "split", "circular")
    },
    "MultiheadAttention": (
        lambda: pnn.MultiheadAttention(4, 2, add_bias_kv=True, rotary_base=100),
        *[TOKENS] * 3,
    ),
    "Transformer": (lambda: pnn.Transformer(4, 2, 1, 1, 4), TOKENS, TOKENS),
    "GRU": (lambda: pnn.GRU(4, 2, bidirectional=True), TOKENS),
    "LSTM": (lambda: pnn.LSTM(4, 3, 2, proj_size=2), TOKENS),
    "GRUCell": (lambda: pnn.GRUCell(4, 2), (3, 4, 2)),
    "LSTMCell": (lambda: pnn.LSTMCell(4, 2), (3, 4, 2)),
    "ProductRule": (lambda: pnn.ProductRule(nn.LSTM(4, 2), nn.LSTM(4, 2)), TOKENS),
    "spectral_norm": (lambda: pnn.utils.spectral_norm(pnn.Linear(6, 3)), SIGNAL),
    "unitary": (lambda: pnn.utils.unitary(pnn.Linear(6, 3)), SIGNAL),
    "fold_parameters": (lambda: pnn.utils.fold_parameters(pnn.Conv1d(4, 2, 3)), SIGNAL),
    "fuse_conv_bn": (
        lambda: pnn.utils.fuse_conv_bn(pnn.Conv1d(4, 2, 3), pnn.BatchNorm1d(2).eval()),
        SIGNAL,
    ),
    "ResNet": (lambda: models.ResNet(2, 2, (2, 3), 1), IMAGE),
    "UNet": (lambda: models.UNet(2, 1, (2, 2)), IMAGE),
    "FNO": (lambda: models.FNO(2, 1, (2, 2), 2, 1), IMAGE),
    "ViT": (lambda: models.ViT(2, 2, 4, 2, 4, 1, 2), IMAGE),
    "FNO real": (lambda: models.FNO(2, 1, (2, 2), 2, 1, pair_input=False), IMAGE[:-1]),
    "PhaseShift plane": (lambda: pnn.PhaseShift((5, 4)), (2, 3, 5, 4, 2)),
    "RNN": (lambda: pnn.RNN(4, 2, bidirectional=True), TOKENS),
    "RNNCell": (lambda: pnn.RNNCell(4, 2), (3, 4, 2)),
    "UnitaryRNN": (lambda: pnn.UnitaryRNN(4, 3), TOKENS),
    "UnitaryRNNCell": (lambda: pnn.UnitaryRNNCell(4, 3), (3, 4, 2)),
    "LRU": (lambda: pnn.LRU(4, 3), TOKENS),
    "LRU real": (lambda: pnn.LRU(4, 3, pair_input=False), TOKENS[:-1]),
    "S4D": (lambda: pnn.S4D(4, 3), TOKENS),
    "SelectiveSSM": (lambda: pnn.SelectiveSSM(4, 3), TOKENS),
    "PhaseDivConv1d": (lambda: pnn.PhaseDivConv1d(4, 3), SIGNAL),
    "PhaseConjConv2d": (lambda: pnn.PhaseConjConv2d(2, 3, shared=False), IMAGE),
    "FrechetMeanConv1d": (lambda: pnn.FrechetMeanConv1d(4, 2, 3), SIGNAL),
    "MagnitudeBatchNorm1d": (lambda: pnn.MagnitudeBatchNorm1d(4), SIGNAL),
    "GTReLU": (lambda: pnn.GTReLU(4), SIGNAL),
    "PrototypeDistance": (lambda: pnn.PrototypeDistance(4, 3), (3, 4, 2)),
    "GaborConv1d": (lambda: pnn.GaborConv1d(4, 4, 5), SIGNAL),
    "KANLinear": (lambda: pnn.KANLinear(6, 2, grid_size=3), SIGNAL),
    "SqueezeExcite1d": (lambda: pnn.SqueezeExcite1d(4, 2), SIGNAL),
    "EfficientChannelAttention1d": (lambda: pnn.EfficientChannelAttention1d(4, 3), SIGNAL),
    "holographic attention": (
        lambda: pnn.MultiheadAttention(4, 2, holographic=True),
        *[TOKENS] * 3,
    ),
    "VariationalLinear": (lambda: pnn.VariationalLinear(6, 3), SIGNAL),
    "VariationalConv2d": (lambda: pnn.VariationalConv2d(2, 3, 3), IMAGE),
    "add_adapters": (lambda: pnn.utils.add_adapters(pnn.Conv1d(4, 3, 3), 2), SIGNAL),
    "prune_magnitude": (lambda: pnn.utils.prune_magnitude(pnn.Linear(6, 3), 0.5), SIGNAL),
    "WidelyLinear": (lambda: pnn.WidelyLinear(pnn.Linear(6, 3), pnn.Linear(6, 3, False)), SIGNAL),
    "DCCRN": (lambda: models.DCCRN((2, 2), 2, n_fft=16, hop_length=4, win_length=12), (2, 42)),
    "DCUNet": (lambda: models.DCUNet([(2, 3, 2), (2, 3, 1)], n_fft=8, hop_length=2), (2, 23)),
    "UNet equivariant with a condition": (
        lambda: models.UNet(2, 1, (2, 2), equivariant=True, condition_features=2),
        *(IMAGE, (3, 2)),
    ),
}


def first_output(layer, inputs):
    output = layer(*inputs)
    return output[0] if isinstance(output, tuple) else output


@pytest.mark.parametrize("name", LAYERS)
def test_a_stored_state_dict_gives_its_stored_output(name, device):
    tensors = safetensors.torch.load_file(STORED, str(device))

    def part(kind):
        prefix = f"{name}/{kind}/"
        return {
            k.removeprefix(prefix): v for k, v in sorted(tensors.items()) if k.startswith(prefix)
        }

    layer = LAYERS[name][0]().to(device).eval()
    layer.load_state_dict(part("state"))
    assert_close(
        first_output(layer, part("input").values()), part("output")["0"], atol=2e-5, rtol=1e-4
    )


def through_file(model):
    file = io.BytesIO()
    torch.save(model.state_dict(), file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def loaded(state):
    fresh = network()
    fresh.load_state_dict(state)
    return fresh.eval()


@pytest.mark.parametrize(
    "round_trip",
    [
        lambda model: loaded(through_file(model)),
        lambda model: loaded(safetensors.torch.load(safetensors.torch.save(model.state_dict()))),
        lambda model: pickle.loads(pickle.dumps(model)),
        copy.deepcopy,
    ],
    ids=["state dict", "safetensors", "pickle", "deepcopy"],
)
def test_round_trips_keep_every_bit(round_trip):
    model, (x, _) = network(), batch()
    model(x).square().sum().backward()
    torch.optim.Adam(model.parameters(), 0.1).step()
    other = round_trip(model.eval())
    assert_close((other.state_dict(), other(x)), (model.state_dict(), model(x)), atol=0, rtol=0)


@torch.no_grad()
def store_new_layers():
    """Add the layers that the file lacks, and leave the others as they were stored."""
    tensors = safetensors.torch.load_file(STORED) if STORED.exists() else {}
    for name, (make, *shapes) in LAYERS.items():
        if f"{name}/output/0" not in tensors:
            torch.manual_seed(0)
            layer = make()
            for p in layer.parameters():
                p.add_(0.2 * torch.randn_like(p))
            inputs = [torch.arange(4) if s is None else torch.randn(s) for s in shapes]
            layer(*inputs)
            tensors[f"{name}/output/0"] = first_output(layer.eval(), inputs)
            tensors |= {f"{name}/input/{i}": x for i, x in enumerate(inputs)}
            tensors |= {f"{name}/state/{key}": x for key, x in layer.state_dict().items()}
    safetensors.torch.save_file({k: v.contiguous().clone() for k, v in tensors.items()}, STORED)


if __name__ == "__main__":
    store_new_layers()
