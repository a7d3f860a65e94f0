"""A stream gives the offline model's answers, with the hop and the latency that theory gives."""

import copy
import functools
import pickle

import einops
import pytest
import torch
from streams import Enhancer, Net, assert_streams, burst, delayed, streamed
from torch import nn
from torch.nn import functional as F

import pairnn
import pairnn.nn as pnn
from pairnn.convert import from_native
from pairnn.streaming import Stream

REAL, PAIR = (1, 2, 24), (1, 2, 24, 2)


def chain(*layers):
    return nn.Sequential(*layers).eval()


@pytest.mark.parametrize(
    ("kernel", "options", "hop", "latency"),
    [
        (5, {"padding": "causal"}, 1, 0),
        (3, {"padding": "causal", "dilation": 4}, 1, 0),
        (5, {"padding": "causal", "stride": 3}, 3, 0),
        (2, {"padding": "causal", "stride": 4}, 4, 0),
        (4, {"padding": "causal", "padding_mode": "replicate"}, 1, 0),
        (4, {"padding": "same"}, 1, 2),
        (5, {}, 1, 4),
        (7, {"padding": 1, "stride": 2}, 2, 2),
        (1, {"padding": 3}, 1, 0),
        (3, {"padding": 1, "padding_mode": "reflect"}, 1, 1),
    ],
)
def test_convolutions(kernel, options, hop, latency):
    assert_streams(pnn.Conv1d(2, 3, kernel, **options).eval(), PAIR, hop, latency, 2)


@pytest.mark.parametrize(
    ("kernel", "options", "latency"),
    [
        (5, {"padding": "causal", "stride": 2}, 0),
        (2, {"padding": "causal", "stride": 3}, 0),
        (3, {"padding": "causal", "dilation": 2}, 0),
        (4, {"padding": 1, "stride": 2}, 1),
        (3, {"padding": 2, "stride": 2, "output_padding": 1}, 2),
        (1, {"stride": 3}, 0),
    ],
)
def test_transposed_convolutions(kernel, options, latency):
    assert_streams(pnn.ConvTranspose1d(2, 3, kernel, **options).eval(), PAIR, 1, latency, 2)


def test_layers_whose_kernels_are_computed():
    normalized = nn.utils.parametrizations.weight_norm(pnn.Conv1d(4, 2, 3, padding="causal"))
    assert_streams(chain(pnn.GaborConv1d(2, 4, 5, 2, "causal"), normalized), PAIR, 2, 0, 2)


def test_a_convolution_fused_with_its_batch_norm():
    fused = pnn.utils.fuse_conv_bn(pnn.Conv1d(2, 3, 3, padding=1), pnn.BatchNorm1d(3).eval())
    assert_streams(fused, PAIR, 1, 1, 2)


@pytest.mark.parametrize("initial", [None, torch.tensor([0.5, -2.0])])
@pytest.mark.parametrize(("ahead", "latency"), [(nn.Identity(), 0), (pnn.Conv1d(2, 2, 5, 1, 2), 2)])
def test_a_scan_with_a_fixed_or_a_changing_decay(initial, ahead, latency):
    def fixed(x, ahead):
        return pnn.functional.linear_scan(torch.tensor([0.6, 0.7]), ahead(x), -1, initial)

    def changing(x, ahead):
        decay = 0.9 * pairnn.sgn(ahead(x)[:, :1])
        return pnn.functional.linear_scan(decay, x, dim=2, initial=initial)

    for scan in (fixed, changing):
        assert_streams(Net(scan, ahead), PAIR, 1, latency, 2)


def test_a_model_that_fills_a_cache_on_its_first_call():
    gain = functools.cache(lambda: torch.linspace(1, 2, 2)[:, None])
    assert_streams(lambda x: x * gain(), REAL, 1, 0)


@pytest.mark.parametrize("rank", [2, 3])
def test_convolutions_of_higher_rank(rank):
    down, up = getattr(pnn, f"Conv{rank}d"), getattr(pnn, f"ConvTranspose{rank}d")
    model = chain(down(1, 2, 4, 2, "causal"), up(2, 1, 4, 2, "causal"), down(1, 1, 2, 1, "same"))
    assert_streams(model, (1, 1, *[5] * (rank - 1), 12, 2), 2, 1, rank + 1)


