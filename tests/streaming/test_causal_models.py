"""What causal models contain beside convolutions and recurrent layers."""

import math
import pickle

import numpy as np
import pytest
import torch
from streams import Net, assert_streams, burst, streamed
from torch import nn
from torch.nn import functional as F

import pairnn
import pairnn.nn as pnn
from pairnn.streaming import Stream

REAL = (1, 2, 24)


def steps(x):
    return torch.arange(x.shape[-1])


def cumulative_norm(x, conv):
    x = conv(x)
    count = torch.arange(start=2, end=2 * (x.shape[2] + 1), step=2, dtype=x.dtype).view(1, 1, -1)
    mean = x.sum(1, keepdim=True).cumsum(-1) / count
    return (x - mean) / (torch.cumsum(x.square().sum(1, keepdim=True), dim=2) / count + 1).sqrt()


def overlap_add(x, conv):
    frames = conv(x).unfold(-1, 6, 2).transpose(2, 3).flatten(1, 2)
    size = 1, 2 * frames.shape[-1] + 4
    y, count = (F.fold(v, size, (1, 6), stride=(1, 2)) for v in (frames, torch.ones_like(frames)))
    return (y / count)[:, :, 0]


def patches(x, conv, time_first):
    plane = conv(x)[:, None].repeat(1, 1, 2, 1)
    plane = plane.mT if time_first else plane
    options = {"kernel_size": (2, 3), "padding": (1, 1), "dilation": (2, 1)}
    y = F.fold(F.unfold(plane, **options).tanh(), plane.shape[2:], **options)[:, 0]
    return y.mT if time_first else y


def sub_bands(x, conv):
    batch, bins, frames = x.shape
    bands = F.unfold(F.pad(conv(x)[:, None], (0, 0, 1, 1), "reflect"), (3, frames))
    return bands.reshape(batch, 3, frames, bins).permute(0, 3, 1, 2).flatten(1, 2)


def sizes_in_tensors(x, conv):
    stride, width = torch.tensor(2), torch.tensor(3)
    extra = torch.ceil(x.shape[-1] / stride).long() * stride - x.shape[-1]
    y = F.pad(x, (width, extra))
    return conv(y[..., : y.shape[-1] - extra]).unfold(-1, stride, stride).sum(-1)


def written_through_a_view(x, conv):
    y = conv(x)
    y[:, 0].mul_(2)
    return y


def written_into_a_copy(x, conv):
    return x.mT.contiguous().relu_().mT + x


def emphasized(x, conv):
    y = conv(x)
    y[..., 1:] -= 0.9 * y[..., :-1]
    return y


def shifted(x, conv):
    y = torch.ones_like(x)
    y[:, 0, 3:] = conv(x)[:, 1, :-3]
    y[..., :2] = -1
    return y


def counted_by_numpy(x, conv):
    return x.cumsum(-1) / torch.from_numpy(np.arange(2, 2 * x.shape[-1] + 1, 2)).type(x.type())


IDIOMS = {
    "pre-emphasis": (emphasized, 1, 1),
    "written with a shift": (shifted, 1, 0),
    "counted by NumPy": (counted_by_numpy, 1, 0),
    "diff from the first sample": (lambda x, c: c(x).diff(prepend=c(x)[..., :1]), 1, 1),
    "the first sample repeated": (
        lambda x, c: c(torch.cat([x[..., :1].repeat(1, 1, 3), x], 2)),
        1,
        0,
    ),
    "diff": (lambda x, c: c(x).diff(2), 1, 3),
    "diff with a start": (lambda x, c: x.diff(prepend=x.new_ones(len(x), 2, 1)), 1, 0),
    "diff of channels": (lambda x, c: x.diff(dim=1, prepend=c(x)), 1, 1),
    "cumulative norm": (cumulative_norm, 1, 1),
    "count of events": (lambda x, c: x / (x > 0).cumsum(-1).add(1), 1, 0),
    "running sum of pairs": (lambda x, c: pairnn.cumsum(pairnn.complex(x, c(x)), -1)[..., 1], 1, 1),
    "position encoding": (lambda x, c: c(x) + (steps(x) * c.bias[:, None]).sin(), 1, 1),
    "seconds": (lambda x, c: x * torch.arange(0, x.shape[-1] / 8, 1 / 8).cos(), 1, 0),
    "alternating sign": (lambda x, c: c(x) * torch.tensor([1.0, -1.0])[steps(x) % 2], 1, 1),
    "oscillator": (lambda x, c: torch.cumsum(c(x).sigmoid(), -1).sin(), 1, 1),
    "overlap-add": (overlap_add, 2, 6),
    "patches": (lambda x, c: patches(x, c, False), 1, 3),
    "patches with time first": (lambda x, c: patches(x, c, True), 1, 3),
    "sub-bands": (sub_bands, 1, 1),
    "sizes in tensors": (sizes_in_tensors, 2, 0),
    "a whole shape": (lambda x, c: c(x).flatten(0, 1).view(x.shape) + torch.ones(x.shape), 1, 1),
    "twice the length": (lambda x, c: F.interpolate(x, 2 * x.shape[-1]), 1, 0),
    "written through a view": (written_through_a_view, 1, 1),
    "written into a copy": (written_into_a_copy, 1, 0),
}


