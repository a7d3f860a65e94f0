"""What a converted model computes with is what its state dict and its user see."""

import copy
import logging
import pickle

import pytest
import torch
from real_models import Apply
from torch import nn
from torch.testing import assert_close

import pairnn
from pairnn import from_complex, from_real, to_complex
from pairnn.convert import ConversionError, complexify, from_native

C = torch.complex64


def holding(forward, **buffers):
    module = Apply(forward)
    for name, x in buffers.items():
        module.register_buffer(name, x)
    return module


WRITES = {
    "copy": lambda m, y: m.centre.copy_(y),
    "item": lambda m, y: m.centre.__setitem__(slice(None), y),
    "data": lambda m, y: m.centre.data.add_(y),
    "view": lambda m, y: m.centre.detach().view(1, 2)[0].copy_(y),
    "set data": lambda m, y: setattr(m.centre, "data", y),
    "assign": lambda m, y: setattr(m, "centre", y),
    "buffers": lambda m, y: next(m.buffers()).copy_(y),
}


class Centred(nn.Module):
    def __init__(self, write):
        super().__init__()
        self.write = write
        self.register_buffer("centre", torch.zeros(2))

    def forward(self, x):
        return x - self.centre

    def calibrate(self, x):
        WRITES[self.write](self, x.mean(0))


@pytest.mark.parametrize("write", WRITES)
def test_a_write_that_the_example_missed_reaches_the_buffer(write):
    model, again = (complexify(Centred(write), torch.randn(2, 2), readout=None) for _ in range(2))
    blank, z = copy.deepcopy(model.state_dict()), pairnn.randn(2, 2)
    model.calibrate(z)
    assert_close(model.centre, z.mean(0))
    again.load_state_dict(model.state_dict())
    assert_close(again(z), z - z.mean(0))
    assert_close(again.double()(z.double()), z.double() - z.mean(0))
    model.load_state_dict(blank)
    assert_close(model(z), z)


def test_a_tied_buffer_turns_complex_under_both_names():
    real = nn.Sequential(Centred("copy"), Centred("copy"))
    real[1].centre, z = real[0].centre, pairnn.randn(2, 2)
    model = complexify(real, torch.randn(2, 2))
    model[0].calibrate(z)
    assert_close(list(model.state_dict().values()), [z.mean(0)] * 2)


def test_what_cannot_hold_complex_values_is_refused():
    outside, whole, x = torch.zeros(2), torch.zeros(4), torch.randn(2, 2)
    for write, buffers in [
        (lambda m, x: outside.copy_(x[0]), {}),
        (lambda m, x: m.head.copy_(x[0]), {"whole": whole, "head": whole[:2]}),
    ]:
        real = holding(lambda m, x, write=write: write(m, x) if len(x) > 2 else x, **buffers)
        model = complexify(real, x)
        for _ in range(2):
            with pytest.raises(ConversionError, match="cannot hold them"):
                model(pairnn.randn(3, 2))


@pytest.mark.parametrize("convert", [complexify, from_native])
def test_a_view_of_a_parameter_follows_it_and_trains_it(convert):
    x = torch.randn(2, 2, dtype=C if convert is from_native else torch.float32)
    real = Apply(lambda m, x: x @ m.transposed, weight=nn.Parameter(torch.randn_like(x)))
    real.transposed = real.weight.T
    model, z = convert(real, x, **{"readout": None} if convert is complexify else {}), x + 1j
    model(from_complex(z)).sum().backward()
    assert model.weight.grad.any()
    with torch.no_grad():
        model.weight.normal_()
    assert_close(to_complex(model(from_complex(z))), z @ to_complex(model.weight).T)


@pytest.mark.parametrize("convert", [complexify, from_native])
@pytest.mark.parametrize("starts_complex", [False, True])
def test_an_assigned_buffer_is_what_its_dtype_or_its_rank_says(convert, starts_complex):
    z, gain = torch.randn(2, 2, dtype=C), torch.randn(2, dtype=C)
    real = holding(lambda m, x: x * m.gain, gain=torch.ones(2))
    model = from_native(real, z) if convert is from_native else convert(real, z.real, readout=None)
    model.gain = gain if starts_complex else gain.real
    for given, meant in [(gain.imag, gain.imag), (from_complex(gain), gain), (2 * gain, 2 * gain)]:
        model.gain = given
        assert_close(to_complex(model(from_complex(z))), z * meant)
        assert not model.state_dict()["gain"].is_complex()
    with pytest.raises(TypeError, match="may be real or a pair"):
        model.gain = torch.ones(2, 2, 2)