def test_torchs_layers_with_time_in_the_middle():
    model = chain(
        nn.Conv2d(1, 2, 3, (2, 1), 1),
        nn.BatchNorm2d(2),
        nn.ReLU(inplace=True),
        nn.ConvTranspose2d(2, 1, 4, 2, 1),
        nn.LayerNorm(10),
        nn.Dropout(),
    )
    assert_streams(model, (1, 1, 16, 5), 2, 1, 2, dim=2)


def test_padding_after_a_delay_is_zeros_and_not_the_bias():
    layers = [pnn.Conv1d(2, 2, 5, padding=padding) for padding in (0, "causal", "same")]
    assert_streams(chain(*layers, pnn.ConvTranspose1d(2, 2, 3)), PAIR, 1, 6, 2)


def test_skip_connections_wait_for_the_slowest_branch():
    def forward(x, near, down, deep, up):
        inner = up(deep(down(x).relu()))
        return torch.cat([x, near(x) + inner], 1)

    layers = (
        pnn.Conv1d(2, 2, 3, padding=1),
        pnn.Conv1d(2, 2, 4, 4),
        pnn.Conv1d(2, 2, 3, padding=1),
        pnn.ConvTranspose1d(2, 2, 4, 4),
    )
    assert_streams(Net(forward, *layers), PAIR, 4, 4, 2)


def _written_in_place(x, conv):
    y = torch.zeros(x.shape[0], 3, x.shape[-1])
    y[:, :2] = conv(x)
    y += x[:, :1]
    return y


def _complex_gain(x, conv):
    return torch.view_as_real(torch.polar(x.abs(), conv(x)).sqrt() * 1j).sum(-1)


IDIOMS = {
    "pad at the start": (lambda x, c: F.conv1d(F.pad(x, (2, 0)), c.weight), 1, 0),
    "pad with a value": (lambda x, c: F.conv1d(F.pad(x, (2, 0), value=3).tanh(), c.weight), 1, 0),
    "pad and trim": (lambda x, c: F.conv1d(x, c.weight, padding=2)[:, :, :-2], 1, 0),
    "trim to the input": (lambda x, c: F.conv1d(x, c.weight, padding=2)[..., : x.size(2)], 1, 0),
    "join to a start": (
        lambda x, c: c(torch.cat([c.weight[:1].expand(len(x), -1, -1), x], 2)),
        1,
        0,
    ),
    "replicate late": (lambda x, c: F.pad(c(x), (2, 2), "replicate"), 1, 1),
    "pad to a multiple": (lambda x, c: F.avg_pool1d(F.pad(x, (0, -x.size(2) % 5)), 5), 5, 0),
    "difference": (lambda x, c: x[..., 1:] - x[..., :-1], 1, 1),
    "echo": (lambda x, c: x + delayed(c(x), 7), 1, 0),
    "narrow": (lambda x, c: x.narrow(2, 3, x.shape[2] - 3), 1, 3),
    "every third": (lambda x, c: c(x)[..., 2::3], 3, 1),
    "frames": (lambda x, c: x.unfold(-1, 6, 2).square().mean(-1), 2, 2),
    "mean of blocks": (lambda x, c: c(x).reshape(len(x), 2, -1, 4).mean(-1), 4, 1),
    "interleave": (lambda x, c: torch.stack([x, c(x)], -1).flatten(2), 1, 2),
    "einops": (lambda x, c: einops.rearrange(c(x), "b c (t r) -> b (c r) t", r=2), 2, 1),
    "upsample": (lambda x, c: F.interpolate(c(x), scale_factor=3), 1, 3),
    "down and up": (lambda x, c: x + F.interpolate(F.avg_pool1d(x, 2), x.shape[-1]), 2, 0),
    "max pool": (lambda x, c: F.max_pool1d(-x.abs(), 3, 2, 1), 2, 0),
    "softmax of channels": (lambda x, c: c(x).softmax(1), 1, 1),
    "a late mask": (lambda x, c: torch.where(x > 0, c(x), x.new_ones(1)), 1, 1),
    "unused statistic": (lambda x, c: (x.mean(), c(x))[1], 1, 1),
    "in place": (_written_in_place, 1, 1),
    "complex code": (_complex_gain, 1, 1),
}


@pytest.mark.parametrize("name", IDIOMS)
def test_hand_written_code(name):
    forward, hop, latency = IDIOMS[name]
    assert_streams(Net(forward, nn.Conv1d(2, 2, 3, padding=1)), REAL, hop, latency)