@pytest.mark.parametrize("name", IDIOMS)
def test_hand_written_code(name):
    forward, hop, latency = IDIOMS[name]
    assert_streams(Net(forward, nn.Conv1d(2, 2, 3, padding=1)), REAL, hop, latency)


def outside(length, back, ahead=0):
    lag = torch.arange(length)[:, None] - torch.arange(length)
    return (lag > back) | (lag < -ahead)


def by_hand(x, linear):
    length = x.shape[1]
    lag = torch.arange(length)[:, None] - torch.arange(length)
    scores = linear(x) @ x.mT / 4 - 0.1 * lag
    band = torch.ones(length, length).tril().triu(-5)
    return scores.masked_fill_(band == 0, -math.inf).softmax(-1) @ x


def fused(x, conv):
    x = conv(x.mT).mT
    return F.scaled_dot_product_attention(x, x, x, ~outside(x.shape[1], 4, 2))


def ours(x, attention):
    z = pairnn.complex(x, x.flip(2))
    return attention(z, z, z, attn_mask=outside(x.shape[1], 3))[0][..., 0]


BAND = ~outside(64, 5)
ATTENTION = {
    "by hand": (by_hand, lambda: nn.Linear(4, 4), 0),
    "fused, with look-ahead": (fused, lambda: nn.Conv1d(4, 4, 3, padding=1), 3),
    "pairnn's": (ours, lambda: pnn.MultiheadAttention(4, 2, batch_first=True), 0),
    "with a stored mask": (
        lambda x, _: F.scaled_dot_product_attention(x, x, x, BAND[: x.shape[1], : x.shape[1]]),
        nn.Identity,
        0,
    ),
    "an encoder": (
        lambda x, encoder: encoder(x, outside(x.shape[1], 6)),
        lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 2),
        0,
    ),
}


@pytest.mark.parametrize("name", ATTENTION)
def test_attention_within_a_window(name):
    forward, layer, latency = ATTENTION[name]
    assert_streams(Net(forward, layer()), (1, 16, 4), 1, latency, 1, dim=1)


def test_a_stream_with_attention_can_be_pickled_after_use():
    model, x = Net(by_hand, nn.Linear(4, 4)), burst(1, 16, 4)
    streamed(stream := Stream(model, x, dim=1), x, 1, 1, hops=(1,))
    torch.testing.assert_close(streamed(pickle.loads(pickle.dumps(stream)), x, 1, 1), model(x))


@pytest.mark.parametrize("back", [30, 1000])
def test_attention_further_back_than_the_example_shows_is_refused(back):
    def forward(x):
        return F.scaled_dot_product_attention(x, x, x, ~outside(x.shape[1], back))

    with pytest.raises(ValueError, match="example that is longer than that window"):
        Stream(forward, torch.randn(1, 16, 4), dim=1)


@torch.no_grad()
def after(stream, hops, chunk):
    """The output for `chunk` after this many hops, whose state has only counts that matter."""
    _, state = stream(chunk, stream.initial_state())
    size = chunk.shape[2]
    counts = [i for i, x in enumerate(state) if i and x.shape == (1,)]
    state = list(state)
    for high, low in zip(counts[::2], counts[1::2], strict=True):
        state[high] = torch.tensor([float(hops - size)])
        state[low] = torch.tensor([float(hops - size - int(state[high]))])
    return stream(chunk, stream(chunk, state)[1])[0]


MIXERS = {
    "exp": lambda z: z * torch.exp(0.01j * steps(z)),
    "polar": lambda z: z * torch.polar(torch.ones(1), 0.01 * steps(z).float()),
    "turns": lambda z: z * torch.exp(2j * math.pi * (0.08 / math.tau) * steps(z) / 8),
    "with the signal's phase": lambda z: torch.polar(z.abs(), z.angle() + 0.01 * steps(z)),
}


@pytest.mark.parametrize("name", MIXERS)
def test_a_mixer_keeps_its_phase_for_hours(name):
    z, count = torch.randn(1, 1, 32, dtype=torch.complex64), 10**10 + 7
    expected = z.numpy() * np.exp(0.01j * np.arange(count, count + 32))
    np.testing.assert_allclose(after(Stream(MIXERS[name], z), count, z), expected, atol=1e-4)


@torch.no_grad()
def test_a_running_sum_does_not_stall():
    x = torch.full((1, 1, 600), 0.25)
    x[..., 0] = 2**24
    y = streamed(Stream(lambda x: x.cumsum(-1), x[..., 1:9]), x, 2, 2, hops=(1,))
    assert y[0, 0, -1] == 2**24 + 150