@pytest.mark.parametrize("step", ["detach()", "detach()[None].squeeze(0)", "data.reshape(2, 2)"])
def test_state_that_is_a_view_of_the_last_lasts(step):
    def forward(m, x):
        m.h = eval(f"m.h.{step}")
        m.h += x.detach()
        return 1 * m.h

    model = complexify(Apply(forward, h=torch.zeros(2, 2)), torch.randn(2, 2), readout=None)
    for _ in range(1100):
        total = model(torch.ones(2, 2, 2))
    assert_close(total, torch.full((2, 2, 2), 1100.0))


def running_sum(m, x):
    m.total.add_(x)
    return m.total.sigmoid()


def test_a_complex_attribute_survives_a_pickle():
    model = complexify(Apply(running_sum, total=torch.zeros(2)), torch.randn(2))
    model(z := pairnn.randn(2))
    assert_close(pickle.loads(pickle.dumps(model))(z), (2 * z[:, 0]).sigmoid())


def test_a_complex_constant_of_a_real_model_stays_native():
    real, x = Apply(lambda m, x: x * m.turns.imag, turns=torch.randn(2, dtype=C)), torch.randn(2)
    assert_close(copy.deepcopy(complexify(real, x))(from_real(x)), real(x))


def test_an_attribute_may_lead_to_a_web_of_objects():
    real = Apply(running_sum, total=torch.zeros(2), logger=logging.getLogger("torch"))
    model, z = complexify(real, torch.randn(2)), pairnn.randn(2)
    model(z)
    assert_close(copy.deepcopy(model)(z), (2 * z[:, 0]).sigmoid())


def test_an_alias_that_depends_on_the_real_memory_order_is_refused():
    def forward(m, x):
        y = x.T + 1
        other = y.contiguous()
        if len(x) > 2:
            other.zero_()
        return y

    model = complexify(Apply(forward), torch.randn(2, 2))
    for x in (torch.randn(3, 1), torch.randn(3, 2)):  # a view, and a copy
        try:
            assert_close(model(from_real(x)), forward(None, x))
        except ConversionError as error:
            assert "may or may not" in str(error)  # noqa: PT017


class NormAndReLU(nn.BatchNorm1d):
    def forward(self, x):
        return super().forward(x).relu()


@pytest.mark.parametrize("cast_first", [False, True])
def test_a_subclass_of_a_norm_keeps_its_statistics_in_float32(cast_first):
    dtype = torch.bfloat16 if cast_first else torch.float32
    real = nn.Sequential(NormAndReLU(2, momentum=0.001)).to(dtype)
    model = complexify(real, torch.randn(4, 2, dtype=dtype)).bfloat16()
    z = from_real(torch.tensor([[1.0, 1], [-1, -1]])).bfloat16()
    for _ in range(20):
        assert model(z).dtype == torch.bfloat16
    assert_close(model[0].running_var, torch.full((2,), 2 - 0.999**20))
    assert model.double()[0].running_mean.dtype == torch.float64


class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.logits, self.linear = nn.Parameter(torch.randn(4)), nn.Linear(4, 2)

    @property
    def shares(self):
        return self.logits.softmax(-1)

    @property
    def weight(self):
        return self.linear.weight

    def __call__(self, x):
        return super().__call__(x.abs()).softmax(-1)

    def forward(self, x):
        return self.linear(x * self.shares)


def test_a_property_is_real_code():
    model = complexify(real := Mixture(), torch.randn(3, 4))
    assert_close(model.shares, real.shares)
    assert model.weight is model.linear.weight


@pytest.mark.parametrize("is_root", [True, False])
def test_the_authors_own_call_is_real_code(is_root):
    real, z, seen = Mixture(), pairnn.randn(2, 4), []
    model = complexify(real if is_root else nn.Sequential(real), torch.randn(3, 4))
    assert_close(model(z), real(to_complex(z)))
    inner = model if is_root else model[0]
    inner.register_forward_hook(lambda module, args, output: seen.append(output))
    assert_close(model(z), real(to_complex(z)))
    assert_close(seen, [from_real(real.forward(to_complex(z).abs()))])


def test_an_embedding_with_a_largest_norm_converts():
    real, index = nn.Sequential(nn.Embedding(3, 4, max_norm=0.1)), torch.tensor([0, 2])
    assert_close(complexify(real, index)(index), real(index))


@pytest.mark.slow
@pytest.mark.parametrize("part", ["", "0", "1"])
def test_a_part_that_was_compiled_in_place_runs(part):
    real = nn.Sequential(Mixture(), Apply(lambda m, x: x.sigmoid() * x))
    model, x = complexify(real, torch.randn(3, 4)), torch.randn(2, 4)
    model.get_submodule(part).compile(backend="aot_eager")
    assert_close(model(from_real(x)), real(x))
