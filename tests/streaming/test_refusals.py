"""What cannot stream is refused by name, even on an example of zeros."""

import numpy as np
import pytest
import torch
from streams import Net
from torch import nn
from torch.nn import functional as F

import pairnn
import pairnn.nn as pnn
from pairnn.streaming import Stream


def along_time(x, layer):
    return layer(x.transpose(1, 2))[0]


def apply(x, layer):
    return layer(x)


def silenced(x, layer):
    y = x.clone()
    y[..., x.shape[-1] * 3 // 4 :] = 0
    return y


REFUSED = [
    (silenced, None, "share of the whole length"),
    (apply, nn.GroupNorm(1, 2), r"`group_norm` in layers.0 \(GroupNorm\) gives other values"),
    (apply, nn.BatchNorm1d(2, track_running_stats=False), "BatchNorm1d"),
    (apply, nn.InstanceNorm1d(2), "InstanceNorm1d"),
    (lambda x, m: m(pairnn.from_real(x)), pnn.GroupNorm(1, 2), "GroupNorm"),
    (lambda x, m: x * m(x), nn.AdaptiveAvgPool1d(1), r"\(AdaptiveAvgPool1d\) .* statistic"),
    (apply, nn.Upsample(scale_factor=2, mode="linear"), "Upsample"),
    (apply, nn.Conv1d(2, 2, 3, padding=1, padding_mode="circular"), "start .* with its end"),
    (along_time, nn.GRU(2, 2, batch_first=True, bidirectional=True), r"\(GRU\) is bidirectional"),
    (
        lambda x, m: along_time(pairnn.from_real(x), m),
        pnn.LSTM(2, 2, batch_first=True, bidirectional=True),
        r"Stream: layers.0 \(LSTM\) is bidirectional",
    ),
    (lambda x, m: x + m(x.mT)[1][0, ..., None], nn.GRU(2, 2, batch_first=True), r"\(GRU\) gives"),
    (lambda x, m: m(x.mT), nn.TransformerEncoderLayer(2, 1, 4, batch_first=True), "self_attn"),
    (lambda x, m: x / x.std(-1, keepdim=True), None, r"`std` in the model \(Net\)"),
    (lambda x, m: x - x[..., :1], None, "`__getitem__`"),
    (lambda x, m: x @ (x.mT @ x), None, "`matmul` .* every time to every other"),
    (lambda x, m: x.flip(-1), None, "`flip`"),
    (lambda x, m: x.roll(1, -1), None, "`roll`"),
    (lambda x, m: x.softmax(-1), None, "`softmax`"),
    (lambda x, m: torch.fft.fft(x).real, None, "`fft`"),
    (lambda x, m: x + torch.arange(x.shape[-1], 0, -1), None, "`arange`"),
    (lambda x, m: x * torch.from_numpy(np.hanning(x.shape[-1])), None, "as by NumPy"),
    (lambda x, m: torch.cat([x[..., -2:], x], -1), None, "`(cat|__getitem__)`"),
    (lambda x, m: F.scaled_dot_product_attention(*[x.mT] * 3, is_causal=True), None, "a window"),
    (lambda x, m: x / x.shape[-1], None, "`div`"),
    (lambda x, m: x * x.shape[-1] ** -0.5, None, "`mul` .* length of the whole signal"),
    (lambda x, m: x + torch.randn_like(x), None, "`randn_like`"),
    (lambda x, m: torch.cat([x, x], -1), None, "`cat`"),
    (lambda x, m: x.view(len(x), 2, 3, -1), None, "fixed number of parts"),
    (lambda x, m: x[..., x.shape[-1] // 2 :], None, "from the end"),
    (lambda x, m: F.pad(x, (x.shape[-1] // 2, 0)), None, "pads the start"),
    (lambda x, m: x if x.max() < 100 else -x, None, "into Python"),
    (lambda x, m: torch.stack([y.relu() for y in x.unbind(-1)], -1), None, "loop over time"),
    (lambda x, m: F.avg_pool1d(F.pad(x, (0, 30)), 30), None, "too short"),
]


@pytest.mark.parametrize(("forward", "layer", "message"), REFUSED, ids=[r[2] for r in REFUSED])
def test_what_needs_the_whole_signal_is_named(forward, layer, message):
    with pytest.raises(ValueError, match=message):
        Stream(Net(forward, layer or nn.Identity()), torch.zeros(1, 2, 24))


def test_a_refusal_leaves_no_hook_behind():
    model = nn.Sequential(nn.GroupNorm(1, 2)).eval()
    with pytest.raises(ValueError, match="GroupNorm"):
        Stream(model, torch.zeros(1, 2, 24))
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in model.modules())


@pytest.mark.parametrize(
    ("model", "example", "error", "message"),
    [
        (nn.Dropout(), torch.zeros(1, 8), ValueError, r"Call model.eval\(\)"),
        (lambda x: (x, "a"), torch.zeros(4, 8), TypeError, "must return a tensor"),
        (torch.relu, [1.0], TypeError, "float or complex tensor, but got list"),
        (torch.relu, torch.arange(8), TypeError, "but got torch.int64"),
        (torch.relu, torch.zeros(1, 0), ValueError, "some values"),
        (torch.relu, torch.full((1, 8), torch.nan), ValueError, "finite"),
        (lambda x: torch.ones(3), torch.zeros(1, 8), ValueError, "does not follow"),
    ],
)
def test_bad_models_and_examples(model, example, error, message):
    with pytest.raises(error, match=message):
        Stream(model, example)


def test_bad_chunks_and_states():
    stream = Stream(pnn.Conv1d(2, 2, 5, 2, "causal").eval(), pairnn.randn(1, 2, 16))
    state = stream.initial_state()
    for chunk, given, error, message in [
        (pairnn.randn(1, 2, 3), state, ValueError, "multiple of `hop`, which is 2, but is 3"),
        (pairnn.randn(1, 2, 0), state, ValueError, "positive multiple"),
        (pairnn.randn(1, 3, 2), state, ValueError, r"shape \(\*, 2, \*, 2\)"),
        (pairnn.randn(4, 2, 2), state, ValueError, r"initial_state\(batch_size\)"),
        (pairnn.randn(1, 2, 2), None, TypeError, "tuple of 2 tensors"),
        (pairnn.randn(1, 2, 2).numpy(), state, TypeError, "float or complex tensor"),
    ]:
        with pytest.raises(error, match=message):
            stream(chunk, given)


def test_a_wrong_time_axis_and_a_changed_model_are_named():
    model, x = pnn.Linear(8, 8).eval(), pairnn.randn(1, 20, 8)
    with pytest.raises(ValueError, match="name it with `dim=`"):
        Stream(model, x)
    stream = Stream(model, x, dim=1)
    state = stream.initial_state()
    pnn.utils.add_adapters(model, rank=2)
    with pytest.raises(ValueError, match="Build the stream again"):
        stream(x, state)