def test_several_inputs_at_two_rates_and_several_outputs():
    conv = nn.Conv1d(2, 2, 3, padding=1).eval()

    def model(wave, gains):
        quiet = wave * F.interpolate(conv(gains.mT), scale_factor=4)
        return {"wave": quiet, "level": F.avg_pool1d(wave.abs(), 8), "unused": None}

    stream = Stream(model, (torch.zeros(1, 2, 32), torch.zeros(1, 8, 2)), dim=(-1, 1))
    assert (stream.hop, stream.latency) == ((8, 2), {"wave": 4, "level": 0, "unused": None})
    wave, gains = burst(3, 2, 80), burst(3, 20, 2, axis=1)
    state, outputs = stream.initial_state(3), []
    for chunks in zip(wave.split(16, 2), gains.split(4, 1), strict=True):
        output, state = stream(chunks, state)
        outputs.append(output)
    expected = model(wave, gains)
    torch.testing.assert_close(torch.cat([y["level"] for y in outputs], 2), expected["level"])
    actual = torch.cat([y["wave"] for y in outputs], 2)
    torch.testing.assert_close(actual[..., 4:], expected["wave"][..., :-4])
    with pytest.raises(ValueError, match="same batch size and number of hops"):
        stream((wave[..., :16], gains[:, :2]), state)
    with pytest.raises(TypeError, match="tuple of 2 tensors"):
        stream(wave, state)


@torch.no_grad()
def test_one_tensor_may_serve_as_two_inputs():
    a, b = burst(1, 8), burst(1, 8)
    stream = Stream(lambda x, y: x - 2 * y, (a, a))
    state = stream.initial_state()
    for chunks in [(a, a), (a, a), (a, b), (b, a), (a, a)]:
        torch.testing.assert_close(stream(chunks, state)[0], chunks[0] - 2 * chunks[1])


HANN = torch.hann_window(16)


@pytest.mark.parametrize(
    ("options", "latency"),
    [
        ({"win_length": 16, "window": HANN}, 8),
        ({"window": F.pad(HANN, (24, 24))}, 8),
        ({"win_length": 16, "window": torch.hamming_window(16)}, 16),
    ],
)
def test_the_latency_follows_the_window_and_not_the_transform(options, latency):
    def forward(x):
        z = pairnn.stft(x, 64, 8, **options)
        return pairnn.istft(pairnn.mul(z, z.flip(1).tanh()), 64, 8, **options)

    assert_streams(forward, (1, 160), 8, latency)


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
@pytest.mark.parametrize("layers", [nn, pnn])
def test_a_convolution_waits_no_longer_for_copied_padding_than_for_zeros(layers, mode):
    convs = [layers.Conv2d(1, 1, 5, padding=2, padding_mode=mode) for _ in range(2)]
    shape = (1, 1, 4, 24) if layers is nn else (1, 1, 4, 24, 2)
    assert_streams(nn.Sequential(*convs).eval(), shape, 1, 4, 3)


def codec(recurrent):
    def forward(x, first, second, lstm):
        x = second(F.pad(first(F.pad(x, (4, 0), "reflect")).tanh(), (2, 0), "reflect"))
        return x + lstm(x.mT)[0].mT if recurrent else x

    return Net(forward, nn.Conv1d(2, 2, 6, 2), nn.Conv1d(2, 2, 3), nn.LSTM(2, 2, batch_first=True))


@pytest.mark.parametrize("recurrent", [False, True])
@torch.no_grad()
def test_an_inexact_start_has_no_latency(recurrent):
    model, x = codec(recurrent), burst(2, 2, 200)
    assert (Stream(model, x[..., :80]).latency, Stream(model, x[..., :80]).warmup) == (4, 0)
    stream = Stream(model, x[..., :80], exact_start=False)
    assert stream.latency == 0
    assert 4 < stream.warmup < 80 if recurrent else stream.warmup == 4
    y, expected = streamed(stream, x, 2, 2), model(x)
    assert not torch.allclose(y[..., 3], expected[..., 3])
    tail = slice(stream.warmup, None)
    torch.testing.assert_close(y[..., tail], expected[..., tail], atol=1e-4, rtol=1e-4)


def test_an_inexact_start_that_is_never_forgotten_is_refused():
    def forward(x):
        return F.pad(x, (3, 0), "reflect").cumsum(-1)

    with pytest.raises(ValueError, match="keep the exact start"):
        Stream(forward, burst(1, 1, 24), exact_start=False)


@torch.no_grad()
def test_after_the_start_a_recurrence_behind_look_ahead_takes_a_chunk_in_one_call():
    gru = nn.GRU(2, 2, batch_first=True)
    model, x = Net(lambda x, c, gru: gru(c(x).mT)[0], nn.Conv1d(2, 2, 9), gru), burst(1, 2, 24)
    stream = Stream(model, x)
    _, state = stream(x, stream.initial_state())
    with torch.profiler.profile(acc_events=True) as profile:
        stream(x, state)
    assert [event.name for event in profile.events()].count("aten::gru") == 1
