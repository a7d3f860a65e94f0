"""A stream is right or refused, also in conditions that its example does not show."""

import copy
import inspect

import pytest
import torch
from streams import Net, assert_streams, burst, streamed
from torch import nn
from torch.nn import functional as F

import pairnn
import pairnn.nn as pnn
from pairnn.convert import complexify, from_native
from pairnn.streaming import Stream


class Native(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(2, 2, 3, dtype=torch.complex64)
        self.gain = nn.Parameter(torch.randn(2, 1, dtype=torch.complex64))

    def forward(self, z):
        return self.conv(F.pad(z * z.conj().sqrt(), (2, 0))) * self.gain + z.abs()


@pytest.mark.parametrize("nested", [False, True])
def test_a_model_from_native_computes_on_complex_values(nested):
    native = Native().eval()
    model = from_native(native, torch.randn(1, 2, 24, dtype=torch.complex64)).eval()
    model = nn.Sequential(nn.Identity(), model).eval() if nested else model

    def offline(x):
        return torch.view_as_real(native(torch.view_as_complex(x)))

    assert_streams(model, (1, 2, 24, 2), 1, 0, 2, offline=offline)


def test_a_complexified_model():
    real = nn.Sequential(nn.Conv1d(2, 3, 3), nn.ReLU(), nn.Conv1d(3, 2, 2, 2)).eval()
    model = complexify(real, torch.randn(1, 2, 24)).eval()
    assert_streams(model, (1, 2, 24, 2), 2, 1, 2)


@pytest.mark.parametrize("scale", [1e-9, 1e-5, 1e6])
def test_a_norm_over_time_is_refused_at_any_scale(scale):
    model = nn.Sequential(pnn.Conv1d(2, 4, 1), pnn.GroupNorm(1, 4)).eval()
    with pytest.raises(ValueError, match=r"GroupNorm.* cumulative norm"):
        Stream(model, scale * pairnn.randn(1, 2, 60))


def test_what_zero_weights_hide_is_refused_and_the_weights_are_kept():
    model = nn.Sequential(nn.Conv1d(2, 2, 1), nn.GroupNorm(1, 2)).eval()
    nn.init.zeros_(model[1].weight)
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(ValueError, match="GroupNorm"):
        Stream(model, burst(1, 2, 24))
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)


@pytest.mark.parametrize("layers", [nn, pnn])
def test_a_stream_is_built_and_run_in_inference_mode(layers):
    def forward(x, conv, gru):
        return gru(conv(x).transpose(1, 2))[0].transpose(1, 2)

    model = Net(forward, layers.Conv1d(2, 2, 3), layers.GRU(2, 2, batch_first=True))
    with torch.inference_mode():
        assert_streams(model, (1, 2, 24) if layers is nn else (1, 2, 24, 2), 1, 2, 2)


def test_what_only_a_loud_signal_shows_is_refused():
    with pytest.raises(ValueError, match="`flip`"):
        Stream(lambda x: x + (x.abs() - 20).relu().flip(-1), burst(1, 2, 24) / 10)


def test_errors_that_each_call_alone_may_have_are_refused_where_they_grow():
    def forward(x):
        nearly = x.add(1e-6 * x, alpha=x.shape[-1])
        return x + 1e4 * (nearly - x)

    with pytest.raises(ValueError, match=r"magnifies rounding.*% off"):
        Stream(forward, burst(1, 2, 24))


def test_a_model_that_remembers_its_calls_is_refused():
    calls = []

    def forward(x):
        calls.append(None)
        return x * torch.tensor([float(len(calls) > 4)]).add(1)

    with pytest.raises(ValueError, match=r"from one call to the next|other values"):
        Stream(forward, burst(1, 2, 24))


READS = {
    "item": lambda x, m: x * m.gain.item(),
    "derived": lambda x, m: x * float(m.gain.exp()),
    "branch": lambda x, m: x if m.gain > 1.5 else -x,
    "size": lambda x, m: F.pad(x, (m.gain.long(), 0)),
}


@pytest.mark.parametrize("name", READS)
def test_a_value_that_was_read_into_python_may_not_change(name):
    holder = nn.Module()
    holder.register_buffer("gain", torch.tensor(1.0))
    model, x = Net(READS[name], holder), burst(1, 2, 24)
    stream = Stream(model, x)
    torch.testing.assert_close(streamed(stream, x, 2, 2), model(x)[..., :24])
    state = stream.initial_state()
    holder.gain += 1
    with pytest.raises(ValueError, match=r"`layers.0.gain` has changed.* Build the stream again"):
        stream(x, state)