def test_pairnns_own_functions():
    def forward(x, pool):
        x = pnn.functional.pad(pool(x), (1, 0), value=1j)
        x = pairnn.narrow(x, -1, 2, x.shape[2] - 2)
        return pairnn.fft.fft(pairnn.rearrange(x, "b c t -> b t c")).transpose(1, 2)

    assert_streams(Net(forward, pnn.MaxPool1d(3, 2, 1)), PAIR, 2, 1, 2)


RECURRENT = {
    "GRU": lambda: pnn.GRU(2, 3, 2, batch_first=True),
    "LSTM": lambda: pnn.LSTM(2, 3, proj_size=2),
    "RNN": lambda: pnn.RNN(2, 3),
    "UnitaryRNN": lambda: pnn.UnitaryRNN(2, 3),
    "LRU": lambda: pnn.LRU(2, 4, batch_first=True),
    "S4D": lambda: pnn.S4D(2, 4),
    "SelectiveSSM": lambda: pnn.SelectiveSSM(2, 4),
    "LRU on reals": lambda: pnn.LRU(2, 4, batch_first=True, pair_input=False),
    "torch's GRU": lambda: nn.GRU(2, 3),
    "torch's LSTM": lambda: nn.LSTM(2, 3, 2, batch_first=True),
    "torch's RNN": lambda: nn.RNN(2, 3, nonlinearity="relu"),
    "ProductRule": lambda: pnn.ProductRule(nn.LSTM(2, 3), nn.LSTM(2, 3)),
}


@pytest.mark.parametrize(("stride", "padding", "latency"), [(1, "causal", 0), (2, 0, 2)])
@pytest.mark.parametrize("name", RECURRENT)
def test_recurrent_layers_start_when_the_signal_reaches_them(name, stride, padding, latency):
    def forward(x, conv, rnn):
        x = pairnn.real(conv(x)) if "torch" in name or "reals" in name else conv(x)
        if getattr(rnn, "batch_first", False):
            return rnn(x.transpose(1, 2))[0].transpose(1, 2)
        return rnn(x.movedim(2, 0))[0].movedim(0, 2)

    model = Net(forward, pnn.Conv1d(2, 2, 5, stride, padding), RECURRENT[name]())
    assert_streams(model, PAIR, stride, latency, 2)


def test_a_learned_first_state_and_a_delay_that_is_no_multiple_of_the_hop():
    def forward(x, conv, gru, start):
        first = start.weight.expand(1, len(x), 3).contiguous()
        return F.avg_pool1d(gru(conv(x).transpose(1, 2), first)[0].transpose(1, 2), 4)

    model = Net(forward, nn.Conv1d(2, 2, 7), nn.GRU(2, 3, batch_first=True), nn.Embedding(1, 3))
    assert_streams(model, REAL, 4, 2)


def test_recurrences_across_frequency_and_then_along_time():
    def forward(x, conv, across, along):
        x = conv(x)
        b, c, f, t = x.shape
        y = across(x.permute(0, 3, 2, 1).reshape(b * t, f, c))[0].view(b, t, f, c)
        y = along(y.transpose(1, 2).reshape(b * f, t, c))[0].reshape(b, f, t, c)
        return x + y.permute(0, 3, 1, 2)

    across = nn.LSTM(2, 1, batch_first=True, bidirectional=True)
    model = Net(forward, nn.Conv2d(1, 2, 3, padding=1), across, nn.GRU(2, 2, batch_first=True))
    assert_streams(model, (1, 1, 5, 12), 1, 1)


HANN, HAMMING = torch.hann_window(16), torch.hamming_window(16)


@pytest.mark.parametrize(
    ("hop", "options", "padding", "latency"),
    [
        (8, {"window": HANN}, "reflect", 8),
        (4, {"window": HANN, "normalized": True}, "reflect", 12),
        (5, {"window": HAMMING}, "constant", 13),
        (4, {"window": HAMMING}, "reflect", 16),
        (4, {"window": HAMMING}, "replicate", 12),
        (4, {"window": HAMMING[2:14], "win_length": 12}, "reflect", 10),
        (4, {"window": HAMMING, "center": False}, "reflect", 12),
        (8, {"window": HANN, "center": False}, "reflect", 8),
    ],
)
def test_short_time_transforms(hop, options, padding, latency):
    def forward(x, fade=False):
        z = pairnn.stft(x, 16, hop, **options, pad_mode=padding)
        return pairnn.istft(pairnn.mul(z, z.flip(1).tanh()), 16, hop, **options, fade=fade)

    refused = options["window"] is HANN and "center" in options
    assert_streams(forward, (1, 80), hop, latency, offline=lambda x: forward(x, refused))


