"""What `complexify` makes of a hand-written `forward`, and what it refuses."""

import random
from collections import OrderedDict

import pytest
import torch
from real_models import Apply, assert_reproduces, image, varied
from torch import nn

import pairnn
from pairnn import nn as pnn
from pairnn.convert import ConversionError, complexify


def test_in_place_changes_reach_later_uses():
    def forward(m, x):
        y = m.fc(x)
        other_name = y
        y += 1
        return m.relu(y) + other_name

    real = varied(Apply(forward, fc=nn.Linear(3, 3), relu=nn.ReLU(inplace=True)))
    assert_reproduces(complexify(real, image(4, 3), readout=None), real, 9 * image(4, 3))


def test_structured_arguments_flags_and_several_inputs():
    class Inner(nn.Module):
        def forward(self, parts, bias=None, *, double=False):
            total = sum(parts.values()) if bias is None else parts["a"] + bias
            return total * 2 if double else total

    class Outer(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner, self.table = Inner(), nn.Embedding(5, 3)

        def forward(self, x, tokens):
            parts = {"a": x, "b": self.table(tokens)}
            return OrderedDict(one=self.inner(parts), two=[self.inner(parts, x, double=True)])

    real, x, tokens = Outer(), torch.randn(2, 3), torch.tensor([1, 4])
    output = complexify(real, (x, tokens))(pairnn.from_real(x), tokens)
    assert type(output) is OrderedDict
    torch.testing.assert_close(output, real(x, tokens))


def test_a_subclass_gets_its_own_forward_not_its_parents_rule():
    class Doubled(nn.Conv2d):
        def forward(self, x):
            return 2 * super().forward(x)

    real = varied(nn.Sequential(Doubled(3, 2, 3)))
    assert_reproduces(complexify(real, image(), readout=None), real, image())


def test_one_error_lists_every_problem_and_its_place():
    branching = Apply(
        lambda m, x: m.inner(x) if x.sum() > 0 else x, inner=Apply(lambda m, x: x.digamma())
    )
    real = nn.Sequential(
        OrderedDict(
            first=Apply(lambda m, x: torch.lgamma(x).abs() + x),
            second=branching,
            third=Apply(lambda m, x: x.erfinv() if m.training else x),
        )
    )
    with pytest.raises(ConversionError) as caught:
        complexify(real, torch.rand(4, 3))
    for problem in (
        "first (Apply): no rule for lgamma (test_convert_code.py:",
        "second.inner (Apply): no rule for digamma",
        "third (Apply): no rule for erfinv",
    ):
        assert problem in str(caught.value)


def hooked(register):
    layer = nn.Linear(3, 3)
    getattr(layer, register)(lambda *args: None)
    return layer


def counts_calls(m, x):
    m.calls += 1
    return x * m.calls


def changes_a_view(m, x):
    x[:, :1].relu_()
    return x


def without_gradient(m, x):
    with torch.no_grad():
        return x * 2


class ChoosesItsForward(nn.Module):
    def __init__(self):
        super().__init__()
        self.forward = self.squared

    def squared(self, x):
        return x * x.flip(-1)


def tied_to_a_norm():
    model = nn.Sequential(nn.Linear(3, 3), nn.LayerNorm(3))
    model[1].weight = model[0].bias
    return model


@pytest.mark.parametrize(
    ("real", "cause"),
    [
        (hooked("register_full_backward_hook"), "has hooks"),
        (hooked("register_full_backward_pre_hook"), "has hooks"),
        (nn.LazyLinear(3), "lazy"),
        (nn.Linear(3, 3, dtype=torch.complex64), "from_native"),
        (pnn.Real(), "fails on the example"),
        (nn.Linear(4, 3), "fails on the example"),
        (tied_to_a_norm(), "tied to 0.0.bias"),
        (Apply(lambda m, x: x if type(x) is torch.Tensor else -x), "differs"),
        (
            Apply(lambda m, x: -x if m.training and type(x) is torch.Tensor else x),
            "in training mode",
        ),
        (Apply(lambda m, x: x * torch.nan), "NaN"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_would_be_wrong_is_refused(real, cause):
    with pytest.raises(ConversionError, match=cause):
        complexify(nn.Sequential(real), torch.rand(4, 3))


@pytest.mark.parametrize(
    "real",
    [
        hooked("register_forward_hook"),
        hooked("register_forward_pre_hook"),
        type("Mine", (nn.BatchNorm1d,), {"__module__": __name__})(3),
        ChoosesItsForward(),
        Apply(counts_calls, calls=0),
        Apply(changes_a_view),
        Apply(without_gradient),
        Apply(lambda m, x: x + torch.randn(3) if m.training else x),
        Apply(lambda m, x: x if random.random() < 2 else -x),
        Apply(lambda m, x: x * m.part.training + x, part=nn.Identity()),
        Apply(lambda m, x: x.relu() if torch.is_tensor(x + x) else x),
        Apply(lambda m, x: x.view(*x.shape[:-1], -1) if len(x) != 4 and x.sum() != 0 else -x),
        Apply(lambda m, x: x if torch.jit.isinstance(x, torch.Tensor) else -x),
        Apply(lambda m, x: m.f(x) if isinstance(m.f, nn.Linear) else x, f=nn.Linear(3, 3)),
        Apply(lambda m, x: m.f(x) * m.f.kernel_size, f=nn.MaxPool1d(2)),
        Apply(lambda m, x: x @ m.f.weight.T.to(x.dtype) + m.f.bias, f=nn.Linear(3, 3)),
        Apply(lambda m, x: x * torch.finfo(x.dtype).eps * x.is_floating_point()),
    ],
)
def test_the_models_own_code_runs(real):
    real = varied(real)
    model = complexify(real, image(4, 3), readout=None)
    for training in (True, False):
        x = image(5, 3)
        with torch.random.fork_rng([]):
            expected = real.train(training)(x.clone())
        torch.testing.assert_close(
            model.train(training)(pairnn.from_real(x)), pairnn.from_real(expected)
        )


@torch.overrides.wrap_torch_function(lambda x: (x,))
def helper(x):
    return x.lgamma()


def test_users_extend_the_table():
    real = varied(
        nn.Sequential(nn.Softshrink(), Apply(lambda m, x: helper(torch.erfinv(x / 9).digamma())))
    )
    gate = lambda f: lambda z: pairnn.from_real(f(pairnn.real(z)))  # noqa: E731
    rules = {
        nn.Softshrink: lambda layer: pnn.Split(nn.Softshrink(layer.lambd)),
        torch.erfinv: lambda z: pnn.functional.split(z, torch.erfinv),
        "digamma": gate(torch.digamma),
        helper: gate(helper),
    }
    x = 1 + image(4, 3).abs()
    assert_reproduces(complexify(real, x, readout=None, rules=rules), real, x + 1)
    with pytest.raises(TypeError, match="wrap_torch_function"):
        complexify(real, x, rules={image: image})
    with pytest.raises(ConversionError, match="no rule"):  # for that call only
        complexify(real, x)


@pytest.mark.parametrize("example", [torch.randn(4, 3), torch.zeros(4, 3)], ids=["noise", "zeros"])
def test_a_wrong_rule_is_caught_behind_a_head_of_zeros(example):
    real = nn.Sequential(nn.Linear(3, 3, bias=False), nn.ReLU(), nn.Linear(3, 2))
    nn.init.zeros_(real[2].weight)
    with pytest.raises(ConversionError, match="the output of 1 differs"):
        complexify(real, example, rules={nn.ReLU: lambda _: pnn.ModReLU()})


def test_a_leak_into_the_imaginary_part_is_caught():
    with pytest.raises(ConversionError, match="differs"):
        complexify(nn.Sigmoid(), torch.randn(3), rules={nn.Sigmoid: pnn.Split})


def test_dropout_passes_the_check_in_training_mode():
    real = Apply(lambda m, x: m.drop(x).tanh() if m.training else x, drop=nn.Dropout(0.1))
    assert (complexify(real, torch.randn(3))(torch.ones(200, 2)) == 0).any()


def test_an_attribute_can_be_set():
    model = complexify(Apply(lambda m, x: x / m.temperature, temperature=2.0), torch.randn(3))
    model.temperature = 5.0
    assert model(torch.tensor([[10.0, 1.0]])).tolist() == [2.0]


def test_float32_constants_of_the_models_own_are_no_error():
    def forward(m, x):
        angles = torch.arange(50).float()[:, None] / 1e4 ** (
            torch.arange(4, dtype=torch.float32) / 4
        )
        return m.fc(angles.sin()) + (x.to(torch.float32) * m.table).softmax(-1, dtype=torch.float32)

    real, x = Apply(forward, fc=nn.Linear(4, 4), table=torch.rand(4)), torch.randn(50, 4)
    torch.testing.assert_close(complexify(real, x)(pairnn.from_real(x)), real(x))


@pytest.mark.parametrize(("scores", "is_real"), [("x + m.p[0]", True), ("x * m.p[0]", False)])
def test_a_parameter_stays_real_only_if_its_imaginary_part_could_have_no_effect(scores, is_real):
    real = Apply(eval(f"lambda m, x: ({scores}).softmax(-1)"), p=nn.Parameter(torch.randn(1, 3)))
    assert complexify(real, torch.randn(4, 3)).p.shape == ((1, 3) if is_real else (1, 3, 2))


def test_later_hooks_and_layers_work_on_pairs():
    class Swap(nn.Module):
        def forward(self, pair):
            return pair.flip(-1)

    real = nn.Sequential(Apply(lambda m, x: m.act(x) + 1, act=nn.ReLU()), nn.Identity())
    model, z = complexify(real, torch.randn(3), readout=None), torch.randn(3, 2)
    model[0].act = Swap()
    model[0].register_forward_hook(lambda m, args, output: output * args[0])
    expected = (z.flip(-1) + torch.tensor([1, 0])) * z
    assert torch.equal(model(z), expected)
    assert torch.equal(model[:1](z), expected)
    model[1] = nn.Sequential(pnn.Abs(), nn.Softmax(0))
    assert torch.equal(model(z), pairnn.abs(expected).softmax(0))


def test_a_model_may_have_a_readout_of_its_own():
    real, x = Apply(lambda m, x: m.readout(x), readout=nn.Linear(3, 5)), torch.randn(4, 3)
    torch.testing.assert_close(complexify(real, x)(pairnn.from_real(x)), real(x))


def test_a_call_with_no_rule_is_refused_when_it_is_reached():
    model = complexify(Apply(lambda m, x: x if len(x) == 3 else x.lgamma()), torch.randn(3))
    with pytest.raises(ConversionError, match="no rule for lgamma"):
        model(pairnn.randn(4))


def test_the_check_widens_large_weights_that_a_layer_reads_from_its_child(monkeypatch):
    monkeypatch.setattr("pairnn.convert._complexify.check._LARGE", 10)
    real, x = Apply(lambda m, x: m.f(x, x, x)[0], f=nn.MultiheadAttention(4, 2)), torch.randn(3, 4)
    torch.testing.assert_close(complexify(real, x)(pairnn.from_real(x)), real(x))


@pytest.mark.parametrize("mask_check", [True, False])
def test_a_transformer_encoder_takes_a_padding_mask_in_eval_mode(mask_check):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    real = nn.TransformerEncoder(layer, 2, mask_check=mask_check).eval()
    x, mask = torch.randn(2, 5, 8), torch.arange(5) > torch.tensor([[4], [2]])
    expected, model = real(x, src_key_padding_mask=mask), complexify(real, x)
    with torch.no_grad():
        torch.testing.assert_close(model(pairnn.from_real(x), src_key_padding_mask=mask), expected)


def test_products_take_their_factors_by_name():
    def forward(m, x):
        scores = x.new_ones(2, 3, 3).baddbmm(batch2=x.mT, batch1=2 * x + 1)
        return (
            x.new_ones(3).addmv(vec=x[0, 0], mat=x[1])
            + torch.addmm(x[0, 0, 0], x[0], mat2=x[1].T)
            + scores
        )

    real = Apply(forward)
    assert_reproduces(complexify(real, image(2, 3, 4), readout=None), real, image(2, 3, 4))


@pytest.mark.parametrize("in_place", [False, True])
def test_writes_through_data_reach_weights_and_buffers(in_place):
    def forward(m, x):
        m.fc.weight.data = torch.renorm(m.fc.weight.data, 2, 0, 0.25)
        if m.training and in_place:
            m.mean.data.mul_(0.5).add_(0.5 * x.mean(0))
        elif m.training:
            m.mean.data = 0.5 * m.mean.data + 0.5 * x.mean(0)
        return m.fc(x - m.mean)

    real = Apply(forward, fc=nn.Linear(3, 2))
    real.register_buffer("mean", torch.zeros(3))
    nn.init.ones_(real.fc.weight)
    model, z = complexify(real, torch.randn(4, 3)), pairnn.randn(4, 3)
    model.train()(z).sum().backward()
    torch.testing.assert_close(model.mean, 0.5 * z.mean(0))
    torch.testing.assert_close(model.fc.weight.flatten(1).norm(dim=1), torch.full((2,), 0.25))
    assert model.fc.weight.grad.any()