def test_the_tensors_of_a_function_are_guarded_and_shaken_too():
    gain, hidden, x = torch.tensor(1.0), nn.Parameter(torch.zeros(1)), burst(1, 2, 24)
    stream = Stream(lambda x: x * gain.item(), x)
    gain += 1
    with pytest.raises(ValueError, match="has changed"):
        stream.initial_state()
    with pytest.raises(ValueError, match="`flip`"):
        Stream(lambda x: x + (hidden * x).flip(-1), x)


def test_a_window_whose_zeros_set_the_latency_may_not_change():
    model = pnn.STFT(16, 8, window=torch.hann_window(16)).eval()
    stream = Stream(model, burst(1, 64))
    model.window.fill_(1)
    with pytest.raises(ValueError, match="`window` has changed"):
        stream.initial_state()


GRADIENTS = {
    "a delayed divisor": lambda x, conv: conv(x) / x.abs(),
    "a weight over it": lambda x, conv: conv(conv.bias / (conv(x) * x).abs().sqrt()),
    "a late count": lambda x, conv: conv(conv(x) / torch.arange(1, x.shape[-1] + 1)),
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradients_are_finite_before_the_signal_begins(name):
    model, x = Net(GRADIENTS[name], nn.Conv1d(1, 1, 5, padding=2)).double(), torch.randn(1, 1, 40)
    stream, weights = Stream(model, x := x.double()), list(model.parameters())
    expected = torch.autograd.grad(model(x)[..., : -stream.latency].sum(), weights)
    actual = torch.autograd.grad(streamed(stream, x, 2, 2, hops=(1,)).sum(), weights)
    torch.testing.assert_close(actual, expected)


def test_a_negative_dim_counts_a_last_axis_of_two_as_the_model_declares():
    x = pairnn.randn(1, 12, 3)
    assert Stream(pnn.Linear(3, 3).eval(), x, dim=-2).initial_state(2)
    with pytest.raises(ValueError, match="count `dim` from the front"):
        Stream(nn.Linear(2, 2).eval(), torch.randn(3, 12, 2), dim=-2)


def test_a_refusal_names_the_source_line():
    def forward(x):
        return x - x.mean(-1, keepdim=True)

    line = inspect.getsourcelines(forward)[1] + 1
    with pytest.raises(ValueError, match=rf"`mean` .* running one.*test_check.py:{line}\."):
        Stream(forward, burst(1, 2, 24))


class Gated(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.register_buffer("gate", torch.zeros(()))
        self.function = function

    def forward(self, x):
        return x + self.function(self.gate * x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.group_norm(x, 1),
        lambda x: x.flip(-1),
        lambda x: x.roll(1, -1),
        lambda x: x.cummin(-1)[0],
        lambda x: (x > 0).roll(-1, -1),
    ],
)
def test_a_closed_gate_hides_no_call_that_reads_across_time(function):
    with pytest.raises(ValueError, match="other values on a chunk"):
        Stream(Gated(function).eval(), torch.randn(1, 2, 12))


@pytest.mark.parametrize(
    "write",
    [
        lambda y: y[..., :200].mul_(0.5),
        lambda y: y[..., 200:].zero_(),
        lambda y: y.__setitem__((..., slice(200)), 2 * y),
        lambda y: y.__setitem__((..., slice(200, None, 2)), 0),
        lambda y: y.__setitem__((..., slice(0, 200, 2)), 0),
        lambda y: y.split(200, -1)[0].mul_(0.5),
    ],
)
def test_a_fixed_time_beyond_the_example_is_refused(write):
    def forward(x):
        write(y := 2 * x)
        return y

    with pytest.raises(ValueError, match=r"fixed (time|stretch)"):
        Stream(Net(forward), torch.randn(1, 2, 12))


def test_a_slice_with_no_real_end_streams():
    assert_streams(Net(lambda x: x[..., : 2**63 - 1]), (1, 2, 12), 1, 0)


def test_a_number_that_is_no_line_in_the_batch_size_is_refused():
    with pytest.raises(ValueError, match="`mul`"):
        Stream(Net(lambda x: x * (len(x) // 2 + 1)), torch.randn(1, 2, 12))


def test_a_stream_follows_tensors_that_are_replaced():
    class Scale(nn.Module):
        def forward(self, x):
            return self.gain * x

    scale, conv, x = Scale().eval(), nn.Conv1d(2, 2, 1).eval(), burst(1, 2, 40)
    scale.gain = torch.ones(2, 1)
    stream = Stream(lambda x: conv(scale(x)), x[..., :12])
    streamed(stream, x, 2, 2)
    scale.gain = torch.randn(2, 1)
    conv.load_state_dict(nn.Conv1d(2, 2, 1).state_dict(), assign=True)
    torch.testing.assert_close(streamed(stream, x, 2, 2), conv(scale(x)))
    scale.gain = 2.0
    with pytest.raises(ValueError, match="`gain` is no longer a tensor"):
        stream.initial_state()