def test_short_time_transforms_of_a_complex_signal():
    options = {"window": HANN, "pair_input": True}
    model = chain(pnn.STFT(16, **options), pnn.CReLU(), pnn.ISTFT(16, **options))
    assert_streams(model, (1, 64, 2), 4, 12, 1)


@pytest.mark.parametrize("center", [True, False])
def test_a_whole_enhancer(center):
    assert_streams(Enhancer(center).eval(), (1, 64), 8, 8)


class Native(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(9, 9, 3, dtype=torch.complex64)

    def forward(self, wave):
        z = torch.stft(wave, 16, 8, window=HANN, return_complex=True)
        mask = self.conv(F.pad(z, (2, 0)))
        return torch.istft(z * mask.conj() / (1 + mask.abs()), 16, 8, window=HANN)


@pytest.mark.parametrize("converted", [False, True])
def test_a_model_written_for_complex_dtypes(converted):
    native = Native().eval()
    model = from_native(native, torch.randn(1, 64)).eval() if converted else native
    assert_streams(model, (1, 64), 8, 8, offline=native)


def test_the_view_inside_a_model():
    def forward(x, conv):
        z = pairnn.as_complex(x)
        return pairnn.from_complex(conv(z)[..., 1:] * z[..., :-1].conj())

    assert_streams(Net(forward, pnn.Conv1d(2, 2, 3, padding="causal")), PAIR, 1, 1, 2)


@pytest.mark.parametrize("kind", [pairnn.as_complex, pairnn.to_complex])
def test_complex_chunks_give_complex_outputs(kind):
    model, x = pnn.Conv1d(2, 2, 3, padding="causal").eval(), burst(*PAIR, axis=2)
    y = streamed(Stream(model, kind(x)), kind(x), 2, 2)
    assert isinstance(y, pairnn.Complex) == (kind is pairnn.as_complex)
    torch.testing.assert_close(pairnn.from_complex(y), model(x))


def test_a_signal_with_no_batch_axis():
    model, x = pnn.Conv1d(2, 2, 3, padding="causal").eval(), burst(2, 24, 2, axis=1)
    stream = Stream(model, x)
    torch.testing.assert_close(stream(x, stream.initial_state())[0], model(x))
    with pytest.raises(ValueError, match="does not run on a batch of 3"):
        stream.initial_state(3)


def test_the_stream_shares_the_parameters_and_passes_gradients_to_them():
    model, x = Enhancer().eval(), burst(2, 64)
    stream = Stream(model, x)
    model.load_state_dict(Enhancer().state_dict(), assign=True)
    weights = list(model.parameters())
    actual = torch.autograd.grad(streamed(stream, x, 1, 1)[:, 8:].square().sum(), weights)
    expected = torch.autograd.grad(model(x)[:, :-8].square().sum(), weights)
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-3)


def test_a_call_changes_neither_the_stream_nor_its_arguments():
    x = burst(1, 64)
    rng = torch.get_rng_state()
    stream = Stream(chain(pnn.STFT(8, 4, center=False), nn.ReLU(inplace=True)), x)
    assert torch.equal(rng, torch.get_rng_state())
    _, state = stream(x, stream.initial_state())
    before = copy.deepcopy((x, state))
    first = stream(x, state)
    stream(-x, first[1])
    torch.testing.assert_close(stream(x, state), first, atol=0, rtol=0)
    torch.testing.assert_close((x, state), before, atol=0, rtol=0)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda s: pickle.loads(pickle.dumps(s))])
def test_a_copy_has_its_own_parameters_and_follows_their_dtype(clone):
    model, x = Enhancer().eval(), burst(1, 64)
    twin = clone(Stream(model, x)).double()
    expected = model(x)[:, :-8].double()
    nn.init.zeros_(model.up.weight)
    actual = streamed(twin, x.double(), 1, 1)[:, 8:]
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
